"""The books of a run, or of a line of resumes: how often each sample was issued, trained on and dropped."""

import functools
import statistics
from collections import Counter
from dataclasses import dataclass, field

from samerun.gate.samples.history import Call, Id, Leg


@dataclass
class Account:
    issued: Counter[Id] = field(default_factory=Counter)
    trained: Counter[Id] = field(default_factory=Counter)
    dropped: Counter[Id] = field(default_factory=Counter)
    pending: dict[Id, int] = field(default_factory=dict)
    """In flight, with the pass since which."""
    missing: dict[Id, int] = field(default_factory=dict)
    """In flight at a checkpoint, and not heard of since."""
    carried: set[Id] = field(default_factory=set)
    """In flight at any of its checkpoints."""
    held: set[Id] = field(default_factory=set)
    """Said to be ready or restored."""
    retaken: set[Id] = field(default_factory=set)
    """Of `carried`, those that a resume took up too soon for it to be in a later epoch."""
    retrained: set[Id] = field(default_factory=set)
    """Restored although no longer in flight, and trained on again."""
    lags: dict[Id, int] = field(default_factory=dict)
    """By how many weight versions each trailed the trainer, at most."""
    threads: dict[int, list[list[Id]]] = field(default_factory=dict)
    """What each thread of the last leg issued, in order."""
    waits: list[int] = field(default_factory=list)
    """In passes, from an issue to its training or drop: the longest in each call."""
    passes: int = 0
    declares: bool = True
    """Whether each resume said what it restored."""
    _revived: set[Id] = field(default_factory=set)
    _versions: dict[Id, int] = field(default_factory=dict)

    @classmethod
    def of(cls, legs: list[Leg]) -> "Account":
        account = cls()
        for number, leg in enumerate(legs):
            account.carried.update(account.pending)
            account.missing, account.pending, account.threads = account.missing | account.pending, {}, {}
            account.declares &= not number or any(call.verb == "restored" for call in leg.calls + leg.rolled_back)
            if number:
                account._note_opening(legs[number - 1], leg)
            for call in leg.calls:
                account._take(call, call.index + leg.offset)
            # A thread may pass work on before it says `issued`.
            for one in [one for one in account.pending if 0 < account.issued[one] <= account.resolved(one)]:
                del account.pending[one]
        return account

    @functools.cached_property
    def _longest_and_usual_wait(self) -> tuple[int, int]:
        return max(self.waits, default=0), statistics.median_low(self.waits or [0])

    def is_unusual(self, wait: int) -> bool:
        """Beyond the longest of its waits, by twice as much as they vary."""
        longest, usual = self._longest_and_usual_wait
        return wait > longest + 2 * (longest - usual)

    def is_long(self, wait: int) -> bool:
        """Beyond what other timing could make of its waits."""
        return wait > 2 * self._longest_and_usual_wait[0] + 4

    def resolved(self, one: Id) -> int:
        return self.trained.get(one, 0) + self.dropped.get(one, 0)

    def level(self, one: Id) -> int:
        """How many times it has been taken up, and not lost."""
        return self.resolved(one) + (one in self.pending)

    def _note_opening(self, saver: Leg, resume: Leg) -> None:
        longest = max(self.waits, default=0)
        opening = [call for call in resume.calls if call.index <= longest or call.verb == "restored"]
        self.retaken.update(one for call in opening for one in self.missing.keys() & call.ids)
        # What is issued while a save is being written may be in it.
        racing = (call.ids for call in saver.rolled_back if call.verb == "issued" and call.index == saver.cut)
        restored = {one for call in opening if call.verb == "restored" for one in call.ids}.difference(*racing)
        self._revived = {one for one in restored if one in self.trained and self.issued[one] <= self.resolved(one)}

    def _take(self, call: Call, index: int) -> None:
        verb, ids = call.verb, call.ids
        found = {one: self.missing.pop(one) for one in self.missing.keys() & ids} if self.missing else {}
        if verb in ("trained", "dropped"):
            (self.trained if verb == "trained" else self.dropped).update(ids)
            since = min([self.pending.pop(one, index) for one in ids], default=index)
            self.waits.append(index - since)
        elif verb == "issued":
            self.issued.update(ids)
            self.pending.update(dict.fromkeys(ids, index))
            self.threads.setdefault(call.thread, []).append(ids)
        elif verb in ("ready", "restored"):
            self.held.update(ids)
            self.pending.update(dict.fromkeys(ids if verb == "restored" else (), index) | found)
        if self._revived and verb in ("trained", "dropped"):
            self.retrained.update(self._revived.intersection(ids) if verb == "trained" else ())
            self._revived.difference_update(ids)
        if verb == "trained":
            self.passes = max(self.passes, index + 1)
        if call.version is not None:
            self._note_version(verb, ids, call.version)

    def _note_version(self, verb: str, ids: list[Id], version: int) -> None:
        if verb in ("issued", "ready"):
            self._versions.update(dict.fromkeys(ids, version))
        elif verb == "restored":  # A resume cannot make a sample fresher by saying so.
            self._versions.update(dict.fromkeys(set(ids).difference(self._versions), version))
        elif verb == "trained":
            for one in ids:
                if one in self._versions:
                    self.lags[one] = max(version - self._versions[one], self.lags.get(one, 0))
