"""`.samerun/last` in the working folder, where a command leaves its logs and its report."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from samerun.jobs.mirror import REPORT_FOLDER

if TYPE_CHECKING:  # `diff` leaves a report too, and starts no job.
    from samerun.jobs.workspace import Workspace

LAST = os.path.join(REPORT_FOLDER, "last")


def own_folder(origin: Path) -> Path:
    folder = origin / REPORT_FOLDER
    if not folder.exists():
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder


@contextlib.contextmanager
def taking_turns(origin: Path) -> Iterator[None]:
    """Of the commands that run at once in a folder, only one at a time changes `LAST`."""
    with open(own_folder(origin) / "lock", "ab") as lock:
        with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def keep(workspace: "Workspace") -> str | None:
    """Make the workspace's logs the new `LAST`. None where the working folder cannot be written."""
    last = workspace.origin / LAST
    try:
        with tempfile.TemporaryDirectory(dir=own_folder(workspace.origin)) as staging:
            shutil.move(workspace.logs, Path(staging, "new"))
            with taking_turns(workspace.origin):
                if os.path.lexists(last):
                    os.rename(last, Path(staging, "old"))
                os.rename(Path(staging, "new"), last)
    except OSError:
        return None
    return LAST
