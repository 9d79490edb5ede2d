"""A workspace's processes on every host: those here directly, and the rest through their agents."""

import contextlib
import dataclasses
import functools
import os
import queue
import resource
import selectors
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from samerun.jobs.calls import BLOCK, Call
from samerun.jobs.channel import Channel
from samerun.jobs.processes import KILL_SECONDS, Processes
from samerun.probe import hosts

SILENT_SECONDS = 15
"""After which an agent counts as killed, as a scheduler does to it at the end of a step."""


class Cluster(Processes):
    def __init__(self, scratch: str, strangers: Collection[int] = ()) -> None:
        super().__init__(scratch, strangers)
        self.pause_address = ""
        """Where the supervisor of the current run listens."""
        self.on_call: Callable[[Call], int] | None = None
        self._agents: dict[str, _Agent] = {}

    def welcome(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(folder := Path(self._scratch, "hosts")):
                if name.endswith(".up") and name not in self._agents:
                    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # Each rank takes two sockets here.
                    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
                    self._agents[name] = _Agent(self, folder / name)

    def _ask(self, *question: object, host: int | None = None) -> list[Any]:
        self.welcome()
        asked = [agent for agent in self._agents.values() if agent.is_alive() and host in (None, agent.host)]
        for agent in asked:
            agent.channel.send(*question)
        return [found for agent in asked for found in agent.reply()]

    def _left_to_agents(self) -> list[int]:
        """A container on this machine has an agent too, and knows its processes by other ids."""
        away = {agent.host for agent in self._agents.values() if agent.is_alive()} - {hosts.host_of()}
        return [process.pid for process in self.alive() if hosts.host_of(process.pid) in away] if away else []

    def kill(self, spared: Collection[int] = ()) -> set[int]:
        return {*self._ask("kill", list(spared)), *super().kill([*spared, *self._left_to_agents()])}

    def kill_host(self, host: int, spared: Collection[int]) -> None:
        self._ask("kill", list(spared), host=host)

    def signal(self, number: int, spared: Collection[int], only: list[int] | None = None) -> None:
        self._ask("signal", number, list(spared), only)
        super().signal(number, [*spared, *([] if only else self._left_to_agents())], only)

    def open_for_writing(self) -> set[str]:
        return {*self._ask("open_for_writing"), *super().open_for_writing()}


class _Agent(threading.Thread):
    """Stands in for a host's ranks at the supervisor's socket."""

    def __init__(self, cluster: Cluster, path: Path) -> None:
        super().__init__(daemon=True)
        self.cluster, self.path, self.host = cluster, path, int(path.name.partition("-")[0], 16)
        self.channel = Channel(path, path.with_suffix(".down"))
        self._ranks: dict[int, socket.socket] = {}
        self._selector = selectors.PollSelector()
        self._replies: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        self.start()

    def reply(self) -> list[Any]:
        while self.is_alive():
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=0.1)
        return []

    def run(self) -> None:
        while self.path.exists() and time.monotonic() - self.channel.heard_at < SILENT_SECONDS + self._grace:
            for ready, _ in self._selector.select(self.channel.nap):
                self._release(ready.data)
            for verb, word in self.channel.receive():
                self._obey(verb, word)
        for rank in self._ranks.values():
            rank.close()

    @property
    def _grace(self) -> float:
        """While it has ranks, silence may mean that it is waiting for them to die."""
        return KILL_SECONDS if self._ranks else 0

    def _release(self, number: int) -> None:
        with contextlib.suppress(ConnectionError):
            if answer := self._ranks[number].recv(1):
                return self.channel.send("release", number, answer.decode())
        return self._drop(number)

    def _drop(self, number: int) -> None:
        self._selector.unregister(rank := self._ranks.pop(number))
        rank.close()

    def _answer(self, fields: dict[str, Any]) -> None:
        read = functools.partial(_blocks, self.path.with_suffix(".bytes")) if fields["kind"] == "write" else None
        on_call = self.cluster.on_call
        self.channel.send("answer", on_call(dataclasses.replace(Call(**fields), read=read)) if on_call else 0)

    def _obey(self, verb: str, word: Any) -> None:
        if verb == "reply":
            self._replies.put(word)
        elif verb == "call":
            # In a thread of its own, as what is done at a call may need an answer from this very agent.
            threading.Thread(target=self._answer, args=[word], daemon=True).start()
        elif verb == "paused":
            with contextlib.suppress(OSError):  # The run has just ended.
                if word not in self._ranks:
                    rank = socket.socket(socket.AF_UNIX)
                    rank.connect(self.cluster.pause_address)
                    self._ranks[word] = rank
                    self._selector.register(rank, selectors.EVENT_READ, word)
                self._ranks[word].send(bytes(4))
        elif word in self._ranks:
            self._drop(word)


def _blocks(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(functools.partial(file.read, BLOCK), b"")
