"""Fills tensors from a checkpoint, whatever their device, strides or sharding."""

from collections.abc import Iterable

import torch

from samerun.errors import SamerunError
from samerun.store.capture import shard_of
from samerun.store.manifest import Object
from samerun.store.memory import TORCH_DTYPES, is_sharded, local, view_of, wait_for_gpus
from samerun.store.problems import Damaged
from samerun.store.reader import Reader

BLOCK = 32 << 20
STAGE = 256 << 20
ALIGNMENT = 16


def allocate(record: Object, device: str = "cpu") -> torch.Tensor:
    return torch.empty(record.whole, dtype=TORCH_DTYPES[record.dtype], device=device)


def fill(reader: Reader, wanted: Iterable[tuple[list[Object], torch.Tensor]]) -> None:
    direct, staged = [], []
    for stored, tensor in wanted:
        shard, target, same = None, tensor, stored
        if stored[0].shard or is_sharded(tensor):
            shard, target = shard_of(tensor, stored[0].name), local(tensor)
            same = [it for it in stored if it.shard == shard and it.shape == target.shape]
        if same and (view := view_of(target)) is not None:
            direct.append((same[0], view))
        elif same and target.is_cuda and 0 < target.nbytes <= STAGE:
            staged.append((same[0], target.detach()))
        elif target.numel():
            fill_box(reader, stored, target.detach(), shard.origin if shard else (0,) * target.dim())
    reader.fill(direct)
    if staged:
        _fill_through_pinned_memory(reader, staged)


def _fill_through_pinned_memory(reader: Reader, wanted: list[tuple[Object, torch.Tensor]]) -> None:
    loads: list[list[tuple[Object, torch.Tensor, slice]]] = [[]]
    start = 0
    for record, target in wanted:
        if start + record.length > STAGE:
            loads.append([])
            start = 0
        loads[-1].append((record, target, slice(start, start + record.length)))
        start += record.length + -record.length % ALIGNMENT
    stage = torch.empty(max(load[-1][2].stop for load in loads), dtype=torch.uint8, device="cpu", pin_memory=True)
    memory = stage.numpy().data
    for load in loads:
        reader.fill((record, memory[place]) for record, _, place in load)
        for _, target, place in load:
            target.copy_(stage[place].view(target.dtype).view(target.shape), non_blocking=True)
        wait_for_gpus(target for _, target, _ in load)


def read_rows(reader: Reader, name: str, rows: slice) -> torch.Tensor:
    if not (stored := reader.manifest.objects_of(0).get(name)):
        raise SamerunError("no-weights", f"{reader.manifest.id} has no tensor called {name}.")
    whole = stored[0].whole
    start, stop, stride = rows.indices(whole[0] if whole else 1)
    if stride != 1:
        raise SamerunError("bad-argument", "The rows to read must be consecutive.")
    shape = (max(stop - start, 0), *whole[1:]) if whole else ()
    target = torch.empty(shape, dtype=TORCH_DTYPES[stored[0].dtype], device="cpu")
    fill_box(reader, stored, target, (start, *[0] * len(whole[1:])))
    return target


def fill_box(reader: Reader, stored: list[Object], target: torch.Tensor, origin: tuple[int, ...]) -> None:
    """Fill `target` with the part of the stored tensor that starts at `origin`, a block at a time."""
    if not target.dim():
        target.copy_(torch.frombuffer(reader.read(stored[0], 0, stored[0].length), dtype=target.dtype)[0])
        return
    from samerun.store.shards import overlaps  # importing the planners takes a while

    filled = 0
    for record, (rows, *columns), place in overlaps(stored, origin, tuple(target.shape)):
        row = record.length // record.shape[0]
        stride = max(1, BLOCK // row)
        for start in range(rows.start, rows.stop, stride):
            stop = min(start + stride, rows.stop)
            block = torch.frombuffer(reader.read(record, start * row, stop * row), dtype=target.dtype)
            piece = block.view(-1, *record.shape[1:])[:, *columns]
            target[place][start - rows.start : stop - rows.start].copy_(piece)
            filled += piece.numel()
    if filled != target.numel():
        raise Damaged(problem=f"the shards of {stored[0].name} do not cover it")
