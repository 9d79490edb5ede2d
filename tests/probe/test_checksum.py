import random

import pytest

from samerun.probe.gpu import checksum


def test_zeros_sum_to_the_published_outputs_of_splitmix64():
    assert checksum.on_host([bytes(16)]) == (0xE220A8397B1DCDAF + 0x6E789E6AA1B965F4) % 2**64


@pytest.mark.parametrize("size", [1, 7, 8, 9, 1000, (1 << 18) + 11])
def test_a_checksum_does_not_depend_on_how_a_file_is_read(size):
    chance = random.Random(size)
    data = chance.randbytes(size)
    a, b = sorted(chance.choices(range(size), k=2))
    assert checksum.on_host([data[:a], data[a:b], data[b:]]) == checksum.on_host([data])
    assert checksum.on_host([data[:-1], bytes([data[-1] ^ 1])]) != checksum.on_host([data])
