"""The real runs that the sandbox shows. It is not built unless they bear out what its text says."""

import contextlib
import importlib.metadata
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from msgspec import Struct

from samerun.api import check
from samerun.errors import SamerunError
from samerun.result import Result
from samerun.settings import Settings
from samerun.store import listing
from samerun.store.keeper import Keeper
from samerun.trials.bench import Progress

JOBS = Path(__file__).with_name("jobs")
PACKAGES = ("samerun", "torch", "transformers", "accelerate", "lightning", "torchdata")
LOST = "curriculum.blanks"


class Runs(Struct, kw_only=True):
    huggingface: Result
    lightning: Result
    stored: Result
    """The Hugging Face job again, fixed, with its checkpoints in a store."""
    savings: str
    scripts: dict[str, str]
    versions: dict[str, str]


def record(progress: Progress) -> Runs:
    try:
        versions = {name: importlib.metadata.version(name) for name in PACKAGES}
    except importlib.metadata.PackageNotFoundError as error:
        problem = f"The sandbox is built from real runs, which need {error.name}."
        raise SamerunError("no-framework", problem, f"Run: pip install {' '.join(PACKAGES[1:])}") from None
    scripts = {path.name: path.read_text() for path in sorted(JOBS.glob("*.py"))}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in scripts:
            shutil.copy(JOBS / name, folder)

        def checked(words: str, resume: str = "", repair: bool = False) -> Result:
            command = [sys.executable, *shlex.split(words)]
            result = check(command, resume=resume, settings=Settings(repair=repair), progress=progress)
            for one in filter(None, (result, result.repair.second_check if result.repair else None)):
                one.command[0], one.logs, one.report = "python", None, None  # The page is for publishing.
            return result

        huggingface = _one_of_two(checked("huggingface_job.py {dir}", repair=True))
        _insist(bool(huggingface.repair and huggingface.repair.verified), "the repair passes a second kill")
        lightning = _one_of_two(checked("lightning_job.py {dir}", resume="{checkpoint}"))
        stored = checked("huggingface_job.py {dir} --store")
        _insist(stored.verdict == "same", "the fixed job resumes the same run from a store")
        job = subprocess.run([sys.executable, "huggingface_job.py", "store", "--store"], capture_output=True)
        _insist(job.returncode == 0, "the fixed job runs to its end")
        savings = listing.savings(Keeper("store"), stored.to_json().decode())
    return Runs(
        huggingface=huggingface, lightning=lightning, stored=stored, savings=savings, scripts=scripts, versions=versions
    )


def _one_of_two(result: Result) -> Result:
    statuses = {one.name: one.status for one in result.checks}
    loads = all(statuses[name] == "passed" for name in ("resume-exit", "restored-parameters", "restored-optimizer"))
    verdicts = {(point.step, point.verdict) for point in result.points}
    _insist(loads, f"both checkpoints load under {result.framework}")
    _insist(verdicts == {(8, "same"), (16, "diverged")}, f"only the first resumes the same under {result.framework}")
    causes = [cause.variable or "" for cause in result.causes if cause.confirmed]
    _insist(len(causes) == 1 and causes[0].endswith(LOST), f"{LOST} is the cause under {result.framework}")
    return result


def _insist(holds: bool, claim: str) -> None:
    if not holds:
        problem = f"The sandbox would say that {claim}, and its runs did not show that."
        raise SamerunError("sandbox-unproved", problem, f"Run `samerun check` on the jobs in {JOBS} to see why.")
