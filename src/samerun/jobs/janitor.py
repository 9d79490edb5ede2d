"""Leaves nothing of a workspace behind, even when samerun is killed.

A small process waits on a pipe from samerun. If the pipe closes first, it does the cleaning up.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys

from samerun.jobs.processes import Processes

_WAIT_THEN_CLEAN = "import sys; told = sys.stdin.read(); import samerun.jobs.janitor as j; j.clean_after_death(told)"


class Janitor:
    def __init__(self) -> None:
        self._paths: list[str] = []
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _WAIT_THEN_CLEAN],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def own(self, path: str) -> None:
        """First the scratch folder, then each link into it. Called before the thing is made."""
        self._paths.append(path)
        assert self._process.stdin
        self._process.stdin.write(json.dumps(path).encode() + b"\n")
        self._process.stdin.flush()

    def clean(self, processes: Processes) -> None:
        processes.kill()
        processes.reap()
        _remove(*self._paths)
        self._process.kill()
        self._process.communicate()


def clean_after_death(told: str) -> None:
    if paths := [json.loads(line) for line in told.splitlines()]:
        Processes(short_name(paths[0])).kill()
        _remove(*paths)


def short_name(scratch: str) -> str:
    """A name for the scratch folder that leaves room in a socket's address, which holds about 100 bytes."""
    return scratch if len(os.fsencode(scratch)) <= 40 else os.path.join("/tmp", os.path.basename(scratch))


def _remove(scratch: str, *links: str) -> None:
    for link in links:
        with contextlib.suppress(OSError):
            if (os.readlink(link) + os.sep).startswith(scratch + os.sep):
                os.unlink(link)
    for folder, inside, _ in os.walk(scratch):
        for path in (os.path.join(folder, name) for name in inside):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(scratch, ignore_errors=True)
