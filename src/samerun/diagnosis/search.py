"""Find the least set of state whose transplant makes a resume bitwise identical."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from samerun.diagnosis.lab import Lab, Member
from samerun.gate.catalogue import CHECKS
from samerun.gate.findings import Mismatch
from samerun.probe.events import Surveyed
from samerun.probe.plan import Seam, Slot
from samerun.result import Kind
from samerun.trials.resume import Resume

MOST_ROUNDS = 4


class Tier(IntEnum):
    """How likely a slot is to be training state. Wider transplants are likelier to break the resume."""

    CORE = 0
    EVOLVING = 1
    CONSTANT = 2
    LIBRARY = 3
    REST = 4


# Each is a seam, the widest tier to take, and whether to replay the batches too.
STAGES: tuple[tuple[Seam, Tier, bool], ...] = (
    ("line", Tier.CORE, False),
    ("line", Tier.EVOLVING, False),
    ("load", Tier.CORE, False),
    ("forward", Tier.CORE, False),
    ("line", Tier.CONSTANT, False),
    ("line", Tier.LIBRARY, False),
    ("forward", Tier.EVOLVING, False),
    ("forward", Tier.CORE, True),
    ("forward", Tier.EVOLVING, True),
    ("line", Tier.EVOLVING, True),
    ("forward", Tier.LIBRARY, False),
    ("line", Tier.REST, False),
    ("forward", Tier.LIBRARY, True),
)


@dataclass
class Proof:
    seam: Seam
    members: list[Member]
    until: int
    """The pass up to which they were seen to remove the difference, each being needed."""
    longest: Resume
    """The resume with all of them, for as far as the donor went."""


def tier(found: Surveyed) -> Tier:
    if found.role == "core" or found.slot.part != "value":
        return Tier.CORE
    if found.role != "library":
        return Tier.EVOLVING if found.evolves else Tier.CONSTANT
    is_attribute = found.slot.path[-1][0] != "local"
    return Tier.LIBRARY if found.evolves and is_attribute else Tier.REST


def pool(lab: Lab, seam: Seam, widest: Tier) -> list[Member]:
    """The likeliest first: shrinking keeps the earliest of members that can stand in for each other."""
    found = [differing.difference.found for differing in lab.differing[seam].values()]
    return [item.slot for item in sorted(found, key=tier) if tier(item) <= widest]


def prove(lab: Lab, hint: Kind | None, widest: Tier) -> Proof | None:
    """A `hint` changes only the order of the experiments."""
    assert lab.baseline.failure
    until = lab.horizon(lab.donor, lab.baseline.failure)
    first = {"data": ("forward", Tier.CORE, True), "state": STAGES[1], "counter": STAGES[1]}.get(hint or "")
    ordered = sorted((stage for stage in STAGES if stage[1] <= widest), key=lambda stage: stage != first)
    stages = ((seam, [*pool(lab, seam, up_to), *_batches(replay)]) for seam, up_to, replay in ordered)
    found = _first_that_works(lab, stages, [], until)
    if found is None:
        return None
    seam, members = found
    # A second cause may show only some steps later.
    for _ in range(MOST_ROUNDS):
        failure = lab.transplant(seam, members, lab.end).failure
        if failure is None or (later := lab.horizon(lab.donor, failure)) <= until:
            break
        further = _first_that_works(lab, _additions(lab, seam, members, failure), members, later)
        if further is None:
            break
        members, until = further[1], later
    return Proof(seam, members, until, lab.transplant(seam, members, lab.end))


def _batches(replay: bool) -> list[Member]:
    return ["batches"] if replay else []


def _additions(lab: Lab, seam: Seam, members: list[Member], failure: Mismatch) -> Iterator[tuple[Seam, list[Member]]]:
    # Replayed batches leave the loader where it was, and what follows from that is no cause of its own.
    replayed = "batches" in members
    for widest in (
        Tier.CORE,
        Tier.EVOLVING,
        *([] if replayed and failure.check != "learning-rates" else [Tier.LIBRARY]),
    ):
        more = (m for m in pool(lab, seam, widest) if isinstance(m, Slot) and m not in members)
        yield seam, [slot for slot in more if not (replayed and slot.part.startswith("rng"))]


def _first_that_works(
    lab: Lab, stages: Iterator[tuple[Seam, list[Member]]], kept: list[Member], until: int
) -> tuple[Seam, list[Member]] | None:
    for seam, members in stages:

        def progress(more: list[Member], seam: Seam = seam) -> tuple[float, ...]:
            return _progress(lab.transplant(seam, [*kept, *more], until))

        if progress(members) < progress([]):
            members = _harmless([], members, progress)
        if members and progress(members) == IDENTICAL:
            return seam, [*kept, *least([], members, lambda more: progress(more) == IDENTICAL)]
    return None


IDENTICAL = (float("inf"),)


def is_identical(resume: Resume) -> bool:
    return _progress(resume) == IDENTICAL


def _progress(resume: Resume) -> tuple[float, ...]:
    """How far a resume got before it differed."""
    failure = resume.failure
    if failure is None:
        is_seen = resume.reached > resume.alignment.start and ("observed", None) not in resume.findings.mismatches
        return IDENTICAL if is_seen else (-1,)
    # An evaluation is filed under the pass that it comes before.
    return failure.index, -1 if failure.check == "evaluations" else list(CHECKS).index(failure.check)


def _harmless(
    kept: list[Member], members: list[Member], progress: Callable[[list[Member]], tuple[float, ...]]
) -> list[Member]:
    """Leave out what rightly differs in a resume, such as the flag that says it is one, and breaks it."""
    if progress([*kept, *members]) >= progress(kept):
        return [*kept, *members]
    if len(members) == 1:
        return kept
    half = len(members) // 2
    return _harmless(_harmless(kept, members[:half], progress), members[half:], progress)


def least(kept: list[Member], members: list[Member], works: Callable[[list[Member]], bool]) -> list[Member]:
    """The least of `members` that works with `kept`, given that all of them do and none does not.

    This is Junker's QuickXplain: k members out of n take about 2k log(n/k) trials.
    """
    if len(members) == 1:
        return members
    first, second = members[: len(members) // 2], members[len(members) // 2 :]
    if works([*kept, *first]):
        return least(kept, first, works)
    from_second = least([*kept, *first], second, works)
    return from_second if works([*kept, *from_second]) else least([*kept, *from_second], first, works) + from_second
