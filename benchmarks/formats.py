"""Time `samerun diff` and `samerun inspect` beside what one would do without them.

    python benchmarks/formats.py [--gib 5] [--repeats 3] [--only torch.save] [--case warm] [--folder DIR]

Every figure is a whole process, start-up included. Rivals take turns, and the median is reported.
It needs twice `--gib` of disk, and four times as much memory: two files cached and two loaded.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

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
CASES = ("warm", "cold", "many")
TENSOR_ELEMENTS = 8 << 20
SAMERUN = ["-m", "samerun"]


class Cost(NamedTuple):
    seconds: float
    peak_mib: float


def run(arguments: list[str]) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-Wignore", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed with wait status {status}: {arguments}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def race(title: str, rivals: dict[str, list[str]], repeats: int, paths: list[str], cold: bool = False) -> None:
    """Print each rival's time, as a multiple of the first one's."""
    costs: dict[str, list[Cost]] = {name: [] for name in rivals}
    for _ in range(repeats):
        for name, arguments in rivals.items():
            evict(paths) if cold else run(["-c", READ, *paths])
            costs[name].append(run(arguments))
    medians = {name: statistics.median(cost.seconds for cost in runs) for name, runs in costs.items()}
    print(title)
    for name, seconds in medians.items():
        ratio, peak = seconds / next(iter(medians.values())), max(cost.peak_mib for cost in costs[name])
        print(f"  {name:<22} {seconds:7.2f} s {ratio:6.2f}x {peak:8,.0f} MiB", flush=True)


def evict(paths: list[str]) -> None:
    for path in map(Path, paths):
        for name in path.iterdir() if path.is_dir() else [path]:
            with name.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_pair(kind: str, folder: str, count: int, elements: int) -> list[str]:
    a, b = f"{folder}/a", f"{folder}/b"
    run(["-c", WRITE, kind, a, str(count), str(elements)])
    (shutil.copytree if kind == "DCP" else shutil.copy)(a, b)
    os.sync()
    return [a, b]


def diff_rivals(kind: str, paths: list[str]) -> dict[str, list[str]]:
    return {"samerun diff": [*SAMERUN, "diff", *paths], "load and torch.equal": ["-c", LOAD_AND_COMPARE, kind, *paths]}


def large(kind: str, folder: str, gib: float, repeats: int, cold: bool) -> None:
    paths = write_pair(kind, folder, round(gib * 2**30 / (4 * TENSOR_ELEMENTS)), TENSOR_ELEMENTS)
    rivals = diff_rivals(kind, paths) | {"read the bytes": ["-c", READ, *paths]}
    race(f"{kind}, two of {gib:g} GiB, {'from disk' if cold else 'in the page cache'}", rivals, repeats, paths, cold)
    if cold:
        return
    rivals = {
        "import torch": ["-c", "import torch"],
        "inspect --quick": [*SAMERUN, "inspect", "--quick", paths[0]],
        "inspect": [*SAMERUN, "inspect", paths[0]],
    }
    race(f"{kind}, one of {gib:g} GiB, in the page cache", rivals, repeats, paths[:1])


def many(kind: str, folder: str, count: int, repeats: int) -> None:
    paths = write_pair(kind, folder, count, 16)
    rivals = diff_rivals(kind, paths) | {"inspect": [*SAMERUN, "inspect", paths[0]]}
    race(f"{kind}, {count:,} tensors", rivals, repeats, paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gib", type=float, default=5)
    parser.add_argument("--tensors", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=KINDS)
    parser.add_argument("--case", choices=CASES)
    parser.add_argument("--folder", help="where to write the files, on a real disk")
    options = parser.parse_args()
    for kind in [options.only] if options.only else KINDS:
        for case in [options.case] if options.case else CASES:
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                if case != "many":
                    large(kind, folder, options.gib, options.repeats, case == "cold")
                else:
                    many(kind, folder, options.tensors, options.repeats)


if __name__ == "__main__":
    main()
