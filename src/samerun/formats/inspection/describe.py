"""What a checkpoint holds, what follows from that, and whether it is sound."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from samerun.collector import collector_paused
from samerun.credentials import credential_in, redacted
from samerun.formats.checkpoint import Checkpoint, Finding
from samerun.formats.contents import Scalar
from samerun.formats.damage import Damaged
from samerun.formats.flatten import CLASS, Leaf, flatten
from samerun.formats.folders.assembly import TRAINER
from samerun.formats.inspection import integrity
from samerun.formats.inspection.progress import read_progress, step_findings
from samerun.formats.logical import State, logical_state, plain
from samerun.formats.parts import Part
from samerun.formats.reader import read_checkpoint
from samerun.formats.tensors import Tensor
from samerun.record import Record

RUN = re.compile(r"(^|[._])(run_?(name|id)|run|wandb_id|experiment(_name)?)$")
VERSION = re.compile(r"(^|\.)([\w-]+?)_+version_*$")
TOPOLOGY = re.compile(r"(^|\.)((\w+_)?world_size|zero_stage|num_processes)$")
METRIC = re.compile(r"(^|[._/])(loss|acc|accuracy|metrics?|score|reward|ppl|perplexity|f1|best)([._/]|$)")
NO_METRIC = re.compile(r"(step|epoch|iter|scale)$|^(config|cfg|args|hyper_parameters|loops)\.")
LOSSES = {
    Part.OPTIMIZER: "the optimizer's moments and step counts, which start again from zero",
    Part.SCHEDULER: "the learning-rate schedule, unless the job computes it from the step",
    Part.RNG: "dropout, augmentation and shuffling, unless the job seeds them from the step",
    Part.DATA: "the position in the data, unless the job derives it from the step",
}


class PartSummary(msgspec.Struct):
    tensors: int = 0
    elements: int = 0
    bytes: int = 0
    scalars: int = 0
    dtypes: list[str] = []
    saved_as: list[str] = []


class Inspection(Record, kw_only=True):
    schema: int = 1
    path: str
    format: str | None = None
    files: int = 0
    bytes: int = 0
    run: str | None = None
    step: float | None = None
    epoch: float | None = None
    parts: dict[Part, PartSummary] = {}
    metrics: dict[str, Scalar] = {}
    versions: dict[str, Scalar] = {}
    topology: dict[str, Scalar] = {}
    opaque_classes: list[str] = []
    capability: Literal["weights_only", "training_state", "replay_oriented"] | None = None
    cannot_reproduce: list[str] = []
    integrity: Literal["verified", "unverified", "damaged"] = "damaged"
    data_read: bool = False
    checksums: int = 0
    faults: list[Finding] = []
    warnings: list[Finding] = []
    notes: list[str] = []

    @property
    def verdict(self) -> str:
        return "failed" if self.faults else "passed"


@collector_paused()
def inspect_checkpoint(path: str | os.PathLike[str], *, quick: bool = False, nans: bool = True) -> Inspection:
    """Describe and check a checkpoint. With `quick`, read its headers and none of its large tensors.

    Without `nans`, checksums are still verified, but no value is looked at.
    """
    path = Path(path)
    try:
        checkpoint = read_checkpoint(path)
        state = logical_state(checkpoint.state, path.name)
        about = flatten(checkpoint.about, path.name)
    except Damaged as error:
        return Inspection(path=str(path), faults=[_safe(Finding.of(error))], notes=error.advice.splitlines())
    report = _describe(path, checkpoint, state, about)
    with checkpoint.noting_damage():
        for finding, is_fault in _findings(checkpoint, state, about, report, quick, nans):
            (checkpoint.faults if is_fault else report.warnings).append(finding)
    report.faults = list(dict.fromkeys(map(_safe, checkpoint.faults)))
    report.warnings = list(map(_safe, report.warnings))
    if not quick:
        report.data_read, report.checksums = True, len(checkpoint.checksums)
    if checkpoint.unlisted:
        report.notes.append(f"The manifest has no digest of {', '.join(checkpoint.unlisted[:5])}.")
    if all(fault.slug == "credential" for fault in report.faults):
        report.integrity = "verified" if checkpoint.verify and not (quick or checkpoint.unlisted) else "unverified"
    return report


def _findings(
    checkpoint: Checkpoint, state: State, about: dict[str, Leaf], report: Inspection, quick: bool, nans: bool
) -> Iterator[tuple[Finding, bool]]:
    faults = [integrity.credentials([*((key, entry.leaf) for key, entry in state.items()), *about.items()])]
    # With a part unreadable, the others would seem not to fit it.
    if not checkpoint.faults:
        faults.append(integrity.unfit_optimizer_state(state))
    ranks = report.topology.get("world_size")
    kind = "" if checkpoint.format == "folder" and report.files == 1 else checkpoint.format
    yield from step_findings(state, kind, ranks if isinstance(ranks, int) else 1)
    if not quick:
        faults.append(integrity.failed_checksums(checkpoint.checksums))
        faults.append(iter(checkpoint.verify() if checkpoint.verify else ()))
    yield from ((fault, True) for found in faults for fault in found)
    if nans and not quick:
        yield from integrity.nonfinite_values(state)


def _safe(finding: Finding) -> Finding:
    return Finding(finding.slug, redacted(finding.message))


def _describe(path: Path, checkpoint: Checkpoint, state: State, about: dict[str, Leaf]) -> Inspection:
    files, progress = set(checkpoint.files), read_progress(state)
    report = Inspection(
        path=str(path), format=checkpoint.format, files=len(files), notes=list(map(redacted, checkpoint.notes))
    )
    report.bytes, report.parts = sum(file.stat().st_size for file in files), _summarise(state)
    report.step, report.epoch = progress.step, progress.epoch
    if report.step is None:
        report.step = max(map(max, progress.updates.values()), default=None)
    for key, entry in state.items():
        if entry.part in (Part.OTHER, Part.CONFIG):
            _note_fact(report, key, plain(entry.leaf), may_be_metric=entry.part is Part.OTHER)
    for key, leaf in about.items():
        _note_fact(report, key, leaf, may_be_metric=False)
    classes = {str(entry.leaf) for key, entry in state.items() if key.endswith(CLASS)}
    report.opaque_classes = sorted(map(redacted, classes))
    _judge_capability(report, checkpoint)
    return report


def _note_fact(report: Inspection, key: str, leaf: Leaf, may_be_metric: bool) -> None:
    if isinstance(leaf, Tensor | bool | None) or credential_in(key, leaf):
        return
    key, leaf = redacted(key), leaf[:100] if isinstance(leaf, str) else leaf
    if RUN.search(key):
        report.run = report.run or str(leaf)
    elif found := VERSION.search(key):
        report.versions["deepspeed" if found[2] == "ds" else found[2]] = leaf
    elif found := TOPOLOGY.search(key):
        report.topology.setdefault(found[2], leaf)
    elif may_be_metric and not isinstance(leaf, str) and METRIC.search(key) and not NO_METRIC.search(key):
        # Of a history, the last value is left standing.
        report.metrics[re.sub(r"(\.\d+)+$", "", key).rpartition(".")[2]] = leaf


def _summarise(state: State) -> dict[Part, PartSummary]:
    summaries = {part: PartSummary() for part in Part}
    dtypes: dict[Part, Counter[str]] = {part: Counter() for part in Part}
    roots: dict[Part, dict[str, None]] = {part: {} for part in Part}
    seen = set()
    for entry in state.values():
        summary, leaf = summaries[entry.part], entry.leaf
        roots[entry.part][entry.saved_as.partition(".")[0]] = None
        if not isinstance(leaf, Tensor):
            summary.scalars += 1
            continue
        summary.tensors += 1
        if (identity := leaf.identity) not in seen:
            seen.add(identity)
            summary.elements += leaf.count
            summary.bytes += leaf.nbytes
            dtypes[entry.part][leaf.dtype] += leaf.nbytes
    for part, summary in summaries.items():
        summary.dtypes = [dtype for dtype, _ in dtypes[part].most_common()]
        summary.saved_as = [redacted(root) for root in list(roots[part])[:8]]
    return {part: summary for part, summary in summaries.items() if roots[part]}


def _judge_capability(report: Inspection, checkpoint: Checkpoint) -> None:
    held = set(report.parts)
    if isinstance(checkpoint.state, dict) and "trainer_state" in checkpoint.state and report.step is not None:
        held.add(Part.DATA)
        report.notes.append(f"{TRAINER} finds its place in the data by skipping batches up to the step.")
    if Part.MODEL not in held:
        report.cannot_reproduce.append("the model, whose weights are not here")
    elif Part.OPTIMIZER not in held:
        report.capability = "weights_only"
    else:
        report.capability = "replay_oriented" if {Part.RNG, Part.DATA} <= held else "training_state"
    report.cannot_reproduce += [loss for part, loss in LOSSES.items() if part not in held]
