"""NumPy views of raw addresses, and the addresses of NumPy arrays."""

import ctypes
import functools
import sys

import numpy as np

from ._types import DType, HostArray

# The address space as one buffer; NumPy takes a null buffer for none, so it starts at 1. A view of
# it is several times quicker to make than one through `__array_interface__`.
EVERYTHING = memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(1))


class ArrayFields(ctypes.Structure):
    """The start of NumPy's `PyArrayObject`, which its binary interface fixes."""

    _fields_ = (
        ("counts", ctypes.c_char * (object.__basicsize__ - 8)),
        *((name, ctypes.c_void_p) for name in ("type", "data")),
        ("rank", ctypes.c_int),
        *((name, ctypes.c_void_p) for name in ("shape", "strides", "base", "dtype")),
        ("flags", ctypes.c_int),
    )


# Index i is the `data` field of an array that lies at address 8 i.
_DATA = EVERYTHING.cast("B")[ArrayFields.data.offset - 1 :]
_DATA = _DATA[: len(_DATA) // 8 * 8].cast("Q")


def address(x: HostArray) -> int:
    """The same as `x.ctypes.data`, which takes as long as a whole small call."""
    return _DATA[id(x) >> 3]


@functools.lru_cache(256)
def opaque(size: int) -> DType:
    """The dtype in which NumPy copies `size` bytes quickest, never reading their value."""
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
