"""Lowering a call of `rearrange` or `repack` to moves.

Splitting an axis of a strided array only makes a view. So each box of factors is one strided copy,
and `Move.find_ways` later sees whether that is a weave. A box takes several moves only if it spans
the arrays of a list, or if there are gaps between packed items.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import gcd
from operator import mul
from typing import NamedTuple

from ..._common.layouts import Layout
from ..._common.types import Shape
from ..._moves.kinds import COPY, Fill, Kind
from ..._moves.moves import ONCE, End, Move, PaddedCopy, Repeat, Shift, View
from .factors import Factors, Groups
from .packing import Packing
from .padding import Box, CallShapes, find_regions, first_in_bytes

# --- From boxes of factors to moves ---------------------------------------------------------------

# If the arrays of a list end up closer together than a cache line, one move weaves them.
_CACHE_LINE = 128
_MOST_WAYS = 64


class _FactorAxis(NamedTuple):
    """An axis of a move, which takes `length` indices of one factor, `step` apart."""

    factor: int
    length: int
    step: int = 1


class _FactorBlock(NamedTuple):
    """A strided box of factors: its first index, and the axes along which it extends."""

    origin: Shape  # It has an index for each factor.
    axes: Sequence[_FactorAxis]

    def shift(self, axis: _FactorAxis, steps: int) -> "_FactorBlock":
        origin = [*self.origin]
        origin[axis.factor] += steps * axis.step
        return _FactorBlock(tuple(origin), self.axes)

    def origins(self, axes: Sequence[_FactorAxis]) -> list[Shape]:
        """Shift the origin to every index of `axes`, with the first axis varying fastest."""
        blocks = [self]
        for axis in axes:
            blocks = [block.shift(axis, k) for k in range(axis.length) for block in blocks]
        return [block.origin for block in blocks]


class _Addressing:
    """Finds the address of an index of the factors, in the inputs or else in the outputs."""

    def __init__(
        self, factors: Factors, groups: Groups, arrays: Sequence[Layout], first: int, bits: int
    ) -> None:
        """`arrays` are the operands from number `first` on. `bits` is 0 if they are not packed.

        If they are packed, there is one more factor, in no group, which counts the bytes of an
        element.
        """
        self.arrays, self.first, self.itemsize = arrays, first, arrays[0].itemsize
        is_list = len(groups) > len(arrays[0].shape)
        self.list_factors, groups = (groups[0], groups[1:]) if is_list else ((), groups)
        # Each factor has three strides. `numbers` steps through the arrays of a list, `strides`
        # through an array in bytes, and `row_bits` along a packed row in bits.
        self.numbers = factors.strides([self.list_factors], (1,))
        outer = groups[:-1] if bits else groups
        self.strides = {x: factors.strides(outer, x) for x in {x.strides for x in arrays}}
        row_bits = factors.strides(groups[len(outer) :], (bits,))
        self.row_bits = (*row_bits[:-1], 8) if bits else row_bits
        self.has_gaps = bool(bits) and any(x[-1] != self.itemsize for x in self.strides)

    def view(self, index: Shape, axes: Sequence[_FactorAxis], step: int = 0) -> View:
        number = _dot(index, self.numbers)
        own = self.arrays[number].strides
        offset = _dot(index, self.strides[own]) + self._in_row(_dot(index, self.row_bits), own)
        return View(self.first + number, offset, tuple([self._stride(x, own) for x in axes]), step)

    def shift(self, index: Shape, axis: _FactorAxis) -> Shift:
        """How a view changes from `index` to the next index along an axis of the list."""
        own = self.arrays[_dot(index, self.numbers)].strides
        return Shift(axis.step * self.numbers[axis.factor], self._stride(axis, own))

    def strides_along(self, index: Shape, axis: _FactorAxis) -> list[Shape]:
        """The strides of each array that an axis of the list passes through, from `index` on."""
        first, step = _dot(index, self.numbers), axis.step * self.numbers[axis.factor]
        return [self.arrays[first + k * step].strides for k in range(axis.length)]

    def _stride(self, axis: _FactorAxis, own: Shape) -> int:
        """The stride in bytes of a move's axis, in an array whose strides are `own`."""
        in_row = self._in_row(axis.step * self.row_bits[axis.factor], own)
        return axis.step * self.strides[own][axis.factor] + in_row

    def _in_row(self, bits: int, own: Shape) -> int:
        """Convert an offset of `bits` along a packed row to bytes.

        Items may have gaps between them.
        """
        item, byte = divmod(bits // 8, self.itemsize)
        return item * own[-1] + byte if bits else 0


class _Mover(NamedTuple):
    """Turns boxes of factors into moves of one kind."""

    source: _Addressing | None  # A fill has no source.
    target: _Addressing
    unit: int
    kind: Kind
    entering: Shape = ()  # For an exchange, the factors that select the source member.
    leaving: Shape = ()  # Those that select the target member.

    def moves(self, box: Box) -> Iterator[Move]:
        axes = [
            _FactorAxis(factor, len(taken)) for factor, taken in enumerate(box) if len(taken) > 1
        ]
        for block in self._cut_at_gaps(_FactorBlock(tuple([taken.start for taken in box]), axes)):
            yield from self._moves_of_arrays(block)

    def _sides(self) -> list[tuple[_Addressing, list[_FactorAxis]]]:
        """The source and the target, each with the axes that select an exchange's member there."""
        sides = (self.source, self.entering), (self.target, self.leaving)
        return [
            (side, [_FactorAxis(k, 2) for k in index_bits]) for side, index_bits in sides if side
        ]

    def _cut_at_gaps(self, block: _FactorBlock) -> Iterator[_FactorBlock]:
        """Split a block until each of its axes has a constant stride.

        That is only needed for packed rows with gaps between their items, such as `x[:, ::2]`.
        There, a step from one item into the next is longer than a step within an item.
        """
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

    def _moves_of_arrays(self, block: _FactorBlock) -> Iterator[Move]:
        """Yield a block's moves. A list's arrays become ways if they are woven, or else repeats."""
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
            yield self._move(_FactorBlock(block.origin, axes), ways)
            return
        for origin in block.origins(apart[:-1]):
            yield from self._repeated_moves(_FactorBlock(origin, axes), ways, apart[-1])

    def _repeated_moves(
        self, block: _FactorBlock, ways: Sequence[_FactorAxis], axis: _FactorAxis
    ) -> Iterator[Move]:
        """Yield one repeated move for each run of arrays along `axis` that have equal strides."""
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

    def _view_origins(
        self, block: _FactorBlock, ways: Sequence[_FactorAxis]
    ) -> list[tuple[_Addressing, list[Shape]]]:
        """The source and the target, each with the index at which each of its views starts."""
        return [
            (side, block.origins(ways if ways and side.list_factors else members))
            for side, members in self._sides()
        ]

    def _move(self, block: _FactorBlock, ways: Sequence[_FactorAxis]) -> Move:
        shape, views = tuple([axis.length for axis in block.axes]), []
        for side, origins in self._view_origins(block, ways):
            step = side.shift(block.origin, ways[0]).nbytes if ways else 0
            views.append(tuple([side.view(origin, block.axes, step) for origin in origins]))
        if self.source is None:
            return Move(True, shape, self.unit, (), views[0], self.kind)
        if ways and self.target.list_factors:
            return Move(False, shape, self.unit, views[1], views[0])
        return Move(True, shape, self.unit, views[0], views[1], self.kind)

    def _ways(self, origin: Shape, listed: Sequence[_FactorAxis]) -> list[_FactorAxis]:
        """Find an axis of the list whose arrays end up close together. Return [axis] or []."""
        if self.source is None or self.kind != COPY:
            return []
        whole = self.target if self.source.list_factors else self.source
        distances = {abs(whole.shift(origin, x).nbytes): x for x in listed if x.length > 1}
        return [distances[n] for n in sorted(distances)[:1] if n < _CACHE_LINE]


def _split(block: _FactorBlock, number: int, period: int) -> Iterator[_FactorBlock]:
    """Split axis `number` into whole periods and a rest, or if it is short, into its indices."""
    axis = block.axes[number]

    def with_axis(changed: _FactorAxis, *added: _FactorAxis) -> _FactorBlock:
        return _FactorBlock(
            block.origin, [*block.axes[:number], changed, *block.axes[number + 1 :], *added]
        )

    if axis.length <= period:
        yield from [with_axis(axis._replace(length=1)).shift(axis, k) for k in range(axis.length)]
        return
    periods, rest = divmod(axis.length, period)
    yield with_axis(
        _FactorAxis(axis.factor, periods, axis.step * period), axis._replace(length=period)
    )
    if rest:
        yield with_axis(axis._replace(length=rest)).shift(axis, periods * period)


def _dot(index: Shape, weights: Shape) -> int:
    return sum(map(mul, index, weights))


# --- The moves of a whole call --------------------------------------------------------------------


def plain_moves(
    call: CallShapes, inputs: Sequence[Layout], outputs: Sequence[Layout], fill: int
) -> list[Move]:
    """The moves of a call whose elements are whole items."""
    factors, unit = call.factors, inputs[0].itemsize
    source = _Addressing(factors, factors.inputs, inputs, 0, bits=0)
    target = _Addressing(factors, factors.outputs, outputs, len(inputs), bits=0)
    copied, filled = find_regions(*call)
    work = (
        (_Mover(source, target, unit, COPY), copied),
        (_Mover(None, target, unit, Fill(fill)), filled),
    )
    return _with_lines([x for mover, boxes in work for box in boxes for x in mover.moves(box)])


def packed_moves(
    packing: Packing,
    call: CallShapes,
    inputs: Sequence[Layout],
    outputs: Sequence[Layout],
    fill: int,
) -> list[Move]:
    """The moves of a call with `bits`, which all move single bytes."""
    factors, index_bits = packing.split_index_bits(call.factors)
    copied, filled = find_regions(factors, call.unpadded, call.cropped)
    kept, whole = max(1, packing.kept_bits // 8), packing.target.element_bytes
    factors = factors._replace(lengths=[*factors.lengths, whole])
    source = _Addressing(factors, factors.inputs, inputs, 0, packing.source.bits)
    target = _Addressing(factors, factors.outputs, outputs, len(inputs), packing.target.bits)
    is_adjacent = not source.has_gaps or source.itemsize % packing.source.element_bytes == 0
    kind = packing.exchange(index_bits, is_adjacent) or COPY

    def moves(mover: _Mover, boxes: Sequence[Box], element_bytes: range) -> list[Move]:
        return [x for box in boxes if element_bytes for x in mover.moves((*box, element_bytes))]

    copier = _Mover(source, target, 1, kind, index_bits.entering, index_bits.leaving)
    copies = moves(
        copier, first_in_bytes(copied, index_bits.source + index_bits.target), range(kept)
    )
    high_bytes = moves(_Mover(None, target, 1, Fill(0)), copied, range(kept, whole))
    pads = moves(
        _Mover(None, target, 1, Fill(fill)), first_in_bytes(filled, index_bits.target), range(whole)
    )
    return _with_lines(copies + high_bytes + pads, packing.source.bits == packing.target.bits)


def padded_copy(factors: Factors, source: Layout, target: Layout, fill: int) -> PaddedCopy:
    """The call as a `PaddedCopy`. The factors of padded axes come last, and the rest are merged."""
    padded = [
        (group, length)
        for group, length, full in zip(factors.inputs, source.shape, factors.shape(factors.inputs))
        if length < full
    ]
    in_pads = [factor for group, _ in padded for factor in group if factors.lengths[factor] > 1]
    whole = Move.copy(
        tuple(factors.lengths),
        source.itemsize,
        View(0, 0, factors.strides(factors.inputs, source.strides)),
        View(1, 0, factors.strides(factors.outputs, target.strides)),
    )
    move = whole.simplify_all_but(tuple(in_pads))
    unpadded_axes = (0,) * (len(move.shape) - len(in_pads))
    ends = []
    for group, length in padded:
        weights = factors.strides([group], (1,))
        ends.append(End((*unpadded_axes, *[weights[factor] for factor in in_pads]), length))
    return PaddedCopy(move, tuple(ends), fill)


def _with_lines(moves: Sequence[Move], may_stay_put: bool = True) -> list[Move]:
    """Set the `line` of each move of one call, so that the moves can work in place.

    An axis *stays put* if it has the same length and stride in every view of every move. The data
    under one of its indices is then read from and written to the same bytes. All other axes make up
    the line. Take `"e m k -> e k m"` on a shape of (2, 3, 4), with these strides:

        axis      e   m   k
        source   12   4   1      e stays put,
        target   12   1   3      and the line is m and k
    """
    if len(moves) == 1:
        # Make the items of a wide unit an axis, along which slabs can be cut. A cut within an item
        # would leave slow, strided bytes.
        moves = [moves[0].simplify().split_unit(moves[0].unit)]
    staying = _axes_that_stay_put(moves) if may_stay_put else []
    lined = []
    for move in moves:
        if not move.has_ways and len(staying) == len(move.shape):
            # The members of an exchange still change places, so it needs a line. Add an axis of
            # length 1.
            move = move.map_views(
                lambda x: x.with_strides((*x.strides, 0)), (*move.shape, 1), move.unit
            )
        line = [axis for axis in range(len(move.shape)) if axis not in staying]
        lined.append(move._replace(line=tuple(line)))
    return lined


def _axes_that_stay_put(moves: Sequence[Move]) -> list[int]:
    # With a fill or a second input, the bytes that are read are not those that are written.
    if not all(x.repeat == ONCE and {view.operand for view in x.sources} == {0} for x in moves):
        return []
    staying = []
    for axis in range(min([len(move.shape) for move in moves], default=0)):
        if len({(x.shape[axis], view.strides[axis]) for x in moves for view in x.views}) == 1:
            staying.append(axis)
    return staying
