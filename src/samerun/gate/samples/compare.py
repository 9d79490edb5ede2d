"""Compare the account of a line of resumes with that of an uninterrupted run, as multisets.

A job that runs through its data must come out even. One that stops at a step, or is stopped, has work in flight and
a frontier that timing moves, so differences there are let pass. Whatever is neither is a doubt, and never `same`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from samerun.gate.samples.account import Account
from samerun.gate.samples.history import Id

Fault = Literal["lost", "repeated", "unexpected", "stale"]
Doubt = Literal["unresolved", "passed over", "other", "stuck", "abandoned", "never issued"]
Ending = Literal["finished", "stopped", "interrupted"]
"""`stopped`: at the step where the uninterrupted run was. `interrupted`: anywhere else."""


@dataclass
class Outcome:
    faults: dict[Fault, set[Id]] = field(default_factory=dict)
    doubts: dict[Doubt, set[Id]] = field(default_factory=dict)

    def fault(self, kind: Fault, ids: Iterable[Id]) -> None:
        if found := set(ids):
            self.faults.setdefault(kind, set()).update(found)

    def doubt(self, kind: Doubt, ids: Iterable[Id]) -> None:
        if found := set(ids):
            self.doubts.setdefault(kind, set()).update(found)


def never_issued(account: Account) -> set[Id]:
    return account.held.union(account.trained, account.dropped).difference(account.issued)


def judge_alone(account: Account, max_lag: int | None) -> Outcome:
    """The rules that hold for an uninterrupted run too."""
    outcome = Outcome()
    if issued := account.issued:
        outcome.fault("repeated", (one for one, times in account.trained.items() if times > issued[one]))
    if max_lag is not None:
        outcome.fault("stale", (one for one, lag in account.lags.items() if lag > max_lag))
    outcome.doubt(
        "abandoned", (one for one, since in account.pending.items() if account.is_long(account.passes - since))
    )
    return outcome


def compare(due: Account, got: Account, ending: Ending, max_lag: int | None) -> Outcome:
    return _Comparison(due, got, ending).judge(max_lag)


class _Comparison:
    def __init__(self, due: Account, got: Account, ending: Ending) -> None:
        self.due, self.got, self.outcome = due, got, Outcome()
        self.finished, self.interrupted = ending == "finished", ending == "interrupted"
        has_slack = bool(due.pending or got.pending or due.dropped or got.dropped)
        (ahead, has_met), (behind, _) = _frontier(got, due), _frontier(due, got)
        is_same_stream = has_met or behind.difference(got.missing).isdisjoint(due.trained)
        self.is_level = is_same_stream and has_slack and due.passes == got.passes
        """Whether both stopped at one step, wherever in the data that left them."""
        self.ahead, self.behind = (ahead, behind) if self.is_level else (set(), set())
        self.epochs = max((due.issued or due.trained).values(), default=0)
        self.uneven = {one for one, _ in due.trained.items() ^ got.trained.items()}
        self.uneven.update(due.dropped, got.missing)

    def judge(self, max_lag: int | None) -> Outcome:
        due, got, outcome = self.due, self.got, self.outcome
        not_reached, beyond = self._judge_shortfall(), self._judge_surplus()
        if not_reached and beyond:
            outcome.doubt("other", beyond)
        self._judge_pending()
        if max_lag is not None:
            outcome.fault("stale", (one for one, lag in got.lags.items() if lag > max_lag))
        elif due.lags:  # Timing can hold any sample back, so only far more lag in most is the resume's doing.
            limit = 2 * max(due.lags.values()) + 2
            stale = [one for one in got.carried if got.lags.get(one, 0) > limit]
            outcome.fault("stale", stale if 2 * len(stale) > len(got.carried) else ())
        outcome.doubt("never issued", got.held.union(got.dropped).difference(got.issued, due.issued))
        if not (self.finished or got.declares):
            outcome.doubt("unresolved", (*got.missing, *got.pending))
        return outcome

    def _judge_shortfall(self) -> set[Id]:
        """Returns what only the uninterrupted run trained on, having got further."""
        due, got, outcome = self.due, self.got, self.outcome
        short = {one for one in self.uneven if due.resolved(one) > got.level(one)}
        not_reached = (short & self.behind).difference(got.missing, got.carried - got.retaken)
        short -= not_reached
        if self.finished:
            waits = [got.passes - since for one, since in got.missing.items() if one in short]
            may_be_held = self.is_level and not got.declares
            if may_be_held and not any(due.is_unusual(wait) or due.is_long(wait) for wait in waits):
                outcome.doubt("unresolved", short.intersection(got.missing))
                short.difference_update(got.missing)
            outcome.fault("lost", short)
        elif not self.interrupted:
            outcome.doubt("passed over", short.difference(got.missing))
            outcome.fault("lost", short & got.carried if got.declares else ())
        # Once it issues new samples, a job is not going back for those that it did not restore.
        if got.declares and (self.interrupted or any(not got.carried.issuperset(ids) for ids in _issues(got))):
            outcome.fault("lost", got.missing)
        outcome.doubt("abandoned", (one for one, since in got.missing.items() if self._is_overdue(since)))
        return not_reached.intersection(due.trained)

    def _judge_surplus(self) -> set[Id]:
        """Returns what only the resume trained on, having got further."""
        due, got, outcome = self.due, self.got, self.outcome
        surplus = {one for one in self.uneven if got.trained[one] > due.level(one)}
        beyond = {one for one in surplus & self.ahead if got.trained[one] <= got.issued[one]}
        surplus -= beyond
        outcome.doubt("other", (one for one in beyond if got.trained[one] > self.epochs == 1))
        if not self.finished:
            # In another order, the rest of an epoch may still come out even. No order trains on a sample this often.
            sure = {one for one in surplus if got.trained[one] > self.epochs}
            sure.update(one for one in surplus if due.issued and got.trained[one] > got.issued[one])
            outcome.doubt("other", surplus - sure)
            surplus = sure
        # Over several epochs, a later drop of the same sample would even the count.
        outcome.fault("repeated", got.retrained)
        outcome.fault("repeated", (one for one in surplus if due.level(one) or got.trained[one] > 1))
        outcome.fault("unexpected", (one for one in surplus if not due.level(one)))
        return beyond

    def _judge_pending(self) -> None:
        due, got = self.due, self.got
        owed = {one: since for one, since in got.pending.items() if due.resolved(one) > got.resolved(one)}
        drains = not (due.pending or due.dropped or got.dropped)
        if self.finished and drains and got.trained.total() < due.trained.total():
            self.outcome.fault("lost", owed)
        else:
            self.outcome.doubt("stuck", (one for one, since in owed.items() if self._is_overdue(since)))

    def _is_overdue(self, since: int) -> bool:
        return self.due.is_long(self.got.passes - since)


def _issues(account: Account) -> Iterable[list[Id]]:
    return (ids for issues in account.threads.values() for ids in issues)


def _frontier(ours: Account, theirs: Account) -> tuple[set[Id], bool]:
    """What each of our threads issued after the last sample that they took up too, and whether there is any such."""
    frontier, has_met = set(), not ours.threads
    for issues in ours.threads.values():
        for one in (one for ids in reversed(issues) for one in reversed(ids)):
            if theirs.level(one) >= ours.level(one):
                has_met = True
                break
            frontier.add(one)
    return frontier, has_met
