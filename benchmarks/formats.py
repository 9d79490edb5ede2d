"""`diff` and `inspect` beside what one would do without them, as whole processes."""

import os
import shutil

from measure import Row, benchmark, evict, in_turns, race, run, with_peak

WRITE = """
import sys, torch, safetensors.torch, torch.distributed.checkpoint as dcp
kind, path, count, elements = *sys.argv[1:3], *map(int, sys.argv[3:])
base = torch.rand(elements)
state = {f"layers.{n}.weight": base + n for n in range(count)}
if kind == "DCP":
    dcp.save(state, checkpoint_id=path)
else:
    (torch.save if kind == "torch.save" else safetensors.torch.save_file)(state, path)
"""
LOAD_AND_COMPARE = """
import sys, torch
kind, *paths = sys.argv[1:]
if kind == "safetensors":
    from safetensors.torch import load_file as load
elif kind == "DCP":
    import torch.distributed.checkpoint as dcp
    def load(path):
        entries = dcp.FileSystemReader(path).read_metadata().state_dict_metadata
        state = {key: torch.empty(entry.size, dtype=entry.properties.dtype) for key, entry in entries.items()}
        dcp.load(state, checkpoint_id=path)
        return state
else:
    load = torch.load
a, b = map(load, paths)
assert a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)
"""
READ = """
import pathlib, sys
block = bytearray(1 << 20)
for path in map(pathlib.Path, sys.argv[1:]):
    for name in path.iterdir() if path.is_dir() else [path]:
        with open(name, "rb", buffering=0) as file:
            while file.readinto(block):
                pass
"""
KINDS = ("torch.save", "safetensors", "DCP")
LOADING = "loading both"


def pair(folder, kind, count, elements):
    (folder := folder / kind).mkdir()
    run(folder, ["python", "-c", WRITE, kind, "a", str(count), str(elements)], [0])
    (shutil.copytree if kind == "DCP" else shutil.copy)(folder / "a", folder / "b")
    os.sync()
    return folder, {"diff": "samerun diff a b", LOADING: ["python", "-c", LOAD_AND_COMPARE, kind, "a", "b"]}


@benchmark
def diff_large(root):
    """Two checkpoints of 5 GiB. Loading both pushes them out of the page cache, so each run follows a read."""
    for kind in KINDS:
        folder, commands = pair(root, kind, 160, 8 << 20)
        commands |= {"read": ["python", "-c", READ, "a", "b"]}

        def seconds(command, is_cold=False, folder=folder, read=commands["read"]):
            evict(folder) if is_cold else run(folder, read)
            return run(folder, command, [0]).seconds

        times = in_turns(
            {name: lambda c=command: seconds(c) for name, command in commands.items()}, 1 + 2 * (kind == "safetensors")
        )
        yield Row(f"diff, {kind}, 5 GiB, cached", times["diff"], LOADING, times[LOADING], 0.5)
        yield Row("the same", times["diff"], "only reading them", times["read"])
        if kind == "safetensors":
            yield Row(
                "the same, from disk",
                seconds(commands["diff"], True),
                "only reading them",
                seconds(commands["read"], True),
            )
            peaks = [with_peak(folder, commands[name]).peak_mib for name in ("diff", LOADING)]
            yield Row("its peak memory", peaks[0], LOADING, peaks[1], unit="MiB")
        if kind == "torch.save":
            inspecting = {"inspect --quick": "samerun inspect --quick a", "inspect": "samerun inspect a"}
            times = race(folder, inspecting | {"torch": "python -c 'import torch'"})
            yield from (
                Row(f"{what}, {kind}, 5 GiB", times[what], "`import torch`", times["torch"]) for what in inspecting
            )
        shutil.rmtree(folder)


@benchmark
def diff_many(root):
    for kind in KINDS:
        count = 20_000 if kind == "DCP" else 100_000  # DCP itself takes minutes to write more.
        times = race(*pair(root, kind, count, 16), rounds=1)
        yield Row(f"diff, {kind}, {count:,} tensors", times["diff"], LOADING, times[LOADING], 0.5)
