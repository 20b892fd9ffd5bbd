"""Shapes, strides and raw addresses: the arithmetic of arrays, with no array library behind it."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from .types import DType, HostArray, Shape


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def consecutive_slices(lengths: Sequence[int]) -> list[slice]:
    """The slices that cut a list into parts of these lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


class Layout(NamedTuple):
    """Everything about an array's memory except its address."""

    shape: Shape
    strides: Shape  # in bytes
    itemsize: int

    @classmethod
    def dense(cls, shape: Shape, itemsize: int) -> "Layout":
        return cls(shape, dense_strides(shape, itemsize), itemsize)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.itemsize

    def merge_axes(self) -> "Layout":
        """Describe the same elements, in the same order, with the fewest possible axes.

        An array and a reshaped view of it give equal results.
        """
        shape: list[int] = []
        strides: list[int] = []
        for length, stride in zip(self.shape, self.strides):
            if length == 1:
                continue
            if strides and strides[-1] == stride * length:
                shape[-1] *= length
                strides[-1] = stride
            else:
                shape.append(length)
                strides.append(stride)
        return Layout(tuple(shape), tuple(strides), self.itemsize)


def replace_axis(shape: Shape, axis: int, *lengths: int) -> Shape:
    """Return `shape` with `lengths` in the place of its non-negative `axis`."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    """The strides of a C-contiguous array."""
    strides, stride = [], itemsize
    for length in reversed(shape):
        strides.append(stride)
        stride *= length
    return tuple(reversed(strides))


def byte_bounds(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """The offsets of a non-empty view's lowest byte, and of the one past its highest."""
    low, high = 0, itemsize
    for length, stride in zip(shape, strides):
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high


# --- NumPy views of raw addresses, and the addresses of NumPy arrays ------------------------------

if sys.maxsize < 2**63 - 1 or sys.implementation.name != "cpython":
    raise ImportError("gpu_interleave works on raw addresses, and needs a 64-bit CPython")

# This buffer spans the whole address space, so `np.ndarray(shape, dtype, ADDRESS_SPACE, offset)`
# views any address. That is several times quicker than going through `__array_interface__`. NumPy
# treats a null pointer as "no buffer", so the buffer starts at address 1.
FIRST_ADDRESS = 1
ADDRESS_SPACE = memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(FIRST_ADDRESS))

# NumPy's binary interface puts an array's data pointer straight after its object header. So item
# `i` of `_DATA_POINTERS` is the data pointer of the array object that lies at address `8 * i`.
_shifted = ADDRESS_SPACE.cast("B")[object.__basicsize__ - FIRST_ADDRESS :]
_DATA_POINTERS = _shifted[: len(_shifted) // 8 * 8].cast("Q")


def address_of(x: HostArray) -> int:
    """Return `x.ctypes.data` quickly. That takes a fifth as long as a whole small call."""
    return _DATA_POINTERS[id(x) >> 3]


@functools.lru_cache(256)
def opaque_dtype(size: int) -> DType:
    """The dtype with which NumPy copies items of `size` bytes fastest, as raw bits."""
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
