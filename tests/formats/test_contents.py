"""Files that the real libraries wrote are read exactly as those libraries read them."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import random
import subprocess
import sys
import zipfile

import numpy
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from samerun.errors import SamerunError
from samerun.formats.contents import TensorPrint, read_contents

UNSAVABLE = {f"torch.{sign}int{bits}" for sign in ("", "u") for bits in range(1, 8)}
DTYPES = sorted({d for d in vars(torch).values() if isinstance(d, torch.dtype) and str(d) not in UNSAVABLE}, key=str)


def print_of(tensor):
    if isinstance(tensor, numpy.ndarray):
        data = tensor.astype(tensor.dtype.newbyteorder("<")).tobytes()
        return TensorPrint(tensor.dtype.name, tensor.shape, xxhash.xxh3_64_intdigest(data))
    dense = tensor.detach().clone(memory_format=torch.contiguous_format)
    data = dense.flatten().view(torch.uint8).numpy().tobytes() if dense.numel() else b""
    return TensorPrint(str(tensor.dtype)[6:], tuple(tensor.shape), xxhash.xxh3_64_intdigest(data))


def prints(tensors):
    return {name: print_of(tensor) for name, tensor in tensors.items()}


def saved(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def contents_of(data):
        (tmp_path / "file").write_bytes(data)
        return read_contents(tmp_path / "file")

    return contents_of


def random_bits(dtype):
    return torch.randint(0, 2 if dtype == torch.bool else 256, (3, 32), dtype=torch.uint8).view(dtype)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("zipped", [True, False])
def test_every_dtype_of_torch_save(read, zipped):
    tensors = {str(dtype): random_bits(dtype) for dtype in DTYPES if not str(dtype).startswith("torch.q")}
    assert read(saved(tensors, _use_new_zipfile_serialization=zipped)).tensors == prints(tensors)


def test_every_dtype_of_safetensors(read):
    dtypes = [*safetensors.torch._TYPES.values(), torch.float4_e2m1fn_x2, torch.float8_e8m0fnu]
    tensors = {str(dtype): random_bits(dtype) for dtype in dtypes}
    assert read(safetensors.torch.save(tensors)).tensors == prints(tensors)


@pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
def test_quantized_sparse_and_conjugate_tensors_keep_what_gives_them_meaning(read):
    values, waves = torch.rand(4), torch.rand(4, dtype=torch.complex64)
    quantized = torch.quantize_per_tensor(values, 0.25, 3, torch.quint8)
    contents = read(saved({"q": quantized, "s": values.to_sparse(), "c": waves.conj()}))
    assert contents.tensors["q.data"].digest == print_of(quantized.int_repr()).digest
    assert contents.scalars["q.quantizer.1"] == 0.25
    assert print_of(values) in contents.tensors.values()
    assert contents.scalars["c.conj"] is True


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.integers(0, 5), max_size=4), st.randoms())
def test_views_read_in_c_order(tmp_path_factory, shape, rng):
    view = torch.rand([2 * size + 1 for size in shape])[tuple(slice(1, None, rng.choice([1, 2])) for _ in shape)]
    view = view.permute(rng.sample(range(len(shape)), len(shape)))
    tensors = {"view": view, "expanded": view.expand(2, *view.shape)}
    path = tmp_path_factory.getbasetemp() / "views.pt"
    torch.save(tensors, path)
    assert read_contents(path).tensors == prints(tensors)


def test_a_view_larger_than_a_block(read):
    tensors = {"turned": torch.rand(7, 1100, 601).permute(2, 0, 1)}
    assert read(saved(tensors)).tensors == prints(tensors)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_pickles_of_arrays_and_tensors(read, protocol):
    tensors = {
        "large": numpy.random.rand(300, 300),
        "fortran": numpy.asfortranarray(numpy.random.rand(3, 4)),
        "permuted": numpy.random.rand(2, 3, 4).transpose(1, 0, 2),
        "big_endian": numpy.arange(5, dtype=">i4"),
        "empty": numpy.zeros((0, 2)),
        "torch": torch.rand(50, 40).t(),
    }
    scalars = {"best": numpy.float32(0.5), "huge": 2**100, "text": "é" * 5000, "none": None}
    contents = read(pickle.dumps(tensors | scalars, protocol))
    assert (contents.tensors, contents.scalars) == (prints(tensors), scalars)


@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
def test_npz(read, save):
    arrays, buffer = {"a": numpy.random.rand(3, 4).T, "b": numpy.array(7, ">u2")}, io.BytesIO()
    save(buffer, **arrays, objects=numpy.array({"step": 3}))
    contents = read(buffer.getvalue())
    assert (contents.tensors, contents.scalars) == (prints(arrays), {"objects.0.step": 3})


def test_npy(read):
    array, buffer = numpy.random.rand(5).astype("float16"), io.BytesIO()
    numpy.save(buffer, array)
    assert read(buffer.getvalue()).tensors == {"value": print_of(array)}


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_compressed_files(read, codec):
    tensors = {"w": torch.rand(9)}
    assert read(codec.compress(saved(tensors))).tensors == prints(tensors)
    with pytest.raises(SamerunError, match="unknown-format"):
        read(codec.compress(b"step 1, loss 0.3\n"))


def test_a_zip_of_checkpoints(read):
    weight, buffer = torch.nn.Parameter(torch.rand(3)), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data", '{\n "num_timesteps": 128}')
        archive.writestr("policy.pth", saved({"w": weight}))
        archive.writestr("policy.optimizer.pth", saved(torch.optim.Adam([weight]).state_dict()))
        archive.writestr("system_info.txt", "Linux")
    contents = read(buffer.getvalue())
    assert contents.tensors == {"policy.pth.w": print_of(weight)}
    assert contents.scalars["data.num_timesteps"] == 128
    assert contents.has_optimizer_state


@pytest.mark.parametrize("zipped", [True, False])
def test_whole_modules_and_optimizers(read, zipped):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.rand(4, 2)).sum().backward()
    optimizer.step()
    contents = read(saved({"model": model, "optimizer": optimizer}, _use_new_zipfile_serialization=zipped))
    assert contents.tensors["model._modules.0._parameters.weight"] == print_of(model[0].weight)
    assert contents.tensors["optimizer.state.0.exp_avg"] == print_of(optimizer.state[model[0].weight]["exp_avg"])
    assert contents.scalars["model.__class__"] == "torch.nn.modules.container.Sequential"


def test_long_lists_are_kept_and_longer_ones_summed_up(read):
    state = random.Random(1).getstate()
    first, second = (read(saved({"rng": state, "order": [0] * 20_000 + [last]})).scalars for last in (1, 2))
    assert [first[f"rng.1.{place}"] for place in range(625)] == list(state[1])
    assert first["order"] != second["order"]


def test_keys_that_flatten_alike_are_both_kept(read):
    assert sorted(read(saved({"a.b": 1, "a": {"b": 2}})).scalars.values()) == [1, 2]


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_dcp_folder(tmp_path):
    weight = torch.rand(4, 3)
    dcp.save({"model": {"w": weight}, "step": 7}, checkpoint_id=tmp_path)
    contents = read_contents(tmp_path)
    assert (contents.tensors, contents.scalars) == ({"model.w": print_of(weight)}, {"step": 7})
    assert not contents.has_optimizer_state


def test_nothing_in_a_file_is_executed(read, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    for data in (saved({"x": MakesFolder()}), pickle.dumps({"x": MakesFolder()})):
        assert read(data).scalars["x.__class__"].endswith(".mkdir")
    assert not (tmp_path / "executed").exists()


def test_a_check_starts_without_the_readers():
    script = "import sys, samerun.cli.check; print('samerun.formats.checkpoint' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_reading_imports_neither_torch_nor_numpy(tmp_path):
    torch.save({"w": torch.rand(3), "rng": numpy.random.get_state()}, tmp_path / "file")
    script = (
        "import pathlib, sys; from samerun.formats.contents import read_contents;"
        "read_contents(pathlib.Path(sys.argv[1])); print({'torch', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "file"], text=True) == "set()\n"
