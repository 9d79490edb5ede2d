"""samerun's hands on another host: it passes on the ranks' pauses and system calls, and kills them when told.

The first process of a job to arrive there starts it. It ends with the workspace, and takes the job with it.
"""

import contextlib
import dataclasses
import fcntl
import itertools
import os
import queue
import select
import socket
import sys
import time
from pathlib import Path
from typing import Any

from samerun.jobs.calls import Places, decode
from samerun.jobs.channel import Channel
from samerun.jobs.processes import Processes
from samerun.jobs.tracer import GO_ON, SystemCall, Tracer
from samerun.probe import hosts, seccomp

ABANDONED_SECONDS = 300


class Agent:
    def __init__(self, short: str, tracer: Tracer | None) -> None:
        self.scratch, self.host, self.tracer = Path(short).resolve(), hosts.host_of(), tracer
        self.processes = Processes(short)
        self.name = self.scratch / "hosts" / f"{self.host:x}-{os.urandom(4).hex()}"
        self.channel = Channel(self.name.with_suffix(".down"), self.name.with_suffix(".up"))
        self.ranks: dict[int, socket.socket] = {}
        self.numbers = itertools.count()
        self.answers: queue.SimpleQueue[int] = queue.SimpleQueue()

    def serve(self, listener: socket.socket) -> None:
        self.name.with_suffix(".down").touch()
        (up := self.name.with_suffix(".up")).touch()
        while up.exists() and time.monotonic() - self.channel.heard_at < ABANDONED_SECONDS:
            ready = select.select([listener, *self.ranks.values()], [], [], self.channel.nap)[0]
            if listener in ready:
                self._greet(listener.accept()[0])
            for number in [number for number, rank in self.ranks.items() if rank in ready]:
                self._hear(number)
            for verb, *words in self.channel.receive():
                getattr(self, f"on_{verb}")(*words)

    def _greet(self, client: socket.socket) -> None:
        if client.recv(1) == hosts.PAUSE:
            self.ranks[next(self.numbers)] = client
            return
        for listener in socket.recv_fds(client, 1, 1)[1]:
            assert self.tracer
            self.tracer.adopt(listener)
        client.close()

    def _hear(self, number: int) -> None:
        with contextlib.suppress(ConnectionError):
            if self.ranks[number].recv(4):
                return self.channel.send("paused", number)
        self.ranks.pop(number).close()
        return self.channel.send("gone", number)

    def pass_on(self, raw: SystemCall) -> int:
        """Each call waits for samerun's answer, so that the calls of all hosts fall into one order."""
        with contextlib.suppress(PermissionError):  # Under Yama, a native child's memory is closed to us.
            if call := decode(Places(self.scratch), raw):
                with open(self.name.with_suffix(".bytes"), "wb") as file:
                    file.writelines(call.read() if call.read else ())
                self.channel.send("call", dataclasses.asdict(dataclasses.replace(call, read=None)))
                return self.answers.get()
        return GO_ON

    def on_answer(self, answer: int) -> None:
        self.answers.put(answer)

    def on_release(self, number: int, answer: str) -> None:
        with contextlib.suppress(KeyError, ConnectionError):
            self.ranks[number].send(answer.encode())

    def on_kill(self, spared: list[int]) -> None:
        self._reply([self.host << hosts.PID_BITS | pid for pid in self.kill(spared)])

    def on_signal(self, number: int, spared: list[int], only: list[int] | None) -> None:
        own = only and [
            identity % (1 << hosts.PID_BITS) for identity in only if identity >> hosts.PID_BITS == self.host
        ]
        self.processes.signal(number, [*spared, *self._elsewhere()], own)
        self._reply([])

    def on_open_for_writing(self) -> None:
        self._reply(list(self.processes.open_for_writing()))

    def kill(self, spared: list[int]) -> set[int]:
        return self.processes.kill([*spared, *self._elsewhere()])

    def _elsewhere(self) -> list[int]:
        """Network namespaces on one machine see each other's processes, and each has its own agent."""
        return [process.pid for process in self.processes.alive() if hosts.host_of(process.pid) != self.host]

    def _reply(self, found: list[Any]) -> None:
        self.channel.send("reply", found)


def main(short: str) -> None:
    address = os.path.join(short, "hosts", f"{hosts.host_of():x}")
    # Only one of the ranks' tries may win, and one that a scheduler has killed must leave the way free.
    with open(f"{address}.lock", "w") as lock, socket.socket(socket.AF_UNIX) as listener:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        Path(address).unlink(missing_ok=True)
        listener.bind(address)
        listener.listen(1024)
        tracer = Tracer().__enter__() if seccomp.is_known() else None
        agent = Agent(short, tracer)
        if tracer:
            tracer.handler = agent.pass_on
        try:
            agent.serve(listener)
        finally:
            agent.kill([])
            if os.path.islink(short):
                os.unlink(short)


if __name__ == "__main__":
    main(sys.argv[1])
