"""`kill-in-restore`: the job is killed while it stages or loads a checkpoint, and started again."""

import dataclasses
import functools

from samerun.drills import moments
from samerun.drills.causes import Cause
from samerun.drills.crashes import is_telling, killed
from samerun.drills.disk import Crash, Disk
from samerun.drills.journal import Journal
from samerun.drills.oracle import State
from samerun.drills.tally import Case, Tally, Trial
from samerun.jobs.run import Run
from samerun.jobs.snapshots import Snapshot

FAMILY = "kill-in-restore"


def cases(tally: Tally) -> list[Case]:
    ground, point = tally.ground, tally.ground.point
    workspace = ground.bench.workspace
    journal = Journal(workspace.tree.new_file())
    with ground.tracing(journal.add):
        loaded = ground.run(f"{FAMILY} recorded", point.snapshot, point, lambda _: "kill")
    disk = Disk(workspace.tree, point.snapshot, loaded.files, journal)

    def again(name: str, files: Snapshot, run: Run | None = None) -> Trial:
        ground.kills += run is not None
        changed = sorted(name for name in {*files, *point.snapshot} if files.get(name) != point.snapshot.get(name))
        changed.sort(key=lambda name: (files | point.snapshot)[name].kind == "folder")
        uses = [use for action in ("write", "remove") for use in loaded.trace.files(action) if use.where]
        where = uses[0].where if uses else ground.line_reading(point.checkpoint)
        cause = Cause("restore-changes-files", workspace.shown(changed[0]) if changed else "something elsewhere", where)
        return tally.judge(name, State(files, point.index, point, left_by=run), lambda: cause)

    def while_loading(name: str) -> Trial | None:
        bench = dataclasses.replace(ground.bench, drill="die-loading")
        run = ground.run(f"{name} killed", point.snapshot, point, lambda _: "kill", bench)
        return None if run.trace.lead.passes else again(name, run.files, run)

    def built(crash: Crash, name: str) -> Trial:
        return again(name, disk.state(crash))

    found = [
        Case(FAMILY, "loading", "killed on opening the checkpoint", while_loading, real=True),
        Case(FAMILY, "loaded", "killed in the first step", lambda name: again(name, loaded.files, loaded), real=True),
    ]
    for number, crash in enumerate(moments.kills(disk), start=1):
        what = killed(ground, disk, crash)
        found.append(Case(FAMILY, str(number), what, functools.partial(built, crash), is_telling(disk, crash)))
    return found
