import collections
import random

import numpy as np
import pytest
import torch

from samerun.probe import fingerprint
from samerun.probe.live import values
from samerun.probe.naming import family


def any_value(chance, depth=3):
    def several():
        return [any_value(chance, depth - 1) for _ in range(chance.randint(0, 3))]

    dtype = chance.choice([torch.float32, torch.bfloat16, torch.int64, torch.bool])
    leaves = [
        lambda: chance.choice([None, True, 2**100, -3, 0.5, float("inf"), "é", b"\0"]),
        lambda: torch.arange(6).reshape(2, 3).T.to(dtype)[: chance.randint(0, 3)],
        lambda: torch.tensor(chance.random()),
        lambda: np.arange(chance.randint(0, 5), dtype=chance.choice(["u4", "f2"])),
        lambda: np.float32(chance.random()),
        lambda: {chance.random()},
    ]
    nested = [
        several,
        lambda: tuple(several()),
        lambda: collections.deque(several(), 4),
        lambda: dict(enumerate(several())),
    ]
    return chance.choice(leaves + nested * 2 if depth else leaves)()


@pytest.mark.parametrize("seed", range(10))
def test_plain_data_survives_a_file_and_a_transplant(tmp_path, seed):
    chance = random.Random(seed)
    for number in range(30):
        wanted, held = any_value(chance), any_value(chance)
        with open(tmp_path / str(number), "wb") as file:
            values.Encoded(wanted).write(file)
        result = values.merged(held, values.read(str(tmp_path / str(number))))
        assert values.Encoded(result).digest() == values.Encoded(wanted).digest()
        assert repr(result).replace(" ", "") == repr(wanted).replace(" ", "")


def test_a_transplant_never_writes_through_a_view_of_the_dataset():
    dataset = torch.zeros(4, 2)
    assert values.merged(dataset[1], torch.ones(2)).tolist() == [1, 1]
    assert not dataset.any()


def test_a_fingerprint_sees_one_bit_the_shape_and_the_type_but_not_the_layout():
    tensor = torch.arange(12.0).reshape(3, 4)
    flipped = tensor.clone()
    flipped.view(torch.int32)[2, 3] ^= 1
    variants = (tensor, flipped, tensor.reshape(4, 3), tensor.view(torch.int32), tensor.to_sparse())
    assert len({fingerprint.digest(variant) for variant in variants}) == len(variants)
    assert fingerprint.digest(tensor.T.contiguous().T) == fingerprint.digest(tensor)


def test_a_fingerprint_leaves_the_storage_free_to_be_resized():
    tensor = torch.ones(8)
    fingerprint.digests([tensor, view := tensor[3:]])
    tensor.untyped_storage().resize_(0)
    assert fingerprint.digest(tensor) == fingerprint.digest(view) == fingerprint.digest(torch.empty(0))


@pytest.mark.parametrize(
    ("a", "b", "alike"),
    [
        ("checkpoint-5/optimizer.pt", "checkpoint-1000/optimizer.pt", True),
        ("ckpt_00004_abcdef.pt", "ckpt_00008_12ab34.pt", True),
        ("epoch=1-loss=0.25.ckpt", "epoch=12-loss=3.ckpt", True),
        ("last.pt", "best.pt", False),
    ],
)
def test_versions_of_a_file_are_one_family(a, b, alike):
    assert (family(a) == family(b)) is alike
