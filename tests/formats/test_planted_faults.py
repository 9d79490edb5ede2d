"""Each fault of conversion, planted at random in a random checkpoint, is caught, named, and alone."""

import copy
import math
import tempfile
import warnings
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given, settings
from hypothesis import strategies as st

from samerun import diff_checkpoints

NARROW = [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2]
seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def trained(rng):
    torch.manual_seed(rng.randrange(2**32))
    width = rng.randint(6, 24)
    layers = {f"layer{n}": torch.nn.Linear(width, width) for n in range(rng.randint(2, 4))}
    model = torch.nn.ModuleDict({"embed": torch.nn.Embedding(width + 3, width), **layers})
    model["head"] = torch.nn.Linear(width, width + 3, bias=False)
    model.head.weight = model.embed.weight
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps := rng.randint(1, 3)):
        for weight in model.parameters():
            weight.grad = torch.randn_like(weight)
        optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": steps}
    return state, [name for name, _ in model.named_parameters()]


def by_name(state, names):
    state = copy.deepcopy(state)
    optimizer = state["optimizer"]
    optimizer["state"] = {names[index]: slots for index, slots in optimizer["state"].items()}
    optimizer["param_groups"][0]["params"] = names
    return state


def save(state, path, kind):
    if kind == "dcp":
        with warnings.catch_warnings(action="ignore"):
            dcp.save(state, storage_writer=dcp.FileSystemWriter(path, sync_files=False))
    elif kind == "folder":
        path.mkdir()
        weights = {key: value.contiguous().clone() for key, value in state["model"].items()}
        safetensors.torch.save_file(weights, path / "model.safetensors")
        torch.save(state["optimizer"], path / "optimizer.pt")
        torch.save(state["step"], path / "step.pt")
    else:
        torch.save(state, path, _use_new_zipfile_serialization=kind == "zip")


def compare(rng, plant, kinds=("zip", "legacy", "dcp", "folder"), **options):
    """Convert: to another format, with a wrapper's prefix, and with optimizer state kept by name."""
    original, names = trained(rng)
    converted = by_name(original, names)
    expected = plant(converted, f"layer{rng.randint(0, 1)}.weight", rng)
    prefix = rng.choice(["", "module.", "_orig_mod.", "module._orig_mod."])
    converted["model"] = {prefix + key: value for key, value in converted["model"].items()}
    with tempfile.TemporaryDirectory() as folder:
        torch.save(original, Path(folder, "a"))
        save(converted, Path(folder, "b"), rng.choice(kinds))
        return diff_checkpoints(Path(folder, "a"), Path(folder, "b"), **options), expected


def missing(state, key, rng):
    del state["model"][key]
    return "missing", [f"model.{key}"], {}


def extra(state, key, rng):
    state["model"]["stray.weight"] = torch.rand(3)
    return "extra", ["model.stray.weight"], {}


def renamed(state, key, rng):
    state["model"]["dense.weight"] = state["model"].pop(key)
    return "renamed", [f"model.{key}"], {"other_key": "model.dense.weight"}


def swapped(state, key, rng):
    model = state["model"]
    model["layer0.weight"], model["layer1.weight"] = model["layer1.weight"], model["layer0.weight"]
    return "swapped", ["model.layer0.weight", "model.layer1.weight"], {}


def transposed(state, key, rng):
    if rng.random() < 0.5:
        state["model"][key] = state["model"][key].t()
        return "transposed", [f"model.{key}"], {}
    slots = state["optimizer"]["state"]["embed.weight"]
    slots["exp_avg"] = slots["exp_avg"].t().contiguous()
    return "transposed", ["optimizer.state.embed.weight.exp_avg"], {}


def shards_out_of_order(state, key, rng):
    weight, axis = state["model"][key], rng.choice([0, 1, "flat"])
    whole, axis = (weight.flatten(), 0) if axis == "flat" else (weight, axis)
    shards = list(rng.choice([torch.chunk, torch.tensor_split])(whole, rng.randint(2, 6), axis))
    first, second = rng.sample(range(len(shards)), 2)
    shards[first], shards[second] = shards[second], shards[first]
    state["model"][key] = torch.cat(shards, axis).view(weight.shape)
    return "shards-out-of-order", [f"model.{key}"], {}


def padded(state, key, rng):
    weight, count = state["model"][key], rng.randint(1, 8)
    whole, padding = rng.choice([(weight, (0, count)), (weight, (0, 0, 0, count)), (weight.flatten(), (0, count))])
    state["model"][key] = torch.nn.functional.pad(whole, padding)
    return "padded", [f"model.{key}"], {}


def reshaped(state, key, rng):
    state["model"][key] = state["model"][key].flatten()
    return "reshaped", [f"model.{key}"], {}


def cast(state, key, rng):
    narrow = state["model"][key].to(rng.choice([*NARROW, torch.float64]))
    state["model"][key] = narrow if narrow.itemsize == 8 else rng.choice([narrow, narrow.float()])
    return "cast", [f"model.{key}"], {"exact_rounding": True}


def cast_by_truncation(state, key, rng):
    state["model"][key] = (state["model"][key].view(torch.int32) >> 16).short().view(torch.bfloat16)
    return "cast", [f"model.{key}"], {"exact_rounding": False}


def alias_drifted(state, key, rng):
    key = rng.choice(["embed.weight", "head.weight"])
    state["model"][key] = state["model"][key] + 0.01
    return "aliases-broken", [f"model.{key}"], {}


def moments_on_the_wrong_parameter(state, key, rng):
    slots, other = state["optimizer"]["state"], rng.choice(["layer1.weight", "layer1.bias", "embed.weight"])
    slots["layer0.weight"], slots[other] = slots[other], slots["layer0.weight"]
    keys = [f"optimizer.state.{name}.exp_avg{end}" for name in ("layer0.weight", other) for end in ("", "_sq")]
    return "moments-on-wrong-parameter", keys, {}


def counter_reset(state, key, rng):
    state["step"] = 0
    state["optimizer"]["state"][key]["step"] = rng.choice([0, torch.tensor(0.0)])
    return "counter-reset", ["step", f"optimizer.state.{key}.step"], {}


def elements_changed(state, key, rng):
    flat, before = state["model"][key].view(-1), state["model"][key].double().view(-1)
    places = rng.sample(range(len(flat)), rng.randint(1, 9))
    flat.view(torch.int32)[places] ^= 1 << rng.randint(0, 24)
    return ("changed", [f"model.{key}"], {"differing": len(places), "max_absolute": (flat - before).abs().max().item()})


FAULTS = [
    *(missing, extra, renamed, swapped, transposed, shards_out_of_order, padded, reshaped, cast),
    *(cast_by_truncation, alias_drifted, moments_on_the_wrong_parameter, counter_reset, elements_changed),
]
rngs = st.randoms(use_true_random=True)


@pytest.mark.parametrize("plant", FAULTS)
@seeded
@given(rng=rngs)
def test_the_fault_is_named(plant, rng):
    result, (kind, keys, fields) = compare(rng, plant)
    assert result.verdict == "different"
    assert {found.key: found.kind for found in result.differences} == dict.fromkeys(keys, kind)
    assert {name: getattr(result.differences[0], name) for name in fields} == fields


@seeded
@given(rng=rngs)
def test_with_no_fault_there_is_no_difference(rng):
    result, _ = compare(rng, lambda state, key, rng: None)
    assert (result.verdict, result.differences) == ("same", [])


@seeded
@given(rng=rngs)
def test_a_copy_in_place_of_an_alias_is_named_where_the_format_could_have_kept_it(rng):
    def untie(state, key, rng):
        state["model"]["head.weight"] = state["model"]["head.weight"].clone()

    result, _ = compare(rng, untie, kinds=["zip", "legacy"])
    assert [(found.kind, found.key) for found in result.differences] == [("aliases-broken", "model.head.weight")]


@seeded
@given(rng=rngs, offset=st.sampled_from([1e-5, 1e-3, math.nan, math.inf]))
def test_a_tolerance_passes_only_what_is_within_it(rng, offset):
    def shift(state, key, rng):
        state["model"][key][0, 0] += offset

    result, _ = compare(rng, shift, atol=1e-4)
    assert (result.verdict, result.evidence) == (("same", "close") if offset < 1e-4 else ("different", "none"))
