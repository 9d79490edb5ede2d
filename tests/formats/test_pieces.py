"""A DCP piece that is laid out like an earlier one is not parsed again, and that changes no answer."""

import io

import pytest
import torch

from samerun import SamerunError
from samerun.formats.checkpoint import Checkpoint
from samerun.formats.folders.pieces import Pieces
from samerun.formats.inspection.integrity import failed_checksums
from samerun.formats.span import Span


def archive(tensor):
    torch.save(tensor, buffer := io.BytesIO())
    return buffer.getvalue()


def outcome(data, after=None):
    """What comes of reading `data`, alone or `after` another piece."""
    checkpoint = Checkpoint("")
    pieces = Pieces(checkpoint)
    if after:
        pieces.load(Span.of_bytes(after), ())
    try:
        value = pieces.load(Span.of_bytes(b"pad" + data).after(3), ())
    except SamerunError as error:
        return error.slug
    tensor = hasattr(value, "digest") and (value.dtype, value.shape, value.digest())
    return tensor, list(failed_checksums(checkpoint.checksums))


def test_a_twin_lists_only_the_checksums_that_are_its_own():
    checkpoint = Checkpoint("")
    pieces, tensors = Pieces(checkpoint), [torch.rand(3, 2).t() for _ in range(2)]
    pieces.load(Span.of_bytes(archive(tensors[0])), (2, 3))
    checkpoint.checksums.clear()
    assert pieces.load(Span.of_bytes(archive(tensors[1])), (2, 3)).read(0, 6) == tensors[1].numpy().tobytes()
    assert [it.member for it in checkpoint.checksums] == ["archive/data/0", "archive/.data/serialization_id"]


@pytest.mark.parametrize("other", [torch.rand(2, 2).t(), torch.ones(2, 2, dtype=torch.int32), torch.rand(4)])
def test_a_piece_of_the_same_length_may_be_another_thing(other):
    assert outcome(archive(other), after=archive(torch.rand(2, 2))) == outcome(archive(other))


def test_damage_to_any_byte_is_judged_as_if_the_piece_stood_alone():
    first, second = archive(torch.zeros(4)), archive(torch.arange(4.0))
    for at in range(len(second)):
        damaged = bytearray(second)
        damaged[at] ^= 1
        assert outcome(bytes(damaged), after=first) == outcome(bytes(damaged)), at
