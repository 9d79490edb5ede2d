"""DeepSpeed: ZeRO shards of any stage, and Universal Checkpoints, as whole named parameters.

The weights are the float32 masters that training continues from. Frozen weights and buffers have
no master, and are widened to match, as DeepSpeed's own `zero_to_fp32` does.
"""

import math
import re
from pathlib import Path
from typing import Any

from samerun.formats.checkpoint import Checkpoint, mixed_steps
from samerun.formats.damage import Damaged, Malformed, parsing, text
from samerun.formats.tensors import Joined, Shape, Tensor, sizes
from samerun.formats.views import reshaped

FIRST_MODEL_FILES = ("mp_rank_00_model_states.pt", "zero_pp_rank_0_mp_rank_00_model_states.pt")
# Tensor, pipeline and expert parallelism, whose pieces only the model's own code can put together.
MODEL_PARALLEL = re.compile(r"mp_rank_(?!00_)|^layer_\d|^expp_rank")
LAYOUT = {
    *("module", "buffer_names", "param_shapes", "frozen_param_shapes", "frozen_param_fragments"),
    *("shared_params", "sparse_tensor_module_names", "checkpoint_parallel_dimensions"),
    "universal_checkpoint_info",
}
ABOUT = ("ds_version", "dp_world_size", "mp_world_size", "ds_config")
WEIGHTS = "fp32"
Slots = dict[str, dict[str, Any]]  # for each parameter, its master weights and its optimizer state


def matches(path: Path) -> bool:
    names = [file.name for file in path.glob("*_states.pt")]
    return any("mp_rank_00_" in name for name in names) and not any(map(MODEL_PARALLEL.search, names))


def read(path: Path) -> Checkpoint:
    checkpoint = Checkpoint("DeepSpeed")
    with parsing(path.name, "DeepSpeed checkpoint"):
        Engine(checkpoint, path).read()
    return checkpoint


class Engine:
    def __init__(self, checkpoint: Checkpoint, folder: Path) -> None:
        self.checkpoint, self.folder = checkpoint, folder
        self.is_stage_3 = any(folder.glob("zero_pp_rank_*_model_states.pt"))
        self.saved = self.load(FIRST_MODEL_FILES[self.is_stage_3])
        self.groups = [
            {text(name): sizes(shape) for name, shape in group.items()}
            for group in self.saved.get("param_shapes") or []
        ]

    def load(self, name: str) -> Any:
        return self.checkpoint.load_part(self.checkpoint.open(self.folder, name))

    def read(self) -> None:
        checkpoint, saved = self.checkpoint, self.saved
        checkpoint.about |= {key: saved[key] for key in ABOUT if key in saved}
        model = dict(saved["module"] or {})
        checkpoint.state = {"model": model}
        skipped = LAYOUT.union(ABOUT)
        checkpoint.state |= {key: saved[key] for key in saved if key not in skipped and saved[key] is not None}
        if not self.groups:
            return
        with checkpoint.noting_damage():
            if self.is_stage_3:
                model |= self.gather_frozen()
            is_universal = (self.folder / "zero").is_dir()
            slots, optimizer, settings = self.read_universal() if is_universal else self.read_shards()
            stage = optimizer.get("zero_stage", 1)
            checkpoint.about["zero_stage"] = stage if isinstance(stage, int) else stage.args[0]
            checkpoint.format = "DeepSpeed Universal" if is_universal else "DeepSpeed ZeRO"
            model |= {name: state.pop(WEIGHTS) for name, state in slots.items()}
            # Stage 3 may cut a group into several, and then which parameter has which settings is lost.
            if len(settings) == len(self.groups):
                settings = [own | {"params": list(names)} for own, names in zip(settings, self.groups, strict=True)]
            checkpoint.state["optimizer"] = {"state": slots, "param_groups": settings}
            if optimizer.get("dynamic_loss_scale"):
                checkpoint.state["scaler"] = optimizer["loss_scaler"]
        ties = dict(saved.get("shared_params") or {})
        model |= {name: _widened(weight) for name, weight in model.items()}
        model |= {name: model[source] for name, source in ties.items() if source in model}

    def load_ranks(self, template: str, count: int) -> list[Any]:
        if count < 1 or (self.folder / template.format(count)).exists():
            raise Damaged("wrong-shard", f"{template.format(count)} is left over from a save by more ranks.")
        return [self.load(template.format(rank)) for rank in range(count)]

    def gather_frozen(self) -> dict[str, Tensor]:
        ranks = self.load_ranks("zero_pp_rank_{}_mp_rank_00_model_states.pt", self.saved["dp_world_size"])
        self.expect_one_step([rank["global_steps"] for rank in ranks])
        return {
            name: reshaped(_end_to_end([rank["frozen_param_fragments"][name] for rank in ranks]), sizes(shape))
            for name, shape in (self.saved.get("frozen_param_shapes") or {}).items()
        }

    def read_shards(self) -> tuple[Slots, Any, Any]:
        prefix = "bf16_" if any(self.folder.glob("bf16_*_optim_states.pt")) else ""
        template = prefix + "zero_pp_rank_{}_mp_rank_00_optim_states.pt"
        ranks = [rank["optimizer_state_dict"] for rank in self.load_ranks(template, self.saved["dp_world_size"])]
        inner = [rank["optimizer_state_dict" if self.is_stage_3 else "base_optimizer_state"] for rank in ranks]
        # An elastic checkpoint has only a list of each group's state.
        inner = [{"state": dict(enumerate(own)), "param_groups": []} if isinstance(own, list) else own for own in inner]
        masters = "fp32_flat_groups" if self.is_stage_3 else "single_partition_of_fp32_groups"
        paddings = ranks[0].get("param_alignment_paddings")
        slots: Slots = {name: {} for group in self.groups for name in group}
        for index, shapes in enumerate(self.groups):
            states = [
                {WEIGHTS: rank[masters][index], **own["state"].get(index, {})}
                for rank, own in zip(ranks, inner, strict=True)
            ]
            self.expect_one_step([state.get("step") for state in states])
            for slot, first in states[0].items():
                parts = [state[slot] for state in states]
                if not isinstance(first, Tensor) or not first.shape:
                    values = dict.fromkeys(shapes, first)
                elif self.is_stage_3:
                    values = _split_each(parts, shapes)
                else:
                    values = _split_flat(parts, shapes, paddings[index] if paddings else [0] * len(shapes))
                for name, value in values.items():
                    slots[name][slot] = value
            # With this option, the ranks' own records of what they hold are in another order than the data.
            if not self.saved.get("ds_config", {}).get("zero_optimization", {}).get("round_robin_gradients"):
                _expect_rank_order([rank.get("param_slice_mappings") for rank in ranks], index, list(shapes))
        return slots, ranks[0], inner[0]["param_groups"]

    def read_universal(self) -> tuple[Slots, Any, Any]:
        optimizer, slots = self.load("zero/optimizer_state.pt"), {}
        shapes = {name: (index, shape) for index, group in enumerate(self.groups) for name, shape in group.items()}
        found = {file.stem for file in self.folder.glob("zero/*/*.pt")}
        for name, (index, shape) in shapes.items():
            state = {}
            for slot in sorted({WEIGHTS, *found}):
                value = self.load(f"zero/{name}/{slot}.pt")
                value = value["param"] if isinstance(value, dict) else value
                if slot != "step" and value.count != math.prod(shape):
                    raise Damaged("wrong-shard", f"zero/{name}/{slot}.pt is not of shape {list(shape)}.")
                state[slot] = value if slot == "step" else reshaped(value, shape)
            if self.is_stage_3 and "step" in (own := optimizer["optimizer_state_dict"]["state"].get(index, {})):
                state["step"] = own["step"]
            slots[name] = state
        # Copies of frozen weights and buffers, which the model's file also has.
        for file in sorted(set(self.folder.glob("zero/*/*.pt")) - set(self.checkpoint.files)):
            self.load(str(file.relative_to(self.folder)))
        return slots, optimizer, optimizer["param_groups"]

    def expect_one_step(self, steps: list[Any]) -> None:
        ranks = {step.item() if isinstance(step, Tensor) else step: rank for rank, step in enumerate(steps)}
        if len(ranks.keys() - {None}) > 1:
            self.checkpoint.faults.append(mixed_steps({f"rank {rank}": step for step, rank in ranks.items()}))


def _end_to_end(parts: list[Tensor]) -> Tensor:
    return Joined(parts[0].dtype, [sum(part.count for part in parts)], [(p, 0, p.count) for p in parts])


def _split_flat(parts: list[Tensor], shapes: dict[str, Shape], paddings: list[int]) -> dict[str, Tensor]:
    """Stages 1 and 2 lay a group's parameters end to end, and give each rank one stretch."""
    flat, first, tensors = _end_to_end(parts), 0, {}
    for (name, shape), padding in zip(shapes.items(), paddings, strict=True):
        tensors[name] = reshaped(flat, shape, first)
        first += tensors[name].count + padding
    return tensors


def _split_each(parts: list[Tensor], shapes: dict[str, Shape]) -> dict[str, Tensor]:
    """Stage 3 gives each rank an equal, padded share of each parameter."""
    first, tensors = 0, {}
    for name, shape in shapes.items():
        share = -(-math.prod(shape) // len(parts))
        tensors[name] = reshaped(_end_to_end([reshaped(part, (share,), first) for part in parts]), shape)
        first += share
    if any(part.count != first for part in parts):
        raise Malformed("its shards are not the size of its parameters")
    return tensors


def _expect_rank_order(mappings: list[Any], index: int, names: list[str]) -> None:
    places = {name: place for place, name in enumerate(names)}
    held = [sorted(places[name] for name in own[index] if name in places) for own in mappings if own]
    order = [place for own in held for place in own]
    if order != sorted(order):
        raise Damaged("wrong-shard", "Its optimizer shards are not under the names of the ranks that wrote them.")


def _widened(weight: Any) -> Any:
    if not isinstance(weight, Tensor) or weight.dtype not in ("bfloat16", "float16"):
        return weight
    from samerun.formats.numbers import Widened

    return Widened(weight)
