"""The hash that a GPU takes in place of XXH3, which cannot be split among threads. This is its definition.

Each 8-byte word is offset by its position and put through SplitMix64's finaliser, and the terms are added
modulo 2**64. The finaliser is one-to-one, so a change within a word always changes the sum. Integer
addition gives the same sum in any order.
"""

from collections.abc import Iterable

CONSTANTS = {"STRIDE": 0x9E3779B97F4A7C15, "FIRST": 0xBF58476D1CE4E5B9, "SECOND": 0x94D049BB133111EB}
_CACHED_WORDS = 1 << 15


def on_host(blocks: Iterable[bytes]) -> int:
    """For a tensor that was saved, to be compared with one that was live on a GPU."""
    import numpy as np

    stride, first, second = map(np.uint64, CONSTANTS.values())
    total = position = 0

    def add(data: bytes) -> None:
        nonlocal total, position
        words = np.frombuffer(data, "<u8", len(data) // 8)
        for start in range(0, len(words), _CACHED_WORDS):
            some = words[start : start + _CACHED_WORDS]
            x = some + np.arange(position + 1, position + 1 + len(some), dtype=np.uint64) * stride
            x = (x ^ (x >> 30)) * first
            x = (x ^ (x >> 27)) * second
            total, position = total + int((x ^ (x >> 31)).sum()), position + len(some)

    rest = b""
    for block in blocks:
        add(data := rest + block)
        rest = data[len(data) // 8 * 8 :]
    add(rest + bytes(-len(rest) % 8))
    return total % 2**64
