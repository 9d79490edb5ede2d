"""The words for a check of samples."""

from collections.abc import Iterator

from samerun.result import Result, SampleAccount, SampleFate
from samerun.text import counted, listed


def headline(result: Result) -> str:
    """What follows the verdict."""
    if result.verdict == "same":
        ending = "to the end of the job" if result.control_finished else "where the job was stopped"
        steps = counted(result.control_steps, "step")
        return f": every resume trains on the same samples as the uninterrupted run ({steps}, {ending})"
    return f" at step {result.first_divergent_step}, in {result.first_difference}"


def rows(account: SampleAccount) -> Iterator[list[str]]:
    """For each kind of fault, a label and its lines."""
    for fault, label in {"lost": "lost", "repeated": "repeat", "unexpected": "extra", "stale": "stale"}.items():
        fates = [fate for fate in account.fates if fate.fault == fault]
        by_state: dict[str | None, list[str]] = {}
        for fate in fates:
            by_state.setdefault(fate.at_checkpoint, []).append(repr(fate.id))
        lines = [f"{listed(ids)}{f': {state} at the checkpoint' if state else ''}" for state, ids in by_state.items()]
        if fates:
            yield [label, *lines, _timeline(fates[0])]


def _timeline(fate: SampleFate) -> str:
    runs: dict[str, list[str]] = {}
    for run, step, what in fate.timeline:
        events = runs.setdefault(run, [])
        if what != "resume":
            events.append(f"{what} @{step}")
    return f"{fate.id!r}: " + "; ".join(f"{run}: {', '.join(events) or 'never seen'}" for run, events in runs.items())
