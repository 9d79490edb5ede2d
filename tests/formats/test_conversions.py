"""Conversions by the frameworks' own tools pass, and what is done to them afterwards does not."""

import os

import pytest
import torch

from samerun.formats.contents import read_contents

MODEL = "--only=model"


@pytest.mark.parametrize(
    "words",
    [
        "dcp-2 from-dcp.pt",
        "from-dcp.pt dcp-again",
        "dcp-2 dcp-3",
        "dcp-columns dcp-3",
        "plain.pt dcp-named",
        "dcp-named plain.pt",
        "plain.pt legacy.pt",
        "hf-single hf-sharded",
        "hf-state-dict.pt hf-sharded",
        "zero1 zero1-universal",
        "zero2 zero2-universal",
        "zero3 zero3-universal",
        f"zero2 zero2-fp32 {MODEL}",
        f"zero3 zero3-fp32 {MODEL}",
        f"zero3-universal zero3-fp32/pytorch_model.bin {MODEL}",
        f"trainer/checkpoint-2 hf-single {MODEL}",
        f"peft-trainer/checkpoint-2 peft {MODEL}",
        f"plain.pt module.pt {MODEL}",
        f"plain.pt dcp-safetensors {MODEL}",
        f"dcp-named accelerate {MODEL} --only=optimizer",
        f"lightning.ckpt dcp-named {MODEL} --only=optimizer --map=net=",
    ],
)
def test_a_real_conversion_is_the_same(samerun, real, monkeypatch, words):
    monkeypatch.chdir(real)
    run = samerun("diff", *words.split())
    assert (run.status, run.report["evidence"]) == (0, "bitwise"), run.output
    assert run.report["tensors_compared"] >= 4


@pytest.mark.parametrize("name", ["zero1", "zero3"])
def test_zero_shards_are_what_deepspeed_itself_gathers(samerun, real, name):
    run = samerun("diff", real / f"{name}-gathered-0.pt", real / name)
    assert set(run.differences.values()) == {"extra"}
    assert run.report["tensors_compared"] >= 3 * 6


@pytest.mark.parametrize("name", ["zero-elastic", "zero-round-robin"])
def test_other_layouts_of_shards_give_the_weights_that_the_model_had(samerun, real, name):
    run = samerun("diff", real / name / "global_step2/mp_rank_00_model_states.pt", real / name, MODEL)
    assert run.status == 0, run.output
    assert samerun("inspect", real / name).report["capability"] == "training_state"


def test_zero_to_fp32_is_caught_dropping_a_frozen_parameter_at_stage_1(samerun, real):
    assert "body.0.bias" not in torch.load(real / "zero1-fp32/pytorch_model.bin")
    assert samerun("diff", real / "zero1", real / "zero1-fp32", MODEL).differences == {"model.body.0.bias": "missing"}


def test_ds_to_universal_is_caught_mixing_up_parameters_after_round_robin(samerun, real):
    converted = real / "zero-round-robin-universal"
    weights = torch.load(converted / "mp_rank_00_model_states.pt", weights_only=False)["module"]
    assert torch.equal(torch.load(converted / "zero/body.0.weight/fp32.pt")["param"], weights["body.2.weight"])
    kinds = samerun("diff", real / "zero-round-robin", converted).differences.values()
    assert set(kinds) == {"swapped", "moments-on-wrong-parameter"}


def test_an_export_of_the_weights_is_not_the_whole_state(samerun, real):
    run = samerun("diff", real / "zero3", real / "zero3-fp32")
    assert (run.status, run.differences["optimizer"]) == (1, "missing")
    assert "--only model" in run.output


@pytest.mark.parametrize(
    ("a", "b"), [("trainer/checkpoint-1", "trainer/checkpoint-2"), ("zero2/global_step1", "zero2-universal")]
)
def test_two_steps_of_one_run_differ(samerun, real, a, b):
    for part in ("model", "optimizer"):
        assert set(samerun("diff", real / a, real / b, "--only", part).differences.values()) == {"changed"}


def test_rank_files_that_traded_names(samerun, real, copy_of):
    folder = copy_of("zero3/global_step2")
    first, second = sorted(folder.glob("*optim_states.pt"))
    os.rename(first, folder / "spare")
    os.rename(second, first)
    os.rename(folder / "spare", second)
    run = samerun("diff", real / "zero3", folder)
    assert run.status == 1
    assert "model.body.2.weight" in run.differences


def test_a_missing_shard_is_never_the_same_even_if_both_lack_it(samerun, copy_of):
    folder = copy_of("hf-sharded")
    (folder / "model-00002-of-00004.safetensors").unlink()
    assert samerun("diff", folder, folder).differences == {"A": "damaged", "B": "damaged"}


def test_a_changed_setting_counts_but_the_library_version_does_not(samerun, real, copy_of):
    config = copy_of("hf-single") / "config.json"
    config.write_text(config.read_text().replace('_version": "', '_version": "0').replace("gelu_new", "relu"))
    run = samerun("diff", real / "hf-sharded", config.parent)
    assert run.differences == {"config.json.activation_function": "changed"}


def test_a_dtensor_is_read_as_the_shard_that_its_rank_held(real):
    first, second = (read_contents(real / f"dtensors-{rank}.pt").tensors for rank in (0, 1))
    key = "model.embed.weight._local_tensor"
    assert (first[key].shape, second[key].shape) == ((6, 7), (5, 7))
