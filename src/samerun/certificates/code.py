"""Which files are a job's code, and their digests."""

import glob
import hashlib
import os
import shutil
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path

from samerun.certificates import CERTIFICATE, FILES
from samerun.certificates.envelope import Digest, Resource
from samerun.errors import SamerunError
from samerun.jobs.job import Job
from samerun.jobs.mirror import is_environment
from samerun.jobs.workspace import CONFIG_SUFFIXES

SOURCES = (".py", ".pyx", ".sh", ".bash", ".sbatch", ".slurm", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".so")
SUFFIXES = (*SOURCES, *CONFIG_SUFFIXES, ".lock", "requirements.txt")
MOST_FILES = 20_000
LARGEST_DATA = 16 << 20
_NARROW = "Name the job's files in the policy, as in code = ['src/**/*.py', 'configs/*.yaml']."


def code_of(job: Job, globs: Collection[str], outputs: Collection[Path]) -> list[Resource]:
    """`outputs` are the files and folders that samerun itself is about to write."""
    for pattern in globs:
        if not files_of(job.folder, [pattern]):
            raise SamerunError("bad-policy", f"The policy's code pattern {pattern!r} matches no file.")
    written = [path.resolve() for path in outputs]
    names = sorted(files_of(job.folder, globs) | set(_named(job)))
    names = [name for name in names if not any(map((job.folder / name).resolve().is_relative_to, written))]
    if not 0 < len(names) <= MOST_FILES:
        problem = f"A certificate binds 1 to {MOST_FILES:,} files of code, and {job.folder} has {len(names):,}."
        raise SamerunError("cannot-bind", problem, _NARROW)
    if odd := next((name for name in names if name.encode(errors="ignore") != os.fsencode(name)), None):
        raise SamerunError("cannot-bind", f"The name of {odd} is not UTF-8.", _NARROW)
    return [Resource(name, digest_of(job.folder / name)) for name in names]


def digest_of(path: Path) -> Digest:
    with path.open("rb") as file:
        return Digest(hashlib.file_digest(file, "sha256").hexdigest())


def files_of(folder: Path, globs: Collection[str]) -> set[str]:
    """The files that match, or without globs the sources and settings that git does not ignore."""
    if globs:
        names = (name for pattern in globs for name in glob.iglob(pattern, root_dir=folder, recursive=True))
        return {os.path.normpath(name) for name in names if (folder / name).is_file() and "__pycache__" not in name}
    found, ignored = set(), _ignored(folder)
    for parent, folders, files in os.walk(folder):
        inside = Path(parent).relative_to(folder)
        folders[:] = [name for name in folders if inside / name not in ignored and _may_hold_code(Path(parent, name))]
        files = [name for name in files if name not in FILES] if CERTIFICATE in files else files
        chosen = (inside / name for name in files if name.endswith(SUFFIXES) and inside / name not in ignored)
        found |= {str(path) for path in chosen if _is_code(folder / path)}
    return found


def _may_hold_code(folder: Path) -> bool:
    return not (folder.name.startswith(".") or folder.name == "node_modules" or is_environment(folder))


def _is_code(path: Path) -> bool:
    return os.path.isfile(path) and (path.name.endswith(SOURCES) or path.stat().st_size <= LARGEST_DATA)


def _ignored(folder: Path) -> set[Path]:
    if not shutil.which("git"):
        return set()
    # A folder's own git settings could name a monitor to run, and verifying must run nothing of the folder's.
    words = "git -c core.fsmonitor=false ls-files -z --others --ignored --exclude-standard --directory"
    names = subprocess.run(words.split(), cwd=folder, capture_output=True).stdout
    return {Path(os.fsdecode(name)) for name in names.split(b"\0")}


def _named(job: Job) -> Iterator[str]:
    """Files that the commands name, wherever they are, but for the programs of an environment."""
    folder = job.folder.resolve()
    for word in (*job.command, *job.resuming):
        for name in {word, word.rpartition("=")[2].removeprefix("@")}:
            path = Path(os.path.normpath(folder / name))
            is_inside = path.is_relative_to(folder)
            is_ours = is_inside and not is_environment(path.parent.parent)
            if (is_ours or name.endswith(SUFFIXES)) and _is_code(path):
                yield str(path.relative_to(folder)) if is_inside else os.path.normpath(name)
