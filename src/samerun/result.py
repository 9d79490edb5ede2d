"""The result of a check: the one record that every reporter renders. It holds none of the user's data."""

from typing import Literal

from msgspec import Struct

from samerun.errors import Exit
from samerun.probe.actions import Action
from samerun.record import Record

Verdict = Literal["same", "diverged", "inconclusive"]
Evidence = Literal["bitwise", "close", "statistical", "samples", "none"]
Status = Literal["passed", "failed", "harmless", "unknown", "skipped"]
"""`harmless`: it differs, with no effect. `unknown`: it could not be judged. `skipped`: there is no such thing."""

Kind = Literal[
    "rng.python",
    "rng.numpy",
    "rng.torch",
    "rng.generator",
    "data",
    "parameters",
    "buffers",
    "gradients",
    "optimizer",
    "scheduler",
    "scaler",
    "mode",
    "counter",
    "state",
    "resume-crash",
    "restart",
]
Manner = Literal["never-saved", "not-restored", "overwritten", "saved-early", "lost-precision", "wrong-parameter"]
Severity = Literal["training", "reproducibility"]


class Check(Struct, omit_defaults=True):
    name: str
    status: Status
    rank: int | None = None
    step: int | None = None
    detail: str | None = None


class Point(Struct):
    """A checkpoint that was resumed from, and how far that resume was compared."""

    step: int
    checkpoint: str
    kinds: list[str]
    last_step: int
    verdict: Verdict
    after_kill: bool


class Samples(Struct):
    """Against the control, over the steps that follow the failing checkpoint."""

    repeated: int
    skipped: int
    altered: int
    """Samples that the control never saw, as with other augmentation."""
    last_step: int


class SampleFate(Struct, kw_only=True):
    """What became of one sample that was lost, repeated, unexpected or stale."""

    id: int | str
    fault: Literal["lost", "repeated", "unexpected", "stale"]
    at_checkpoint: str | None = None
    """The state that it was in when the checkpoint was saved, such as `issued` or `ready`."""
    timeline: list[tuple[str, int, str]] = []
    """The run, the step and what happened, in order: a ledger call, or `checkpoint`, `kill` or `resume`."""


class SampleAccount(Struct, kw_only=True):
    lost: list[int | str] = []
    repeated: list[int | str] = []
    unexpected: list[int | str] = []
    stale: list[int | str] = []
    fates: list[SampleFate] = []
    """Of the first few."""


class Cause(Struct, kw_only=True):
    kind: Kind
    variable: str | None = None
    where: str | None = None
    """The line most to blame: the one that spoils it, or else uses it, or else creates it."""
    confirmed: bool
    summary: str
    severity: Severity = "training"
    effect: str | None = None
    manner: Manner | None = None
    ranks: list[int] = []
    created_at: str | None = None
    first_used_at: str | None = None
    first_used_by: str | None = None
    spoiled_at: str | None = None
    fix: str | None = None


class Experiment(Struct, kw_only=True):
    """A resume with some of the control's state put back."""

    name: str
    put_back: list[str]
    """The first few of `pieces`."""
    pieces: int
    identical: bool
    step: int
    """Through which it was identical, or at which it differed."""
    first_difference: str | None = None
    is_proof: bool = False
    """Whether it put back just the causes."""


class Diagnosis(Struct):
    """What the experiments showed, beside the causes."""

    step: int
    """Of the checkpoint that they resumed from."""
    experiments: int
    identical_steps: tuple[int, int] | None = None
    """With the causes put back."""
    ruled_out: list[str] = []
    note: str | None = None
    trials: list[Experiment] = []
    """The one with nothing put back, and the last of the others."""


class Curve(Struct):
    """The first loss of each step on the lead rank. A long one keeps the least and greatest of each stretch."""

    steps: list[int]
    losses: list[float | None]
    """None where it is not a finite number."""


class Course(Struct, kw_only=True):
    """How one resume went."""

    point: Point
    curve: Curve
    killed_in: int | None = None
    """The step, if another resume took up the files that the kill left."""
    first_divergent_step: int | None = None
    first_difference: str | None = None
    grid_start: int
    grid: dict[str, str]
    """For each check, a mark for each step from `grid_start`: `=` identical, `x` differs, `~` differs with no effect,
    `?` could not be judged, `.` not compared."""


class Timeline(Struct):
    control: Curve
    saves: list[int]
    courses: list[Course]
    """Of a few resumes, the most telling first."""


class Repair(Struct):
    verified: bool
    actions: list[Action]
    reason: str | None = None
    """Why none applies, or what failed in the second check."""
    file: str | None = None
    second_check: "Result | None" = None


class Advice(Struct):
    """A language model's hypothesis. It decides nothing."""

    status: Literal["hypothesis", "verified", "rejected", "unavailable"]
    kind: Kind | None = None
    action: str | None = None
    reason: str | None = None


class AgainstBaseline(Struct):
    """Where a file of known gaps was given, this decides the exit status."""

    status: Exit
    regressions: list[str]
    known_gaps: list[str]
    closed: list[str]


class JobResult(Record, kw_only=True):
    """What a check and a drill both say."""

    version: int = 1
    kind: str
    verdict: str
    reason: str | None = None
    """Why the verdict is inconclusive, or rests on weaker evidence."""
    command: list[str] = []
    framework: str | None = None
    kills: int = 0
    seconds: float = 0.0
    logs: str | None = None
    report: str | None = None
    notes: list[str] = []
    against_baseline: AgainstBaseline | None = None

    @property
    def exit_status(self) -> Exit:
        return self.against_baseline.status if self.against_baseline else super().exit_status


class Result(JobResult, kw_only=True):
    kind: Literal["check"] = "check"
    verdict: Verdict
    evidence: Evidence
    first_divergent_step: int | None = None
    first_difference: str | None = None
    checks: list[Check]
    points: list[Point]
    kinds_not_offered: list[str] = []
    data: Samples | None = None
    samples: SampleAccount | None = None
    causes: list[Cause] = []
    diagnosis: Diagnosis | None = None
    repair: Repair | None = None
    advice: Advice | None = None
    accepted: bool = False
    """Whether the policy accepts every cause of a divergence."""
    without_effect: list[str] = []
    """Live state that differs when the job is cut short, and has had no effect yet."""
    control_steps: int = 0
    control_finished: bool = True
    timeline: Timeline | None = None

    @property
    def exit_status(self) -> Exit:
        return Exit.PASSED if self.accepted and not self.against_baseline else super().exit_status
