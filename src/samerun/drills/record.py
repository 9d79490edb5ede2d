"""The result of a drill: the one record that every reporter renders."""

from typing import Literal

from msgspec import Struct

from samerun.result import JobResult

CRASHES = ("kill-in-save", "power-loss", "disk-full", "kill-in-restore", "preempt")
"""Nobody is there to tidy up after these, so only `recovered` passes."""
DAMAGES = ("missing", "truncate", "bit-flip", "wrong-generation", "manifest", "dependency", "version", "missing-key")
FAMILIES = (*CRASHES, *DAMAGES, "workers")

Outcome = Literal["recovered", "refused", "lost", "silent", "unknown"]
"""`unknown`: the run could not be observed or judged. It never passes."""


class Drill(Struct, kw_only=True):
    family: str
    outcome: Outcome
    passed: bool
    case: str
    """Names it for `--case`."""
    what: str
    """The fault that was made."""
    detail: str | None = None
    """What the job did: its error, or the first thing to differ."""
    resumed_from: int | None = None
    """The step that it went on from; 0 if it started over."""
    steps_lost: int | None = None
    real: bool = False
    """Whether the fault was done to a running job, rather than built from a record."""
    oracle: str | None = None
    """What it was judged by, where that is less than the whole gate."""
    saved_in_time: bool | None = None
    margin_seconds: float | None = None
    """Of the grace period, what was left when its save was complete."""
    seconds: float = 0.0


class Coverage(Struct):
    """Where states were sampled. It holds only for independent draws with one common fault rate."""

    draws: int
    fault_rate: float
    chance_missed: float


class Family(Struct, kw_only=True):
    name: str
    status: Literal["passed", "failed", "skipped", "unknown"]
    """`skipped`: it does not apply to this job. `unknown`: it applies, and could not be run or judged."""
    reason: str | None = None
    tried: int = 0
    possible: int = 0
    coverage: Coverage | None = None


class Finding(Struct, kw_only=True):
    """One cause, and all the drills that it failed."""

    slug: str
    summary: str
    where: str | None
    fix: str
    cases: list[str]
    families: list[str]
    outcomes: list[Outcome]
    confirmed: bool = False
    """Whether a real kill or a real error showed it too."""
    state: str | None = None
    """The folder that keeps the damaged files of its first case."""
    replay: str


class Stage(Struct):
    name: str
    seconds: float | None
    """On the critical path, where no moment counts twice. None if the stage could not be seen."""
    spans: list[tuple[float, float]] = []
    """Start and end, in seconds since the launch."""
    overlapped_seconds: float = 0.0
    """Spent in other threads, and so not added."""


class Recovery(Struct, kw_only=True):
    """A fresh process, from its launch to its first update that passed the gate."""

    seconds: float
    stages: list[Stage]
    rank: int = 0
    """The last to be ready, whose stages these are."""
    loading_bytes: int | None = None
    steady_bytes: int | None = None
    step_seconds: float | None = None
    save_seconds: float | None = None
    mtbf_seconds: float
    mtbf_assumed: bool = False
    interval_seconds: float | None = None
    interval_steps: int | None = None


class DrillResult(JobResult, kw_only=True):
    kind: Literal["drill"] = "drill"
    verdict: Literal["passed", "failed", "inconclusive"]
    baseline: Literal["control", "clean-resume"] = "control"
    """`clean-resume`: the job diverges even from a good checkpoint, and was judged against that."""
    families: list[Family]
    findings: list[Finding]
    drills: list[Drill]
    self_tests: list[Drill] = []
    """Cases that must pass, and cases that must be rejected. `passed` says that the drill told them apart."""
    recovery: Recovery | None = None
    grace_seconds: float | None = None
