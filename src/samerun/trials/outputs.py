"""Compare the tensors in the files that a resume wrote with those in the control's."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass

from samerun.errors import SamerunError
from samerun.formats.contents import Contents, TensorPrint
from samerun.gate.alignment import Alignment
from samerun.gate.contents import differing_tensors
from samerun.jobs.run import Run
from samerun.jobs.saves import Save
from samerun.jobs.snapshots import same_bytes
from samerun.probe.naming import family
from samerun.trials.bench import DCP_INDEX, Bench
from samerun.trials.points import Point, held_index

LARGE_BYTES = 1 << 20

Version = tuple[str, int, int]
"""A file's family, the control's pass that it was written before, and its place among its save's like it."""


@dataclass(frozen=True)
class FileDifference:
    version: Version
    name: str
    key: str
    found: TensorPrint | None

    @property
    def tensor(self) -> tuple[str, str]:
        return self.version[0], self.key

    @property
    def may_be_a_clock(self) -> bool:
        return self.found is not None and len(self.found.shape) <= 1


@dataclass
class Outputs:
    compared: list[Version]
    differences: list[FileDifference]
    opaque: list[str]
    """Final files that differ in bytes, and could hold weights where samerun does not read them."""


def compare(bench: Bench, control: Run, resume: Run, point: Point, alignment: Alignment) -> Outputs:
    theirs = _versions(bench, control, Alignment(0))
    ours = _versions(bench, resume, alignment)
    pairs = {version: (theirs[version], ours[version]) for version in ours.keys() & theirs.keys()}
    if control.ending == resume.ending == "finished":
        pairs |= _left_at_other_steps(control, resume, point, theirs, ours)
    outputs = Outputs([], [], [])
    for version, ((their_save, their_name), (our_save, our_name)) in sorted(pairs.items(), key=lambda p: p[0][1]):
        if version[1] <= alignment.start:
            continue
        sources = their_save.snapshot[their_name].source, our_save.snapshot[our_name].source
        if not our_name.endswith(DCP_INDEX) and (sources[0] == sources[1] or same_bytes(*sources)):
            outputs.compared.append(version)
            continue
        a, b = bench.contents(their_save.snapshot, their_name), bench.contents(our_save.snapshot, our_name)
        if version[1] > control.index and _may_hide_weights(control, our_name, our_save.snapshot[our_name].size, b):
            outputs.opaque.append(our_name)
        if isinstance(a, Contents) and isinstance(b, Contents):
            outputs.compared.append(version)
            outputs.differences += [
                FileDifference(version, our_name, key, b.tensors.get(key))
                for key in differing_tensors(a, b)
                if (version[0], key) not in bench.clocks
            ]
    return outputs


def _may_hide_weights(control: Run, name: str, size: int, contents: Contents | SamerunError) -> bool:
    """A small file of settings or results differs in nearly every job, and a small model is no measure of it."""
    least = control.trace.lead.hello.parameter_bytes / 8 if control.trace.lead.hello else 0
    if isinstance(contents, Contents):
        is_read = sum(math.prod(tensor.shape) for tensor in contents.tensors.values()) >= size / 64
        return size >= max(least, LARGE_BYTES) and not is_read
    return size >= max(least, LARGE_BYTES if name.endswith((".json", ".yaml", ".yml")) else 0)


def _versions(bench: Bench, run: Run, alignment: Alignment) -> dict[Version, tuple[Save, str]]:
    versions: dict[Version, tuple[Save, str]] = {}
    in_background = any(save.in_background for save in run.saves)
    for save in run.saves:
        places: Counter[str] = Counter()
        for name in (name for name in save.changed if not name.endswith(".distcp")):
            index = held_index(bench, run, Save(save.index, save.snapshot, [name], in_background))
            versions[family(name), alignment.in_control(index), places[family(name)]] = save, name
            places[family(name)] += 1
    return versions


def _left_at_other_steps(
    control: Run,
    resume: Run,
    point: Point,
    theirs: dict[Version, tuple[Save, str]],
    ours: dict[Version, tuple[Save, str]],
) -> dict[Version, tuple[tuple[Save, str], tuple[Save, str]]]:
    """Files that both runs leave under one name but last wrote at different steps, as a `best.pt` may be.

    The checkpoint is not among them: a job that saves by the clock rightly leaves that of any step.
    """
    their_last = {name: version[1] for version, (_, name) in sorted(theirs.items(), key=lambda p: p[0][1])}
    our_last = {name: version[1] for version, (_, name) in sorted(ours.items(), key=lambda p: p[0][1])}
    routine = {family(name) for name in point.files}
    if point.checkpoint in point.files and not _is_regular(control, routine):
        routine = {family(name) for name in point.save.changed}
    end = control.index + 1
    their_end, our_end = Save(end, control.files, [], False), Save(end, resume.files, [], False)
    return {
        (name, end, 0): ((their_end, name), (our_end, name))
        for name, index in their_last.items()
        if name in control.files and name in resume.files and our_last.get(name) != index
        if (name in our_last or index > point.index) and family(name) not in routine
    }


def _is_regular(control: Run, families: set[str]) -> bool:
    """Whether these files are written at even intervals of passes, and so not by the clock."""
    indexes = [save.index for save in control.saves if families & set(map(family, save.changed))]
    return len({later - earlier for earlier, later in itertools.pairwise(indexes[:-1])}) <= 1
