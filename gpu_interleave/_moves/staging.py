"""Running moves whose outputs overlap their inputs: in one pass, or through scratch memory.

The phases are worked out for weaving. Unweaving inverts each move, and runs the phases in reverse
order.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._common.arguments import MAX_WAYS
from .._common.layouts import round_up
from . import boxes
from .kinds import Exchange
from .moves import Move, Repeat, Shift, View, dense_in_order, member_copies, pack_members
from .overlap import SameCells

Phases = list[list[Move]]
# `shifts[slab, operand]` is the number of bytes to add to that operand's address for that slab.
Shifts = NDArray[np.int64]


class Staged(NamedTuple):
    phases: Phases
    scratch_bytes: int


def one_pass(move: Move, homes: dict[int, int]) -> Move:
    """Rewrite a move to work in place: simplified, and with the axes of its line last.

    `homes` maps the number of each output to the number of the input that shares its memory.
    """
    simple = move.simplify_all_but(move.line)
    at_home = simple.map_views(
        lambda x: x._replace(operand=homes.get(x.operand, x.operand)), simple.shape, simple.unit
    )
    line = tuple(range(len(simple.shape) - len(move.line), len(simple.shape)))
    # With no line, every unit is copied onto itself, in whatever order.
    return _transpose_as_weave(at_home._replace(line=line, in_place=bool(line)))


def _transpose_as_weave(move: Move) -> Move:
    """If the line is a transposed matrix, rewrite that as a weave along its shorter axis."""
    if not move.is_strided_copy or len(move.line) != 2:
        return move
    (source,), (target,) = move.sources, move.targets
    ways, rounds = sorted(move.line, key=lambda axis: move.shape[axis])
    for weaving, planes, woven in ((True, source, target), (False, target, source)):
        pitch = woven.strides[ways]
        if (
            move.shape[ways] <= MAX_WAYS
            and woven.strides[rounds] == pitch * move.shape[ways]
            and (planes.strides[rounds], planes.strides[ways])
            == (pitch, pitch * move.shape[rounds])
        ):
            return move.unfold(ways, weaving)._replace(line=move.line[:1], in_place=True)
    return move


def through_scratch(move: Move, scratch: int, offset: int = 0) -> Phases:
    """Split a move into a phase that writes only to scratch, and one that reads only scratch.

    `scratch` is the number of the scratch operand. It needs `move.nbytes` from `offset` on.
    """
    if (repeat := move.repeat).times > 1:
        in_scratch = Shift(nbytes=move.once().nbytes)
        reading, writing = through_scratch(move.once(), scratch, offset)
        return [
            [x._replace(repeat=repeat._replace(target=in_scratch)) for x in reading],
            [_with_axis(x, repeat._replace(source=in_scratch)) for x in writing],
        ]
    # Scratch holds the woven side in that side's own memory order, so that the second phase is a
    # contiguous copy.
    if isinstance(move.kind, Exchange):
        packed = pack_members(move, move.woven, scratch, offset)
        return [[move._replace(woven=packed)], member_copies(move, packed, move.woven)]
    lengths = (*move.shape, move.ways)
    strides = dense_in_order(lengths, (*move.woven[0].strides, move.woven[0].step), move.unit)

    parts, copies = [], []
    for part, view in enumerate(move.woven):
        start = offset + part * move.nbytes // move.parts
        parts.append(View(scratch, start, strides[:-1], strides[-1]))
        home = View(view.operand, view.offset, (*view.strides, view.step))
        copies.append(Move.copy(lengths, move.unit, View(scratch, start, strides), home))
    return _in_direction(move, [[move._replace(weaving=True, woven=tuple(parts))], copies])


def _with_axis(copy: Move, repeat: Repeat) -> Move:
    """Apply `repeat` to a strided copy. If it stays in the same operands, that is a new axis."""
    if repeat.target.operands or len(copy.views) != 2:
        return copy._replace(repeat=repeat)
    source, target = (
        x.with_strides((shift.nbytes, *x.strides))
        for (x,), shift in ((copy.sources, repeat.source), (copy.targets, repeat.target))
    )
    return Move.copy((repeat.times, *copy.shape), copy.unit, source, target)


def all_at_once(moves: Sequence[Move], scratch: int) -> Staged:
    """Stage the moves so that all their reads come before all their writes."""
    phases: Phases = [[], []]
    needed = 0
    for move in moves:
        start = align_scratch(needed)
        for phase, added in zip(phases, through_scratch(move, scratch, start)):
            phase += added
        needed = start + move.nbytes
    return Staged(phases, needed)


def align_scratch(offset: int) -> int:
    """Round up to a multiple of 256, so that every move finds its scratch equally aligned."""
    return round_up(offset, 256)


def by_slabs(
    moves: Sequence[Move], in_place: Sequence[SameCells], scratch: int, slab_bytes: int
) -> Iterator[tuple[Staged, Shifts]]:
    """Stage work in place a *slab* at a time. A slab is as many whole lines as fit `slab_bytes`.

    All slabs have the same shape, except for the last along an axis. For each shape, this yields
    the phases of its first slab, and the shifts that lead to the others. The `moves` may differ
    only on the axes of their line.
    """
    first = moves[0]
    batch_axes = [axis for axis in range(len(first.shape)) if axis not in first.line]
    batch_axes.sort(key=lambda axis: -abs(first.woven[0].strides[axis]))
    lengths = tuple(first.shape[axis] for axis in batch_axes)
    line_bytes = sum(move.nbytes for move in moves) // prod(lengths)
    homes = [pair.input for pair in sorted(in_place)]
    by_halves = line_bytes > slab_bytes and first.parts == 2 and sorted(homes) == [0, 1]

    box = boxes.trailing_box(lengths, slab_bytes // line_bytes)
    # The distance to the next slab, for each axis and operand.
    steps = np.zeros((len(box), scratch + 1), np.int64)
    for view in [view for move in moves for view in move.views]:
        steps[:, view.operand] = [view.strides[axis] * n for axis, n in zip(batch_axes, box)]
    for window, counts in boxes.grids(lengths, box, may_grow=False):
        cuts = dict(zip(batch_axes, window))
        slab = [x.crop([cuts.get(k, slice(0, n)) for k, n in enumerate(x.shape)]) for x in moves]
        staged = _by_halves(slab[0], homes, scratch) if by_halves else all_at_once(slab, scratch)
        yield staged, np.indices(counts).reshape(len(counts), prod(counts)).T @ steps


def _by_halves(move: Move, homes: Sequence[int], scratch: int) -> Staged:
    """Run `interleave` or its inverse in place, with scratch for only one of the two arrays.

    First weave the left halves of both inputs into scratch, which frees their memory. The second
    result will overwrite one of the right halves, so park that in a freed left half. Then weave the
    right halves into the second result, and copy the first result home from scratch.
    """
    # These are the planes that the two woven parts lie on. A permutation of two is its own inverse,
    # so it does not matter which side is the input.
    first, second = homes
    left = move.planes
    right = [view.advance(1) for view in left]
    whole = move._replace(weaving=True)
    into_scratch, back = through_scratch(whole._replace(woven=move.woven[:1]), scratch)
    park = whole._replace(planes=(right[second],), woven=(left[first],))
    right[second] = left[first]
    finish = whole._replace(planes=tuple(right), woven=move.woven[1:])
    return Staged(_in_direction(move, [into_scratch, [park], [finish], back]), move.nbytes // 2)


def _in_direction(move: Move, weaving_phases: Phases) -> Phases:
    if move.weaving:
        return weaving_phases
    return [[step.inverse() for step in phase] for phase in reversed(weaving_phases)]


# --- Cycles, along which both the CPU and the GPU reorder long lines in place ---------------------


def cycles(sources: Sequence[int]) -> Iterator[list[int]]:
    """Yield the cycles of a permutation in which place `p` takes the item from `sources[p]`.

    In each cycle, every place is followed by its source. Places that keep their item are left out.
    """
    sources = list(sources)
    for first in range(len(sources)):
        cycle, place = [], first
        while sources[place] != place:
            cycle.append(place)
            sources[place], place = place, sources[place]
        if cycle:
            yield cycle
