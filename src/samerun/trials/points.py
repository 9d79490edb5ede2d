"""Which of a job's files is its checkpoint, and which of its saves to resume from."""

import bisect
import fnmatch
import functools
import re
from collections import Counter
from dataclasses import dataclass, field

from samerun.errors import SamerunError
from samerun.gate.epochs import epoch_starts
from samerun.jobs.run import Run
from samerun.jobs.saves import Save
from samerun.jobs.snapshots import Snapshot
from samerun.probe.events import FileUse, salt
from samerun.probe.naming import family
from samerun.trials.bench import Bench
from samerun.trials.control import checkpoint_saves

KINDS = ("mid-epoch", "epoch boundary", "later epoch", "mid-accumulation", "resume of a resume")

_STORED_DATA = re.compile(r"data/(\d{8}-step\d+-[0-9a-f]{16})-r\d+-\d+\.safetensors$")
_UNFINISHED = re.compile(r"(^|[._/-])(tmp|temp|partial|part|incomplete)([._/#-]|$)")


@dataclass(frozen=True)
class Candidate:
    """A series of files or folders that may be the job's checkpoint."""

    pattern: str
    is_folder: bool
    merit: tuple[bool, ...] = ()
    """What speaks for it, leaving aside how often it is written."""
    is_known_format: bool = True

    def found_in(self, bench: Bench, save: Save) -> str | None:
        names = (path for name in save.changed for path in (_folders(name) if self.is_folder else [name]))
        return next((name for name in names if self.matches(bench, name)), None)

    def matches(self, bench: Bench, name: str) -> bool:
        glob = bench.workspace.job.checkpoint
        return _matches_glob(bench, name, glob) if glob else family(name) == self.pattern


@dataclass
class Point:
    index: int
    """The control's pass that a resume should begin with."""
    step: int
    checkpoint: str
    save: Save
    snapshot: Snapshot
    """The files to resume on: as at the save, or as a kill left them."""
    kinds: list[str] = field(default_factory=list)
    parent: "Point | None" = None
    """The point of the resume that was killed to leave these files."""

    @functools.cached_property
    def files(self) -> list[str]:
        return [name for name in self.save.changed if (name + "/").startswith(self.checkpoint + "/")]

    def shown(self, bench: Bench) -> str:
        """A checkpoint in samerun's store goes by its manifest."""
        return _STORED_DATA.sub(r"checkpoints/\1.json", bench.workspace.shown(self.checkpoint))


def _folders(name: str) -> list[str]:
    return [name[:position] for position in range(len(name) - 1, 0, -1) if name[position] == "/"]


def _matches_glob(bench: Bench, name: str, glob: str) -> bool:
    shown, glob = bench.workspace.shown(name), glob.removeprefix("{dir}/").removeprefix("./").rstrip("/")
    last_parts = "/".join(shown.split("/")[-glob.count("/") - 1 :])
    return fnmatch.fnmatchcase(last_parts, glob) or ("**" in glob and fnmatch.fnmatchcase(shown, glob))


def candidates(bench: Bench, control: Run) -> list[Candidate]:
    """The likeliest first."""
    saves = checkpoint_saves(control)
    if glob := bench.workspace.job.checkpoint:
        named = [c for c in (Candidate(glob, True), Candidate(glob, False)) if any(c.found_in(bench, s) for s in saves)]
        if not named:
            seen = ", ".join(sorted({bench.workspace.shown(name) for name in saves[-1].changed})[:8])
            raise SamerunError("no-checkpoint", f"No checkpoint matches {glob}.", f"The job's last save wrote {seen}.")
        return named[:1]

    times: Counter[tuple[str, bool]] = Counter()
    names: dict[tuple[str, bool], set[str]] = {}
    examples: dict[tuple[str, bool], tuple[Save, list[str]]] = {}
    for save in saves:
        groups: dict[tuple[str, bool], list[str]] = {}
        for name in save.changed:
            orbax = [folder for folder in _folders(name) if f"{folder}/_CHECKPOINT_METADATA" in save.snapshot]
            for path in orbax[-1:] or (name, *_folders(name)[:2]):
                groups.setdefault((family(path), path != name), []).append(name)
                names.setdefault((family(path), path != name), set()).add(path)
        times.update(groups.keys())
        for key, files in groups.items():
            examples.setdefault(key, (save, files))

    ranked = []
    for (pattern, is_folder), (save, files) in examples.items():
        contents = bench.readable(save.snapshot, files).values()
        size = sum(save.snapshot[name].size for name in files)
        hello = control.trace.lead.hello
        has_tensors = any(held.tensors for held in contents)
        merit = (
            not _UNFINISHED.search(pattern.rpartition("/")[2]),
            any(held.has_optimizer_state and held.tensors for held in contents),
            hello is None or size >= hello.parameter_bytes / 4,
            has_tensors,
            _is_whole(bench, save, min(names[pattern, is_folder]), files) if is_folder else True,
            is_folder,
        )
        candidate = Candidate(pattern, is_folder, merit, has_tensors)
        ranked.append(((*merit, times[pattern, is_folder], size), candidate))
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def _is_whole(bench: Bench, save: Save, folder: str, files: list[str]) -> bool:
    """Whether a folder is one checkpoint in several parts, rather than a place where checkpoints are put."""
    workspace = bench.workspace
    if workspace.folder.is_relative_to(workspace.files / folder) or workspace.files / folder == workspace.dir:
        return False
    parts = [name for name in files if name.rpartition("/")[0] == folder]
    complete = [held for held in bench.readable(save.snapshot, parts).values() if held.has_optimizer_state]
    if "#" in family(folder.rpartition("/")[2]) and not any("#" in family(n.rpartition("/")[2]) for n in parts):
        return len(files) > 1
    has_one_of_its_own = any(re.search("model|state_dict|weight", key) for held in complete for key in held.tensors)
    is_sharded = any(name.endswith((".metadata", "_states.pt")) for name in parts)
    return len(parts) > 1 and (is_sharded or not has_one_of_its_own)


def offers(bench: Bench, control: Run) -> list[tuple[Candidate, list[Point]]]:
    """The candidates that have a point to resume from, each with all of its points."""
    found = [(candidate, points_of(bench, control, candidate)) for candidate in candidates(bench, control)]
    if usable := [offer for offer in found if wanted(bench, offer[1])]:
        return usable
    if steps := ", ".join(str(point.step) for point in next((points for _, points in found if points), [])):
        raise SamerunError("no-such-point", "No checkpoint is of a step given to --at.", f"The job saved at: {steps}.")
    problem = "No step follows the job's checkpoint, so there is nothing to compare."
    raise SamerunError("no-checkpoint", problem, "Raise --steps.")


def wanted(bench: Bench, offered: list[Point]) -> list[Point]:
    return [point for point in offered if point.step in bench.settings.at or not bench.settings.at]


def points_of(bench: Bench, control: Run, candidate: Candidate) -> list[Point]:
    lead = control.trace.lead
    starts = epoch_starts(lead)
    by_index: dict[int, Point] = {}
    for save in checkpoint_saves(control):
        if name := candidate.found_in(bench, save):
            index = held_index(bench, control, save)
            by_index[index] = Point(index, lead.step_of(index) - 1, name, save, save.snapshot)
    for index, point in by_index.items():
        point.kinds = ["epoch boundary" if index in starts else "mid-epoch"]
        if bisect.bisect_left(starts, index):
            point.kinds.append("later epoch")
        # The weights in a background save do not show which pass of their step it was made at.
        if lead.updates and index - 1 not in lead.updates and not point.save.in_background:
            point.kinds.append("mid-accumulation")
    # The pass at which a control is cut short is never completed, so a save just before it has no step after it.
    last = control.index - (control.ending == "killed")
    return [point for index, point in sorted(by_index.items()) if 0 < index <= last]


def held_index(bench: Bench, run: Run, save: Save) -> int:
    """The pass whose weights a save holds. Written in the background, it lands some passes later."""
    passes, hello = run.trace.lead.passes, run.trace.lead.hello
    if not save.in_background:
        return save.index
    saved = {
        tensor.digest ^ salt(tensor.dtype, tensor.shape)
        for as_on_gpu in {False, bool(hello and hello.on_gpu)}
        for contents in bench.readable(save.snapshot, save.changed, as_on_gpu).values()
        for tensor in contents.tensors.values()
    }
    for index in range(min(save.index, len(passes) - 1), -1, -1):
        if "parameters" in passes[index].prints and saved.issuperset(passes[index].prints["parameters"].values()):
            return index
    return save.index


def in_order_of_interest(points: list[Point]) -> list[Point]:
    """The first, one of each kind, and the last; then the rest, each as far from those before it as can be."""
    chosen = {point.index: point for point in points[:1]}
    for kinds in dict.fromkeys(tuple(point.kinds) for point in points):
        example = next(point for point in points if tuple(point.kinds) == kinds)
        chosen.setdefault(example.index, example)
    chosen.setdefault(points[-1].index, points[-1])
    # Counting with the bits reversed halves the gaps, and does not fall in with any period of the job's.
    width = len(points).bit_length()
    for _, point in sorted(enumerate(points), key=lambda pair: f"{pair[0]:0{width}b}"[::-1]):
        chosen.setdefault(point.index, point)
    return list(chosen.values())


def loaded_at(bench: Bench, run: Run, point: Point) -> int:
    """How many passes a resume had made when it first opened the checkpoint."""
    files, reads = set(point.files), (use for use in run.trace.lead.files if use.action == "read")
    return next((use.passes for use in reads if bench.workspace.name_of(use.path) in files), 0)


def first_write(bench: Bench, run: Run, point: Point, rank: int) -> tuple[int, FileUse] | None:
    """The write that began a point's save on a rank, and how many came before it since the last pass."""
    workspace = bench.workspace
    uses = run.trace.ranks[rank].files
    writes = (use for use in uses if use.action == "write" and use.passes == point.index and not use.in_background)
    for position, use in enumerate(writes):
        name = workspace.name_of(use.path)
        if (name + "/").startswith(point.checkpoint + "/") or name not in point.save.snapshot:
            return position, use
    return None
