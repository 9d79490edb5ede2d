"""What the user asked to have run."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from samerun.errors import SamerunError

# `${dir}` is a shell's or a config library's own.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(dir|checkpoint|step)\}")


@dataclass(frozen=True)
class Job:
    command: tuple[str, ...]
    resume: tuple[str, ...] = ()
    """Words added to the command when resuming."""
    resume_command: tuple[str, ...] = ()
    """A whole other command to resume with."""
    checkpoint: str | None = None
    """A glob that says which file or folder is the checkpoint."""
    outputs: tuple[Path, ...] = ()
    """Hard-coded folders that the job writes to. It sees them empty."""
    save_every: int | None = None
    folder: Path = field(default_factory=Path.cwd)

    def __post_init__(self) -> None:
        if not self.command:
            raise SamerunError("no-command", "There is no command to run.", "Try: samerun check -- python train.py")
        if early := placeholders(" ".join(self.command)) - {"dir"}:
            raise SamerunError(
                "early-placeholder",
                f"The command holds {{{early.pop()}}}, which has no value in the first run.",
                "Move those words to --resume or --resume-command.",
            )

    @property
    def resuming(self) -> tuple[str, ...]:
        return (*(self.resume_command or self.command), *self.resume)


def placeholders(text: str) -> set[str]:
    return set(_PLACEHOLDER.findall(text))


def filled(text: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)
