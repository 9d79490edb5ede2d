"""How thoroughly to check a job, and what to make of the outcome."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from samerun.errors import SamerunError

_ONLY_FOR = {"bitwise": ("repair", "tolerance", "repeats", "advisor"), "samples": ("kills", "max_lag", "no_save")}


@dataclass(frozen=True)
class Settings:
    steps: int | None = None
    """Stop the control after this many steps. By default it stops once enough has been seen."""
    timeout: float = 600
    """Seconds after which the control is stopped, or a run that takes no step counts as hung."""
    compare: Literal["bitwise", "samples"] = "bitwise"
    """`samples` asks only that the same samples are trained on, in any order."""
    kills: int = 2
    """With `samples`: how many resumes in a row to kill."""
    max_lag: int | None = None
    """With `samples`: by how many weight versions a sample may trail the trainer."""
    no_save: tuple[str, ...] = ()
    """With `samples`: words that keep the job from saving, for a run that shows whether saving disturbs it."""
    at: tuple[int, ...] = ()
    """Resume only from the checkpoints of these steps."""
    fork: bool = True
    diagnose: bool = True
    repair: bool = False
    repair_file: Path | None = None
    tolerance: float | None = None
    """For a job that does not repeat itself: the relative difference that counts as `close`."""
    repeats: int | None = None
    """For such a job: how many resumes to measure its spread with."""
    accept: tuple[str, ...] = ()
    """Kinds of cause, or `reproducibility`, that do not fail the check if that is all they cost."""
    advisor: str | None = None
    """The base URL of an OpenAI-compatible API to ask for a hypothesis."""
    advisor_model: str = "default"
    advisor_timeout: float = 60
    advisor_payload: Path | None = None
    """Where to write the exact request for an advisor, whether or not one is asked."""

    def __post_init__(self) -> None:
        if self.compare not in _ONLY_FOR:
            raise SamerunError("bad-settings", f"compare is bitwise or samples, not {self.compare!r}.")
        for compare, names in _ONLY_FOR.items():
            for name in names:
                if compare != self.compare and getattr(self, name) != getattr(Settings, name):
                    raise SamerunError("bad-settings", f"--{name.replace('_', '-')} needs --compare {compare}.")
