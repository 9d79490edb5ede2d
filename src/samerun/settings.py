"""How thoroughly to check a job, and what to make of the outcome."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    steps: int | None = None
    """Stop the control after this many steps. By default it stops once enough has been seen."""
    timeout: float = 600
    """Seconds after which the control is stopped, or a run that takes no step counts as hung."""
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
