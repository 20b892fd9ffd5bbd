"""NumPy views of raw addresses."""

import ctypes
import functools
import sys

import numpy as np

from ._types import DType

# The address space as one buffer; NumPy takes a null buffer for none, so it starts at 1. A view of
# it is several times quicker to make than one through `__array_interface__`.
EVERYTHING = memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(1))


@functools.lru_cache(256)
def opaque(size: int) -> DType:
    """The dtype in which NumPy copies `size` bytes quickest, never reading their value."""
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
