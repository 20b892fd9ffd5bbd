"""The adapter for NumPy. Our CPU loops run on the arrays' addresses."""

from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .._common.layouts import Layout, address_of, opaque_dtype
from .._common.types import HostArray, Results, Shape
from .._cpu import executor
from .._moves.array_ops import ArrayOps
from .._moves.ops import Entry
from .._run import by_address, checks
from .._run.by_address import Description, Memory
from .._run.recording import Replayer

NAME = "NumPy"

# The fallback splits axes, and NumPy allows no more than 64.
_MOST_FALLBACK_AXES = 24
# NumPy spends about 10 ns starting each row, so rows this short are copied a column at a time.
_SHORT_ROW, _MANY_ROWS = 4, 128


class _NumPyOps(ArrayOps):
    """NumPy's array operations. Each result owns its data and keeps the input's byte order."""

    def reshape(self, x: Any, shape: Shape) -> Any:
        return x.reshape(shape)

    def permute(self, x: Any, axes: Shape) -> Any:
        return x.transpose(axes)

    def copy(self, x: Any, shape: Shape) -> Any:
        if x.shape == shape:
            return x.copy()
        x = x.squeeze()
        if x.size > _MANY_ROWS * _SHORT_ROW and x.shape[-1] <= _SHORT_ROW:
            return self.stack([x[..., k] for k in range(x.shape[-1])], x.ndim - 1, shape)
        return self.finish(x.copy(), shape)

    def stack(self, arrays: Sequence[Any], axis: int, shape: Shape) -> Any:
        each, before = arrays[0].shape, (slice(None),) * axis
        new = np.empty(shape, arrays[0].dtype)
        stacked: Any = new.reshape((*each[:axis], len(arrays), *each[axis:]))
        for index, x in enumerate(arrays):
            stacked[(*before, index)] = x
        return new

    def concat(self, arrays: Sequence[Any], axis: int, shape: Shape) -> Any:
        return self.finish(np.concatenate(arrays, axis, dtype=arrays[0].dtype), shape)

    def finish(self, new: Any, shape: Shape) -> Any:
        new = np.asarray(new, order="C")
        new.resize(shape, refcheck=False)  # The size is the same, so no data moves.
        return new

    def to_bytes(self, x: Any) -> Any:
        return x[..., None].view(np.uint8)

    def from_bytes(self, new: Any, dtype: Any) -> Any:
        return self.from_bits(new.view(opaque_dtype(dtype.itemsize))[..., 0], dtype)

    def as_bits(self, x: Any) -> Any:
        # NumPy copies a record field by field, without its padding, and a subclass may index
        # differently. So both are viewed as plain arrays of bytes.
        if type(x) is np.ndarray and x.dtype.names is None:
            return x
        return np.asarray(x).view(opaque_dtype(x.itemsize))

    def from_bits(self, new: Any, dtype: Any) -> Any:
        typed = np.empty(new.shape, dtype)
        self.assign(typed, new)
        return typed

    def assign(self, target: Any, result: Any) -> None:
        dtype = opaque_dtype(result.itemsize)
        super().assign(np.asarray(target).view(dtype), result.view(dtype))


_ARRAY_OPS = _NumPyOps(np)


def layout_of(description: Description) -> Layout:
    """The layout of a NumPy or CuPy array."""
    shape, strides, dtype, _ = description
    return Layout(shape, strides, dtype.itemsize)


def _array_ops(description: Description) -> ArrayOps | None:
    shape, _, dtype, _ = description
    return _ARRAY_OPS if len(shape) <= _MOST_FALLBACK_AXES and dtype.itemsize else None


MEMORY = Memory[HostArray](
    describe=attrgetter("shape", "strides", "dtype", "device"),
    layout=layout_of,
    address=address_of,
    empty=lambda shape, like, as_bytes: np.empty(shape, np.uint8 if as_bytes else like.dtype),
    scratch=lambda size, _: np.empty(size, np.uint8),
    array_ops=_array_ops,
)
_is_writable = attrgetter("flags.writeable")


def run(entries: Sequence[Entry]) -> Results:
    checks.check_writable(entries, _is_writable)
    return by_address.run(MEMORY, executor, entries)


def signature(inputs: Sequence[HostArray], out: Sequence[HostArray]) -> tuple[Hashable, ...]:
    parts: list[Any] = []
    for x in inputs:
        parts += type(x), x.shape, x.strides, x.dtype
    for x in out:
        parts += type(x), x.shape, x.strides, x.dtype, _is_writable(x)
    return tuple(parts)


def _allocator(shape: Shape, like: HostArray, as_bytes: bool) -> Callable[[HostArray], HostArray]:
    # Dtypes that are equal may still differ, as in their metadata, so each call's own is used.
    return lambda like: np.empty(shape, np.uint8 if as_bytes else like.dtype)


_REPLAYER = Replayer(MEMORY, lambda _, work, argument: work(MEMORY, executor, argument), _allocator)


def check(entries: Sequence[Entry]) -> Replayer:
    checks.check_writable(entries, _is_writable)
    return _REPLAYER
