"""`disk-full`: from one call of a save on, the disk takes no more."""

import errno
import functools
import os
import re

from samerun.drills.causes import Cause
from samerun.drills.crashes import cause_of, doing
from samerun.drills.disk import Crash
from samerun.drills.live import Interruption
from samerun.drills.oracle import Judged
from samerun.drills.recording import Recorded
from samerun.drills.tally import Case, Skip, Tally, Trial
from samerun.jobs.calls import Call

_COMPLAINT = re.compile(rb"errno|no space|input/output|error|fail|exception|could not|cannot|unable|warn", re.I)


def cases(tally: Tally) -> list[Case]:
    ground, found = tally.ground, []
    for recorded in [one for one in ground.recorded if ground.points_until(one.since)] or ground.recorded:
        effects, step = recorded.disk.effects, ground.control.trace.lead.steps_before(recorded.save.index)
        first_made = next((effect for effect in effects if effect.call.kind in ("create", "mkdir")), None)
        for at, effect in enumerate(effects):
            call, edits = effect.call, effect.node.edits if effect.node else []
            is_middle = call.kind == "write" and effect is edits[len(edits) // 2]
            is_last = call.kind == "write" and effect is edits[-1]  # Often made on closing, where errors are dropped.
            if is_middle or is_last or effect is first_made or (call.kind == "sync" and edits):
                error = errno.EIO if call.kind == "sync" else errno.ENOSPC
                what = (
                    f"in the save of step {step}, {errno.errorcode[error]} on {doing(ground, call)}, and from then on"
                )
                trial = functools.partial(_trial, tally, recorded, at, error)
                found.append(Case("disk-full", f"{step}.{at + 1}", what, trial, is_last or error == errno.EIO, True))
    if not found:
        raise Skip("no save was seen to write a local file")
    return found


def _trial(tally: Tally, recorded: Recorded, at: int, error: int, name: str) -> Trial | None:
    ground, disk = tally.ground, recorded.disk
    target = disk.effects[at]
    logged: int | None = None

    def at_call(live: Interruption, call: Call) -> int | None:
        nonlocal logged
        if logged is None and live.has_reached(target, call):
            logged = os.path.getsize(live.going.log) if live.going else 0
        is_refused = call.kind in ("write", "create", "mkdir") or (call.kind == "sync" and error == errno.EIO)
        return error if logged is not None and is_refused else None

    # A background save may rightly hold its error back until the next.
    until = ground.past_next_save(recorded.save.index)
    state = Interruption(tally, recorded, at_call).run(f"{name} failing", until)
    if logged is None or state.left_by is None:
        return None
    run = state.left_by
    if run.ending != "failed" and not _COMPLAINT.search(run.log.read_bytes(), logged):
        detail = "it exited with status 0" if run.ending == "finished" else "it trained on, and reported nothing"
        cause = Cause(
            "error-swallowed",
            ground.bench.workspace.shown(file := disk.final_name(target)),
            ground.line_of(recorded, file),
        )
        return Trial(Judged("silent", detail), state.files, lambda: cause)
    trial = tally.judge(name, state, lambda: cause_of(ground, recorded, disk.state(Crash(at))))
    if trial.judged.outcome == "recovered":
        run.log.unlink()
    return trial
