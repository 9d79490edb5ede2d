"""What a check leaves in the working folder: `.samerun/last`, and a repair that it has verified."""

import os
import shutil
import tempfile
from pathlib import Path

from samerun.jobs.mirror import REPORT_FOLDER
from samerun.jobs.workspace import Workspace
from samerun.trials.bench import Bench


def _report_folder(workspace: Workspace) -> Path:
    folder = workspace.origin / REPORT_FOLDER
    if not folder.exists():
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder


def keep(workspace: Workspace) -> str | None:
    """None where the working folder cannot be written."""
    try:
        folder = _report_folder(workspace)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            shutil.copytree(workspace.logs, Path(staging, "new"))
            if os.path.lexists(folder / "last"):
                os.rename(folder / "last", Path(staging, "old"))
            os.rename(Path(staging, "new"), folder / "last")
    except OSError:
        return None
    return os.path.join(REPORT_FOLDER, "last")


def keep_repair(bench: Bench, contents: bytes) -> str:
    """Under a new name unless one is given, as a job may be running on an earlier repair."""
    path = bench.settings.repair_file
    if path is None:
        folder = _report_folder(bench.workspace)
        numbered = (folder / f"repair{f'-{number}' if number > 1 else ''}.json" for number in range(1, 10_000))
        path = next(path for path in numbered if not path.exists() or path.read_bytes() == contents)
    write(path, contents)
    return os.path.relpath(path)


def write(path: Path, contents: bytes) -> None:
    """To a file that the user named."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
