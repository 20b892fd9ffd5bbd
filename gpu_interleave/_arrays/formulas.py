"""The public functions as reshapes and stacks in an array library's own namespace."""

from collections.abc import Sequence
from typing import Any

from .._plan.ops import Op, resized


def along(x: Any, axis: int, index: Any) -> Any:
    if isinstance(index, slice) and not (index.start or index.step) and index.stop == x.shape[axis]:
        return x  # torch's batched gradients cannot take a slice of everything
    return x[(*[slice(None)] * axis, index, ...)]


def corner(x: Any, rows: int, columns: int) -> Any:
    return along(along(x, x.ndim - 2, slice(0, rows)), x.ndim - 1, slice(0, columns))


class Formulas:
    """A library overrides the steps that it does better another way. Axes are non-negative."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def apply(self, op: Op, arrays: Sequence[Any]) -> list[Any]:
        axis = op.axis % arrays[0].ndim
        if op.name == "weave":
            results = [self.weave(arrays, axis, op.block)]
        elif op.name == "unweave":
            results = self.unweave(arrays[0], axis, op.ways, op.block)
        elif op.name in ("to_interleaved", "to_planar"):
            results = [self.regroup(op, arrays[0], axis)]
        elif op.valid is None:
            results = self.pair(op, arrays, axis)
        else:
            tile = along(arrays[0], axis, slice(0, arrays[0].shape[-1] * len(arrays) // 2))
            regions = self.pair(op, [corner(x, *op.valid) for x in arrays], axis)
            results = [self.padded(region, tile) for region in regions]
        return [self.dense(x) for x in results]

    def pair(self, op: Op, arrays: Sequence[Any], axis: int) -> list[Any]:
        if op.weaving:
            length = arrays[0].shape[axis]
            halves = (slice(0, length // 2), slice(length // 2, length))
            return [self.weave([along(x, axis, half) for x in arrays], axis, 1) for half in halves]
        planes = [self.unweave(x, axis, 2, 1) for x in arrays]
        if len(planes) == 1:
            return planes[0]
        return [self.concat([first, second], axis) for first, second in zip(planes[0], planes[1])]

    def weave(self, arrays: Sequence[Any], axis: int, block: int) -> Any:
        shape = tuple(arrays[-1].shape)
        length = shape[axis]
        blocks = resized(shape, axis, length // block, block)
        even = [self.xp.reshape(along(x, axis, slice(0, length)), blocks) for x in arrays]
        woven = self.xp.reshape(
            self.xp.stack(even, axis=axis + 1), resized(shape, axis, length * len(arrays))
        )
        last = [along(x, axis, slice(length, None)) for x in arrays if x.shape[axis] > length]
        return self.concat([woven, *last], axis) if last else woven

    def unweave(self, x: Any, axis: int, ways: int, block: int) -> list[Any]:
        shape = tuple(x.shape)
        length = shape[axis]
        if length % ways or not length:
            cuts = [slice(way, None, ways) if way < length else slice(0, 0) for way in range(ways)]
            return [self.copy(along(x, axis, cut)) for cut in cuts]
        groups = self.xp.reshape(x, resized(shape, axis, length // (ways * block), ways, block))
        plane = resized(shape, axis, length // ways)
        return [self.xp.reshape(self.copy(along(groups, axis + 1, w)), plane) for w in range(ways)]

    def regroup(self, op: Op, x: Any, axis: int) -> Any:
        shape = tuple(x.shape)
        span = op.span or shape[axis]
        groups = span // (op.ways * op.block)
        inner = (op.ways, groups) if op.weaving else (groups, op.ways)
        split = resized(shape, axis, shape[axis] // max(1, span), *inner, op.block)
        swapped = self.swapped(self.xp.reshape(x, split), axis + 1)
        return self.xp.reshape(self.copy(swapped), shape)

    def padded(self, region: Any, tile: Any) -> Any:
        """`region` in the corner of zeros shaped like `tile`."""
        rows, columns = region.shape[-2:]
        if columns < tile.shape[-1]:
            beside = self.xp.zeros_like(tile[..., :rows, columns:])
            region = self.concat([region, beside], tile.ndim - 1)
        if rows < tile.shape[-2]:
            region = self.concat([region, self.xp.zeros_like(tile[..., rows:, :])], tile.ndim - 2)
        return region

    def concat(self, arrays: Sequence[Any], axis: int) -> Any:
        return self.xp.concat(list(arrays), axis=axis)

    def swapped(self, x: Any, axis: int) -> Any:
        return self.xp.moveaxis(x, axis, axis + 1)

    def copy(self, x: Any) -> Any:
        return self.xp.asarray(x, copy=True)

    def dense(self, x: Any) -> Any:
        """`x` in C order."""
        return self.xp.reshape(self.xp.reshape(x, (-1,)), x.shape)
