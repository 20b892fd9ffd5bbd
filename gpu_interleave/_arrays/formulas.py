"""The steps in an array library's own namespace that operations write their formulas with."""

from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType

from .._plan.ops import Op
from .._types import Array


def along(x: Array, axis: int, index: int | slice) -> Array:
    if isinstance(index, slice) and not (index.start or index.step) and index.stop == x.shape[axis]:
        return x  # torch's batched gradients cannot take a slice of everything
    return x[(*[slice(None)] * axis, index, ...)]  # type: ignore[no-any-return]


def corner(x: Array, rows: int, columns: int) -> Array:
    return along(along(x, x.ndim - 2, slice(0, rows)), x.ndim - 1, slice(0, columns))


class Formulas:
    """A library overrides the steps that it does better another way. Axes are non-negative."""

    def __init__(self, xp: ModuleType) -> None:
        self.xp = xp

    def apply(self, op: Op, arrays: Sequence[Array]) -> list[Array]:
        axis = op.axis % arrays[0].ndim
        if op.valid is None:
            return [self.dense(x) for x in self.compute(op, arrays, axis)]
        width = op.result_shapes([tuple(x.shape) for x in arrays])[0][-1]
        tile = along(arrays[0], axis, slice(0, width))
        regions = self.compute(
            replace(op, valid=None), [corner(x, *op.valid) for x in arrays], axis
        )
        return [self.dense(self.padded(region, tile)) for region in regions]

    def compute(self, op: Op, arrays: Sequence[Array], axis: int) -> list[Array]:
        return op.formula(self, arrays, axis)

    def padded(self, region: Array, tile: Array) -> Array:
        """`region` in the corner of zeros shaped like `tile`."""
        rows, columns = region.shape[-2:]
        if columns < tile.shape[-1]:
            beside = self.xp.zeros_like(tile[..., :rows, columns:])
            region = self.concat([region, beside], tile.ndim - 1)
        if rows < tile.shape[-2]:
            region = self.concat([region, self.xp.zeros_like(tile[..., rows:, :])], tile.ndim - 2)
        return region

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.concat(list(arrays), axis=axis)  # type: ignore[no-any-return]

    def swapped(self, x: Array, axis: int) -> Array:
        return self.xp.moveaxis(x, axis, axis + 1)  # type: ignore[no-any-return]

    def copy(self, x: Array) -> Array:
        return self.xp.asarray(x, copy=True)  # type: ignore[no-any-return]

    def dense(self, x: Array) -> Array:
        """`x` in C order."""
        return self.xp.reshape(self.xp.reshape(x, (-1,)), x.shape)  # type: ignore[no-any-return]

    def takes_slabs(self, x: Array) -> bool:
        """Whether assigning to part of `x` is sure to reach it."""
        return True

    def assign(self, target: Array, result: Array) -> None:
        """Into the leading corner of `target`."""
        target[tuple([slice(0, length) for length in result.shape])] = result
