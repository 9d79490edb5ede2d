"""What a run did with its samples, in order, and which part of that a checkpoint keeps."""

from collections.abc import Collection
from dataclasses import dataclass, field

from samerun.jobs.trace import Trace
from samerun.probe.events import LedgerCall

Id = int | str

MOST_ROLLED_BACK = 64


@dataclass(slots=True)
class Call:
    at: int
    verb: str
    ids: list[Id]
    index: int
    """Of `trained`, its pass in the run. Of any other, the pass that it comes before."""
    version: int | None = None
    text: str | None = None
    thread: int = 0


@dataclass
class Leg:
    """One run in a line of resumes."""

    name: str
    calls: list[Call]
    offset: int = 0
    """Added to one of its passes, it gives the pass of an uninterrupted run."""
    cut: int | None = None
    """Its pass that follows the checkpoint from which the next leg resumed."""
    rolled_back: list[Call] = field(default_factory=list)

    @property
    def first(self) -> int:
        """Its first pass that is no warm-up."""
        return next((call.index for call in self.calls or self.rolled_back), 0)

    def writes(self, paths: Collection[str]) -> list[Call]:
        return [call for call in self.calls if call.verb == "wrote" and call.text in paths]

    def until(self, cut: int, paths: Collection[str] = ()) -> "Leg":
        """As far as the checkpoint in `paths`, saved before pass `cut`, holds it."""
        steps = [call for call in self.calls if call.verb == "trained"]
        after = max((call.at for call in steps if call.index < cut), default=None)
        if after is None:  # It never saved, so the next leg began where this one did.
            return Leg(self.name, [], self.offset, cut, self.calls)
        before = min((call.at for call in steps if call.index >= cut), default=self.calls[-1].at + 1)
        saved_at = next((call.at for call in self.writes(paths) if after < call.at < before), before)
        kept: list[Call] = []
        rest: list[Call] = []
        for call in self.calls:
            (kept if (call.index < cut if call.verb == "trained" else call.at < saved_at) else rest).append(call)
        return Leg(self.name, kept, self.offset, cut, rest)


def calls_ledger(trace: Trace) -> bool:
    events = (event for process in trace.processes.values() for event in process.others)
    return any(type(event) is LedgerCall and event.verb != "wrote" for event in events)


def ledger_calls(trace: Trace) -> list[Call]:
    passes = dict.fromkeys(trace.processes, 0)
    found = [(event.at, pid, event) for pid, process in trace.processes.items() for event in process.all(LedgerCall)]
    calls, reached = [], 0
    for at, pid, event in sorted(found, key=lambda one: one[0]):
        index = reached
        if event.verb == "trained":
            index, passes[pid] = passes[pid], passes[pid] + 1
            reached = max(reached, index + 1)
        calls.append(Call(at, event.verb, event.ids, index, event.version, event.text, event.thread))
    return calls


def batch_rows(trace: Trace, numbers: dict[int, int], first: int = 0) -> list[Call]:
    """Each row of each batch is a sample, numbered in `numbers` as it is first seen."""
    calls = []
    for index in range(first, len(trace.lead.passes)):
        rows = b"".join(rank.passes[index].rows for rank in trace.ranks.values() if index < len(rank.passes))
        ids: list[Id] = [numbers.setdefault(row, len(numbers)) for row in memoryview(rows).cast("Q")]
        calls.append(Call(index, "trained", ids, index))
    return calls


def background_cut(saver: Leg, landed: int, previous: int, resume: list[Call]) -> tuple[int, bool]:
    """The pass whose state a save holds, if the training went on while it was written, and whether that is sure.

    Weight versions say so outright. Without them, it is before the last steps whose samples the resume took up again,
    but a resume that wrongly repeats those steps looks just the same.
    """
    first = 0 if saver.offset else 1  # To go back to the job's very start is not to resume.
    steps = [call for call in saver.calls if call.verb == "trained" and first <= call.index <= landed]
    version = next((call.version for call in resume if call.verb == "trained"), None)
    if version is not None and len(matching := {call.index for call in steps if call.version == version}) == 1:
        return matching.pop(), True
    earliest = max(first, previous, landed - MOST_ROLLED_BACK)
    reach = landed - earliest + 2
    next_epoch = (call.ids for call in saver.calls if call.verb == "issued" and 0 <= call.index - landed < reach)
    again = {one for call in resume if call.index < reach for one in call.ids}.difference(*next_epoch)
    kept = (call.index + 1 for call in steps if call.index < landed and not (call.ids and again.issuperset(call.ids)))
    cut = max([earliest, *kept])
    return cut, cut == landed
