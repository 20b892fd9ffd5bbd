"""The few array operations that fallbacks are written with, as an interface to any library."""

import contextlib
from collections.abc import Sequence
from typing import Any

from .._common.layouts import replace_axis
from .._common.types import Array, Shape


def along(x: Array, axis: int, index: int | slice | Array) -> Array:
    """Index `x` along one axis."""
    if isinstance(index, slice) and not (index.start or index.step) and index.stop == x.shape[axis]:
        return x  # torch's batched gradients cannot take a slice of everything
    return x[(slice(None),) * axis + (index, ...)]  # type: ignore[no-any-return]


def corner(x: Array, rows: int, columns: int) -> Array:
    return along(along(x, x.ndim - 2, slice(0, rows)), x.ndim - 1, slice(0, columns))


def itemsize(x: Any) -> int:
    if hasattr(x.dtype, "itemsize"):
        return x.dtype.itemsize  # type: ignore[no-any-return]
    # The array API standard has no `itemsize`, so ask for the dtype's number of bits.
    xp = x.__array_namespace__()
    for info in (xp.iinfo, xp.finfo):
        with contextlib.suppress(TypeError, ValueError):
            return int(info(x.dtype).bits) // (4 if xp.isdtype(x.dtype, "complex floating") else 8)
    return 1


class ArrayOps:
    """Array operations by the array API standard. A library's adapter may override any of them.

    No axis may be negative. Except for `reshape`, each method that takes a `shape` returns a new
    C-contiguous array of that shape.
    """

    def __init__(self, namespace: Any) -> None:
        self.namespace = namespace

    def reshape(self, x: Array, shape: Shape) -> Array:
        """Reshape `x`. The result may be a view."""
        return self.namespace.reshape(x, shape)  # type: ignore[no-any-return]

    def permute(self, x: Array, axes: Shape) -> Array:
        """Permute the axes of `x`. The result may be a view."""
        return self.namespace.permute_dims(x, axes)  # type: ignore[no-any-return]

    def copy(self, x: Array, shape: Shape) -> Array:
        return self.finish(self.namespace.asarray(x, copy=True), shape)

    def stack(self, arrays: Sequence[Array], axis: int, shape: Shape) -> Array:
        return self.finish(self.namespace.stack(list(arrays), axis=axis), shape)

    def concat(self, arrays: Sequence[Array], axis: int, shape: Shape) -> Array:
        return self.finish(self.namespace.concat(list(arrays), axis=axis), shape)

    def take(self, x: Array, indices: Sequence[int], axis: int, shape: Shape) -> Array:
        placed = self.namespace.asarray(indices, device=x.device)  # type: ignore[attr-defined]
        return self.finish(self.namespace.take(x, placed, axis=axis), shape)

    def finish(self, new: Array, shape: Shape) -> Array:
        """Make the temporary array `new` C-contiguous, and reshape it. It may be reused."""
        return self.reshape(self.reshape(new, (-1,)), shape)

    def pad(self, region: Array, shape: Shape) -> Array:
        """Put the new array `region` in the corner of zeros of this shape."""
        for axis in (len(shape) - 1, len(shape) - 2):
            if region.shape[axis] < shape[axis]:
                region = self.extend(region, axis, shape[axis], 0)
        return region

    def extend(self, x: Array, axis: int, length: int, fill: int) -> Array:
        """Lengthen `x` to `length` along `axis`, with items in which each byte is `fill`."""
        shape = tuple(x.shape)
        added = replace_axis(shape, axis, length - shape[axis])
        if fill:
            pad = self.from_bytes(self.full(x, (*added, itemsize(x)), fill), x.dtype)
        else:
            pad = self.zeros(x, added)
        return self.concat([x, pad], axis, replace_axis(shape, axis, length))

    def zeros(self, like: Any, shape: Shape) -> Array:
        return self.namespace.zeros(shape, dtype=like.dtype, device=like.device)  # type: ignore[no-any-return]

    def full(self, like: Any, shape: Shape, byte: int) -> Array:
        """A new array of uint8 that holds `byte`, on the device of `like`."""
        return self.namespace.full(shape, byte, dtype=self.namespace.uint8, device=like.device)  # type: ignore[no-any-return]

    def cast(self, x: Array, dtype: Any) -> Any:
        """Cast between integers, keeping the low bits."""
        return self.namespace.astype(x, dtype)

    def to_bytes(self, x: Any) -> Array:
        """Split items into uint8 along a new last axis, by shifts, as the standard has no views."""
        size = itemsize(x)
        parts = [self.cast(x >> 8 * k if k else x, self.namespace.uint8) for k in range(size)]
        return self.stack(parts, x.ndim, (*x.shape, size))

    def from_bytes(self, new: Array, dtype: Any) -> Array:
        """Undo `to_bytes`, on a new C-contiguous array."""
        items = self.cast(along(new, new.ndim - 1, 0), dtype)
        for k in range(1, new.shape[-1]):
            items = items | self.cast(along(new, new.ndim - 1, k), dtype) << 8 * k
        return self.finish(items, tuple(new.shape[:-1]))

    def as_bits(self, x: Array) -> Array:
        """A view of `x` that the library copies bit for bit. For most dtypes that is `x`."""
        return x

    def from_bits(self, new: Array, dtype: Any) -> Array:
        """Undo `as_bits` on a result."""
        return new

    def slices_are_views(self, x: Array) -> bool:
        """Whether assigning to part of `x` is sure to reach it."""
        return True

    def assign(self, target: Array, result: Array) -> None:
        """Write `result` into the leading corner of `target`."""
        target[(*[slice(0, length) for length in result.shape], ...)] = result
