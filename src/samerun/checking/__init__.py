"""`check`, from start to end."""

import dataclasses
import time

from samerun.checking import logs
from samerun.checking.summary import summarise
from samerun.diagnosis import repair as repairs
from samerun.diagnosis.diagnose import Explanation, diagnose
from samerun.jobs.job import Job
from samerun.jobs.workspace import Workspace
from samerun.result import Repair, Result
from samerun.settings import Settings
from samerun.trials import noise as noises
from samerun.trials.bench import Bench, Progress
from samerun.trials.control import run_control
from samerun.trials.resume import resume
from samerun.trials.tour import Tour, take_tour

MOST_REPAIRS = 3


def run_check(job: Job, settings: Settings, progress: Progress) -> Result:
    started = time.monotonic()
    with Workspace(job) as workspace:
        bench = Bench(workspace, settings, progress)
        try:
            result, tour, explanation = _judge(bench)
            if settings.repair and result.verdict == "diverged":
                result.repair = _repair(bench, tour, explanation)
        finally:
            kept = logs.keep(workspace)
    result.logs, result.seconds = kept, round(time.monotonic() - started, 2)
    return result


def _judge(bench: Bench) -> tuple[Result, Tour, Explanation]:
    tour = take_tour(bench, run_control(bench))
    if not tour.failing:
        return summarise(bench, tour, Explanation([])), tour, Explanation([])

    noise = noises.find(bench, tour)
    # What looks like noise may be a lost generator with no seed, so a proof is tried first.
    explanation = diagnose(bench, tour, bench.settings.diagnose and not bench.deterministic)
    if explanation.is_proved:
        return summarise(bench, tour, explanation), tour, explanation
    if noise is None and _is_fault_of_forking(bench, tour):
        return _judge_again(
            dataclasses.replace(bench, settings=dataclasses.replace(bench.settings, fork=False))
        )
    if noise is None:
        return summarise(bench, tour, explanation), tour, explanation

    for one in tour.resumes:
        noise.spare(one.findings)
    if not tour.failing and not bench.deterministic:
        return _judge_again(dataclasses.replace(bench, deterministic=True))
    explanation = diagnose(bench, tour, by_experiment=False) if tour.failing else Explanation([])
    return summarise(bench, tour, explanation, noise), tour, explanation


def _judge_again(bench: Bench) -> tuple[Result, Tour, Explanation]:
    bench.reset()
    return _judge(bench)


def _is_fault_of_forking(bench: Bench, tour: Tour) -> bool:
    """A difference that nothing explains must show in a process that was started in the ordinary way."""
    failing = tour.failing[0]
    if not (bench.settings.fork and bench.workspace.server_pids()):
        return False
    return resume(bench, tour.control, failing.point, failing.until, fork=False).failure is None


def _repair(bench: Bench, tour: Tour, explanation: Explanation) -> Repair:
    try:
        proposed = repairs.proposals(bench, tour, explanation)
    except repairs.NoRepair as why:
        return Repair(False, [], f"No repair applies: {why}.")
    failures = []
    for proposal in proposed[:MOST_REPAIRS]:
        path = bench.workspace.new_folder() / "repair.json"
        path.write_bytes(repairs.to_json(proposal))
        settings = dataclasses.replace(bench.settings, diagnose=False)
        result, _, _ = _judge_again(dataclasses.replace(bench, settings=settings, repair=path))
        if result.verdict == "same" and result.evidence == "bitwise" and result.kills:
            proposal.verified = True
            return Repair(True, proposal.actions, file=logs.keep_repair(bench, repairs.to_json(proposal)))
        failures.append(
            f"{result.first_difference} still differs at step {result.first_divergent_step}"
            if result.first_difference
            else result.reason
        )
    return Repair(
        False, proposed[0].actions, f"With the repair on, the second check did not pass: {failures[0]}."
    )
