"""`check`, from start to end."""

import dataclasses
import time
from dataclasses import dataclass

from samerun.checking.summary import summarise
from samerun.diagnosis import repair as repairs
from samerun.diagnosis.diagnose import Explanation, diagnose, leads
from samerun.errors import SamerunError
from samerun.files import write
from samerun.jobs.job import Job
from samerun.jobs.logs import keep
from samerun.jobs.workspace import Workspace
from samerun.probe.actions import RepairFile
from samerun.record import to_json
from samerun.result import Advice, Repair, Result
from samerun.settings import Settings
from samerun.trials import noise as noises
from samerun.trials.bench import Bench, Progress
from samerun.trials.control import run_control
from samerun.trials.resume import resume
from samerun.trials.tour import Tour, take_tour

MOST_REPAIRS = 3
COSTLY_SECONDS = 10
"""Where a resume takes longer, an advisor's hypothesis is tried first."""


@dataclass
class _Judgement:
    bench: Bench
    tour: Tour
    explanation: Explanation
    noise: noises.Noise | None = None
    advice: Advice | None = None

    def result(self) -> Result:
        return summarise(self.bench, self.tour, self.explanation, self.noise)


def run_check(job: Job, settings: Settings, progress: Progress) -> Result:
    started = time.monotonic()
    with Workspace(job) as workspace:
        try:
            result = (_compare_samples if settings.compare == "samples" else _compare_bits)(
                workspace, settings, progress
            )
        finally:
            kept = keep(workspace)
    result.logs, result.seconds = kept, round(time.monotonic() - started, 2)
    return result


def _compare_samples(workspace: Workspace, settings: Settings, progress: Progress) -> Result:
    from samerun.checking.samples import check_samples
    from samerun.trials.samples.bench import SampleBench

    return check_samples(SampleBench(workspace, settings, progress))


def _compare_bits(workspace: Workspace, settings: Settings, progress: Progress) -> Result:
    judgement = _judge(Bench(workspace, settings, progress))
    result = judgement.result()
    if result.verdict == "same":
        judgement, result = _see_behind_exports(judgement, result)
    if settings.repair and result.verdict == "diverged":
        result.repair = _repair(judgement)
    result.advice = judgement.advice
    return result


def _see_behind_exports(judgement: _Judgement, result: Result) -> tuple[_Judgement, Result]:
    """A final file that differs and cannot be read may hold a time, or a lost average. The live state tells which."""
    bench = judgement.bench
    name = next((name for one in judgement.tour.resumes for name in one.opaque_files), None)
    if name is None:
        return judgement, result
    note = f"{bench.workspace.shown(name)} differs in bytes that samerun cannot read as tensors"
    shorter = dataclasses.replace(bench.settings, steps=max(1, result.control_steps - 1))
    try:
        second = _judge_again(dataclasses.replace(bench, settings=shorter))
    except SamerunError as error:
        if error.slug not in ("no-checkpoint", "no-such-point"):
            raise
        result.notes.append(f"{note}.")
        return judgement, result
    if second.tour.failing:
        judgement, result = second, second.result()
    result.notes.append(f"{note}, so the job was also stopped before its end, to compare its live state.")
    return judgement, result


def _judge(bench: Bench, advice: Advice | None = None) -> _Judgement:
    """`advice` is what an earlier try at the same check was given."""
    tour = take_tour(bench, run_control(bench))
    if not tour.failing:
        return _Judgement(bench, tour, Explanation([]), advice=advice)

    twins, advice = noises.Twins(bench, tour), advice or _consult(bench, tour)
    hello = tour.control.trace.lead.hello
    if hello and hello.on_gpu and _needs_determinism(twins):  # Noise is the rule there, and defeats every experiment.
        return _judge_deterministically(twins, advice)
    noise = noises.find(twins)
    hint = advice.kind if advice and twins.failing.run.seconds > COSTLY_SECONDS else None
    explanation = diagnose(bench, tour, bench.settings.diagnose, hint, noise is not None)
    if explanation.is_proved:
        return _Judgement(bench, tour, explanation, advice=advice)
    if noise is None and _is_fault_of_forking(bench, tour):
        unforked = dataclasses.replace(bench.settings, fork=False)
        return _judge_again(dataclasses.replace(bench, settings=unforked), advice)
    if (noise or bench.settings.diagnose) and _needs_determinism(twins):
        return _judge_deterministically(twins, advice)
    if noise is None:
        return _Judgement(bench, tour, explanation, advice=advice)

    for one in tour.resumes:
        noise.spare(one.findings)
    return _Judgement(bench, tour, Explanation(leads(tour.failing[0]) if tour.failing else []), noise, advice)


def _needs_determinism(twins: noises.Twins) -> bool:
    """To come to a verdict, or to prove the cause of one."""
    bench = twins.bench
    return not bench.deterministic and twins.differ() and (bench.settings.diagnose or not twins.beyond_noise())


def _judge_deterministically(twins: noises.Twins, advice: Advice | None) -> _Judgement:
    fault = twins.beyond_noise()
    judgement = noises.deterministically(twins.bench, lambda bench: _judge(bench, advice), lambda made: made.tour)
    if fault and not judgement.tour.failing:
        detail = f"{fault} differed at step {fault.step}, and that did not show again in deterministic mode"
        doubt = dataclasses.replace(fault, check="observed", rank=None, detail=detail, status="unknown")
        judgement.tour.resumes[0].findings.add(doubt)
    return judgement


def _judge_again(bench: Bench, advice: Advice | None = None) -> _Judgement:
    bench.reset()
    return _judge(bench, advice)


def _is_fault_of_forking(bench: Bench, tour: Tour) -> bool:
    """A difference that nothing explains must show in a process that was started in the ordinary way."""
    failing = tour.failing[0]
    if not bench.workspace.server_pids():
        return False
    return resume(bench, tour.control, failing.point, failing.until, fork=False).failure is None


def _consult(bench: Bench, tour: Tour) -> Advice | None:
    settings, point = bench.settings, tour.failing[0].point
    if not (settings.advisor or settings.advisor_payload) or bench.repair:
        return None
    from samerun.diagnosis import advisor  # Only here: an HTTP client is slow to import.

    checkpoint = list(bench.readable(point.save.snapshot, point.files).values())
    body = advisor.payload(summarise(bench, tour, Explanation([])), checkpoint, settings.advisor_model)
    if settings.advisor_payload:
        write(settings.advisor_payload, body)
    return advisor.ask(settings.advisor, body, settings.advisor_timeout) if settings.advisor else None


def _repair(judgement: _Judgement) -> Repair:
    bench, tour, advice = judgement.bench, judgement.tour, judgement.advice
    try:
        proposed = repairs.proposals(bench, tour, judgement.explanation)
    except repairs.NoRepair as why:
        if advice is None or advice.action in (None, "none"):
            return Repair(False, [], f"No repair applies: {why}.")
        from samerun.diagnosis.advisor import ACTIONS

        repair = _verify(bench, repairs.repair_file(bench, tour, ACTIONS[advice.action], None))
        advice.status = "verified" if repair.verified else advice.status
        return repair
    tried = []
    for proposal in proposed[:MOST_REPAIRS]:
        tried.append(_verify(bench, proposal))
        if tried[-1].verified:
            return tried[-1]
    return tried[0]


def _verify(bench: Bench, proposal: RepairFile) -> Repair:
    """Kill the job again with the repair on, and run the whole gate again."""
    path = bench.workspace.new_folder() / "repair.json"
    path.write_bytes(to_json(proposal))
    settings = dataclasses.replace(bench.settings, diagnose=False)
    second = _judge_again(dataclasses.replace(bench, settings=settings, repair=path)).result()
    if second.verdict == "same" and second.evidence == "bitwise":
        proposal.verified = True
        file = repairs.keep(bench, to_json(proposal))
        return Repair(True, proposal.actions, file=file, second_check=second)
    why = second.reason or f"{second.first_difference} still differs, at step {second.first_divergent_step}."
    return Repair(False, proposal.actions, f"With it on, the second check did not pass: {why}", second_check=second)
