"""The plan: what the probe is to do in one run, beyond recording it."""

from typing import Literal

from msgspec import Struct

Accessor = Literal["frame", "module", "attribute", "item", "cell", "local", "type"]
Hop = tuple[Accessor, str | int]
Determinism = Literal["strictly", "where it can"]

Seam = Literal["line", "load", "forward"]
"""Where a control and a resume are compared, and state is carried across.

`line`: the first line that both reach on the way to the next step. `load`: from the control's save to just
after the resume's load. `forward`: entry to the first forward pass that leads to an update.
"""


class Slot(Struct, frozen=True):
    """One piece of live state: how to reach an object, and which part of it is meant."""

    path: tuple[Hop, ...]
    part: str
    name: str

    def __str__(self) -> str:
        is_whole = self.part in ("value", "scheduler", "scaler") or self.part.startswith("rng")
        return self.name if is_whole else f"{self.name}'s {self.part.removeprefix('optimizer-')}"


class Stop(Struct, frozen=True):
    """The `hit`th time that a line is reached after the checkpoint was first read."""

    line: str
    hit: int = 1


class Route(Struct):
    """How a run gets to the pass that follows the checkpoint."""

    spine: list[str]
    """The functions on the stack at that pass, outermost first."""
    index: int
    forward: int
    """Which of the module calls before that pass is the first to feed it; -1 if none does."""
    write: int = -1
    """Which of the writes before that pass begins the save; -1 if none was seen."""
    is_load_seen: bool = True
    """If not, native code reads the checkpoint, and the run must be followed from its start."""


class Scout(Struct, tag=True):
    """In a resume: list the lines passed between the load and the first step."""

    routes: dict[int, Route]
    folder: str


class Donate(Struct, tag=True):
    """In a control: write out the live state at each seam, and the batches that follow."""

    routes: dict[int, Route]
    folder: str
    lines: dict[int, list[str]]
    passes: int
    """How many batches to keep; 0 for none."""


class Receive(Struct, tag=True):
    """In a resume: compare with the donated state, or take some of it."""

    routes: dict[int, Route]
    folder: str
    stops: dict[int, dict[Seam, Stop]]
    action: Literal["compare", "transplant", "watch"]
    seam: Seam = "line"
    slots: dict[int, list[Slot]] = {}
    replay: bool = False


class Sampling(Struct):
    """In a check of samples."""

    number: int
    """Of the run, to vary its timing by. The control's is 0."""
    by_ledger: bool
    """Whether the job is already known to call the ledger."""
    last: int | None
    """The pass at which it may be stopped."""


Drill = Literal["die-loading", "time", "gather", "more-workers"]


class Plan(Struct):
    version: int = 1
    writable: list[str] = []
    """Folders that the job may write in; the first holds the stand-ins for all others."""
    origin: str = ""
    """The real working folder."""
    aliases: dict[str, str] = {}
    """Real paths that lead into the workspace, with where they lead."""
    checkpoint_files: frozenset[str] = frozenset()
    """In a resume, what the interrupted run wrote."""
    save_every: int | None = None
    deterministic: Determinism | None = None
    sample_weights: bool = False
    survey_first: bool = False
    may_be_surveyed: bool = False
    """In a resume, whether its control was."""
    traced: bool = False
    samples: Sampling | None = None
    drill: Drill | None = None
    experiment: Scout | Donate | Receive | None = None
