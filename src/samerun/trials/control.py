"""The control: the uninterrupted run, which writes the checkpoints and shows what should follow each."""

import math
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from samerun.errors import SamerunError
from samerun.jobs.run import Decision, Run
from samerun.jobs.saves import Save
from samerun.probe.events import Crash
from samerun.probe.plan import Plan
from samerun.text import counted
from samerun.trials import leftovers
from samerun.trials.bench import Bench

USUAL_STEPS = 200
"""By default, a job that has saved often enough is stopped after this many steps, or this many seconds."""
USUAL_SECONDS = 60
MOST_STEPS = 2000
ENOUGH_SAVES = 3
MOST_STORED_BYTES = 8 << 30
STEPS_AFTER_SAVE = 2
MOST_RETRIES = 6
USAGE_ERRORS = (2, 126, 127)


def run_control(bench: Bench, is_enough: Callable[[Run], bool] = lambda _: False) -> Run:
    """Run it again for as long as that gives the job a fairer stand-in for its surroundings."""
    workspace = bench.workspace
    tried: set[Path] = set()
    run = _run(bench, is_enough)
    for _ in range(MOST_RETRIES):
        blocked = [use.path for use in run.trace.files("blocked")]
        if not _is_usable(run) and [path for path in blocked if workspace.divert(Path(path), path.endswith(os.sep))]:
            bench.reset()
            run = _run(bench, is_enough)
        elif stale := leftovers.find(bench, run, is_usable=_is_usable(run)) - tried:
            tried |= stale
            hidden, was_failing = set(workspace.hidden), run.ending == "failed"
            emptied = {inside for path in stale for inside in (path.iterdir() if path.is_dir() else [path])}
            # The job may need its folder to be there. If it fails even so, the files were inputs after all.
            for attempt in (stale, *[emptied] * (emptied != stale), *[set[Path]()] * (not was_failing)):
                workspace.hidden = hidden | attempt
                bench.reset()
                if (run := _run(bench, is_enough)).ending != "failed":
                    break
        else:
            break
    if not _is_usable(run):
        _explain(bench, run)
    return run


def checkpoint_saves(run: Run) -> list[Save]:
    """Saves that are large enough to hold the model, and that come between two steps."""
    hello = run.trace.lead.hello
    least = hello.parameter_bytes / 16 if hello else 0
    return [save for save in run.saves if 0 < save.index <= run.index and save.size >= least]


def _is_usable(run: Run) -> bool:
    return run.ending in ("finished", "killed") and bool(checkpoint_saves(run))


def _run(bench: Bench, is_enough: Callable[[Run], bool]) -> Run:
    def decide(run: Run) -> Decision:
        if is_enough(run) or time.monotonic() - run.started > bench.settings.timeout:
            return "survey"
        steps = run.trace.lead.steps
        if run.marked is None and steps < (bench.settings.steps or math.inf):
            return "mark" if _has_seen_enough(bench, run, steps + 1) else "go"
        return "survey" if _has_seen_enough(bench, run, steps) else "go"

    return bench.run("control", bench.workspace.tree.base, decide, Plan(survey_first=True), fork="lead")


def _has_seen_enough(bench: Bench, run: Run, steps: int) -> bool:
    settings, tree, lead = bench.settings, bench.workspace.tree, run.trace.lead
    # Passes bound a job in which no update can be seen.
    if settings.steps is not None:
        return steps >= settings.steps or run.index > settings.steps * 1000
    if steps >= max((MOST_STEPS, *settings.at)) + STEPS_AFTER_SAVE or run.index > MOST_STEPS * 100:
        return True
    if not run.saves or steps < max(settings.at, default=0) + STEPS_AFTER_SAVE:
        return False
    is_crowded = tree.stored_bytes > MOST_STORED_BYTES or tree.free_bytes() < 4 * run.saves[-1].size
    if not (is_crowded or steps >= USUAL_STEPS or run.last_pass_at - run.first_pass_at > USUAL_SECONDS):
        return False
    followed = [s for s in checkpoint_saves(run) if steps - lead.steps_before(s.index) >= STEPS_AFTER_SAVE]
    return len(followed) >= (1 if is_crowded else ENOUGH_SAVES)


def refuse_if_hung(bench: Bench, run: Run) -> None:
    if run.ending == "hung":
        raise SamerunError(
            "hung",
            f"The {run.name} took no step for {bench.settings.timeout:g} s, "
            f"after {counted(run.trace.lead.steps, 'step')}.",
            f"{run.log_tail()}\nIf it is only slow, raise --timeout.",
        )


def refuse_if_misused(resume: Run) -> None:
    if resume.status in USAGE_ERRORS and not resume.read:
        problem = f"The command to resume {how_it_ended(resume)} before it read any checkpoint."
        raise SamerunError("bad-resume-command", problem, f"{resume.log_tail()}\nCheck the words given to --resume.")


def how_it_ended(run: Run) -> str:
    status = run.status or 0
    return f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


def how_it_failed(run: Run) -> str:
    """By a rank's exception, rather than that of the launcher which reports it."""
    crashes = sorted(run.trace.all(Crash), key=lambda crash: crash.exception.endswith("ChildFailedError"))
    return f"{crashes[0].exception} at {crashes[0].where}" if crashes else f"it {how_it_ended(run)}"


def _explain(bench: Bench, run: Run) -> NoReturn:
    workspace, lead = bench.workspace, run.trace.lead
    if run.unprobed and not lead.passes:
        interpreter = max(run.unprobed, key=run.unprobed.__getitem__)
        raise SamerunError(
            "not-installed",
            f"The job runs in {interpreter}, where samerun is not installed, so nothing can be observed.",
            f"{run.log_tail()}\nInstall samerun in that environment, and run it from there.",
        )
    refuse_if_hung(bench, run)
    if blocked := run.trace.files("blocked"):
        last = blocked[-1]
        raise SamerunError(
            "write-blocked",
            f"The job tried to change {last.path}{f' ({last.where})' if last.where else ''}, and was stopped first.",
            f"Have it write under {{dir}}, or pass --output {Path(last.path).parent} to give it an empty "
            "stand-in for that folder.",
        )
    if run.ending == "failed":
        tail = run.log_tail()
        advice = "Make sure that the command works without samerun."
        if "Permission denied" in tail:
            advice = "The job may write only in its working folder and {dir}. Name any other folder with --output."
        problem = f"The job {how_it_ended(run)} after {counted(lead.steps, 'step')}, before any kill."
        raise SamerunError("job-failed", problem, f"{tail}\n{advice}")
    if not lead.passes:
        raise SamerunError(
            "no-steps",
            "The job ended without a training step that samerun could see.",
            f"{run.log_tail()}\nA step is a backward pass of torch's, or an optimizer's update. Any other loop, as "
            "with torch.func or JAX, must report its steps to samerun.adapt. Python must keep PYTHONPATH (no -I, -E "
            "or -S).",
        )
    written = [workspace.shown(n) for n in workspace.tree.written(run.files) if run.files[n].kind == "file"]
    wrote = f"The job wrote only {', '.join(sorted(written)[:5])}." if written else "The job wrote no file."
    if run.saves and run.saves[-1].index > run.index:
        wrote = f"{wrote} A save with no step after it cannot be tested."
    sooner = "Pass --save-every 5" if run.trace.framework in ("Hugging Face Trainer", "Lightning") else None
    raise SamerunError(
        "no-checkpoint",
        f"No checkpoint was written in {counted(lead.steps, 'step')}, so there is nothing to resume from.",
        f"{wrote} {sooner or 'Make it save more often'}"
        + (", or raise --steps or --timeout." if run.ending == "killed" else "."),
    )
