"""Propose repairs from a diagnosis, and tell whether a repair file still fits a job."""

import hashlib
import os
import platform
import sys
from pathlib import Path

import msgspec

from samerun.diagnosis import sources
from samerun.diagnosis.diagnose import Explanation
from samerun.diagnosis.lab import Lab
from samerun.diagnosis.search import Proof
from samerun.errors import SamerunError
from samerun.files import read_saved, write
from samerun.jobs.logs import own_folder
from samerun.probe.actions import Action, AllowNumpyArrays, RepairFile, RestoreLoader, RestoreState, ShiftCounter
from samerun.probe.events import Crash
from samerun.probe.naming import family
from samerun.probe.plan import Seam, Slot
from samerun.trials.bench import Bench
from samerun.trials.points import candidates
from samerun.trials.tour import Tour


class NoRepair(Exception):
    """Says why none applies."""


def proposals(bench: Bench, tour: Tour, explanation: Explanation) -> list[RepairFile]:
    """The likeliest first. None is a repair until a second check has passed with it."""
    lab, proof, kinds = explanation.lab, explanation.proof, {cause.kind for cause in explanation.causes}
    if "resume-crash" in kinds:
        if not any(crash.exception == "UnpicklingError" for crash in tour.failing[0].run.trace.all(Crash)):
            raise NoRepair("the job's own loading code fails, and no action can stand in for it")
        return [repair_file(bench, tour, [AllowNumpyArrays()], None)]
    if "restart" in kinds:
        raise NoRepair("the job does not load its checkpoint, so there is no resume to put state back into")
    if lab is None or proof is None:
        raise NoRepair("no cause was proved, and a repair must name the state that it keeps")
    if lab.point.save.in_background:
        raise NoRepair("the job saves in the background, so it cannot be seen which step a checkpoint is of")
    return [repair_file(bench, tour, actions, lab) for actions in _alternatives(lab, proof)]


def _alternatives(lab: Lab, proof: Proof) -> list[list[Action]]:
    slots = [member for member in proof.members if isinstance(member, Slot)]
    loader: list[Action] = [RestoreLoader()] if "batches" in proof.members else []
    if loader and all(one.new_iterator is None for one in lab.donor.trace.lead.passes):
        raise NoRepair("the batches do not come from a DataLoader, and no variable holds their position")
    shifts = {slot: shift for slot in slots if (shift := _shift(lab, proof.seam, slot))}
    seams: list[Seam] = [proof.seam, "forward", "load"]
    if lab.donor.trace.world_size > 1:  # Only at a forward pass can a rank hear of another's save.
        seams.insert(0, "forward")
    found: list[list[Action]] = []
    for seam in seams:
        differing = lab.differing[seam]
        kept = [slot for slot in slots if slot not in shifts]
        if all(slot in differing for slot in kept):
            steady: list[Action] = [RestoreState(slot, seam, differing[slot].difference.steady) for slot in kept]
            anyhow: list[Action] = [RestoreState(slot, seam, False) for slot in kept]
            for restores in (steady, anyhow):
                if (actions := [*restores, *shifts.values(), *loader]) not in found:
                    found.append(actions)
    return found


def _shift(lab: Lab, seam: Seam, slot: Slot) -> ShiftCounter | None:
    """A loop's variable is overwritten at the next turn, so it is the loop's start that must be put right."""
    difference = lab.differing[seam][slot].difference
    if slot.part != "value" or not difference.numbers or not difference.source:
        return None
    start = sources.loop_start(lab.bench.workspace.folder / difference.source, slot)
    by = int(difference.numbers[0] - difference.numbers[1])
    return ShiftCounter(start[1], str(slot.path[0][1]), start[0], by) if start else None


def repair_file(bench: Bench, tour: Tour, actions: list[Action], lab: Lab | None) -> RepairFile:
    chosen = tour.candidate
    rivals = [] if bench.workspace.job.checkpoint else candidates(bench, tour.control)
    alike = [c.pattern for c in rivals if (c.merit, c.is_folder) == (chosen.merit, chosen.is_folder)]
    names = [*(point.checkpoint for point in tour.offered), *alike]
    repair = RepairFile(
        actions=actions,
        checkpoints=sorted({family(name.rpartition("/")[2]) for name in names}),
        is_folder=chosen.is_folder,
        python=_python(),
    )
    if lab is None:
        return repair
    rank = min(lab.routes)
    passed, seams = lab.passed[rank], [action.seam for action in actions if isinstance(action, RestoreState)]
    stop = lab.stops[rank].get(seams[0]) if seams else None
    repair.spine, repair.forward = lab.routes[rank].spine, lab.routes[rank].forward
    repair.lines, repair.usual_line = list(dict.fromkeys(passed.lines[passed.loaded :])), stop and stop.line  # type: ignore[assignment]
    if seams:
        repair.models = next(compared.models for compared in lab.compared if compared.seam == seams[0])
    holders = [lab.differing[a.seam][a.slot].difference.source for a in actions if isinstance(a, RestoreState)]
    own = [Path(source) for source in holders if source and Path(source).is_relative_to(bench.workspace.folder)]
    files = {function.split(":")[0] for function in repair.spine}
    files |= {str(path.relative_to(bench.workspace.folder)) for path in own}
    digests = {name: _digest(name, bench.workspace.origin) for name in sorted(files) if not os.path.isabs(name)}
    repair.code = {name: digest for name, digest in digests.items() if digest}
    return repair


def _python() -> str:
    return ".".join(platform.python_version_tuple()[:2])


def _digest(name: str, folder: Path) -> str | None:
    """Of a file named as the probe names it: from the working folder, or from where packages are installed."""
    found = next(filter(os.path.isfile, (os.path.join(base, name) for base in (str(folder), *sys.path))), None)
    return hashlib.sha256(Path(found).read_bytes()).hexdigest() if found else None


def keep(bench: Bench, contents: bytes) -> str:
    """Under a new name unless one is given, as a job may be running on an earlier repair."""
    path = bench.settings.repair_file
    if path is None:
        folder = own_folder(bench.workspace.origin)
        numbered = (folder / f"repair{f'-{number}' if number > 1 else ''}.json" for number in range(1, 10_000))
        path = next(path for path in numbered if not path.exists() or path.read_bytes() == contents)
    write(path, contents)
    return os.path.relpath(path)


def load_fitting(path: Path, folder: Path) -> RepairFile:
    again = "Run `samerun check --repair` again, and use the file that it writes."
    try:
        repair = msgspec.json.decode(read_saved(path), type=RepairFile)
    except ValueError as error:
        raise SamerunError("bad-repair-file", f"{path} is not a repair file: {error}.", again) from error
    if repair.version != 1 or not repair.verified:
        raise SamerunError("bad-repair-file", f"{path} holds no repair that this samerun has verified.", again)
    if repair.python != _python():
        raise SamerunError("repair-misfit", f"{path} was verified under Python {repair.python}.", again)
    for name, digest in repair.code.items():
        if _digest(name, folder) != digest:
            raise SamerunError("repair-misfit", f"{name} is not as it was when the repair was verified.", again)
    return repair
