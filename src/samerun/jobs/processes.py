"""Find and kill the processes of a workspace, however far they have strayed from their parents."""

import contextlib
import os
import time
from collections.abc import Collection

import psutil

from samerun.probe import SCRATCH_VARIABLE, hosts

KILL_SECONDS = 30


class Processes:
    """A process is ours if its environment names the workspace, or its parent is ours."""

    def __init__(self, scratch: str, strangers: Collection[int] = ()) -> None:
        self._scratch = scratch
        self._strangers = set(strangers)
        self._ours: dict[int, psutil.Process] = {}

    def alive(self, spared: Collection[int] = ()) -> list[psutil.Process]:
        pids, spared = set(psutil.pids()), {hosts.local_pid(identity) or 0 for identity in spared}
        self._strangers &= pids
        self._ours = {pid: process for pid, process in self._ours.items() if process.is_running()}
        for pid in sorted(pids - self._strangers - self._ours.keys()):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.ppid() in self._ours or process.environ().get(SCRATCH_VARIABLE) == self._scratch:
                    self._ours[pid] = process
        return [process for pid, process in self._ours.items() if pid not in spared and _is_running(process)]

    def kill(self, spared: Collection[int] = ()) -> set[int]:
        """SIGKILL them all, and return the ids of those that were seen to die."""
        killed: set[int] = set()
        deadline = time.monotonic() + KILL_SECONDS
        while (alive := self.alive(spared)) and time.monotonic() < deadline:
            # Stopped first, so that none can react to another's death.
            for end in (psutil.Process.suspend, psutil.Process.kill):
                for process in alive:
                    with contextlib.suppress(psutil.Error):
                        end(process)
            killed |= {process.pid for process in alive}
            while any(map(_is_running, alive)) and time.monotonic() < deadline:
                time.sleep(0.001)
        return killed - {process.pid for process in alive}

    def signal(self, number: int, spared: Collection[int], only: list[int] | None = None) -> None:
        """To the processes with these ids, or else to all."""
        for process in self.alive(spared):
            if only is None or process.pid in only:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, number)

    def reap(self) -> None:
        """A zombie still holds its id, and would look alive to a resume that finds it in a lock file."""
        for pid, process in self._ours.items():
            with contextlib.suppress(ChildProcessError):
                if process.is_running():
                    os.waitpid(pid, os.WNOHANG)

    def open_for_writing(self) -> set[str]:
        paths = set()
        for process in self.alive():
            with contextlib.suppress(psutil.Error, OSError):
                paths |= {file.path for file in process.open_files() if getattr(file, "mode", "w") != "r"}
        return paths


def _is_running(process: psutil.Process) -> bool:
    try:
        # A main thread turns zombie before the others have let go of their files and memory.
        return process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD) or process.num_threads() > 1
    except psutil.Error:
        return False
