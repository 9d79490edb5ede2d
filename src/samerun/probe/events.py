"""The events that a process appends to its trace file, each a 4-byte length and then MessagePack."""

from typing import Literal, TypeVar

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from samerun.probe.plan import Seam, Slot


class Prints(Struct, array_like=True, frozen=True, gc=False):
    """Fingerprints of named things: the key of a `Names` event, and 8 bytes for each name."""

    names: int
    digests: bytes

    def values(self) -> list[int]:
        return list(memoryview(self.digests).cast("Q"))


def salt(dtype: str, shape: tuple[int, ...]) -> int:
    """A tensor's fingerprint is the XXH3 of its bytes, xor this."""
    return xxh3_64_intdigest(f"{dtype}{shape}".encode())


class Event(Struct, tag=True, array_like=True, gc=False):
    pass


E = TypeVar("E", bound=Event)


class Names(Event):
    key: int
    names: list[str]


class Hello(Event):
    """Sent before the first pass of a process."""

    pid: int
    rank: int
    world_size: int
    framework: str | None
    parameter_bytes: int
    on_gpu: bool = False
    """Whether some parameters are fingerprinted with `gpu.checksum` in place of XXH3."""


class Pass(Event):
    """One backward pass as it begins, with the state that went into it. A step is one or more passes."""

    prints: dict[str, Prints]
    loss: float
    rows: bytes
    """An 8-byte fingerprint of each sample in the batch."""
    drew: list[str]
    """The RNG streams that the forward pass consumed."""
    new_iterator: bool | None
    """Whether a new DataLoader iterator fed it; None without a DataLoader."""
    forward: int
    spine: list[str] | None
    """The stack, where it is not that of the pass before."""
    weights: list[float]
    """A sample of the parameters' values, if the plan asks."""


class Update(Event):
    """An optimizer's step, a step that a scaler skipped, or a change made by hand."""

    step: int
    applied: bool
    learning_rates: list[float]
    prints: dict[str, Prints]


class Evaluation(Event):
    """A module call made without gradients."""

    module: str
    inputs: int
    outputs: int


class Final(Event):
    """The state as the process exits."""

    prints: dict[str, Prints]


class FileUse(Event):
    action: Literal["read", "write", "remove", "mkdir", "blocked"]
    path: str
    passes: int
    """How many passes the process had begun."""
    where: str | None
    in_background: bool


class Crash(Event):
    exception: str
    message: str
    """Only the parts of it that are written out in the code that raised it: the rest may be the user's data."""
    where: str | None


class Note(Event):
    topic: Literal["blind", "save-every", "upload", "workers"]
    text: str


LedgerVerb = Literal["issued", "ready", "trained", "dropped", "restored", "wrote", "misused"]


class LedgerCall(Event):
    """A call of `samerun.ledger`, or a write among them. One of `trained` stands for a pass and its update."""

    verb: LedgerVerb
    ids: list[int | str]
    version: int | None
    text: str | None
    """The reason for a drop, the path written, or what was wrong with the call."""
    at: int
    """On the host's monotonic clock."""
    thread: int


class Surveyed(Struct):
    slot: Slot
    digest: int
    role: Literal["core", "weights", "schedule", "user", "library"]
    evolves: bool
    tensors: list[int]
    """The digest of each, in weights and in an optimizer's state."""


class Counted(Struct):
    shape: tuple[int, ...]
    digest: int
    name: str | None
    evolves: bool
    is_moving: bool
    """Whether it has changed since the mark."""


class Census(Struct):
    """The tensors that are shaped like a trained matrix."""

    found: list[Counted]
    shapes: set[tuple[int, ...]]
    """Those that were looked for: of the matrices that this run's first pass trained."""


class Survey(Event):
    """All live state, as a job is cut short."""

    found: list[Surveyed]
    census: Census


class Lines(Event):
    """The lines that a resume passed since it first read its checkpoint, or the one that a donor stopped at."""

    lines: list[str]
    loaded: int
    """How many of them came before its last read."""
    pieces: int = 0
    """Of live state, at the end of them."""


class Difference(Struct):
    found: Surveyed
    detail: str | None
    """The first entry that differs, such as a parameter's name."""
    relation: Literal["rounded", "permuted", "as-saved"] | None
    steady: bool
    """Whether the control's value was already this at its save."""
    numbers: tuple[float, float] | None
    """The control's value and the resume's, if they are plain numbers."""
    has_fractions: bool
    owner: str | None
    """The kind of object that holds it, where that says what it is for."""
    marks: list[int]
    """Fingerprints of the values that a checkpoint would hold, had it been saved."""
    source: str | None
    """The file in which to look for the line that creates it."""


class Compared(Event):
    seam: Seam
    where: str | None
    differences: list[Difference]
    models: list[Slot]
    """The slots that hold parameters, by which an optimizer's are named."""


class Watched(Event):
    slot: Slot
    spoiled_at: str | None
    """The line that changed it after it had been restored."""
    used_at: str | None
    used_by: str | None


class Spent(Event):
    """A stretch of a recovery, by the clock on the wall, which hosts share."""

    stage: str
    start: float
    end: float
    in_background: bool


class Gathered(Event):
    """What the optimizers hold as a resume begins: each tensor's fingerprint and size, with its shards joined."""

    tensors: dict[str, tuple[int, int]]


AnyEvent = (
    Names
    | Hello
    | Pass
    | Update
    | Evaluation
    | Final
    | FileUse
    | Crash
    | Note
    | Survey
    | Lines
    | Compared
    | Watched
    | LedgerCall
    | Spent
    | Gathered
)

GO, MARK, SURVEY = b"g", b"m", b"s"
"""What the supervisor may answer when a process reports a pass."""
