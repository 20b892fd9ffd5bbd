"""Shapes and strides, with no array behind them."""

from math import prod
from typing import NamedTuple

from ._types import Shape


class Layout(NamedTuple):
    """An array without its address."""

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
        """The same elements in the same order, on the fewest axes: equal for a reshaped view."""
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
    """The first byte of a non-empty view and the one past its last, counted from its address."""
    low, high = 0, itemsize
    for length, stride in zip(shape, strides):
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high
