"""A call of a pattern as moves: for what is copied, and for what is filled."""

from collections.abc import Sequence

from ..._layouts import Layout
from ..._plan.kinds import COPY, Fill
from ..._plan.moves import ONCE, Move, View
from ..._plan.padding import End, PaddedCopy
from .factors import Factors
from .mover import Mover, Side
from .packing import Packing
from .regions import Box, Fit, find_regions, first_in_bytes


def plain_moves(
    fit: Fit, inputs: Sequence[Layout], outputs: Sequence[Layout], fill: int
) -> list[Move]:
    """The moves of a call whose elements are whole items."""
    factors, unit = fit.factors, inputs[0].itemsize
    source = Side(factors, factors.inputs, inputs, 0, bits=0)
    target = Side(factors, factors.outputs, outputs, len(inputs), bits=0)
    copied, filled = find_regions(*fit)
    work = (
        (Mover(source, target, unit, COPY), copied),
        (Mover(None, target, unit, Fill(fill)), filled),
    )
    return _with_lines([x for mover, boxes in work for box in boxes for x in mover.moves(box)])


def packed_moves(
    packing: Packing, fit: Fit, inputs: Sequence[Layout], outputs: Sequence[Layout], fill: int
) -> list[Move]:
    """The moves of a call with `bits`, which all move single bytes."""
    factors, digits = packing.split_digits(fit.factors)
    copied, filled = find_regions(factors, fit.unpadded, fit.cropped)
    kept, whole = max(1, packing.kept_bits // 8), packing.target.element_bytes
    factors = factors._replace(lengths=[*factors.lengths, whole])
    source = Side(factors, factors.inputs, inputs, 0, packing.source.bits)
    target = Side(factors, factors.outputs, outputs, len(inputs), packing.target.bits)
    is_adjacent = not source.has_gaps or source.itemsize % packing.source.element_bytes == 0
    kind = packing.exchange(digits, is_adjacent) or COPY

    def moves(mover: Mover, boxes: Sequence[Box], element_bytes: range) -> list[Move]:
        return [x for box in boxes if element_bytes for x in mover.moves((*box, element_bytes))]

    copier = Mover(source, target, 1, kind, digits.entering, digits.leaving)
    copies = moves(copier, first_in_bytes(copied, digits.source + digits.target), range(kept))
    high_bytes = moves(Mover(None, target, 1, Fill(0)), copied, range(kept, whole))
    pads = moves(
        Mover(None, target, 1, Fill(fill)), first_in_bytes(filled, digits.target), range(whole)
    )
    return _with_lines(copies + high_bytes + pads, packing.source.bits == packing.target.bits)


def padded_copy(factors: Factors, source: Layout, target: Layout, fill: int) -> PaddedCopy:
    """The factors of padded axes are the copy's last axes. Those before them are simplified."""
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
    """The moves of one call, each with its `line`, so that they can work in place.

    An axis *stays put* if it has the same length and stride in every view of every move. What lies
    under one of its indices is then read from, and written to, the same bytes. All other axes are
    the line. With `"e m k -> e k m"` on a shape of (2, 3, 4):

        axis      e   m   k
        source   12   4   1      e stays put,
        target   12   1   3      and the line is m and k
    """
    if len(moves) == 1:
        # Slabs may cut a wide unit between its items. Within an item, they would be strided bytes.
        moves = [moves[0].simplify().split_unit(moves[0].unit)]
    staying = _axes_that_stay_put(moves) if may_stay_put else []
    lined = []
    for move in moves:
        if not move.has_ways and len(staying) == len(move.shape):
            # An exchange's members still change places, so the line is a new axis of length 1.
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
