"""numpy's arrays as tensors, from `.npy` files and from pickles."""

import re
from collections.abc import Callable
from typing import Any

from samerun.formats.damage import Malformed
from samerun.formats.dtypes import NUMPY
from samerun.formats.span import Span
from samerun.formats.tensors import Stored, Tensor, c_strides, sizes

MAX_HEADER = 10_000  # numpy's own limit


class BigEndian(Stored):
    def read(self, start: int, stop: int) -> bytes:
        import numpy

        width = self.itemsize // 2 if self.dtype.startswith("complex") else self.itemsize
        return numpy.frombuffer(super().read(start, stop), f"u{width}").byteswap().tobytes()


def array(descriptor: str, shape: Any, fortran: bool, data: Span) -> Tensor:
    """Records, strings and dates, for which torch has no dtype, are presented as their bytes."""
    dtype, shape = NUMPY.get(descriptor[1:]), sizes(shape)
    if dtype is None:
        return Stored("uint8", [data.size], data)
    kind = BigEndian if descriptor[0] == ">" else Stored
    data.part(0, Tensor(dtype, shape).nbytes)
    return kind(dtype, shape, data, 0, c_strides(shape[::-1])[::-1] if fortran else None)


def read_npy(span: Span, unpickle: Callable[[Span], Any]) -> Any:
    width = 2 if span.part(6, 1).whole() == b"\x01" else 4
    length = int.from_bytes(span.part(8, width).whole(), "little")
    if length > MAX_HEADER:
        raise Malformed(f"it declares a header of {length:,} bytes")
    header = span.part(8 + width, length).whole().decode("latin1")
    fields = re.match(r"\{'descr': '?(.*?)'?, 'fortran_order': (True|False), 'shape': \((.*?)\)", header)
    if fields is None:
        raise Malformed("its header does not give a dtype, an order and a shape")
    descriptor, fortran, shape = fields.groups()
    data = span.after(8 + width + length)
    if "'|O'" in header:
        return unpickle(data)
    return array(descriptor, [int(size) for size in re.findall(r"-?\d+", shape)], fortran == "True", data)
