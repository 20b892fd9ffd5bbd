"""A box of factors as moves.

Splitting an axis of a strided array is a view, on either side. So a box is one strided copy, and
`Move.find_ways` sees where that is a weave. Lists and gaps between packed items make it several.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import gcd
from operator import mul
from typing import NamedTuple

from ..._layouts import Layout
from ..._plan.kinds import COPY, Kind
from ..._plan.moves import ONCE, Move, Repeat, Shift, View
from ..._types import Shape
from .factors import Factors
from .reading import Groups
from .regions import Box

# Arrays of a list that lie closer together than this in the other side are woven in one move.
_CACHE_LINE = 128
_MOST_WAYS = 64


class _Axis(NamedTuple):
    """An axis of a move: so many indices of a factor, `step` apart."""

    factor: int
    length: int
    step: int = 1


class _Block(NamedTuple):
    origin: Shape  # an index of each factor
    axes: Sequence[_Axis]

    def shift(self, axis: _Axis, steps: int) -> "_Block":
        origin = [*self.origin]
        origin[axis.factor] += steps * axis.step
        return _Block(tuple(origin), self.axes)

    def origins(self, axes: Sequence[_Axis]) -> list[Shape]:
        """The origin at every index of these axes, with the first running fastest."""
        blocks = [self]
        for axis in axes:
            blocks = [block.shift(axis, k) for k in range(axis.length) for block in blocks]
        return [block.origin for block in blocks]


class Side:
    """The places of the inputs' elements, or of the outputs'."""

    def __init__(
        self, factors: Factors, groups: Groups, arrays: Sequence[Layout], first: int, bits: int
    ) -> None:
        """Lay out the arrays, which are the operands from `first` on. Unpacked, `bits` is 0.

        With packing, the last factor is in no group: it counts the bytes of an element.
        """
        self.arrays, self.first, self.itemsize = arrays, first, arrays[0].itemsize
        is_list = len(groups) > len(arrays[0].shape)
        self.list_factors, groups = (groups[0], groups[1:]) if is_list else ((), groups)
        # What one more of each factor adds: to the array's number, to the address of a packed
        # row, and to the place in that row.
        self.numbers = factors.strides([self.list_factors], (1,))
        outer = groups[:-1] if bits else groups
        self.strides = {x: factors.strides(outer, x) for x in {x.strides for x in arrays}}
        row_bits = factors.strides(groups[len(outer) :], (bits,))
        self.row_bits = (*row_bits[:-1], 8) if bits else row_bits
        self.has_gaps = bool(bits) and any(x[-1] != self.itemsize for x in self.strides)

    def view(self, index: Shape, axes: Sequence[_Axis], step: int = 0) -> View:
        number = _dot(index, self.numbers)
        own = self.arrays[number].strides
        offset = _dot(index, self.strides[own]) + self._in_row(_dot(index, self.row_bits), own)
        return View(self.first + number, offset, tuple([self._stride(x, own) for x in axes]), step)

    def shift(self, index: Shape, axis: _Axis) -> Shift:
        """The shift from this index to the next along an axis of the list."""
        own = self.arrays[_dot(index, self.numbers)].strides
        return Shift(axis.step * self.numbers[axis.factor], self._stride(axis, own))

    def strides_along(self, index: Shape, axis: _Axis) -> list[Shape]:
        """The strides of the array at each step from this index, along an axis of the list."""
        first, step = _dot(index, self.numbers), axis.step * self.numbers[axis.factor]
        return [self.arrays[first + k * step].strides for k in range(axis.length)]

    def _stride(self, axis: _Axis, own: Shape) -> int:
        """The stride of an axis, in an array with these strides of its own."""
        in_row = self._in_row(axis.step * self.row_bits[axis.factor], own)
        return axis.step * self.strides[own][axis.factor] + in_row

    def _in_row(self, bits: int, own: Shape) -> int:
        """The address of a place in a packed row, from the row's."""
        item, byte = divmod(bits // 8, self.itemsize)
        return item * own[-1] + byte if bits else 0


class Mover(NamedTuple):
    """Makes the moves of boxes."""

    source: Side | None  # a fill has none
    target: Side
    unit: int
    kind: Kind
    entering: Shape = ()  # the factors that pick an exchange's source bytes
    leaving: Shape = ()  # and its target bytes

    def moves(self, box: Box) -> Iterator[Move]:
        axes = [_Axis(factor, len(taken)) for factor, taken in enumerate(box) if len(taken) > 1]
        for block in self._cut_at_gaps(_Block(tuple([taken.start for taken in box]), axes)):
            yield from self._moves_of_arrays(block)

    def _sides(self) -> list[tuple[Side, list[_Axis]]]:
        """Each side, with the axes along which a move has a view for every index."""
        sides = (self.source, self.entering), (self.target, self.leaving)
        return [(side, [_Axis(k, 2) for k in digits]) for side, digits in sides if side]

    def _cut_at_gaps(self, block: _Block) -> Iterator[_Block]:
        """Cut a block until no step carries over a gap between items, so that axes have strides."""
        for side, members in self._sides():
            if not side.has_gaps:
                continue
            item_bits = 8 * side.itemsize
            steps = [x.step * side.row_bits[x.factor] % item_bits for x in block.axes]
            reaches = [(x.length - 1) * step for x, step in zip(block.axes, steps)]
            start = max([_dot(x, side.row_bits) % item_bits for x in block.origins(members)])
            if start + sum(reaches) >= item_bits:
                worst = reaches.index(max(reaches))
                for part in _split(block, worst, item_bits // gcd(item_bits, steps[worst])):
                    yield from self._cut_at_gaps(part)
                return
        yield block

    def _moves_of_arrays(self, block: _Block) -> Iterator[Move]:
        """A list's arrays are ways if they lie close on the other side, and otherwise repeats."""
        sides = self._sides()
        listed = [x for x in block.axes if any(x.factor in side.list_factors for side, _ in sides)]
        ways = self._ways(block.origin, listed)
        if ways and ways[0].length > _MOST_WAYS:
            for part in _split(block, block.axes.index(ways[0]), _MOST_WAYS):
                yield from self._moves_of_arrays(part)
            return
        apart = sorted([x for x in listed if x not in ways], key=lambda axis: axis.length)
        axes = [x for x in block.axes if x not in listed]
        if not apart:
            yield self._move(_Block(block.origin, axes), ways)
            return
        for origin in block.origins(apart[:-1]):
            yield from self._repeated_moves(_Block(origin, axes), ways, apart[-1])

    def _repeated_moves(self, block: _Block, ways: Sequence[_Axis], axis: _Axis) -> Iterator[Move]:
        """A move for each stretch of a list's axis along which the arrays have the same strides."""
        views = self._view_origins(block, ways)
        columns = [side.strides_along(x, axis) for side, origins in views for x in origins]
        for _, stretch in groupby(zip(*columns)):
            times = len([*stretch])
            source, target = (
                side.shift(block.origin, axis) if side else Shift()
                for side in (self.source, self.target)
            )
            repeat = Repeat(times, source, target) if times > 1 else ONCE
            yield self._move(block, ways)._replace(repeat=repeat)
            block = block.shift(axis, times)

    def _view_origins(self, block: _Block, ways: Sequence[_Axis]) -> list[tuple[Side, list[Shape]]]:
        """Each side, with the first index of each of its views."""
        return [
            (side, block.origins(ways if ways and side.list_factors else members))
            for side, members in self._sides()
        ]

    def _move(self, block: _Block, ways: Sequence[_Axis]) -> Move:
        shape, views = tuple([axis.length for axis in block.axes]), []
        for side, origins in self._view_origins(block, ways):
            step = side.shift(block.origin, ways[0]).nbytes if ways else 0
            views.append(tuple([side.view(origin, block.axes, step) for origin in origins]))
        if self.source is None:
            return Move(True, shape, self.unit, (), views[0], self.kind)
        if ways and self.target.list_factors:
            return Move(False, shape, self.unit, views[1], views[0])
        return Move(True, shape, self.unit, views[0], views[1], self.kind)

    def _ways(self, origin: Shape, listed: Sequence[_Axis]) -> list[_Axis]:
        """The axis of a list to weave along, if there is one."""
        if self.source is None or self.kind != COPY:
            return []
        whole = self.target if self.source.list_factors else self.source
        distances = {abs(whole.shift(origin, x).nbytes): x for x in listed if x.length > 1}
        return [distances[n] for n in sorted(distances)[:1] if n < _CACHE_LINE]


def _split(block: _Block, number: int, period: int) -> Iterator[_Block]:
    """Split one axis into whole periods and the rest; or, if it is short, into its indices."""
    axis = block.axes[number]

    def with_axis(changed: _Axis, *added: _Axis) -> _Block:
        return _Block(
            block.origin, [*block.axes[:number], changed, *block.axes[number + 1 :], *added]
        )

    if axis.length <= period:
        yield from [with_axis(axis._replace(length=1)).shift(axis, k) for k in range(axis.length)]
        return
    periods, rest = divmod(axis.length, period)
    yield with_axis(_Axis(axis.factor, periods, axis.step * period), axis._replace(length=period))
    if rest:
        yield with_axis(axis._replace(length=rest)).shift(axis, periods * period)


def _dot(index: Shape, weights: Shape) -> int:
    return sum(map(mul, index, weights))
