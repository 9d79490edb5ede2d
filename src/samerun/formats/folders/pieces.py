"""DCP writes each piece of each tensor as a torch.save archive. Those that are laid out alike are parsed once."""

import itertools
from functools import cached_property
from typing import Any

from samerun.formats.checkpoint import Checkpoint
from samerun.formats.files.reading import Checksum
from samerun.formats.files.rebuild import TorchView
from samerun.formats.span import BLOCK, Span
from samerun.formats.tensors import Shape

CRC = 4
CRC_AFTER_DATA = 4  # in a member's data descriptor
CRC_BEFORE_NAME = 30  # in its entry of the central directory


class Pieces:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.parsed: dict[tuple[int, Shape | None], Parsed] = {}

    def load(self, piece: Span, extent: Shape | None) -> Any:
        checksums, known = self.checkpoint.checksums, self.parsed.get((piece.size, extent))
        if known and (twin := known.twin(piece, checksums)):
            return twin
        before = len(checksums)
        value = self.checkpoint.load_part(piece)
        has_crc = isinstance(value, TorchView) and any(value.span is it.span for it in checksums[before:])
        if has_crc and value.span.source is piece.source and piece.size - value.span.size <= BLOCK:
            self.parsed[piece.size, extent] = Parsed(piece, value, checksums[before:])
        return value


class Parsed:
    """An archive that was read in full. Its frame is all of it but the tensor's storage."""

    def __init__(self, piece: Span, tensor: TorchView, checksums: list[Checksum]) -> None:
        self.piece, self.tensor = piece, tensor
        self.start = tensor.span.offset - piece.offset
        self.varying = [it for it in checksums if it.span is tensor.span or it.member.endswith("/serialization_id")]

    def frame(self, piece: Span) -> bytes:
        return piece.read(0, self.start) + piece.after(self.start + self.tensor.span.size).whole()

    @cached_property
    def layout(self) -> tuple[list[slice], list[bytes], list[int]]:
        """The stretches of the frame that a twin shares, their bytes, and where each varying member's CRC is."""
        frame, storage = self.frame(self.piece), self.tensor.span
        crcs = [frame.rfind(it.member.encode()) - CRC_BEFORE_NAME for it in self.varying]
        holes = [(at, at + CRC) for at in crcs]
        for _, span, _ in self.varying:
            stop = span.offset + span.size - self.piece.offset - storage.size
            start = stop if span is storage else stop - span.size
            holes += [(start, stop), (stop + CRC_AFTER_DATA, stop + CRC_AFTER_DATA + CRC)]
        edges = [0, *itertools.chain(*sorted(holes)), len(frame)]
        is_as_torch_writes = edges == sorted(edges) and _numbers(frame, crcs) == [it.crc for it in self.varying]
        shared = list(map(slice, edges[::2], edges[1::2])) if is_as_torch_writes else []
        return shared, [frame[stretch] for stretch in shared], crcs

    def twin(self, piece: Span, checksums: list[Checksum]) -> TorchView | None:
        """The tensor of an archive that differs only in its storage, its id and their CRCs, which are listed."""
        (shared, expected, crcs), frame, tensor = self.layout, self.frame(piece), self.tensor
        if not shared or [frame[stretch] for stretch in shared] != expected:
            return None
        for (member, span, _), crc in zip(self.varying, _numbers(frame, crcs), strict=True):
            checksums.append(Checksum(member, piece.part(span.offset - self.piece.offset, span.size), crc))
        storage = piece.part(self.start, tensor.span.size)
        return TorchView(tensor.dtype, tensor.shape, storage, tensor.first, tensor.strides)


def _numbers(frame: bytes, places: list[int]) -> list[int]:
    return [int.from_bytes(frame[at : at + CRC], "little") for at in places]
