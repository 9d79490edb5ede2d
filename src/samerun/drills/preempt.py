"""`preempt`: a signal, and SIGKILL once the grace period is over."""

import dataclasses
import math
import signal
import time
from collections.abc import Callable

from samerun.drills.causes import Cause
from samerun.drills.crashes import cause_of
from samerun.drills.disk import Crash
from samerun.drills.ground import status_of
from samerun.drills.live import Interruption
from samerun.drills.oracle import State
from samerun.drills.recording import Recorded
from samerun.drills.tally import Case, Skip, Tally, Trial
from samerun.jobs.calls import Call
from samerun.jobs.run import Decision, Run
from samerun.jobs.snapshots import Snapshot
from samerun.probe.hosts import PID_BITS
from samerun.trials.control import STEPS_AFTER_SAVE
from samerun.trials.points import Point

IN_A_ROW = 3
DELIVERY_SECONDS = 2.0


class Preemption:
    def __init__(self, tally: Tally) -> None:
        self.tally, self.ground, self.notice = tally, tally.ground, tally.ground.settings.preemption
        self.sent_at = self.wrote_at = math.inf
        self.is_caught = False
        lead = self.ground.control.trace.lead
        self.last = lead.index_after(lead.steps - STEPS_AFTER_SAVE)
        """The pass at which a job that trains on is killed early, so that the control can still judge its resume."""

    def cases(self) -> list[Case]:
        ground, point, notice = self.ground, self.ground.points[0], self.notice
        room = self.last - point.index
        if room < 2:
            raise Skip("too few steps follow the first checkpoint; raise --steps")
        sent = f"{notice.signal}, then SIGKILL after {notice.grace:g} s"
        found = [Case("preempt", "once", f"{sent}, between two saves", self._once, real=True)]
        if rounds := min(IN_A_ROW, room // 2) if room >= 4 else 0:
            what = f"{sent}, {rounds} times in a row"
            found.append(Case("preempt", "in-a-row", what, lambda name: self._in_a_row(name, rounds), real=True))
        for recorded in [one for one in ground.recorded if ground.points_until(one.since)][:1]:
            if recorded.save.index <= self.last:
                what = f"{sent}, in the midst of a save"
                found.append(Case("preempt", "in-save", what, self._in_save(recorded), real=True))
        trainers = {rank: process.hello.pid for rank, process in ground.control.trace.ranks.items() if process.hello}
        if len(trainers) > 1:
            what = f"SIGKILL without notice for rank {max(trainers)}"
            found.append(Case("preempt", "rank", f"{what} alone", lambda name: self._lose(name, False), real=True))
        if len({pid >> PID_BITS for pid in trainers.values()}) > 1 and trainers[max(trainers)] >> PID_BITS:
            found.append(
                Case("preempt", "node", f"{what} and its host", lambda name: self._lose(name, True), real=True)
            )
        return found

    def _lose(self, name: str, whole_host: bool) -> Trial:
        """A launcher that starts its ranks again is judged on those. Otherwise the whole job is started again."""
        ground, point, workspace = self.ground, self.ground.points[0], self.ground.bench.workspace
        at, first = ground.aligned(point).skipped, set[int]()

        def has_restarted(run: Run) -> bool:
            return bool(first) and first.isdisjoint(p.hello.pid for p in run.trace.ranks.values() if p.hello)

        def decide(run: Run) -> Decision:
            if not first and run.index == at:
                first.update(pids := [p.hello.pid for p in run.trace.ranks.values() if p.hello])
                if whole_host:
                    workspace.processes.kill_host(pids[-1] >> PID_BITS, workspace.server_pids())
                else:
                    workspace.processes.signal(signal.SIGKILL, workspace.server_pids(), pids[-1:])
            is_done = has_restarted(run) and min(p.steps for p in run.trace.ranks.values()) >= STEPS_AFTER_SAVE
            return "kill" if is_done else "go"

        ground.kills += 1
        run = ground.run(f"{name} killed", point.snapshot, point, decide)
        cause = Cause("rank-lost", "a host" if whole_host else "a rank", ground.line_reading(point.checkpoint))
        if has_restarted(run):
            return Trial(self.tally.oracle.judge_restart(run, point), run.files, lambda: cause)
        return self.tally.judge(name, self._left(run, point), lambda: cause)

    def _is_overdue(self, _: Run | None = None) -> bool:
        return time.monotonic() > self.sent_at + self.notice.grace

    def _note_write(self, _: Call) -> None:
        self.wrote_at = time.monotonic()

    def _send(self, run: Run) -> None:
        """Then wait for it to reach the trainers, since a launcher passes it on in its own time."""
        workspace, number = self.ground.bench.workspace, getattr(signal, self.notice.signal)
        trainers = {process.hello.pid: status_of(process.hello.pid) for process in run.trace.trainers if process.hello}
        self.is_caught = any(int(status.get("SigCgt", "0"), 16) >> number - 1 & 1 for status in trainers.values())
        self.sent_at = time.monotonic()
        workspace.processes.signal(number, workspace.server_pids(), None if self.notice.to_every_process else [run.pid])
        deadline = self.sent_at + min(DELIVERY_SECONDS, self.notice.grace)
        while time.monotonic() < deadline and any(_sleeps_on(pid, status) for pid, status in trainers.items()):
            time.sleep(0.002)

    def _preempt(self, name: str, files: Snapshot, point: Point | None, at: int, until: int) -> Run:
        """At the run's own pass `at`."""

        def decide(run: Run) -> Decision:
            if run.index == at:
                self._send(run)
            return "kill" if run.index >= until else "go"

        self.sent_at = math.inf
        self.ground.kills += 1
        bench = dataclasses.replace(self.ground.bench, must_die=self._is_overdue)
        with self.ground.tracing(self._note_write):
            return self.ground.run(name, files, point, decide, bench, fork=not self.notice.to_every_process)

    def _once(self, name: str) -> Trial:
        ground, first = self.ground, self.ground.points[0]
        began = None if self.tally.oracle.divergence else first
        following = min(ground.points[1].index if ground.points[1:] else self.last, self.last)
        at, alignment = first.index + max(1, (following - first.index) // 2), ground.aligned(began)
        files = began.snapshot if began else ground.bench.workspace.tree.base
        run = self._preempt(f"{name} signalled", files, began, alignment.in_resume(at), alignment.in_resume(self.last))
        return self._judge(name, self._left(run, began), began, ground.points_until(max(at, first.save.index))[-1].step)

    def _in_a_row(self, name: str, rounds: int) -> Trial:
        point = self.ground.points[0]
        state, skipped = State(point.snapshot, 0, point), self.ground.aligned(point).skipped
        for number in range(1, rounds + 1):
            until = skipped + (self.last - point.index) // rounds
            run = self._preempt(f"{name} signalled {number}", state.files, state.named, skipped + 1, until)
            state = self._left(run, state.named)
        trial = self.tally.judge(name, state, lambda: self._cause(run))
        if self.tally.oracle.divergence and trial.judged.oracle and "parameters" in trial.judged.oracle:
            trial.judged.resumed_from = None  # Counted from wherever the last run began.
        return trial

    def _in_save(self, recorded: Recorded) -> Callable[[str], Trial | None]:
        disk = recorded.disk
        writes = [at for at, effect in enumerate(disk.effects) if effect.call.kind == "write" and effect.ordinal]
        middle = writes[len(writes) // 2] if writes else 0

        def at_call(live: Interruption, call: Call) -> None:
            if self.sent_at == math.inf and live.going and writes and live.has_reached(disk.effects[middle], call):
                self._send(live.going)
            self._note_write(call)

        def trial(name: str) -> Trial | None:
            self.sent_at = math.inf
            live = Interruption(self.tally, recorded, at_call)
            state = live.run(f"{name} signalled", self.last, self._is_overdue, not self.notice.to_every_process)
            if self.sent_at == math.inf or state.left_by is None:
                return None
            self.ground.kills += 1
            made = self._judge(name, state, live.began, self.ground.points_until(recorded.since)[-1].step)
            if not self.is_caught:
                made.cause = lambda: cause_of(self.ground, recorded, disk.state(Crash(middle)))
            return made

        return trial

    def _left(self, run: Run, began: Point | None) -> State:
        return State(run.files, self.ground.control.index, self.ground.newest_complete(run, began), left_by=run)

    def _judge(self, name: str, state: State, began: Point | None, safe_step: int) -> Trial:
        run, margin = state.left_by, self.notice.grace - (self.wrote_at - self.sent_at)
        assert run
        trial = self.tally.judge(name, state, lambda: self._cause(run))
        resumed_from = trial.judged.resumed_from
        saved = resumed_from is not None and resumed_from > safe_step
        trial.facts = {"saved_in_time": saved}
        if saved and self.ground.tracer:
            trial.facts["margin_seconds"] = round(min(margin, self.notice.grace), 2)
        if resumed_from is not None:
            trial.facts["steps_lost"] = max(0, (began.step if began else 0) + run.trace.lead.steps - resumed_from)
        return trial

    def _cause(self, run: Run) -> Cause:
        lines = [use.where for use in run.trace.files("write") if use.where]
        slug = "grace-too-short" if run.ending == "interrupted" else "unsound-last-save"
        return Cause(slug, self.notice.signal, lines[-1] if lines else None)


def _sleeps_on(pid: int, earlier: dict[str, str]) -> bool:
    """A paused process wakes only for a signal. One on another host cannot be watched, and gets all the time."""
    now, wakings = status_of(pid), "voluntary_ctxt_switches"
    return not earlier or (now.get("State", "Z") != "Z" and now.get(wakings) == earlier.get(wakings))
