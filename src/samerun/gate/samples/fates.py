"""What became of each faulty sample: its state at the checkpoint, and its timeline."""

from collections.abc import Callable, Iterable

from samerun.gate.samples.compare import Fault
from samerun.gate.samples.history import Call, Id, Leg
from samerun.result import SampleAccount, SampleFate

MOST_FATES = 10_000
MOST_TIMELINES = 50
"""Each for one kind of fault."""
LONGEST_TIMELINE = 60


def in_order(ids: Iterable[Id]) -> list[Id]:
    return sorted(ids, key=lambda one: (type(one) is str, one))


def account_for(faults: dict[Fault, set[Id]], legs: list[Leg], step_of: Callable[[int], int]) -> SampleAccount:
    listed = {fault: in_order(ids) for fault, ids in faults.items()}
    states = _states({one for ids in listed.values() for one in ids[:MOST_FATES]}, legs)
    timelines = _timelines({one for ids in listed.values() for one in ids[:MOST_TIMELINES]}, legs, step_of)
    account = SampleAccount()
    for fault, ids in listed.items():
        setattr(account, fault, ids)
        account.fates += [
            SampleFate(id=one, fault=fault, at_checkpoint=states.get(one), timeline=timelines.get(one, []))
            for one in ids[:MOST_FATES]
        ]
    return account


def _states(wanted: set[Id], legs: list[Leg]) -> dict[Id, str]:
    """At the last checkpoint before which each was heard of."""
    states = dict.fromkeys(wanted, "not yet issued") if legs[1:] else {}
    for call in (call for leg in legs[:-1] for call in leg.calls):
        states.update(dict.fromkeys(wanted.intersection(call.ids), call.verb))
    return states


def _timelines(wanted: set[Id], legs: list[Leg], step_of: Callable[[int], int]) -> dict[Id, list[tuple[str, int, str]]]:
    """Each event has the step that it is or that it follows."""
    timelines: dict[Id, list[tuple[str, int, str]]] = {one: [] for one in wanted}

    def mark(leg: Leg, index: int, what: str, ids: Iterable[Id] = wanted) -> None:
        for one in ids:
            timelines[one].append((leg.name, step_of(index + leg.offset) if index + leg.offset >= 0 else 0, what))

    def follow(leg: Leg, calls: list[Call]) -> None:
        for call in calls:
            if ids := wanted.intersection(call.ids):
                mark(
                    leg,
                    call.index - (call.verb != "trained"),
                    f"{call.verb} ({call.text})" if call.text else call.verb,
                    ids,
                )

    for number, leg in enumerate(legs):
        if number:
            mark(leg, leg.first - 1, "resume")
        follow(leg, leg.calls)
        if leg.cut is not None:
            mark(leg, leg.cut - 1, "checkpoint", wanted if leg.calls else ())
            follow(leg, leg.rolled_back)
            if number:
                mark(leg, max((call.index for call in leg.rolled_back if call.verb == "trained"), default=0), "kill")
    return {one: timeline[-LONGEST_TIMELINE:] for one, timeline in timelines.items()}
