"""What is going on during a check: one live line on a terminal, plain lines anywhere else."""

import sys
import time
from typing import Self

from samerun.jobs.run import Run
from samerun.text import counted

LIVE_SECONDS, PLAIN_SECONDS = 0.1, 30.0
_CLEAR = "\r\x1b[K"


class ProgressLine:
    def __init__(self, quiet_seconds: float = 0) -> None:
        """In a log, a new run gets no line of its own within `quiet_seconds` of the last."""
        self._quiet_seconds = quiet_seconds
        self._live = sys.stderr.isatty()
        self._run: Run | None = None
        self._shown_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            print(_CLEAR, end="", file=sys.stderr, flush=True)

    def __call__(self, run: Run) -> None:
        now = time.monotonic()
        if run is self._run and now - self._shown_at < (LIVE_SECONDS if self._live else PLAIN_SECONDS):
            return
        if not self._live and now - self._shown_at < self._quiet_seconds:
            return
        self._run, self._shown_at = run, now
        steps = run.trace.lead.steps
        line = f"samerun: {run.name}" + (
            f", {counted(steps, 'step')}, {counted(len(run.saves), 'save')}" if steps else ""
        )
        print(_CLEAR + line if self._live else line, end="" if self._live else "\n", file=sys.stderr, flush=True)
