"""samerun.Store beside its peers. Each figure is a ratio of medians taken in one run, in turns.

    python benchmarks/store.py speed --mib 1024 --tensors 128
    python benchmarks/store.py memory | stall | history | lora

Every peer syncs its files and their folder, and takes or checks a SHA-256 of each file. Linux only.
"""

import argparse
import hashlib
import importlib.util
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

import samerun
from samerun.store.manifest import Manifest
from samerun.store.seal import seal

State = dict[str, torch.Tensor]
Action = Callable[[State, Path], object]


def make_state(args: argparse.Namespace) -> State:
    return {f"layer{i}": torch.rand((args.mib << 18) // args.tensors) for i in range(args.tensors)}


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def on_descriptor(path: Path, call: Callable[[int], object]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    call(descriptor)
    os.close(descriptor)


def sha256(folder: Path) -> str:
    digests = []
    for path in files_in(folder):
        if path.name != "SHA256":
            with open(path, "rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return " ".join(digests)


def peer(save: Action, load: Action) -> tuple[Action, Action]:
    def durable_save(state: State, folder: Path) -> None:
        save(state, folder)
        (folder / "SHA256").write_text(sha256(folder))
        for path in [*files_in(folder), folder]:
            on_descriptor(path, os.fsync)

    def verified_load(state: State, folder: Path) -> None:
        assert sha256(folder) == (folder / "SHA256").read_text()
        load(state, folder)

    return durable_save, verified_load


def copy_into(state: State, loaded: State) -> None:
    for name, tensor in state.items():
        tensor.copy_(loaded[name])


def raw_write(state: State, folder: Path, threads: int) -> None:
    def write(number: int) -> None:
        with open(folder / str(number), "wb") as file:
            for tensor in list(state.values())[number::threads]:
                file.write(tensor.numpy().data)
            file.flush()
            os.fsync(file.fileno())

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(write, range(threads)))
    on_descriptor(folder, os.fsync)


def contenders() -> dict[str, tuple[Action, Action | None]]:
    found: dict[str, tuple[Action, Action | None]] = {
        "samerun": (lambda s, at: samerun.Store(at).save(1, s), lambda s, at: samerun.Store(at).restore(s)),
        "raw write, 1 thread": (lambda s, at: raw_write(s, at, 1), None),
        "raw write, 4 threads": (lambda s, at: raw_write(s, at, 4), None),
        "torch.save": peer(
            lambda s, at: torch.save(s, at / "file"), lambda s, at: copy_into(s, torch.load(at / "file", mmap=True))
        ),
        "safetensors": peer(
            lambda s, at: safetensors.torch.save_file(s, at / "file"),
            lambda s, at: copy_into(s, safetensors.torch.load_file(at / "file")),
        ),
        "DCP": peer(lambda s, at: dcp.save(s, checkpoint_id=at), lambda s, at: dcp.load(s, checkpoint_id=at)),
    }
    if importlib.util.find_spec("torch_checkpointing"):
        from torch_checkpointing.checkpoint_manager import CheckpointManager
        from torch_checkpointing.storage.filesystem import LocalFileSystemStorageConfig

        config = CheckpointManager.Config.with_sync_save()
        config.storage_config = LocalFileSystemStorageConfig(use_direct_io=False)  # else EINVAL on some disks
        manager = config.build()
        found["torch_checkpointing"] = peer(
            lambda s, at: manager.save(str(at / "saved"), {"state": s}),
            lambda s, at: manager.load(at / "saved", into={"state": s}),
        )
    return found


def timed(work: Callable[..., object], *args: object, **options: object) -> float:
    start = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - start


def report(title: str, times: dict[str, list[float]]) -> None:
    first, *_ = times
    print(f"{title}: median (least to most), and as a multiple of {first}")
    for name, seen in times.items():
        ratio = statistics.median(seen) / statistics.median(times[first])
        print(f"  {name:24}{statistics.median(seen):8.4f} s ({min(seen):.4f} to {max(seen):.4f}){ratio:7.2f}x")


def speed(args: argparse.Namespace, root: Path) -> None:
    state = make_state(args)
    entrants = [it for it in contenders().items() if not args.only or it[0] in args.only]
    saves: dict[str, list[float]] = {}
    restores: dict[str, list[float]] = {}
    last = list(state.values())[-1]
    expected = last.clone()
    for turn in range(args.repeats):
        for name, (save, load) in entrants[turn % len(entrants) :] + entrants[: turn % len(entrants)]:
            (folder := root / "checkpoint").mkdir()
            if name == "samerun":  # A run makes its store once, and saves into it many times.
                samerun.Store(folder).save(0, {"begun": True})
            os.sync()
            saves.setdefault(name, []).append(timed(save, state, folder))
            if load:
                for path in files_in(folder):
                    on_descriptor(path, lambda it: os.posix_fadvise(it, 0, 0, os.POSIX_FADV_DONTNEED))
                last.zero_()
                restores.setdefault(name, []).append(timed(load, state, folder))
                assert torch.equal(last, expected), name
            shutil.rmtree(folder)
    report("Durable save", saves)
    report("Verified restore, cold", restores)


def stall(args: argparse.Namespace, root: Path) -> None:
    state = make_state(args)
    copies = {name: torch.empty_like(tensor) for name, tensor in state.items()}
    store = samerun.Store(root, retention=samerun.Retention())
    times: dict[str, list[float]] = {"memory copy": [], "background save": []}
    for step in range(args.repeats + 1):
        for tensor in state.values():
            tensor += 1
        times["memory copy"].append(timed(copy_into, copies, state))
        times["background save"].append(timed(store.save, step, state, wait=False))
        store.wait()
    report("Stall, into new memory", {name: seen[:1] for name, seen in times.items()})
    report("Stall, into kept buffers", {name: seen[1:] for name, seen in times.items()})


def peak_growth(args: argparse.Namespace, root: Path, restoring: bool) -> None:
    def mebibytes(field: str) -> float:
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024

    state, store = make_state(args), samerun.Store(root)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = mebibytes("VmRSS")
    store.restore(state) if restoring else store.save(1, state)
    print(f"{'Restore' if restoring else 'Save'}: {mebibytes('VmHWM') - before:.0f} MiB beyond the state")


def memory(args: argparse.Namespace, root: Path) -> None:
    for restoring in (False, True):
        process = multiprocessing.get_context("spawn").Process(target=peak_growth, args=(args, root, restoring))
        process.start()
        process.join()


def history(args: argparse.Namespace, root: Path) -> None:
    state = {"model": torch.nn.Linear(8, 8)}
    for folder, count in (("one", 1), ("many", args.checkpoints)):
        store = samerun.Store(root / folder)
        store.save(1, state)
        first, (data,) = store.manifest(), files_in(root / folder / "data")
        for step in range(2, count + 1):  # copies of the first, which spares the syncs
            name = f"{step:08}-step{step}-{step:016x}"
            text = msgspec.json.encode(msgspec.structs.replace(first, step=step)).decode().replace(first.id, name)
            sealed = seal(msgspec.json.decode(text, type=Manifest), None)
            (root / folder / "checkpoints" / f"{name}.json").write_bytes(sealed)
            os.link(data, data.with_name(data.name.replace(first.id, name)))
        assert store.restore(state) == count
    actions: dict[str, Callable[[Path], object]] = {
        "List": lambda at: samerun.Store(at).checkpoints(),
        "Restore": lambda at: samerun.Store(at).restore(state),
    }
    for title, action in actions.items():
        folders = {"1 checkpoint": root / "one", f"{args.checkpoints:,} checkpoints": root / "many"}
        report(title, {name: [timed(action, at) for _ in range(args.repeats)] for name, at in folders.items()})


def lora(args: argparse.Namespace, root: Path) -> None:
    example = Path(__file__).parents[1] / "examples" / "store" / "lora.py"
    job, tool = [sys.executable, example, "--model", "distilbert/distilgpt2"], [sys.executable, "-m", "samerun"]
    subprocess.run([*tool, "check", "--json", root / "check.json", "--", *job, "--out", "{dir}"], check=True)
    subprocess.run([*job, "--out", root / "store"], check=True)
    subprocess.run([*tool, "store", "savings", root / "store", "--check", root / "check.json"], check=True)


def main() -> None:
    benchmarks = {run.__name__: run for run in (speed, stall, memory, history, lora)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--mib", type=int, default=1024)
    parser.add_argument("--tensors", type=int, default=128)
    parser.add_argument("--checkpoints", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", help="the contenders to run, by name")
    parser.add_argument("--folder", help="on the disk to measure; by default the temporary folder")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    with tempfile.TemporaryDirectory(dir=args.folder) as root:
        benchmarks[args.benchmark](args, Path(root))


if __name__ == "__main__":
    main()
