"""Where a run's epochs begin, and which samples a resume repeated or skipped."""

from collections import Counter
from collections.abc import Iterable

from samerun.gate.alignment import Alignment
from samerun.jobs.trace import Process, Trace
from samerun.probe.events import Pass
from samerun.result import Samples


def rows_of(passes: Iterable[Pass]) -> Counter[int]:
    return Counter(memoryview(b"".join(one.rows for one in passes)).cast("Q"))


def epoch_starts(process: Process) -> list[int]:
    """The passes that begin an epoch, but for the first. None do where the data has no visible epochs."""
    if any(one.new_iterator is not None for one in process.passes):
        return [index for index, one in enumerate(process.passes) if one.new_iterator and index]
    # Without a loader, an epoch ends where the samples come round again, all of them.
    seen: set[int] = set()
    for length, one in enumerate(process.passes):
        rows = set(rows_of([one]))
        if rows and rows <= seen:
            again = rows_of(process.passes[length : 2 * length])
            whole = 2 * length > len(process.passes) or again == rows_of(process.passes[:length])
            return list(range(length, len(process.passes), length)) if whole else []
        seen |= rows
    return []


def has_same_samples(control: Trace, resume: Trace, alignment: Alignment) -> bool:
    """Pass by pass. If a batch differs even so, it does in an input that `account` knows nothing of."""
    pairs = (
        zip(control.ranks[number].passes[alignment.start :], rank.passes[alignment.skipped :], strict=False)
        for number, rank in resume.ranks.items()
        if number in control.ranks
    )
    return all(due.rows == got.rows for passes in pairs for due, got in passes)


def account(control: Trace, resume: Trace, alignment: Alignment) -> Samples | None:
    """Counted to the end of an epoch if one is in sight, so that a mere change of order counts for nothing."""
    lead = control.lead
    end = min(len(lead.passes), alignment.in_control(len(resume.lead.passes)))
    end = min((start for start in epoch_starts(lead) if alignment.start < start <= end), default=end)
    due = rows_of(one for rank in control.ranks.values() for one in rank.passes[alignment.start : end])
    got = rows_of(
        one for rank in resume.ranks.values() for one in rank.passes[alignment.skipped : alignment.in_resume(end)]
    )
    if not due:
        return None
    known = rows_of(one for rank in control.ranks.values() for one in rank.passes)
    before = rows_of(one for rank in control.ranks.values() for one in rank.passes[:end])
    extra = got - due
    altered = sum(count for row, count in extra.items() if row not in known)
    return Samples(
        repeated=sum(count for row, count in extra.items() if row in before),
        skipped=max(0, (due - got).total() - altered),
        altered=altered,
        last_step=lead.step_of(end - 1),
    )
