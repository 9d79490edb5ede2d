"""What all the drills of one job share: its control, its recorded saves, and its clean resumes."""

import contextlib
import dataclasses
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from samerun.drills.recording import Recorded, Recorder
from samerun.drills.settings import DrillSettings
from samerun.gate.alignment import Alignment
from samerun.jobs.calls import Call, decode
from samerun.jobs.run import Decision, Run
from samerun.jobs.saves import Save
from samerun.jobs.snapshots import Snapshot
from samerun.jobs.tracer import GO_ON, Tracer
from samerun.probe.hosts import local_pid
from samerun.probe.naming import family
from samerun.trials import noise
from samerun.trials.bench import Bench
from samerun.trials.control import STEPS_AFTER_SAVE, checkpoint_saves, run_control
from samerun.trials.points import Point
from samerun.trials.resume import Resume, resume
from samerun.trials.tour import Tour, find_checkpoint, window, without_clocks

CHEAP_BYTES, CHEAP_SECONDS = 32 << 20, 2.0
"""A control that has cost less than both goes on, to show how it prunes."""
LEAST_PATIENCE_SECONDS = 60
SLOW_SECONDS = 10
USUAL_STATES, STATES_WHEN_SLOW = 40, 12


@dataclass
class Ground:
    bench: Bench
    settings: DrillSettings
    tracer: Tracer | None
    tour: Tour
    recorded: list[Recorded]
    kills: int = 0
    _clean: dict[int, Resume] = field(default_factory=dict)

    @classmethod
    def prepare(cls, bench: Bench, settings: DrillSettings, tracer: Tracer | None) -> "Ground":
        recorder = Recorder(bench.workspace.tree)

        def at_each_pass(run: Run) -> bool:
            saves, lead = checkpoint_saves(run), run.trace.lead
            recorder.follow(run, saves)
            if len(saves) < settings.saves or lead.steps - lead.steps_before(saves[-1].index) < STEPS_AFTER_SAVE:
                return False
            seconds = run.last_pass_at - run.first_pass_at
            return bench.workspace.tree.stored_bytes > CHEAP_BYTES or seconds > CHEAP_SECONDS

        def progress(run: Run) -> None:
            nonlocal recorder
            if not run.pid:  # A control may be made several times.
                recorder = Recorder(bench.workspace.tree)
            bench.progress(run)

        with _tracing(bench, tracer, lambda call: recorder.journal.add(call)):
            control = run_control(dataclasses.replace(bench, progress=progress), at_each_pass)
        tour = find_checkpoint(bench, control)
        if tour.failing and not bench.deterministic and noise.find(noise.Twins(bench, tour)):
            return noise.deterministically(bench, lambda new: cls.prepare(new, settings, tracer), lambda new: new.tour)
        # A damaged state may make a job wait for ever, and the control has shown how long it really needs.
        patience = min(settings.timeout, max(LEAST_PATIENCE_SECONDS, 5 * control.seconds))
        bench = dataclasses.replace(bench, settings=dataclasses.replace(bench.settings, timeout=patience))
        if cap := settings.memory_cap:
            bench.must_die = lambda run: any(peak_memory(pid) > cap for pid in run.trace.processes)
        recorded = [one for one in recorder.kept if one.save.index <= tour.offered[-1].save.index]
        return cls(bench, settings, tracer, tour, recorded)

    @property
    def control(self) -> Run:
        return self.tour.control

    @property
    def points(self) -> list[Point]:
        return self.tour.offered

    @property
    def point(self) -> Point:
        """The checkpoint to damage: one with an older to fall back on, if there is such."""
        return self.points[:2][-1]

    @property
    def budget(self) -> int | None:
        if self.settings.states is not None:
            return self.settings.states or None
        return STATES_WHEN_SLOW if self.clean(self.point).run.seconds > SLOW_SECONDS else USUAL_STATES

    def points_until(self, index: int) -> list[Point]:
        return [point for point in self.points if point.save.index <= index]

    def point_of(self, save: Save) -> Point | None:
        return next((point for point in self.points if point.save is save), None)

    def past_next_save(self, index: int) -> int:
        return window(self.control, index, self.points, seconds=0)

    def clean(self, point: Point) -> Resume:
        """The resume from an undamaged checkpoint."""
        if point.index not in self._clean:
            made = resume(self.bench, self.control, point, self.past_next_save(point.index))
            self._clean[point.index] = without_clocks(self.bench, self.control, made)
        return self._clean[point.index]

    def tracing(self, handler: Callable[[Call], int | None]) -> contextlib.AbstractContextManager[None]:
        return _tracing(self.bench, self.tracer, handler)

    def run(
        self,
        name: str,
        files: Snapshot,
        point: Point | None,
        decide: Callable[[Run], Decision],
        bench: Bench | None = None,
        *,
        fork: bool = True,
        words: tuple[str, ...] = (),
    ) -> Run:
        """A run that the gate does not judge. It is told to resume from `point`, or without one is started anew."""
        named = (point.checkpoint, point.step) if point else None
        return (bench or self.bench).run(
            name, files, decide, checkpoint=named, fork="use" if fork else None, words=words
        )

    def aligned(self, point: Point | None) -> Alignment:
        return self.clean(point).alignment if point else Alignment(0)

    def newest_complete(self, run: Run, began: Point | None) -> Point | None:
        """For `{checkpoint}`: the last that a run was seen to complete, if that name is still there."""
        for files in (run.files, *(save.snapshot for save in reversed(run.saves))):
            for name in (name for name in self._complete_in(files) if name in run.files):
                steps = re.findall(r"\d+", name.rpartition("/")[2])
                step = int(steps[-1]) if steps else (began.step if began else 0) + run.trace.lead.steps
                return dataclasses.replace(self.point, checkpoint=name, step=step, snapshot=run.files)
        return began if began and began.checkpoint in run.files else None

    def _complete_in(self, files: Snapshot) -> Iterator[str]:
        """The checkpoints that have all the parts of the control's, each as readable; the newest first."""
        like = self.point
        names = sorted(self.bench.workspace.tree.written(files), key=lambda name: files[name].modified)
        wanted = {family(name.removeprefix(like.checkpoint)) for name in like.files}
        needed = len(self.bench.readable(like.snapshot, like.files))
        for name in (name for name in reversed(names) if self.tour.candidate.matches(self.bench, name)):
            inside = [n for n in names if f"{n}/".startswith(f"{name}/") and files[n].kind == "file"]
            has_all = len(inside) >= len(like.files) and {family(n.removeprefix(name)) for n in inside} >= wanted
            if has_all and len(self.bench.readable(files, inside)) >= needed:
                yield name

    def line_of(self, recorded: Recorded, *names: str, action: str = "write") -> str | None:
        """The user's line that last did this to one of these files in a save, or else the save's first."""
        name_of = self.bench.workspace.name_of
        uses = [u for u in self.control.trace.files(action) if max(recorded.since, 0) < u.passes <= recorded.save.index]
        named = [use for use in uses if name_of(use.path) in names]
        return next((use.where for use in (*named, *uses) if use.where), None)

    def line_reading(self, name: str) -> str | None:
        reads, name_of = self.clean(self.point).run.trace.files("read"), self.bench.workspace.name_of
        named = [use for use in reads if name_of(use.path) == name]
        others = [use for use in reads if name_of(use.path) in self.point.save.changed]
        return next((use.where for use in (*named, *others) if use.where), None)


@contextlib.contextmanager
def _tracing(bench: Bench, tracer: Tracer | None, handler: Callable[[Call], int | None]) -> Iterator[None]:
    if tracer is None:
        yield
        return
    places, cluster, one_at_a_time = bench.workspace.places, bench.workspace.processes, threading.Lock()

    def answer(call: Call | None) -> int:
        with one_at_a_time:
            return (call and handler(call)) or GO_ON

    tracer.handler, cluster.on_call = lambda raw: answer(decode(places, raw)), answer
    try:
        yield
    finally:
        tracer.handler = cluster.on_call = None
    if tracer.error:
        raise tracer.error


def peak_memory(pid: int) -> int:
    """0 where the system does not say."""
    return int(status_of(pid).get("VmHWM", 0)) << 10


def status_of(pid: int) -> dict[str, str]:
    """What Linux says of a process. Empty once it is gone, or if it is on another host."""
    with contextlib.suppress(OSError):
        return dict(re.findall(r"(\w+):\s*(\w+)", Path(f"/proc/{local_pid(pid)}/status").read_text(errors="replace")))
    return {}


def seconds_since(start: float) -> float:
    return round(time.monotonic() - start, 3)
