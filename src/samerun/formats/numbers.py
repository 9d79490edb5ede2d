"""The values that a tensor's bytes stand for, including the float types that numpy lacks."""

from functools import cache
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from samerun.formats.dtypes import NUMPY
from samerun.formats.tensors import Tensor

Array = NDArray[Any]


class Precision(NamedTuple):
    fraction_bits: int
    least_exponent: int  # of a normal number
    largest: float


PRECISIONS = {
    "float32": Precision(23, -126, (2 - 2**-23) * 2.0**127),
    "bfloat16": Precision(7, -126, (2 - 2**-7) * 2.0**127),
    "float16": Precision(10, -14, 65504),
    "float8_e4m3fn": Precision(3, -6, 448),
    "float8_e4m3fnuz": Precision(3, -7, 240),
    "float8_e5m2": Precision(2, -14, 57344),
    "float8_e5m2fnuz": Precision(2, -15, 57344),
}
E8M0 = "float8_e8m0fnu"
# Complex numbers are read as their two parts, and packed or quantized types as their bits.
STAND_INS = {"complex32": "float16", "complex64": "float32", "complex128": "float64", "qint8": "int8"}


def decode(data: bytes, tensor: Tensor) -> Array:
    dtype = STAND_INS.get(tensor.dtype, tensor.dtype)
    if dtype in NUMPY.values():
        return numpy.frombuffer(data, dtype)
    patterns = bits(data, tensor)
    if dtype == "bfloat16":
        return numpy.frombuffer(patterns.astype("u4") << 16, "f4")
    values: Array = _float8_values(dtype).take(patterns) if dtype.startswith("float8") else patterns
    return values


def bits(data: bytes, tensor: Tensor) -> Array:
    return numpy.frombuffer(data, f"u{min(tensor.itemsize, 8)}")


@cache
def _float8_values(dtype: str) -> Array:
    codes = numpy.arange(256)
    if dtype == E8M0:
        return numpy.where(codes == 255, numpy.nan, 2.0 ** (codes - 127))
    width, least, largest = PRECISIONS[dtype]
    exponent, fraction = (codes & 127) >> width, (codes & (1 << width) - 1) / (1 << width)
    values = (fraction + (exponent > 0)) * 2.0 ** (numpy.maximum(exponent, 1) - 1 + least)
    values[values > largest] = numpy.nan
    if dtype == "float8_e5m2":
        values[codes & 127 == 0b1111100] = numpy.inf
    if dtype.endswith("uz"):
        values[128] = numpy.nan
    return numpy.array(numpy.where(codes < 128, values, -values), "f4")


@numpy.errstate(all="ignore")
def is_rounding(rounded: Array, original: Array, dtype: str) -> bool:
    """Is each of `rounded` what torch makes of `original` when it casts to `dtype`?"""
    if dtype not in PRECISIONS:
        return numpy.array_equal(rounded, original.astype(rounded.dtype), equal_nan=True)
    width, least, largest = PRECISIONS[dtype]
    original = original.astype("f4").astype("f8")
    spacing = numpy.ldexp(1.0, numpy.maximum(numpy.frexp(original)[1] - 1, least) - width)
    nearest = numpy.rint(original / spacing) * spacing
    # What is out of range becomes infinite, NaN or the largest number, by dtype and by device.
    overflowed = ~(abs(nearest) <= largest) & ~(abs(rounded) < largest)
    return bool(((rounded == nearest) | overflowed).all())


def count_nonfinite(tensor: Tensor) -> tuple[int, int]:
    """How many NaNs, and how many infinities."""
    nans = infinities = 0
    for block in tensor.blocks():
        values = decode(block, tensor)
        if not numpy.isfinite(values).all():
            nans += int(numpy.isnan(values).sum())
            infinities += int(numpy.isinf(values).sum())
    return nans, infinities


class Widened(Tensor):
    """A tensor of narrow floats, presented as float32."""

    def __init__(self, narrow: Tensor) -> None:
        super().__init__("float32", narrow.shape)
        self.narrow = narrow

    def read(self, start: int, stop: int) -> bytes:
        return decode(self.narrow.read(start, stop), self.narrow).astype("f4").tobytes()
