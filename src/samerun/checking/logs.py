"""What a check leaves beside its logs: a repair that it has verified."""

import os

from samerun.files import write
from samerun.jobs.logs import own_folder
from samerun.trials.bench import Bench


def keep_repair(bench: Bench, contents: bytes) -> str:
    """Under a new name unless one is given, as a job may be running on an earlier repair."""
    path = bench.settings.repair_file
    if path is None:
        folder = own_folder(bench.workspace.origin)
        numbered = (folder / f"repair{f'-{number}' if number > 1 else ''}.json" for number in range(1, 10_000))
        path = next(path for path in numbered if not path.exists() or path.read_bytes() == contents)
    write(path, contents)
    return os.path.relpath(path)
