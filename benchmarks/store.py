"""The store beside its peers, each of which syncs its files and their folder, and takes or checks their SHA-256."""

import hashlib
import importlib.util
import multiprocessing
import os
import re
import shutil
import statistics
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import msgspec
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from measure import JOBS, Row, benchmark, evict, in_turns, race, run, timed

import samerun
from samerun.store.manifest import Manifest
from samerun.store.seal import seal

State = dict[str, torch.Tensor]
Action = Callable[[State, Path], object]
warnings.filterwarnings("ignore", "torch.distributed is disabled")


def make_state(mib, tensors):
    return {f"layer{number}": torch.rand((mib << 18) // tensors) for number in range(tensors)}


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


def save_and_restore(root, state, rounds):
    """Median seconds by contender. Restores are cold, and go into live tensors."""
    entrants, saves, restores = list(contenders().items()), {}, {}
    expected = (last := list(state.values())[-1]).clone()
    for turn in range(rounds):
        for name, (save, load) in entrants[turn % len(entrants) :] + entrants[: turn % len(entrants)]:
            (folder := root / "checkpoint").mkdir()
            if name == "samerun":  # A run makes its store once, and saves into it many times.
                samerun.Store(folder).save(0, {"begun": True})
            os.sync()
            saves.setdefault(name, []).append(timed(save, state, folder))
            if load:
                evict(folder)
                last.zero_()
                restores.setdefault(name, []).append(timed(load, state, folder))
                assert torch.equal(last, expected), name
            shutil.rmtree(folder)
    return ({name: statistics.median(seen) for name, seen in times.items()} for times in (saves, restores))


@benchmark
def store(root):
    for mib, tensors, rounds in ((10, 32, 21), (80, 20_000, 5), (1024, 128, 7), (5120, 320, 1)):
        saves, restores = save_and_restore(root, make_state(mib, tensors), rounds)
        size, is_large = f"{mib:,} MiB in {tensors:,} tensors", mib >= 1024
        raw = min((name for name in saves if name not in restores), key=saves.get)
        yield Row(f"save, {size}", saves["samerun"], raw, saves[raw], 1.1 if is_large else None)
        for what, times in (("the same", saves), ("its restore", restores)):
            best = min(restores.keys() - {"samerun"}, key=times.get)
            yield Row(what, times["samerun"], f"best peer, {best}", times[best], 0.5 if is_large else 1)


@benchmark
def store_stall(root):
    state, steps = make_state(1024, 128), iter(range(100))
    copies = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    store = samerun.Store(root / "store", retention=samerun.Retention())

    def stall():
        for tensor in state.values():
            tensor += 1
        seconds = timed(store.save, next(steps), state, wait=False)
        store.wait()
        return seconds

    times = in_turns({"stall": stall, "copy": lambda: timed(copy_into, copies, state)}, 7)
    yield Row("stall of a background save of 1 GiB", times["stall"], "a memory copy", times["copy"], 1.2)


def peak_growth(root, action):
    def mebibytes(field):
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024

    state, store = make_state(1024, 128), samerun.Store(root)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = mebibytes("VmRSS")
    store.restore(state) if action == "restore" else store.save(1, state)
    return mebibytes("VmHWM") - before


@benchmark
def store_memory(root):
    for action in ("save", "restore"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            growth = pool.submit(peak_growth, root / "store", action).result()
        yield Row(f"memory beyond 1 GiB of state, in a {action}", growth, "the limit", 256, 1, "MiB")


@benchmark
def store_commands(folder):
    samerun.Store(folder / "store").save(1, {"model": make_state(1024, 128)})
    reading = "sh -c 'cat store/data/* | sha256sum'"
    commands = {"verify": "samerun store verify store", "export": "samerun store export store out/model.safetensors"}
    times = race(folder, commands | {"read": reading})
    yield from (Row(f"`store {what}`, 1 GiB", times[what], "`sha256sum`", times["read"]) for what in commands)


def with_history(folder, state, count):
    """Copies of the first checkpoint, which spares the syncs."""
    (store := samerun.Store(folder)).save(1, state)
    first, (data,) = store.manifest(), files_in(folder / "data")
    for step in range(2, count + 1):
        name = f"{step:08}-step{step}-{step:016x}"
        text = msgspec.json.encode(msgspec.structs.replace(first, step=step)).decode().replace(first.id, name)
        (folder / "checkpoints" / f"{name}.json").write_bytes(seal(msgspec.json.decode(text, type=Manifest), None))
        os.link(data, data.with_name(data.name.replace(first.id, name)))
    return folder


@benchmark
def store_history(root):
    state = {"model": torch.nn.Linear(8, 8)}
    folders = {count: with_history(root / str(count), state, count) for count in (1000, 10_000)}

    def go_on(folder):
        (store := samerun.Store(folder)).save(store.restore(state) + 1, state)

    for what, action in {"listing": lambda at: samerun.Store(at).checkpoints(), "a restore and a save": go_on}.items():
        times = in_turns({count: lambda at=at, action=action: timed(action, at) for count, at in folders.items()}, 5)
        yield Row(f"{what}, with 10,000 checkpoints", times[10_000], "1,000", times[1000])


@benchmark
def store_lora(folder):
    job = ["python", JOBS.parents[1] / "examples/store/lora.py", "--model", "distilbert/distilgpt2", "--out"]
    run(folder, ["samerun", "check", "--json", "check.json", "--", *job, "{dir}"], [0])
    run(folder, [*job, "store"], [0])
    fewer = re.search(r"([\d.]+)% fewer", run(folder, "samerun store savings store --check check.json", [0]).output)
    yield Row("bytes of a later save, LoRA on distilgpt2", 100 - float(fewer[1]), "a full one", 100, 0.05, "%")
