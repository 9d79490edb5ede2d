"""Run a family's cases, within its budget, and gather what they showed."""

import random
import shutil
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from samerun.drills.causes import Cause
from samerun.drills.ground import Ground, seconds_since
from samerun.drills.oracle import Judged, Oracle, State
from samerun.drills.record import CRASHES, Coverage, Drill, Family, Finding
from samerun.drills.settings import DrillSettings
from samerun.jobs.logs import LAST
from samerun.jobs.snapshots import Snapshot
from samerun.text import command_line

REAL = "-real"
"""Ends the name of a real kill that repeats a built case."""
FAULT_RATE = 0.05
CHOSEN_SHARE = 2 / 3
SLACK = 1.25
LEAST_KEPT_BYTES, KEPT_CHECKPOINTS = 64 << 20, 4


@dataclass
class Trial:
    judged: Judged
    files: Snapshot
    cause: Callable[[], Cause]
    """Asked only if it fails."""
    facts: dict[str, int | float | bool | None] = field(default_factory=dict)


@dataclass
class Case:
    family: str
    label: str
    what: str
    run: Callable[[str], Trial | None]
    """Takes a name for the run. None if it turns out not to apply."""
    is_telling: bool = True
    """Tried first, where there are too many to try all."""
    real: bool = False
    key: Callable[[], Hashable] | None = None
    """Equal for cases that make the same state."""

    @property
    def name(self) -> str:
        return f"{self.family}/{self.label}"


class Skip(Exception):
    """The family does not apply to this job."""


class Tally:
    def __init__(self, ground: Ground, oracle: Oracle) -> None:
        self.ground, self.oracle = ground, oracle
        self.drills: list[Drill] = []
        self.families: list[Family] = []
        self.findings: dict[tuple[str, str | None], Finding] = {}
        self.notes: list[str] = []
        self._room = max(LEAST_KEPT_BYTES, KEPT_CHECKPOINTS * ground.point.save.size)

    def judge(self, name: str, state: State, cause: Callable[[], Cause]) -> Trial:
        return Trial(self.oracle.judge(name, state, thoroughly=state.left_by is not None), state.files, cause)

    def run_family(self, name: str, cases: Sequence[Case]) -> None:
        chosen, draws = self._choose(cases)
        seen: set[Hashable] = set()
        left_out = 0
        for case in chosen:
            is_repeat = (key := case.key() if case.key else case.name) in seen
            seen.add(key)
            left_out += is_repeat or self.run_case(case) is None
        family = Family(name=name, status="passed", tried=len(chosen) - left_out, possible=len(cases) - left_out)
        if draws:
            family.coverage = Coverage(draws, FAULT_RATE, round((1 - FAULT_RATE) ** draws, 4))
        self.families.append(family)

    def _choose(self, cases: Sequence[Case]) -> tuple[list[Case], int]:
        """The cases to run, and how many of them were drawn at random."""
        if wanted := {case.removesuffix(REAL) for case in self.ground.settings.cases}:
            return [case for case in cases if case.name in wanted], 0
        budget, telling = self.ground.budget, [case for case in cases if case.is_telling]
        if budget is None or len(cases) <= budget * (1 if self.ground.settings.states else SLACK):
            return list(cases), 0
        most = max(1, int(budget * CHOSEN_SHARE))
        picked = {id(telling[n * len(telling) // most]) for n in range(most)} if telling else set()
        rest = [case for case in cases if id(case) not in picked]
        drawn = random.Random(0).sample(rest, budget - len(picked))
        picked.update(map(id, drawn))
        return [case for case in cases if id(case) in picked], len(drawn)

    def run_case(self, case: Case) -> Drill | None:
        started = time.monotonic()
        with self.ground.bench.workspace.tree.temporarily():
            if (trial := case.run(case.name)) is None:
                return None
            judged = trial.judged
            passed = judged.outcome == "recovered" or (judged.outcome == "refused" and case.family not in CRASHES)
            drill = Drill(
                family=case.family,
                outcome=judged.outcome,
                passed=passed,
                case=case.name,
                what=case.what,
                detail=judged.detail,
                resumed_from=judged.resumed_from,
                real=case.real,
                oracle=judged.oracle,
                seconds=seconds_since(started),
                **trial.facts,  # type: ignore[arg-type]
            )
            self.drills.append(drill)
            if judged.outcome != "unknown" and not passed:
                self.blame(drill, trial.cause(), trial.files)
            elif passed and judged.run:
                judged.run.log.unlink(missing_ok=True)
        return drill

    def blame(self, drill: Drill, cause: Cause, files: Snapshot) -> None:
        key = cause.slug, cause.where
        if key not in self.findings:
            self.findings[key] = Finding(
                slug=cause.slug,
                summary=cause.summary,
                where=cause.where,
                fix=cause.fix,
                cases=[],
                families=[],
                outcomes=[],
                state=self._keep(files, f"{len(self.findings) + 1}-{cause.slug}"),
                replay=self._replay(drill.case),
            )
        finding = self.findings[key]
        finding.cases.append(drill.case)
        finding.families = list(dict.fromkeys([*finding.families, drill.family]))
        finding.outcomes = list(dict.fromkeys([*finding.outcomes, drill.outcome]))
        finding.confirmed |= drill.real

    def _keep(self, files: Snapshot, name: str) -> str | None:
        workspace = self.ground.bench.workspace
        written = [name for name in workspace.tree.written(files) if files[name].kind != "link"]
        if (size := sum(files[name].size for name in written)) > self._room:
            return None
        self._room -= size
        folder = workspace.logs / "states" / name
        folder.mkdir(parents=True)
        for file in written:
            path = folder / workspace.shown(file).lstrip("/")
            (path if files[file].kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
            if files[file].kind == "file":
                shutil.copyfile(files[file].source, path)
        return str(Path(LAST, "states", name))

    def _replay(self, case: str) -> str:
        job, settings, usual = self.ground.bench.workspace.job, self.ground.settings, DrillSettings()
        options: list[tuple[str, object]] = [("case", case), *(("output", path) for path in job.outputs)]
        options += [("resume", command_line(job.resume)), ("resume-command", command_line(job.resume_command))]
        options += [("checkpoint", job.checkpoint), ("save-every", job.save_every)]
        for name in ("saves", "notice", "signal", "grace", "ranks", "memory_cap", "steps"):
            if (value := getattr(settings, name)) != getattr(usual, name):
                options.append((name.replace("_", "-"), value))
        words = [word for name, value in options if value for word in (f"--{name}", str(value))]
        return command_line(["samerun", "drill", *words, "--", *job.command])
