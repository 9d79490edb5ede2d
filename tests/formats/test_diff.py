"""The options of `diff`, and the cases in which it must not say `same`."""

import http
import json
import pathlib
import subprocess
import sys

import numpy
import pytest
import safetensors.torch
import torch


@pytest.fixture
def diff(samerun, tmp_path):
    def run(a, b, *options):
        for name, state in (("a", a), ("b", b)):
            (tmp_path / name).write_bytes(state) if isinstance(state, bytes) else torch.save(state, tmp_path / name)
        return samerun("diff", tmp_path / "a", tmp_path / "b", *options)

    return run


def adam_state(shapes, names=None):
    keys = names or list(range(len(shapes)))
    state = {
        key: {"exp_avg": torch.full(shape, place + 1.0)}
        for place, (key, shape) in enumerate(zip(keys, shapes, strict=True))
    }
    return {"state": state, "param_groups": [{"lr": 0.1, "params": keys}]}


@pytest.mark.parametrize(
    ("state", "options"),
    [
        ({}, []),
        ({"step": 3}, []),
        ({"w": torch.empty(0)}, []),
        ({"w": torch.empty(3, device="meta")}, []),
        ({"w": torch.ones(3)}, ["--only=optimizer"]),
        ({"w": torch.ones(3)}, ["--only=model", "--only=optimizer"]),
        ({"w": torch.ones(3)}, ["--ignore=*"]),
    ],
)
def test_comparing_nothing_is_inconclusive(diff, state, options):
    run = diff(state, state, *options)
    assert (run.status, run.report["evidence"]) == (3, "none")


def test_a_part_of_scalars_can_be_compared_alone(diff):
    a, b = ({"model": {"w": torch.rand(2)}, "lr_scheduler": {"last_epoch": 4}} for _ in "ab")
    assert diff(a, b, "--only=scheduler").status == 0
    assert diff(a, b, "--ignore=model.w", "--only=model").status == 3


def test_the_suggested_key_map_makes_it_pass(diff):
    a = {"encoder.0.q.weight": torch.rand(2), "encoder.1.q.weight": torch.rand(2), "fc.bias": torch.rand(2)}
    b = {key.replace(".q.", ".attention.query.").replace("fc", "out"): value for key, value in a.items()}
    (suggestion,) = diff(a, b).report["notes"]
    assert diff(a, b, *suggestion.partition("pass ")[2].split()).status == 0


def test_a_key_map_from_a_file_renames_optimizer_state_too_and_all_at_once(diff, tmp_path):
    x, y = torch.rand(2), torch.rand(2)
    a = {"model": {"model.p": x, "model.q": y}, "optimizer": adam_state([[2], [2]], ["model.p", "model.q"])}
    b = {"model": {"q": x, "p": y}, "optimizer": adam_state([[2], [2]], ["q", "p"])}
    (tmp_path / "map.json").write_text(json.dumps({"model.": "", "p": "q", "q": "p"}))
    assert diff(a, b, "--map", tmp_path / "map.json").status == 0
    assert diff(a, b, "--map", "no-equals-sign").status == 2


def test_names_that_a_converter_gave_out_in_the_wrong_order(diff):
    model = {"z": torch.rand(2), "a": torch.rand(3)}
    a = {"model": model, "optimizer": adam_state([[2], [3]])}
    b = {"model": model, "optimizer": adam_state([[2], [3]], ["a", "z"])}
    assert set(diff(a, b).differences.values()) == {"moments-on-wrong-parameter"}


def test_names_that_the_optimizer_recorded_are_used(diff):
    model = torch.nn.Linear(2, 2)
    model(torch.ones(2)).square().sum().backward()
    states = []
    for parameters in (list(model.named_parameters()), list(model.named_parameters())[::-1]):
        optimizer = torch.optim.Adam(parameters, lr=0.0)
        optimizer.step()
        states.append(optimizer.state_dict())
    assert diff(*states).status == 0


def test_a_missing_tensor_is_not_excused_by_an_equal_one(diff):
    weights = {"first.weight": torch.ones(2, 2), "second.weight": torch.ones(2, 2)}
    run = diff(safetensors.torch.save(weights), {"first.weight": torch.ones(2, 2)})
    assert run.differences == {"model.second.weight": "missing"}


def test_nested_state_and_the_same_flattened(diff):
    weight, average = torch.rand(3), torch.rand(3)
    flat = safetensors.torch.save({"model.w": weight, "ema.w": average, "step": torch.tensor(4)})
    assert diff({"model": {"w": weight}, "ema": {"w": average}, "step": 4}, flat).status == 0


def test_npz_against_torch(diff, tmp_path):
    weight = torch.rand(3, 4)
    numpy.savez(tmp_path / "w.npz", **{"fc.weight": numpy.asfortranarray(weight.numpy())})
    assert diff({"fc.weight": weight}, (tmp_path / "w.npz").read_bytes()).status == 0


def test_bits_are_compared_so_nans_match_and_zeros_keep_their_sign(diff):
    assert diff({"w": torch.tensor([torch.nan])}, {"w": torch.tensor([torch.nan])}).status == 0
    assert diff({"w": torch.tensor([0.0])}, {"w": torch.tensor([-0.0])}).status == 1


def test_a_tolerance_does_not_cover_counters_or_integers(diff):
    a, b = ({"ids": torch.tensor([2**60 + n]), "step": torch.tensor(1000.0 + n)} for n in (0, 1))
    assert len(diff(a, b, "--rtol=0.5").differences) == 2


def test_a_tolerance_covers_a_cast(diff):
    weight = torch.rand(50) + 1
    assert diff({"w": weight}, {"w": weight.bfloat16()}, "--rtol=0.004").report["evidence"] == "close"
    assert diff({"w": weight}, {"w": weight.bfloat16()}, "--rtol=0.0001").differences == {"model.w": "cast"}


@pytest.mark.parametrize(
    "dtype",
    ["bfloat16", "float16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"],
)
def test_every_narrow_float_decodes_as_torch_decodes_it(diff, dtype):
    dtype = getattr(torch, dtype)
    narrow = torch.arange(256**dtype.itemsize).to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype)
    (difference,) = diff({"w": narrow}, {"w": narrow.float()}).report["differences"]
    assert (difference["kind"], difference["differing"]) == ("cast", 0)


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
)
def test_rounding_is_torchs_own_through_ties_subnormals_and_overflow(diff, dtype):
    wide = (torch.arange(1 << 21, dtype=torch.int32) << 11).view(torch.float32)
    narrow = wide.to(getattr(torch, dtype))
    assert diff({"w": wide}, {"w": narrow}).report["differences"][0]["exact_rounding"] is True
    narrow.view(torch.uint8)[(0x3FC00000 >> 11) * narrow.itemsize] ^= 1  # 1.5, made its neighbour
    assert diff({"w": wide}, {"w": narrow}).report["differences"][0]["exact_rounding"] is False


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_any_dtype_against_any_other(diff):
    names = "bool uint8 int64 uint64 float8_e5m2 float4_e2m1fn_x2 bfloat16 float64 complex32 complex128 bits16"
    dtypes = [getattr(torch, name) for name in names.split()]

    def tensor(dtype, byte):
        return torch.full([4 * dtype.itemsize], byte, dtype=torch.uint8).view(dtype)

    a = {f"{x} {y}": tensor(x, 1) for x in dtypes for y in dtypes}
    b = {f"{x} {y}": tensor(y, 0) for x in dtypes for y in dtypes}
    assert len(diff(a, b).differences) == len(a)


def test_rows_interleaved_as_for_rotary_embeddings(diff):
    weight = torch.rand(256, 8)
    interleaved = weight.view(2, 64, 2, 8).transpose(1, 2).reshape(256, 8)
    assert "in another order" in diff({"q": weight}, {"q": interleaved}).output
    assert "in another order" not in diff({"q": torch.tensor([1, 4])}, {"q": torch.tensor([2, 3])}).output


@pytest.mark.parametrize(
    "keys",
    [
        (b"th", b"he"),
        ((b"t", b"h"), (b"h", b"e")),
        (http.HTTPStatus.OK, http.HTTPStatus.GONE),
        (pathlib.Path("shard-1"), pathlib.Path("shard-2")),
        (frozenset([1, 2]), frozenset([1, 3])),
    ],
)
def test_keys_that_are_no_strings_are_compared(diff, keys):
    a, b = ({"w": torch.ones(2), "counts": {key: 5}} for key in keys)
    assert (diff(a, a).status, diff(a, b).status) == (0, 1)


def test_a_set_of_bytes_has_no_order(diff):
    class Listed(list):
        def __reduce__(self):
            return set, (list(self),)

    assert diff(*({"w": torch.ones(2), "seen": Listed(seen)} for seen in ([b"a", b"b"], [b"b", b"a"]))).status == 0


@pytest.mark.parametrize("name", ["loader/state.json", "manifest.json", "config.json"])
def test_json_state_anywhere_in_a_folder_is_compared(samerun, tmp_path, name):
    for side in "ab":
        (tmp_path / side / "loader").mkdir(parents=True)
        torch.save({"w": torch.ones(2)}, tmp_path / side / "model.pt")
        (tmp_path / side / name).write_text(json.dumps({"inversion": side}))
    assert list(samerun("diff", tmp_path / "a", tmp_path / "b").differences.values()) == ["changed"]


def test_a_tolerance_does_not_cover_packed_floats(diff):
    a, b = ({"w": torch.tensor([code], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)} for code in (0xF6, 0xF7))
    assert diff(a, b, "--rtol=0.01").status == 1


def test_a_changed_credential_is_not_shown(diff):
    a, b = ({"w": torch.ones(2), "api_key": key} for key in ("first-secret", "second-secret"))
    run = diff(a, b)
    assert run.differences == {"api_key": "changed"}
    assert "-secret" not in run.output + json.dumps(run.report)


def test_memory_does_not_grow_with_the_files(tmp_path):
    weight = torch.zeros(8192, 8192)
    torch.save({"w": weight.t()}, tmp_path / "a")
    weight[-1, -1] = 1
    safetensors.torch.save_file({"w": weight}, tmp_path / "b")
    script = r"""
import re, samerun
print(samerun.diff_checkpoints("a", "b").differences[0].differing, samerun.inspect_checkpoint("b").faults)
print(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])
"""
    found, peak = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).splitlines()
    for file in tmp_path.iterdir():
        file.unlink()
    assert found == "1 []"
    assert int(peak) * 1024 < weight.nbytes * 0.75
