"""How far a run had come, by each part's own account, and whether those accounts agree."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from samerun.formats.checkpoint import Finding, mixed_steps
from samerun.formats.folders.assembly import TRAINER
from samerun.formats.logical import State, plain
from samerun.formats.parts import Part

STEP_NAMES = (
    *("global_step", "global_steps", "step", "steps", "iter_num", "iteration", "iter", "it", "num_updates"),
    *("train_step", "current_step", "completed_steps"),
)


class Progress(NamedTuple):
    step: float | None
    epoch: float | None
    updates: dict[str, set[float]]  # for each optimizer, the counts of its parameters
    scheduler_step: float | None


def read_progress(state: State) -> Progress:
    counters: dict[str, float] = {}
    updates: dict[str, set[float]] = {}
    for key, entry in state.items():
        name = key.rpartition(".")[2]
        if name not in STEP_NAMES and name not in ("epoch", "last_epoch"):
            continue
        number = plain(entry.leaf)
        if not isinstance(number, int | float) or not abs(number) < 1e18:
            continue
        number = int(number) if number == int(number) else number
        if entry.part is Part.OPTIMIZER and name == "step":
            updates.setdefault(re.split(r"\.(state|param_groups)\.", key)[0], set()).add(number)
        elif key == "scheduler.last_epoch" or (entry.part is Part.OTHER and _is_of_the_run(key)):
            counters.setdefault(name, number)
    step = next((counters[name] for name in STEP_NAMES if name in counters), None)
    return Progress(step, counters.get("epoch"), updates, counters.get("last_epoch"))


def _is_of_the_run(key: str) -> bool:
    return key.count(".") <= 1 and not re.match(r"(config|cfg|args|hparams|hyper_parameters)\.", key)


def step_findings(state: State, kind: str, ranks: int) -> Iterator[tuple[Finding, bool]]:
    """Each disagreement, and whether it is a fault: only a known framework's way of counting is known."""
    step, _, updates, scheduled = read_progress(state)
    for optimizer, counts in updates.items():
        if len(counts) > 1:
            span = f"from {min(counts)} to {max(counts)}"
            yield Finding("uneven-steps", f"The step counts in {optimizer} range {span}."), False
    if len(updates) != 1:
        return
    updated = max(next(iter(updates.values())))
    # A gradient scaler skips updates, so the optimizer may lag.
    may_lag = any(
        entry.part is Part.SCALER or (key == "training_args.fp16" and entry.leaf) for key, entry in state.items()
    )
    if "skipped_steps" in state and isinstance(skipped := state["skipped_steps"].leaf, int) and step is not None:
        step, may_lag = step - skipped, False
        # DeepSpeed's mixed precision without ZeRO makes the optimizer's state by taking a step.
        step += kind == "DeepSpeed" and updated == step + 1
    is_known = kind.startswith(("Hugging Face", "Lightning", "DeepSpeed"))
    if step is not None and step != updated and not (may_lag and updated < step):
        is_accumulated = updated > 0 and step % updated == 0
        if is_known or not (abs(step - updated) <= 1 or is_accumulated):
            yield (mixed_steps({"the run's counter": step, "the optimizer": updated}), is_known or kind == "folder")
    if scheduled is not None and not may_lag and "scheduler.patience" not in state:
        # Trainer steps its scheduler with each update. Others may do so once an epoch, and so lag.
        is_ahead = scheduled > updated * ranks + (kind != "Accelerate")
        if scheduled != updated if kind == TRAINER else is_ahead:
            is_fault = kind in (TRAINER, "Accelerate", "folder")
            yield mixed_steps({"the scheduler": scheduled, "the optimizer": updated}), is_fault
