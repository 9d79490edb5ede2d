"""Describes a store in words and tables."""

import re

import msgspec

from samerun.errors import SamerunError
from samerun.store.catalog import Catalog, Checkpoint
from samerun.store.manifest import Manifest
from samerun.store.problems import Damaged
from samerun.text import columns, counted, size


class CheckReport(msgspec.Struct):
    verdict: str
    command: list[str] = []


def _row(store: Catalog, found: Checkpoint) -> list[str]:
    try:
        manifest = store.manifest(found)
    except Damaged:
        return [str(found.step), found.id, "", "", ", ".join(sorted(found.marks | {"damaged"})), ""]
    notes = [f"{name}={it.value:.6g}" for name, it in manifest.metrics.items() if it.value is not None]
    notes += [manifest.capability] if manifest.capability != "training_state" else []
    notes += [f"rollback to {manifest.parent}"] if manifest.rolled_back_from else []
    state = ", ".join(sorted(found.marks)) or "available"
    return [str(found.step), found.id, manifest.time, size(manifest.length), state, ", ".join(notes)]


def table(store: Catalog, last: int) -> str:
    listed = store.checkpoints()
    rows = [["step", "id", "saved", "size", "state", ""], *(_row(store, found) for found in listed[-last:])]
    lines = columns(rows)
    if 0 < last < len(listed):
        lines.append(f"The newest {last} of {counted(len(listed), 'checkpoint')}.")
    for failure in list(store.failures().values())[-last:]:
        problem = failure.error.partition("\n")[0]
        lines.append(f"The save of step {failure.step} failed while {failure.phase}: {problem}")
    return "\n".join(lines)


def authorship(store: Catalog, manifest: Manifest) -> str:
    if not manifest.signer:
        return "unsigned"
    return f"signed with this {manifest.signer} key" if store.signer else "signature not checked (no --key)"


def savings(store: Catalog, check_report: str) -> str:
    """Writing less is no saving if the run cannot be resumed, so this wants proof that it can."""
    try:
        report = msgspec.json.decode(check_report, type=CheckReport)
    except msgspec.DecodeError as error:
        raise SamerunError("not-checked", f"That is no report of `samerun check`: {error}.") from None
    manifests = [store.manifest(found) for found in store.checkpoints()]
    if report.verdict != "same":
        raise SamerunError("not-checked", f"The job's verdict is {report.verdict}, so no saving is claimed.")
    programs, command = {it.environment.program for it in manifests}, " ".join(report.command)
    named = re.findall(r"[^\s/=]+\.py\b", command)  # Behind a module or a shell script, the program is not known.
    if named and programs.isdisjoint(named):
        problem = f"That report is of {named[0]}, and this store was written by {' and '.join(sorted(programs))}."
        raise SamerunError("not-checked", problem)
    recurring = [it for it in manifests if it.parent and not it.rolled_back_from]
    if not recurring:
        raise SamerunError("no-such-checkpoint", "The store has no save after its first to measure.")
    records = sum(store.manifest_length(it.id) for it in recurring)
    written = records + sum(file.length for it in recurring for name, file in it.files.items() if it.id in name)
    full = records + sum(it.length for it in recurring)
    return (
        f"{counted(len(recurring), 'save')} after the first wrote {size(written)}, against {size(full)} in "
        f"full: {max(0, 1 - written / full):.1%} fewer bytes."
    )
