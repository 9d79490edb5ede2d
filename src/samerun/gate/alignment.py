"""Which of the control's passes a resume took up from."""

from dataclasses import dataclass

from samerun.jobs.trace import Process
from samerun.probe.events import Pass

MAX_WARM_UP = 8


@dataclass(frozen=True)
class Alignment:
    start: int
    """The control's pass."""
    skipped: int = 0
    """The resume's own first passes that are no part of the training: warm-ups and probes."""

    def in_control(self, index: int) -> int:
        return index - self.skipped + self.start

    def in_resume(self, index: int) -> int:
        return index + self.skipped - self.start


def agree(a: Pass, b: Pass, *groups: str) -> bool:
    return all(a.prints.get(group) == b.prints.get(group) for group in groups)


def align(control: Process, resume: Process, expected: int, loaded_at: int, may_be_older: bool) -> Alignment:
    """`expected` is the pass after the save, and `loaded_at` the resume's first pass after its load.

    A resume is taken to begin elsewhere only if it matches the control there. If the checkpoint
    `may_be_older` than its save, its weights are enough to go by.
    """
    candidates = range(min(expected, len(control.passes) - 1), -1, -1)
    for skipped in range(loaded_at, min(len(resume.passes), loaded_at + MAX_WARM_UP)):
        first = resume.passes[skipped]
        for index in candidates:
            if agree(control.passes[index], first, "parameters", "batch", "loss"):
                return Alignment(index, skipped)
        if skipped in resume.updates:
            break
    if loaded_at < len(resume.passes):
        first = resume.passes[loaded_at]
        same_weights = [index for index in candidates if agree(control.passes[index], first, "parameters")]
        same_batch = [index for index in same_weights if agree(control.passes[index], first, "batch")]
        if likely := same_batch or (same_weights if may_be_older else []):
            return Alignment(likely[0], loaded_at)
    return Alignment(expected, loaded_at)
