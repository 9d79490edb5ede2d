"""A stock checkpoint of each framework passes, and each kind of damage to one is named."""

import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint

TRAINER = "trainer/checkpoint-2"
SHARD = "model-00002-of-00004.safetensors"
RANK_1 = "zero_pp_rank_1_mp_rank_00_optim_states.pt"


@pytest.mark.parametrize(
    ("name", "kind", "capability", "step"),
    [
        ("plain.pt", "torch.save", "training_state", 2),
        ("complete.pt", "torch.save", "replay_oriented", 2),
        ("legacy.pt", "torch.save (legacy)", "training_state", 2),
        ("module.pt", "torch.save", "weights_only", None),
        ("objects.pt", "torch.save", "training_state", 2),
        ("hf-single/model.safetensors", "safetensors", "weights_only", None),
        ("hf-sharded", "Hugging Face", "weights_only", None),
        (TRAINER, "Hugging Face Trainer", "replay_oriented", 2),
        (f"{TRAINER}/optimizer.pt", "torch.save", None, 2),
        ("peft-trainer/checkpoint-1", "Hugging Face Trainer", "replay_oriented", 1),
        ("peft", "PEFT", "weights_only", None),
        ("accelerate", "Accelerate", "training_state", 2),
        ("lightning.ckpt", "Lightning", "training_state", 2),
        ("dcp-3", "DCP", "training_state", 2),
        ("dcp-columns", "DCP", "training_state", 2),
        ("dtensors-1.pt", "torch.save", "training_state", 2),
        ("zero0", "DeepSpeed", "training_state", 2),
        ("zero1/global_step1", "DeepSpeed ZeRO", "training_state", 1),
        ("zero2", "DeepSpeed ZeRO", "training_state", 2),
        ("zero3", "DeepSpeed ZeRO", "training_state", 2),
        ("zero2-universal", "DeepSpeed Universal", "training_state", 2),
        ("zero3-universal", "DeepSpeed Universal", "training_state", 2),
    ],
)
def test_a_stock_checkpoint_passes(samerun, real, name, kind, capability, step):
    run = samerun("inspect", real / name)
    assert (run.status, run.report["warnings"]) == (0, []), run.output
    summary = [run.report[field] for field in ("format", "capability", "step", "integrity")]
    assert summary == [kind, capability, step, "unverified"]
    assert "Only `samerun check` can prove" in run.output
    assert len(run.output.splitlines()) <= 30


def test_it_says_what_is_there_and_what_a_resume_loses(samerun, real):
    trainer, lightning, zero = (samerun("inspect", real / name).report for name in (TRAINER, "lightning.ckpt", "zero3"))
    history = json.loads((real / TRAINER / "trainer_state.json").read_text())["log_history"]
    weights = safetensors.torch.load_file(real / TRAINER / "model.safetensors").values()
    assert trainer["metrics"]["loss"] == history[-1]["loss"]
    assert trainer["parts"]["model"]["bytes"] == sum(weight.nbytes for weight in weights)
    assert "transformers.training_args.TrainingArguments" in trainer["opaque_classes"]
    assert [*trainer["versions"], *lightning["versions"], *zero["versions"]] == [
        "transformers",
        "pytorch-lightning",
        "deepspeed",
    ]
    assert zero["topology"] == {"dp_world_size": 2, "mp_world_size": 1, "zero_stage": 3}
    assert trainer["cannot_reproduce"] == []
    assert any("dropout" in loss for loss in lightning["cannot_reproduce"])


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("hf-sharded", SHARD),
        ("hf-sharded", "model.safetensors.index.json"),
        (TRAINER, "model.safetensors"),
        (TRAINER, "optimizer.pt"),
        (TRAINER, "rng_state.pth"),
        (TRAINER, "trainer_state.json"),
        ("peft", "adapter_model.safetensors"),
        ("accelerate", "optimizer.bin"),
        ("dcp-3", "__1_0.distcp"),
        ("dcp-3", ".metadata"),
        ("zero1", f"global_step2/{RANK_1}"),
        ("zero1", "global_step2/mp_rank_00_model_states.pt"),
        ("zero3", "global_step2/zero_pp_rank_1_mp_rank_00_model_states.pt"),
        ("zero2-universal", "zero/body.2.weight/exp_avg.pt"),
    ],
)
def test_a_part_that_is_cut_off_then_empty_then_missing(samerun, copy_of, name, part):
    folder = copy_of(name)
    for size, slugs in (
        ((folder / part).stat().st_size // 2, {"truncated", "malformed"}),
        (0, {"truncated", "empty-file"}),
    ):
        os.truncate(folder / part, size)
        run = samerun("inspect", folder, "--quick")
        assert run.status == 1 and run.slugs <= slugs, run.output
    (folder / part).unlink()
    run = samerun("inspect", folder, "--quick")
    assert (run.status, run.report["integrity"]) == (1, "damaged"), run.output
    assert run.slugs <= {"missing-shard", "missing-part"}


@pytest.mark.parametrize(
    ("name", "earlier", "part"),
    [
        (TRAINER, "trainer/checkpoint-1", "optimizer.pt"),
        (TRAINER, "trainer/checkpoint-1", "scheduler.pt"),
        (TRAINER, "trainer/checkpoint-1", "trainer_state.json"),
        ("zero1/global_step2", "zero1/global_step1", RANK_1),
        ("zero1/global_step2", "zero1/global_step1", "mp_rank_00_model_states.pt"),
        ("zero3/global_step2", "zero3/global_step1", "zero_pp_rank_1_mp_rank_00_model_states.pt"),
        ("dcp-even-2", "dcp-even-1", "__1_0.distcp"),
    ],
)
def test_a_part_from_another_step(samerun, real, copy_of, name, earlier, part):
    folder = copy_of(name)
    shutil.copy(real / earlier / part, folder)
    run = samerun("inspect", folder)
    assert (run.status, run.slugs) == (1, {"mixed-steps"}), run.output


def test_zero_shards_under_each_others_names(samerun, real, copy_of):
    folder, rank_0 = copy_of("zero1/global_step2"), RANK_1.replace("rank_1", "rank_0")
    for source, target in ((rank_0, RANK_1), (RANK_1, rank_0)):
        shutil.copy(real / "zero1/global_step2" / source, folder / target)
    assert samerun("inspect", folder).slugs == {"wrong-shard"}


@pytest.mark.parametrize("slug", ["overlapping-shards", "uncovered-shards"])
def test_dcp_pieces_that_do_not_tile_their_tensor(samerun, copy_of, slug):
    index = copy_of("dcp-3") / ".metadata"
    metadata = pickle.loads(index.read_bytes())
    chunks = metadata.state_dict_metadata["model.embed.weight"].chunks
    if slug == "overlapping-shards":
        chunks[1].offsets = torch.Size([3, 0])
    else:
        del chunks[1]
    index.write_bytes(pickle.dumps(metadata))
    assert samerun("inspect", index.parent).slugs == {slug}


def test_a_shard_that_is_a_copy_of_another(samerun, copy_of):
    folder = copy_of("hf-sharded")
    shutil.copy(folder / SHARD.replace("00002", "00001"), folder / SHARD)
    assert samerun("inspect", folder).slugs == {"overlapping-shards", "uncovered-shards"}


def test_a_flipped_bit_that_torch_load_accepts(samerun, copy_of):
    file = copy_of("plain.pt")
    data, weight = bytearray(file.read_bytes()), torch.load(file)["model"]["embed.weight"]
    data[data.index(weight.numpy().tobytes())] ^= 1
    file.write_bytes(data)
    assert not torch.equal(torch.load(file)["model"]["embed.weight"], weight)
    assert samerun("inspect", file).slugs == {"bad-crc"}
    quick = samerun("inspect", file, "--quick")
    assert quick.status == 0 and "only its headers were read" in quick.output


def test_a_file_saved_without_crcs_is_not_damaged(samerun, tmp_path):
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save({"w": torch.rand(3)}, tmp_path / "file")
    run = samerun("inspect", tmp_path / "file")
    assert (run.status, run.report["checksums"]) == (0, 0)


@pytest.fixture
def inspect_changed(samerun, real, tmp_path):
    def run(name, change):
        state = torch.load(real / name)
        change(state)
        torch.save(state, tmp_path / "changed.pt")
        return samerun("inspect", tmp_path / "changed.pt")

    return run


@pytest.mark.parametrize(
    ("name", "key", "shape"),
    [
        ("plain.pt", 1, [7, 8]),
        ("plain.pt", 99, [7]),
        ("from-dcp.pt", "embed.weight", [7, 11]),
        ("from-dcp.pt", "gone", [7]),
    ],
)
def test_optimizer_state_that_fits_no_parameter(inspect_changed, name, key, shape):
    run = inspect_changed(name, lambda state: state["optimizer"]["state"].update({key: {"exp_avg": torch.ones(shape)}}))
    assert run.slugs == {"unfit-optimizer-state"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.complex64])
def test_nans_in_the_model(inspect_changed, dtype):
    run = inspect_changed("plain.pt", lambda state: state["model"].update(x=torch.tensor([1, torch.nan, 2]).to(dtype)))
    assert run.status == 1 and "model.x has 1 NaN among 3" in run.output


def test_a_mask_and_a_metric_may_be_nonfinite(inspect_changed):
    def change(state):
        state["model"]["mask"], state["best_loss"] = torch.tensor([-torch.inf]), torch.tensor(torch.nan)

    run = inspect_changed("plain.pt", change)
    assert (run.status, {warning["slug"] for warning in run.report["warnings"]}) == (0, {"nan", "infinity"})


def test_a_jobs_own_counter_may_disagree_with_only_a_warning(inspect_changed):
    run = inspect_changed("plain.pt", lambda state: state.update(step=77))
    assert (run.status, run.report["warnings"][0]["slug"]) == (0, "mixed-steps")


@pytest.mark.parametrize(
    "config",
    [
        {"run_name": "hf_" + "Zq7" * 12},
        {"hub_token": "Zq7" * 4},
        {"env": {"WANDB_API_KEY": "Zq7" * 13}},
        {"database": "postgres://user:Zq7Zq7@host/runs"},
        {"headers": ["Bearer " + "Zq7" * 9]},
        {"remote": {"access-key": "Zq7" * 4}},
        {"blob": b"key=AKIA" + b"Z" * 16},
        {"hf_" + "Zq7" * 12: "hf_" + "Zq7" * 12},
    ],
)
def test_credentials_are_named_and_never_printed(inspect_changed, config):
    run = inspect_changed("plain.pt", lambda state: state.update(config))
    assert (run.status, run.slugs, run.report["integrity"]) == (1, {"credential"}, "unverified")
    assert "Zq7" not in run.output + json.dumps(run.report)


def test_random_bytes_and_plain_names_are_no_credentials(inspect_changed):
    packed = torch.tensor(list(b"\x07://\xe3\x90:\x01\xfe@"), dtype=torch.uint8)
    config = {"packed": packed, "run_name": "sk-learn-baseline-for-comparison", "credentials": "keys/gcs.json"}
    assert inspect_changed("plain.pt", lambda state: state.update(config)).status == 0


def test_a_tokenizers_tokens_are_no_credentials(inspect_changed):
    config = {"eos_token": "endoftext_marker", "hub_token": "<HUB_TOKEN>", "tokenizer": "bert-base-uncased"}
    assert inspect_changed("plain.pt", lambda state: state.update(config)).status == 0


@pytest.mark.parametrize("manifest", ["SHA256SUMS", "manifest.json"])
def test_verified_only_if_a_manifest_covers_everything(samerun, copy_of, manifest):
    folder = copy_of("hf-single")
    digests = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(folder.iterdir())}

    def integrity(names, *options):
        lines = "".join(f"{digests[name]}  {name}\n" for name in names)
        entries = json.dumps({"files": [{"path": name, "sha256": digests[name]} for name in names]})
        (folder / manifest).write_text(entries if manifest.endswith(".json") else lines)
        return samerun("inspect", folder, *options).report["integrity"]

    assert integrity(["config.json"]) == integrity(digests, "--quick") == "unverified"
    assert integrity(digests) == samerun("inspect", folder / "model.safetensors").report["integrity"] == "verified"
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-4] + b"1234")
    assert integrity(digests) == "damaged"


def test_a_manifest_as_windows_saves_it(samerun, tmp_path):
    torch.save({"w": torch.ones(2)}, tmp_path / "model.pt")
    (tmp_path / "SHA256SUMS").write_text(f"{'0' * 64} *model.pt\r\n", "utf-8-sig")
    assert samerun("inspect", tmp_path).slugs == {"wrong-digest"}


def test_only_a_models_numbered_shards_need_an_index(samerun, tmp_path):
    for name in ("model.pt", "buffer-00000-of-00001.pt"):
        torch.save({"w": torch.ones(2)}, tmp_path / name)
    (tmp_path / "data-00000-of-00001.arrow").write_bytes(b"ARROW1")
    run = samerun("inspect", tmp_path)
    assert (run.status, run.report["files"]) == (0, 2)
    (tmp_path / "model.pt").rename(tmp_path / "pytorch_model-00001-of-00002.bin")
    assert samerun("inspect", tmp_path).slugs == {"missing-shard"}


def test_a_folder_too_deep_to_be_read_is_named(samerun, tmp_path):
    (tmp_path / "a/b/deep").mkdir(parents=True)
    for name in ("model.pt", "a/b/deep/extra.pt"):
        torch.save({"w": torch.ones(2)}, tmp_path / name)
    assert samerun("inspect", tmp_path).report["notes"] == ["Not read, as more than 2 folders down: deep."]


def test_a_folder_of_several_checkpoints_asks_which(samerun, real, copy_of):
    run = samerun("inspect", real / "trainer")
    assert run.status == 2 and "[several-checkpoints]" in run.output
    final = copy_of("hf-single")
    shutil.copytree(real / "trainer", final, dirs_exist_ok=True)
    assert samerun("inspect", final).report["capability"] == "weights_only"


def test_a_jobs_own_folder(samerun, real, tmp_path):
    state = torch.load(real / "plain.pt")
    for part in ("model", "optimizer"):
        torch.save(state[part], tmp_path / f"{part}_step2.pt")
    (tmp_path / "tokens.bin").write_bytes(bytes(range(9)))
    run = samerun("inspect", tmp_path)
    assert (run.status, run.report["capability"]) == (0, "training_state")
    assert run.report["notes"] == ["Not read, as no checkpoint file: tokens.bin."]


def test_links_to_blobs_as_in_the_hugging_face_cache(samerun, real, tmp_path):
    for file in (real / "hf-sharded").iterdir():
        (tmp_path / file.name).symlink_to(file)
    assert samerun("diff", tmp_path, real / "hf-single").status == 0


def test_text_from_a_file_cannot_drive_the_terminal(samerun, tmp_path):
    torch.save({"w": torch.ones(2), "run_name": "\x1b]0;title\x07\nFAULTY \udc80"}, tmp_path / "file")
    assert "\\x1b]0;title\\x07\\nFAULTY \\udc80" in samerun("inspect", tmp_path / "file").output


PLUGIN = """
from samerun.formats.checkpoint import Checkpoint
from samerun.formats.span import Span
from samerun.formats.tensors import Stored

def matches(path):
    return path.suffix == ".floats"

def read(path):
    span = Span.of_file(path)
    return Checkpoint("raw floats", {"w": Stored("float32", [span.size // 4], span)}, files=[path])
"""


def test_a_third_party_adds_a_format_and_torch_is_never_imported(tmp_path):
    (tmp_path / "floats.py").write_text(PLUGIN)
    (tmp_path / "floats-1.dist-info").mkdir()
    (tmp_path / "floats-1.dist-info/METADATA").write_text("Name: floats\nVersion: 1\n")
    (tmp_path / "floats-1.dist-info/entry_points.txt").write_text("[samerun.formats]\nfloats = floats\n")
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    weight = torch.rand(5)
    weight.numpy().tofile(tmp_path / "w.floats")
    torch.save({"w": weight}, tmp_path / "w.pt")
    for words, expected in ((["diff", "w.floats", "w.pt"], "SAME"), (["inspect", "w.floats"], "raw floats")):
        assert expected in subprocess.check_output([sys.executable, "-m", "samerun", *words], cwd=tmp_path, text=True)
