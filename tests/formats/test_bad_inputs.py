"""Whatever a file holds, the answer is an error that names the cause, and never a traceback."""

import gzip
import io
import json
import os
import pickle
import random
import struct
import zipfile

import numpy
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint

from samerun import SamerunError, diff_checkpoints, inspect_checkpoint
from samerun.formats.reader import read_checkpoint


def written(save, *args, **options):
    buffer = io.BytesIO()
    save(buffer, *args, **options)
    return buffer.getvalue()


def torch_file(value, **options):
    return written(lambda buffer: torch.save(value, buffer, **options))


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def safetensors_file(data, **entries):
    fields = {name: {"dtype": "U8", "shape": shape, "data_offsets": span} for name, (shape, span) in entries.items()}
    header = json.dumps(fields).encode()
    return struct.pack("<Q", len(header)) + header + data


def tensor_declaring(shape, strides):
    class Declared:
        def __reduce__(self):
            return torch._utils._rebuild_tensor_v3, (
                torch.ones(4).untyped_storage(),
                0,
                shape,
                strides,
                False,
                {},
                torch.float32,
            )

    return torch_file(Declared())


def doubled(times):
    value = [1]
    for _ in range(times):
        value = [value, value]
    return value


def widened(times):
    return {"rng": 1} | dict.fromkeys(range(1000), widened(times - 1) if times else 1)


def wrapped(data, times):
    return wrapped(gzip.compress(data), times - 1) if times else data


def zip_declaring(size):
    data = bytearray(zipped({"a.npy": b"x"}))
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 24, size)
    return bytes(data)


STATE = {"w": torch.arange(40.0), "step": 1}
SOUND = {
    "zip": torch_file(STATE),
    "legacy": torch_file(STATE, _use_new_zipfile_serialization=False),
    "safetensors": safetensors.torch.save({"w": STATE["w"]}),
    "pickle": pickle.dumps({"w": numpy.arange(9), "t": STATE["w"]}),
    "npz": written(numpy.savez_compressed, w=numpy.arange(9)),
    "npy": written(numpy.save, numpy.arange(9)),
    "gzip": gzip.compress(pickle.dumps(STATE)),
}
BAD = {
    "empty": (b"", "empty-file"),
    "text": (b"<!DOCTYPE html><title>404</title>", "unknown-format"),
    "json": (b'{"args":{"lr": 1}}', "unknown-format"),
    "image": (b"\x89PNG\r\n\x1a\n" + bytes(64), "unknown-format"),
    "zeros": (bytes(4096), "unknown-format"),
    "zip of text": (zipped({"notes.txt": "hello"}), "unknown-format"),
    "lfs pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "lfs-pointer"),
    "absurd header": (struct.pack("<Q", 2**62) + b'{"a":1}', "malformed"),
    "absurd offsets": (safetensors_file(b"x", w=([2**50], [0, 2**50])), "truncated"),
    "absurd shape": (safetensors_file(b"x", w=([2**40, 2**40], [0, 1])), "malformed"),
    "negative shape": (safetensors_file(b"x", w=([-1, -1], [0, 1])), "malformed"),
    "overlap": (safetensors_file(b"xyz", a=([2], [0, 2]), b=([2], [1, 3])), "overlapping-shards"),
    "gap": (safetensors_file(b"xyz", a=([1], [0, 1]), b=([1], [2, 3])), "uncovered-shards"),
    "absurd string": (b"\x80\x04\x8e" + struct.pack("<Q", 2**62), "truncated"),
    "view past its storage": (tensor_declaring((2**40,), (1,)), "malformed"),
    "absurd expansion": (tensor_declaring((2**50,), (0,)), "past-limit"),
    "absurd array": (SOUND["npy"].replace(b"(9,), }" + b" " * 12, b"(9999999999999,), }"), "truncated"),
    "absurd member": (zip_declaring(2**32 - 2), "past-limit"),
    "deep lists": (b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b".", "past-limit"),
    "deep json": (zipped({"w.npy": SOUND["npy"], "data": '{"a":' * 100_000}), "past-limit"),
    "deep wrappers": (wrapped(SOUND["zip"], 9), "past-limit"),
    "widening dictionaries": (pickle.dumps(widened(3)), "past-limit"),
    "doubling lists": (pickle.dumps(doubled(60)), "past-limit"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_its_own_error(samerun, tmp_path, name):
    data, slug = BAD[name]
    (tmp_path / "bad.pt").write_bytes(data)
    for run in (samerun("inspect", tmp_path / "bad.pt"), samerun("diff", tmp_path / "bad.pt", tmp_path / "bad.pt")):
        assert run.status in (1, 2)
        assert f"[{slug}]" in run.output and "bad.pt" in run.output


@pytest.mark.parametrize("name", SOUND)
def test_a_file_cut_off_anywhere_never_passes(tmp_path, name):
    for size in range(len(SOUND[name])):
        (tmp_path / "cut").write_bytes(SOUND[name][:size])
        try:
            assert inspect_checkpoint(tmp_path / "cut").faults, size
        except SamerunError as error:
            assert error.slug == "unknown-format" and size < 10


@pytest.mark.parametrize("name", SOUND)
def test_random_damage_raises_nothing_but_our_errors(tmp_path, name):
    rng, outcomes = random.Random(name), set()
    (tmp_path / "sound").write_bytes(SOUND[name])
    for _ in range(150):
        data = bytearray(SOUND[name])
        data[rng.randrange(len(data))] = rng.randrange(256)
        (tmp_path / "damaged").write_bytes(data)
        try:
            inspect_checkpoint(tmp_path / "damaged")
            outcomes.add(diff_checkpoints(tmp_path / "sound", tmp_path / "damaged").verdict)
        except SamerunError as error:
            outcomes.add(error.slug)
    assert "malformed" in outcomes


@pytest.mark.parametrize("escape", ["../outside", "shards/../../outside", "{tmp}/outside"])
@pytest.mark.parametrize("index", ["model.safetensors.index.json", ".metadata", "SHA256SUMS"])
def test_an_index_cannot_name_a_file_outside_its_folder(samerun, copy_of, tmp_path, index, escape):
    folder, escape = copy_of("dcp-2" if index == ".metadata" else "hf-sharded"), escape.format(tmp=tmp_path)
    (tmp_path / "outside").write_bytes(SOUND["safetensors"])
    if index == ".metadata":
        metadata = pickle.loads((folder / index).read_bytes())
        next(iter(metadata.storage_data.values())).relative_path = escape
        (folder / index).write_bytes(pickle.dumps(metadata))
    else:
        listing = json.dumps({"weight_map": {"w": escape}}) if index.endswith("json") else f"{'0' * 64}  {escape}\n"
        (folder / index).write_text(listing)
    run = samerun("inspect", folder)
    assert (run.status, run.slugs) == (1, {"path-escape"})


def test_a_clone_without_git_lfs(samerun, copy_of):
    folder = copy_of("hf-single")
    (folder / "model.safetensors").write_bytes(BAD["lfs pointer"][0])
    assert samerun("inspect", folder).slugs == {"lfs-pointer"}


def test_paths_that_are_no_checkpoint(samerun, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "notes.txt").write_text("hello")
    for path, slug in (
        (tmp_path / "absent", "no-such-path"),
        (tmp_path / "pipe", "unknown-format"),
        (tmp_path, "unknown-format"),
    ):
        run = samerun("inspect", path)
        assert run.status == 2 and f"[{slug}]" in run.output


def test_a_file_that_is_rewritten_while_it_is_read_gives_its_old_bytes_or_an_error(tmp_path):
    for name in ("file", "copy"):
        torch.save({"read ahead": torch.ones(4), "unread": torch.ones(100_000)}, tmp_path / name)
    state, copy = (read_checkpoint(tmp_path / name).state for name in ("file", "copy"))
    torch.save({"read ahead": torch.zeros(4), "unread": torch.zeros(100_000)}, tmp_path / "file")
    os.utime(tmp_path / "file", ns=(0, 0))
    assert state["read ahead"].digest() == copy["read ahead"].digest()
    with pytest.raises(SamerunError, match="file-changed"):
        state["unread"].digest()


def test_a_key_so_deep_that_hashing_it_would_overflow_the_stack(samerun, tmp_path):
    (tmp_path / "file").write_bytes(b"\x80\x02})" + b"\x85" * 200_000 + b"Ns.")
    assert samerun("diff", tmp_path / "file", tmp_path / "file").status == 3


def test_a_structure_that_holds_itself(samerun, tmp_path):
    state = dict(STATE)
    state["again"] = state
    torch.save(state, tmp_path / "file")
    assert samerun("inspect", tmp_path / "file").status == 0
