"""Who writes what, and who reads what, as torch.distributed.checkpoint's planners decide it."""

import math
from collections.abc import Iterator

import torch
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from samerun.store.capture import Part
from samerun.store.manifest import Object
from samerun.store.memory import TORCH_DTYPES
from samerun.store.ranks import Ranks
from samerun.store.writer import hash_parts


def _box(origin: tuple[int, ...], shape: tuple[int, ...]) -> ChunkStorageMetadata:
    return ChunkStorageMetadata(torch.Size(origin), torch.Size(shape))


def _write_item(record: Object) -> WriteItem:
    # The planner takes equal names for equal tensors. Ranks can differ, so the content joins the name.
    label = record.name if record.shard else repr((record.name, record.dtype, record.shape, record.digests))
    data = TensorWriteData(
        _box(record.origin, record.shape), TensorProperties(TORCH_DTYPES[record.dtype]), torch.Size(record.whole)
    )
    return WriteItem(MetadataIndex(label, record.origin), WriteItemType.SHARD, tensor_data=data)


def share_out(parts: list[Part], ranks: Ranks) -> list[Part]:
    """The parts that this rank writes. One that several ranks hold goes to the least loaded of them."""
    parts = [part for part in parts if part.record.length or not part.record.shard or 0 in part.record.whole]

    def local_plan() -> SavePlan:
        hash_parts([part for part in parts if not part.record.shard])
        return SavePlan([_write_item(part.record) for part in parts])

    plans = ranks.each(local_plan)
    holders: dict[str, list[int]] = {}
    for rank, plan in enumerate(plans):
        for item in plan.items:
            holders.setdefault(item.index.fqn, []).append(rank)
    own = {item.index.fqn: part for item, part in zip(plans[ranks.rank].items, parts, strict=True)}
    assigned, _ = DefaultSavePlanner(flatten_state_dict=False).create_global_plan(plans)
    labels = {item.index.fqn for item in assigned[ranks.rank].items}
    for label, (record, _) in own.items():
        if not record.shard and len(holders[label]) < ranks.size:
            record.ranks = holders[label]
    return [part for label, part in own.items() if label in labels]


def overlaps(
    stored: list[Object], origin: tuple[int, ...], shape: tuple[int, ...]
) -> Iterator[tuple[Object, tuple[slice, ...], tuple[slice, ...]]]:
    """For a box of a tensor: each shard that it meets, and the overlap as slices of shard and of box."""
    whole = torch.Size(stored[0].whole)
    layout = TensorStorageMetadata(TensorProperties(), whole, [_box(it.origin, it.shape) for it in stored])
    for item in create_read_items_for_chunk_list(stored[0].name, layout, [_box(origin, shape)]):
        if math.prod(item.lengths):
            source, target = (
                tuple(slice(at, at + length) for at, length in zip(offsets, item.lengths, strict=True))
                for offsets in (item.storage_offsets, item.dest_offsets)
            )
            yield stored[item.storage_index.index or 0], source, target
