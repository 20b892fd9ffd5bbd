"""NumPy views of raw addresses, and the addresses of NumPy arrays."""

import ctypes
import functools
import sys

import numpy as np

from ._types import DType, HostArray

if sys.maxsize < 2**63 - 1 or sys.implementation.name != "cpython":
    raise ImportError("gpu_interleave works on raw addresses, and needs a 64-bit CPython")

# The address space as one buffer. A view of it is several times quicker to make than one through
# `__array_interface__`. NumPy takes a null buffer for none, so it starts one byte on.
FIRST_ADDRESS = 1
ADDRESS_SPACE = memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(FIRST_ADDRESS))

# NumPy's binary interface puts an array's data pointer straight after its object header. So item i
# of this view is the data pointer of an array object that lies at address 8 i.
_shifted = ADDRESS_SPACE.cast("B")[object.__basicsize__ - FIRST_ADDRESS :]
_DATA_POINTERS = _shifted[: len(_shifted) // 8 * 8].cast("Q")


def address_of(x: HostArray) -> int:
    """The same as `x.ctypes.data`, which takes a fifth as long as a whole small call."""
    return _DATA_POINTERS[id(x) >> 3]


@functools.lru_cache(256)
def opaque_dtype(size: int) -> DType:
    """The dtype in which NumPy copies `size` bytes quickest, never reading their value."""
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
