"""`samerun.check` and `samerun.drill`, for Python programs. They raise `SamerunError` where a command exits with 2."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, Unpack

from samerun.checking import run_check
from samerun.drills.record import DrillResult
from samerun.drills.settings import DrillSettings
from samerun.errors import SamerunError
from samerun.jobs.job import Job
from samerun.reports.folder import write_report
from samerun.result import Result
from samerun.settings import Settings
from samerun.trials.bench import Progress

Words = str | Sequence[str | os.PathLike[str]]
"""A list of words, or one string to be split as a shell would."""


class How(TypedDict, total=False):
    """As the options of the same names, and the folder to run in."""

    resume: Words
    resume_command: Words
    checkpoint: str | None
    output: Sequence[str | os.PathLike[str]]
    save_every: int | None
    cwd: str | os.PathLike[str]


def check(
    command: Words, *, settings: Settings | None = None, progress: Progress = lambda _: None, **how: Unpack[How]
) -> Result:
    """Run a job, kill it, resume it, and say whether it is the same run."""
    job = make_job(command, **how)
    write_report(result := run_check(job, settings or Settings(), progress), job.folder)
    return result


def drill(
    command: Words, *, settings: DrillSettings | None = None, progress: Progress = lambda _: None, **how: Unpack[How]
) -> DrillResult:
    """Crash a job inside its saves, damage its checkpoints, preempt it, and time its recovery."""
    from samerun.drills.drilling import run_drill  # Only here: a check should not wait for it.

    job = make_job(command, **how)
    write_report(result := run_drill(job, settings or DrillSettings(), progress), job.folder)
    return result


def make_job(
    command: Words,
    resume: Words = (),
    resume_command: Words = (),
    checkpoint: str | None = None,
    output: Sequence[str | os.PathLike[str]] = (),
    save_every: int | None = None,
    cwd: str | os.PathLike[str] = ".",
) -> Job:
    outputs = tuple(Path(path).expanduser() for path in output)
    return Job(
        split_words(command),
        split_words(resume),
        split_words(resume_command),
        checkpoint,
        outputs,
        save_every,
        Path(cwd),
    )


def split_words(words: Words) -> tuple[str, ...]:
    if not isinstance(words, str):
        return tuple(os.fspath(word) for word in words)
    splitter = shlex.shlex(words, posix=True)
    splitter.whitespace += "\N{NO-BREAK SPACE}"  # As in a command that was copied from a page.
    splitter.whitespace_split, splitter.commenters = True, ""
    try:
        return tuple(splitter)
    except ValueError as error:
        raise SamerunError("bad-words", f"Cannot split into words: {words} ({error}).") from error
