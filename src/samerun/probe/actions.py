"""The allow-list of repairs, and the file that carries them. No action holds code."""

from msgspec import Struct

from samerun.probe.plan import Seam, Slot


class _Action(Struct, frozen=True, tag_field="action", forbid_unknown_fields=True):
    pass


class RestoreState(_Action, frozen=True, tag="restore-state"):
    """Capture a named piece of state at each save, and put it back at a seam of the resume."""

    slot: Slot
    seam: Seam
    steady: bool
    """Whether it is the same at the save as at the seam, and so can be captured at the save."""


class RestoreLoader(_Action, frozen=True, tag="restore-loader"):
    """Rebuild the DataLoader's iterator as the saving run built it, and wind it on to the same batch."""


class ShiftCounter(_Action, frozen=True, tag="shift-counter"):
    """On resuming, add to the variable that a loop counts from."""

    slot: Slot
    function: str
    line: int
    by: int


class AllowNumpyArrays(_Action, frozen=True, tag="allow-numpy-arrays"):
    """Let `torch.load` read NumPy arrays of numbers, and still nothing else."""


Action = RestoreState | RestoreLoader | ShiftCounter | AllowNumpyArrays


class RepairFile(Struct, kw_only=True, forbid_unknown_fields=True):
    version: int = 1
    verified: bool = False
    actions: list[Action]
    checkpoints: list[str]
    """The families of the names of checkpoints."""
    is_folder: bool
    spine: list[str] = []
    lines: list[str] = []
    """Where a resume passes between its load and its first step."""
    usual_line: str | None = None
    """The line seam for a save after which the job stopped."""
    forward: int = 0
    models: list[Slot] = []
    python: str = ""
    """With `code`, what the lines and slots hold for."""
    code: dict[str, str] = {}
    """A digest of each source file that they refer to."""
