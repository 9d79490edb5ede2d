"""`kill-in-save` and `power-loss`: states built from the record of a save, and real kills that confirm them."""

import functools
import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from samerun.drills import moments
from samerun.drills.causes import Cause
from samerun.drills.disk import Crash, Disk
from samerun.drills.ground import Ground
from samerun.drills.live import Interruption
from samerun.drills.oracle import Judged, State
from samerun.drills.recording import Recorded
from samerun.drills.tally import REAL, Case, Skip, Tally, Trial
from samerun.jobs.calls import Call
from samerun.jobs.snapshots import Snapshot
from samerun.jobs.tracer import HOLD
from samerun.text import counted

PASSES_CONFIRMED = 2
_VERBS = {"create": "creating", "mkdir": "making", "remove": "removing", "symlink": "linking", "link": "linking"}


def doing(ground: Ground, call: Call) -> str:
    shown = ground.bench.workspace.shown
    name = shown(call.name)
    name = "the folder" if name == "." else name
    if call.kind in ("rename", "exchange"):
        return f"renaming {name} to {shown(call.other)}"
    if call.kind == "write":
        return f"writing bytes {call.offset:,}-{call.offset + call.size:,} of {name}"
    if call.kind == "resize":
        return f"resizing {name} to {counted(call.size, 'byte')}" if call.size else f"emptying {name}"
    return f"{_VERBS.get(call.kind, 'syncing')} {name}"


def is_telling(disk: Disk, crash: Crash) -> bool:
    """Whether the names have just changed, or a file is at its first or last write."""
    effect = disk.effects[crash.at - (not crash.is_torn)]
    return bool(effect.names) or (effect.node is not None and effect is effect.node.edits[-crash.is_torn])


@dataclass
class Crashes:
    tally: Tally
    _judged: dict[Hashable, Judged] = field(default_factory=dict)
    _crashes: dict[str, tuple[Recorded, Crash]] = field(default_factory=dict)

    def kills(self) -> list[Case]:
        return self._cases("kill-in-save", moments.kills)

    def power_losses(self) -> list[Case]:
        return self._cases("power-loss", moments.power_losses)

    def _cases(self, family: str, crashes: Callable[[Disk], Iterator[Crash]]) -> list[Case]:
        ground, cases = self.tally.ground, []
        for recorded in ground.recorded:
            disk, step = recorded.disk, ground.control.trace.lead.steps_before(recorded.save.index)
            for number, crash in enumerate(crashes(disk), start=1):
                is_kill = family == "kill-in-save"
                what = f"in the save of step {step}, {(killed if is_kill else _unpowered)(ground, disk, crash)}"
                telling = is_telling(disk, crash) if is_kill else len(crash.lost) == 1 and crash.manner == "empty"
                trial, key = functools.partial(self._trial, recorded, crash), functools.partial(disk.key, crash)
                cases.append(Case(family, f"{step}.{number}", what, trial, telling, key=key))
                self._crashes[cases[-1].name] = recorded, crash
        if not cases:
            raise Skip("no save was seen to change a local file")
        return cases

    def _trial(self, recorded: Recorded, crash: Crash, name: str) -> Trial:
        ground = self.tally.ground
        disk = recorded.disk
        files, key = disk.state(crash), disk.key(crash)
        earlier, new = ground.points_until(recorded.since), ground.point_of(recorded.save)
        # Whatever restarts the job can go only by what the save had done, and by the names that are there.
        seen = disk.state(Crash(crash.at)) if crash.lost else files
        is_whole = new and all(seen.get(name) == new.snapshot[name] and name in files for name in new.files)
        named = new if is_whole else next((point for point in earlier[::-1] if point.checkpoint in files), None)
        if key not in self._judged:
            state = State(files, recorded.save.index, named, may_start_over=not earlier)
            self._judged[key] = self.tally.oracle.judge(name, state)
        judged, step = self._judged[key], ground.control.trace.lead.steps_before(recorded.save.index)
        lost = None if judged.resumed_from is None else step - judged.resumed_from
        return Trial(judged, files, lambda: self._cause(recorded, crash, name), {"steps_lost": lost})

    def _cause(self, recorded: Recorded, crash: Crash, name: str) -> Cause:
        ground, disk = self.tally.ground, recorded.disk
        whole = Crash(crash.at, crash.is_torn)
        if not crash.lost or self._trial(recorded, whole, f"{name} with nothing lost").judged.outcome != "recovered":
            return cause_of(ground, recorded, disk.state(whole))
        run = self._judged[disk.key(crash)].run
        read = [effect for effect in crash.lost if run and disk.final_name(effect) in run.read]
        lost = min(crash.lost, key=lambda effect: (bool(effect.names), effect not in read, -disk.effects.index(effect)))
        final = disk.final_name(lost)
        slug, line = "folder-not-synced" if lost.names else "file-not-synced", ground.line_of(recorded, final)
        return Cause(slug, ground.bench.workspace.shown(final), line)

    def confirm(self) -> None:
        """With a real SIGKILL at the very call: the first failure of each kind, and some that passed."""
        tally = self.tally
        built = [drill for drill in tally.drills if drill.family == "kill-in-save"]
        cause = {case: number for number, found in enumerate(tally.findings.values()) for case in found.cases}
        kinds = {(cause.get(drill.case), drill.outcome): drill for drill in built[::-1] if not drill.passed}
        passed = [drill for drill in built if drill.passed]
        sample = {drill.case: drill for drill in passed[:: -(len(passed) // PASSES_CONFIRMED or 1)][:PASSES_CONFIRMED]}
        for drill in (*kinds.values(), *sample.values()):
            trial = functools.partial(self._really_kill, *self._crashes[drill.case])
            real = tally.run_case(Case(drill.family, drill.case.partition("/")[2] + REAL, drill.what, trial, real=True))
            if real and real.outcome != drill.outcome:
                tally.notes.append(f"{drill.case} was {drill.outcome} as built, but {real.outcome} after a real kill.")

    def _really_kill(self, recorded: Recorded, crash: Crash, name: str) -> Trial | None:
        ground = self.tally.ground
        effects = recorded.disk.effects
        # The call that is torn, or the next that would change anything. After the last, the next pass will do.
        stop = next((effect for effect in effects[crash.at :] if effect.call.kind != "sync"), None)

        def at_call(live: Interruption, call: Call) -> int | None:
            if stop and not live.is_due and live.has_reached(stop, call):
                if crash.is_torn:
                    _tear(ground, call)
                live.is_due = True
            return HOLD if live.is_due else None

        live = Interruption(self.tally, recorded, at_call)
        state = live.run(f"{name} killed", until=recorded.save.index)
        if state.left_by is None or state.left_by.ending not in ("interrupted", "killed") or live.is_due != bool(stop):
            return None
        ground.kills += 1
        cause = functools.partial(cause_of, ground, recorded, recorded.disk.state(crash))
        trial = self.tally.judge(f"{name} after a kill", state, cause)
        return None if trial.judged.outcome == "unknown" else trial


def _tear(ground: Ground, call: Call) -> None:
    """Write as much as the kernel might have when the kill came."""
    assert call.read
    with open(ground.bench.workspace.places.path_of(call.name), "r+b") as file:
        file.seek(call.offset)
        for block in call.read():
            file.write(block[: max(0, call.offset + call.torn_size - file.tell())])


def cause_of(ground: Ground, recorded: Recorded, files: Snapshot) -> Cause:
    """Read off a failing state, by how it stands between the files before the save and those after it."""
    before, after, shown = recorded.disk.before, recorded.save.snapshot, ground.bench.workspace.shown
    earlier, point = ground.points_until(recorded.since), ground.point_of(recorded.save)
    old, new = [name for point in earlier for name in point.save.changed if name in before], recorded.save.changed
    undone = [name for name in new if files.get(name) != after[name]]
    torn = [name for name in undone if name in files and files[name] != before.get(name)]
    gone = [name for name in old[::-1] if name not in files]
    replaced = [name for name in new if name in before and name not in undone]

    def cause(slug: str, name: str, action: str = "write") -> Cause:
        return Cause(slug, shown(name), ground.line_of(recorded, name, action=action) or ground.line_of(recorded))

    is_new_folder = point and point.checkpoint not in (*before, *new) and point.checkpoint in files
    if undone and gone and set(gone) & set(earlier[-1].files):
        return cause("deleted-too-early", gone[0], "remove")
    if undone and point and is_new_folder and set(undone) & set(point.files):
        return Cause("folder-in-place", shown(point.checkpoint), ground.line_of(recorded))
    if torn:
        return cause("written-in-place", torn[0])
    if undone and replaced:
        return cause("replaced-in-parts", replaced[0])
    if gone:
        return cause("half-deleted", os.path.dirname(gone[0]), "remove")
    extra = sorted(files.keys() - before.keys() - after.keys()) or [name for name in new if name not in undone]
    return cause("left-over", (extra or new)[0])


def killed(ground: Ground, disk: Disk, crash: Crash) -> str:
    when, effect = ("midway through", crash.at) if crash.is_torn else ("after", crash.at - 1)
    return f"killed {when} {doing(ground, disk.effects[effect].call)}"


def _unpowered(ground: Ground, disk: Disk, crash: Crash) -> str:
    shown = ground.bench.workspace.shown
    when = f"before {doing(ground, disk.effects[crash.at].call)}" if crash.at < len(disk.effects) else "at its end"
    part = "the data" if crash.manner == "empty" else "a part of the data"
    lost = sorted(doing(ground, e.call) if e.names else f"{part} of {shown(disk.final_name(e))}" for e in crash.lost)
    more = f", and {len(lost) - 3} more" if lost[3:] else ""
    return f"the power fails {when}" + (f"; lost: {', '.join(lost[:3])}{more}" if lost else "")
