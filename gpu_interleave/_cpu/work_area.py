"""Two kinds of work that go through the work area a block at a time: panels and bands.

*Panels* serve large transposes, much as BLAS packs its panels. *Bands*, further down, serve padded
calls.

In a large transpose, a microtile's loads and stores are short and far apart, and each would wait
for memory. So a block is copied in along the source's long runs, permuted in the cache, and copied
out along the target's. On an EPYC that is about twice as fast as permuting it directly. A block
that is contiguous in the source is not copied in. It is prefetched while the block before it is
permuted.

An exchange is done while the block is copied in, or else while it is copied out, so the permutation
in between moves only whole bytes.

Compiled loops come here only for what they cannot take in one pass (`compiled/transposes.py`).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod

import numpy as np

from .._common.layouts import byte_bounds
from .._common.types import Shape
from .._moves import boxes
from .._moves.moves import Move, View, join_members, split_members
from .._moves.staging import align_scratch
from .grids import (
    CACHE_LINE,
    STEP_DTYPE,
    WORK_AREA,
    BlockGrid,
    BlockWork,
    Cursor,
    Sizes,
    Step,
    grids_of,
)

# Rows whose pitch is a multiple of the first number compete for the same few cache sets, so in the
# work area they are padded by the second.
_CONFLICTING_BYTES, _GAP_BYTES = 256, 64
# Panels are used if a microtile would need more than this many bytes to cover whole cache lines on
# both sides.
_MOST_DIRECT_BYTES = 1000
# A contiguous block is made this many times smaller, so that it stays in L2 while the next one is
# prefetched.
_SHARE_OF_ONE_RUN = 8


def suits_panels(move: Move) -> bool:
    """Whether panels suit a move: one strided copy or exchange that transposes narrow units."""
    if move.has_ways:
        move = move.fold().simplify()
        if not move.is_strided_copy:
            return False
    elif not (move.planes and join_members(move.planes) and join_members(move.woven)):
        return False
    if move.unit >= CACHE_LINE or not move.is_transposing:
        return False
    lines = boxes.spanning_box(move.shape, move.strides, CACHE_LINE)
    return prod(lines) * move.unit * move.units_at_index > _MOST_DIRECT_BYTES


def grids_of_panels(move: Move, sizes: Sizes) -> Iterator[BlockGrid]:
    move = move.fold().simplify()
    box = move.box_within(sizes.panel // _SHARE_OF_ONE_RUN)
    if not _bytes_in_one_run(move._replace(shape=box)):
        box = move.box_within(sizes.panel)
    return grids_of(move, box, _through_work_area)


def _through_work_area(block: Move, work_area: int) -> BlockWork:
    """The moves that copy a block in, permute it, and copy it out."""
    source_shape, source = _as_one(block, block.sources)
    shape, target = _as_one(block, block.targets)
    copy, run_bytes = Move.copy(shape, block.unit, source, target), _bytes_in_one_run(block)
    rank = len(block.shape)
    if run_bytes and source_shape == shape:  # The source is contiguous, so it is not copied in.
        packed_target, used = _pack(copy, target.strides, work_area, 0)
        copying_out = block.between(split_members(packed_target, rank), block.targets)
        moves = [*_copies(copy, source, packed_target), copying_out.simplify().find_ways()]
    else:
        # Members that only the target has are packed in the target's order.
        like = (*source.strides, *target.strides[len(source_shape) :])[: len(shape)]
        packed_source, used = _pack(copy, like, work_area, 0)
        packed_target, used = _pack(copy, target.strides, work_area, align_scratch(used))
        copying_in = block.between(block.sources, split_members(packed_source, rank))
        moves = [copying_in.simplify().find_ways()]
        moves += _copies(copy, packed_source, packed_target, target)
    steps = [Step(number, prefetch_cursor=work_area) for number in range(len(moves))]
    if run_bytes:
        permuting, next_block = len(moves) - 2, source.offset + run_bytes
        steps[permuting] = Step(
            permuting, prefetch_cursor=source.operand, prefetch_offset=next_block
        )
    return BlockWork(moves, np.array(steps, STEP_DTYPE), used)


def _as_one(block: Move, views: Sequence[View]) -> tuple[Shape, View]:
    """One side of a block as a shape and a single view. Extra axes select an exchange's member."""
    view = join_members(views)
    assert view
    return (*block.shape, *[2] * (len(view.strides) - len(block.shape))), view


def _bytes_in_one_run(block: Move) -> int:
    """The size of a block's source if that is contiguous, and otherwise 0."""
    shape, source = _as_one(block, block.sources)
    nbytes = prod(shape) * block.unit
    return nbytes if byte_bounds(shape, source.strides, block.unit) == (0, nbytes) else 0


def _copies(copy: Move, *views: View) -> list[Move]:
    """The moves that copy from each view to the next."""
    return [
        Move.copy(copy.shape, copy.unit, *ends).simplify().find_ways() for ends in pairwise(views)
    ]


def _pack(block: Move, like: Shape, work_area: int, start: int) -> tuple[View, int]:
    """Lay out a block in the work area, in the memory order of `like`. Return (view, end)."""
    strides, covered, has_gap = [0] * len(block.shape), block.unit, False
    for axis in sorted(range(len(block.shape)), key=lambda axis: abs(like[axis])):
        # Pad only where `like` has a gap of its own, so that no contiguous run is broken.
        if not has_gap and abs(like[axis]) != covered and covered % _CONFLICTING_BYTES == 0:
            covered, has_gap = covered + _GAP_BYTES, True
        strides[axis] = covered
        covered *= block.shape[axis]
    return View(work_area, start, tuple(strides)), start + covered


# --- Bands ----------------------------------------------------------------------------------------
#
# A padded call has one move for the whole tiles, one for a ragged edge, and one for the pads. If
# they ran one after another, each would pass over the same cache lines. Instead they all write one
# band of rows into the work area, which is then copied out whole. On an EPYC that is twice as fast
# for block scales.
#
# A *row* here is one index of a move's first axis.

BAND_BYTES = 128 << 10
# The numbers of a band's three cursors.
_SOURCE, _TARGET, _WORK = range(3)


def group_by_rows(moves: Sequence[Move]) -> tuple[list[list[Move]], list[Move]]:
    """Find the groups of moves that together fill whole rows. Return those, and the other moves."""
    by_rows = defaultdict(list)
    for move in moves:
        by_rows[move.shape[0], move.targets[0].strides[0]].append(move)
    groups, others = [], []
    for group in by_rows.values():
        if _fill_rows(group):
            groups.append(group)
        else:
            others += group
    return groups, others


def _fill_rows(moves: Sequence[Move]) -> bool:
    """Whether the moves read one source, and together write every byte of several bands of rows."""
    if len(moves) < 2 or any(x.in_place or x.repeat.times > 1 for x in moves):
        return False
    sources = {(view.operand, view.strides[0]) for x in moves for view in x.sources}
    targets = {(view.operand, view.strides[0]) for x in moves for view in x.targets}
    if not len(sources) == len(targets) == 1:
        return False
    rows, pitch = moves[0].shape[0], moves[0].targets[0].strides[0]
    nbytes = sum([x.nbytes for x in moves])
    leaves_no_gap = len(_first_row(moves)) == pitch and nbytes == rows * pitch
    return leaves_no_gap and pitch <= BAND_BYTES < nbytes


def _first_row(moves: Sequence[Move]) -> range:
    """The offsets in the target that the first row spans."""
    bounds = []
    for move in moves:
        steps = move.ways if move.weaving else move.parts
        for view in move.targets:
            shape, strides = (*move.shape[1:], steps), (*view.strides[1:], view.step)
            bounds += [view.offset + n for n in byte_bounds(shape, strides, move.unit)]
    return range(min(bounds), max(bounds))


def grids_of_bands(moves: Sequence[Move]) -> Iterator[BlockGrid]:
    """The grids for one group of moves from `group_by_rows`."""
    source, target = next(view for x in moves for view in x.sources), moves[0].targets[0]
    start, pitch = _first_row(moves).start, target.strides[0]
    for (rows,), (count,) in boxes.grids(moves[0].shape[:1], (BAND_BYTES // pitch,)):
        height, first = rows.stop - rows.start, start + rows.start * pitch
        work = [_into_work_area(move, rows, first) for move in moves]
        work.append(
            Move.copy((1,), height * pitch, View(_WORK, 0, (0,)), View(_TARGET, first, (0,)))
        )
        # The first move, of the whole tiles, takes longest. It prefetches the next band.
        next_band = source.offset + rows.stop * source.strides[0]
        steps = [Step(0, prefetch_cursor=_SOURCE, prefetch_offset=next_band)]
        steps += [Step(number, prefetch_cursor=_WORK) for number in range(1, len(work))]
        cursors = [Cursor(x.operand, (height * x.strides[0],)) for x in (source, target)]
        yield BlockGrid(
            BlockWork(work, np.array(steps, STEP_DTYPE), height * pitch),
            (count,),
            [*cursors, Cursor(WORK_AREA, (0,))],
            count * height * pitch,
        )


def _into_work_area(move: Move, rows: slice, first: int) -> Move:
    """Crop a move to `rows`, and redirect the target, from `first` on, to the work area."""
    band = move.crop([rows, *[slice(0, length) for length in move.shape[1:]]])
    sources = tuple([view._replace(operand=_SOURCE) for view in band.sources])
    targets = tuple([x._replace(operand=_WORK, offset=x.offset - first) for x in band.targets])
    return band.between(sources, targets).simplify()
