"""NumPy views of raw addresses."""

import ctypes
import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .ops import Shape

# The address space as one buffer; NumPy takes a null buffer for none, so it starts at 1. A view of
# it is several times quicker to make than one through `__array_interface__`.
_EVERYTHING: Any = (ctypes.c_char * (sys.maxsize // 2)).from_address(1)


def view(address: int, shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A view that owns nothing. One of device memory serves for address arithmetic only."""
    return np.ndarray(shape, dtype, _EVERYTHING, address - 1, strides)


@functools.lru_cache(256)
def opaque(size: int) -> np.dtype[Any]:
    """The dtype in which NumPy copies `size`-byte items quickest, never reading their values."""
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
