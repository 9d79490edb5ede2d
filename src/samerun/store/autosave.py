"""`samerun.Autosave`: saves every so often, and once more when the job is told to stop."""

import signal
import time
from collections.abc import Iterable, Mapping
from typing import Any

from samerun.errors import SamerunError
from samerun.store.problems import warn
from samerun.store.ranks import Ranks
from samerun.store.store import Store


class Autosave:
    """Use it in a `with` block, and call `step` on every rank after each optimizer step."""

    def __init__(
        self,
        store: Store,
        state: Mapping[str, Any],
        *,
        steps: int | None = None,
        seconds: float | None = None,
        signals: Iterable[int] = (signal.SIGTERM,),
        wait: bool = True,
    ) -> None:
        if any(period is not None and period <= 0 for period in (steps, seconds)):
            raise SamerunError("bad-argument", "Autosave needs steps and seconds above 0.")
        self._store, self._state, self._steps, self._seconds, self._wait = store, state, steps, seconds, wait
        self._ranks: Ranks | None = None
        self._last_save = time.monotonic()
        self._received = self._agreed = 0
        self._handlers = {number: signal.signal(number, self._note) for number in signals}

    def __enter__(self) -> "Autosave":
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self._store.wait()
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
        if self._received and not self._agreed and error[0] is None:
            signal.raise_signal(self._received)  # it came after the last step, and is not ours to drop

    def _note(self, number: int, frame: object) -> None:
        self._received = number

    def step(self, step: int, **how: Any) -> bool:
        """Save if it is time to, and say whether it was. After a signal, save and exit."""
        if due := self.due(step):
            self.save(step, **how)
        return due

    def due(self, step: int) -> bool:
        def vote() -> tuple[int, bool]:
            self._store.wait(block=False)
            return self._received, time.monotonic() - self._last_save >= (self._seconds or float("inf"))

        # Clocks and signals differ between ranks, so all go by whichever rank saw one first.
        self._ranks = self._ranks or Ranks(self._store.distributed)
        received, late = zip(*self._ranks.each(vote), strict=True)
        self._agreed = max(received)
        return bool(self._agreed or any(late) or (self._steps and step % self._steps == 0))

    def save(self, step: int, **how: Any) -> None:
        self._store.save(step, self._state, **{"wait": self._wait, **how})
        self._last_save = time.monotonic()
        if self._agreed:
            self._store.wait()
            warn("shutdown", f"Saved step {step} after {signal.Signals(self._agreed).name}. Exiting.")
            raise SystemExit(128 + self._agreed)
