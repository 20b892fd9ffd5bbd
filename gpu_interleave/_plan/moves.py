"""The one primitive: for each index, way and part, `woven[part][index, way]` is
`planes[way][index, part]`.

A *way* picks one of the planes. A *part* picks one of the woven views: the two halves of the
Atlas instruction, and otherwise the only one. With one of each, a move is a strided copy.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from .._types import Shape


class Ref(NamedTuple):
    """Where one plane or woven view lies. Everything but `operand` is in bytes."""

    operand: int  # counts through the entry's inputs, then its outputs, then its scratch
    offset: int
    strides: Shape
    step: int = 0  # a plane's distance between parts; a woven view's distance between ways

    def stepped(self, steps: int) -> "Ref":
        """A plane from a later part on, or a woven view from a later way on."""
        return Ref(self.operand, self.offset + steps * self.step, self.strides, self.step)


class Move(NamedTuple):
    weaving: bool  # from the planes to the woven views, or back
    shape: Shape
    unit: int  # the bytes at one index, adjacent on both sides
    planes: tuple[Ref, ...]  # none at all means: write zeros
    woven: tuple[Ref, ...]
    # In place with no scratch: the axes that, with the ways and parts, must be read whole first.
    line: Shape = ()

    @property
    def ways(self) -> int:
        return len(self.planes) or 1

    @property
    def nbytes(self) -> int:
        """The bytes written."""
        return prod(self.shape) * self.unit * self.ways * len(self.woven)

    @property
    def targets(self) -> tuple[Ref, ...]:
        return self.woven if self.weaving else self.planes

    @property
    def strides(self) -> set[Shape]:
        return {ref.strides for ref in self.planes + self.woven}

    @property
    def firsts(self) -> Shape | None:
        """If the last axis runs through adjacent bytes on both sides: for each way, the first of
        those that take turns with it in one row, as the two Y of YUYV do."""
        unit, ways, firsts = self.unit, self.ways, []
        expected: dict[Ref, int] = {}
        for way, ref in enumerate(self.planes):
            firsts.append(expected.pop(ref, way))
            if ref.strides[-1] != unit:
                expected[ref._replace(offset=ref.offset + unit)] = firsts[-1]
        counts = Counter(firsts)
        dense = all(x.strides[-1] == unit * counts[k] for x, k in zip(self.planes, firsts)) and all(
            ref.strides[-1] == ways * unit and (ways == 1 or ref.step == unit) for ref in self.woven
        )
        return tuple(firsts) if dense else None

    def inverse(self) -> "Move":
        return self._replace(weaving=not self.weaving)

    def cut(self, window: Sequence[slice]) -> "Move":
        """The share of this move inside `window`: one bounded slice for each axis."""

        def moved(ref: Ref) -> Ref:
            skipped = sum(s.start * stride for s, stride in zip(window, ref.strides))
            return Ref(ref.operand, ref.offset + skipped, ref.strides, ref.step)

        shape = tuple(s.stop - s.start for s in window)
        planes, woven = tuple(map(moved, self.planes)), tuple(map(moved, self.woven))
        return Move(self.weaving, shape, self.unit, planes, woven)

    def pieces(self, limit: int) -> Iterator["Move"]:
        """Cut into moves that each write at most `limit` bytes, or one byte for each view."""
        if self.nbytes <= limit:
            yield self
            return
        per_view = max(1, limit // (self.ways * len(self.woven)))
        whole = self if self.unit <= per_view else self.bytewise()
        for window in windows(whole.shape, per_view // whole.unit):
            piece = whole.cut(window)
            yield piece if whole is self else piece.simplified()

    def bytewise(self) -> "Move":
        """The same move with its unit spelled out as a last axis of single bytes."""
        planes, woven = (
            tuple(ref._replace(strides=(*ref.strides, 1)) for ref in side)
            for side in (self.planes, self.woven)
        )
        return Move(self.weaving, (*self.shape, self.unit), 1, planes, woven)

    def folded(self) -> "Move":
        """The same move as a plain copy, if its planes lie evenly spaced in one operand."""
        if len(self.planes) < 2 or len(self.woven) > 1:
            return self
        first, (woven,) = self.planes[0], self.woven
        gap = self.planes[1].offset - first.offset
        for way, ref in enumerate(self.planes):
            if ref != first._replace(offset=first.offset + way * gap):
                return self
        return Move(
            self.weaving,
            (*self.shape, self.ways),
            self.unit,
            (Ref(first.operand, first.offset, (*first.strides, gap)),),
            (Ref(woven.operand, woven.offset, (*woven.strides, woven.step)),),
            self.line and (*self.line, len(self.shape)),
        )

    def simplified(self) -> "Move":
        """The same move with the fewest axes (at least one) and the widest unit.

        Axes come in the order of the written side's memory, so that stores run forwards.
        """
        refs = self.planes + self.woven
        order = self.targets[0].strides
        shape: list[int] = []
        columns: list[list[int]] = []
        for axis in sorted(range(len(self.shape)), key=lambda axis: -abs(order[axis])):
            length, column = self.shape[axis], [ref.strides[axis] for ref in refs]
            if length == 1:
                continue
            if columns and columns[-1] == [stride * length for stride in column]:
                shape[-1] *= length
                columns[-1] = column
            else:
                shape.append(length)
                columns.append(column)
        unit = self.unit
        if columns and all(stride == unit for stride in columns[-1]):
            unit *= shape.pop()
            columns.pop()
        if not shape:
            shape, columns = [1], [[0] * len(refs)]
        count = len(self.planes)
        stepping = [len(self.woven) > 1] * count + [count > 1] * len(self.woven)
        new = tuple(
            Ref(ref.operand, ref.offset, strides, ref.step if steps else 0)
            for ref, strides, steps in zip(refs, zip(*columns), stepping)
        )
        return Move(self.weaving, tuple(shape), unit, new[:count], new[count:])


def windows(shape: Shape, limit: int) -> Iterator[tuple[slice, ...]]:
    """Cover `shape`, in order, with boxes of at most `limit` cells (and at least one)."""
    spans: list[list[slice]] = []
    room = max(1, limit)
    for length in reversed(shape):
        # A cut at a multiple of 64 leaves every box as well aligned as the first.
        size = max(1, length) if room >= length else room - room % 64 or room
        room = room // size if size >= length else 1
        spans.append([slice(at, min(at + size, length)) for at in range(0, length, size)])
    return itertools.product(*reversed(spans))


def digits(firsts: Shape) -> int:
    """As one number, for a compiler: four bits for each way, from the lowest."""
    return sum(first << 4 * way for way, first in enumerate(firsts))


def resized(shape: Shape, axis: int, *lengths: int) -> Shape:
    """Return `shape` with `lengths` in the place of its non-negative `axis`."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def dense_strides(shape: Shape, unit: int) -> Shape:
    """The strides of a C-contiguous array of `unit`-byte elements."""
    strides = []
    for length in reversed(shape):
        strides.append(unit)
        unit *= length
    return tuple(reversed(strides))


def extent(shape: Shape, strides: Shape, unit: int) -> tuple[int, int]:
    """The first byte of a non-empty view and the one past its last, from its address."""
    low, high = 0, unit
    for length, stride in zip(shape, strides):
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high
