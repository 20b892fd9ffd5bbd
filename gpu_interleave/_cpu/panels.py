"""Large transpositions, a block at a time by way of the work area, as BLAS packs its panels.

A microtile's loads and stores are short and far apart, and each would wait for memory. So a block
is copied in by the source's long runs, permuted in the cache, and copied out by the target's. On an
EPYC that is about twice as fast as permuting it where it lies. A block that is one run of the
source is not copied in, but prefetched while the one before is permuted.

An exchange is done as the block is copied in, or else as it is copied out. That leaves only bytes
to permute.

Compiled loops come here only for what they cannot take in one pass (`compiled/transposes.py`).
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod

import numpy as np

from .._layouts import byte_bounds
from .._plan import boxes, members
from .._plan.moves import Move, View
from .._plan.staging import align_scratch
from .._types import Shape
from .grids import CACHE_LINE, STEP_DTYPE, BlockGrid, BlockWork, Sizes, Step, grids_of

# Rows a multiple of this apart fall into the same few sets of the cache, so they get a gap.
_CONFLICTING_BYTES, _GAP_BYTES = 256, 64
# A microtile is better off in the cache if it takes more than this to cover whole lines on both
# sides.
_MOST_DIRECT_BYTES = 1000
# The block, as a share of the usual one, if that much is still one run. Prefetched, it stays in L2.
_SHARE_OF_ONE_RUN = 8


def suits(move: Move) -> bool:
    """Whether it is one strided copy or exchange, whose sides run different ways in short rows."""
    if move.has_ways:
        move = move.fold().simplify()
        if not move.is_strided_copy:
            return False
    elif not (move.planes and members.joined(move.planes) and members.joined(move.woven)):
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
    if run_bytes and source_shape == shape:  # so it is permuted from where it lies
        packed_target, used = _pack(copy, target.strides, work_area, 0)
        copying_out = block.between(members.split(packed_target, rank), block.targets)
        moves = [*_copies(copy, source, packed_target), copying_out.simplify().find_ways()]
    else:
        # Members that only the target has are packed in the target's order.
        like = (*source.strides, *target.strides[len(source_shape) :])[: len(shape)]
        packed_source, used = _pack(copy, like, work_area, 0)
        packed_target, used = _pack(copy, target.strides, work_area, align_scratch(used))
        copying_in = block.between(block.sources, members.split(packed_source, rank))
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
    """One side of a block as a single view, in which further axes pick an exchange's member."""
    view = members.joined(views)
    assert view
    return (*block.shape, *[2] * (len(view.strides) - len(block.shape))), view


def _bytes_in_one_run(block: Move) -> int:
    """The bytes of a block's source, if they are one run; or else 0."""
    shape, source = _as_one(block, block.sources)
    nbytes = prod(shape) * block.unit
    return nbytes if byte_bounds(shape, source.strides, block.unit) == (0, nbytes) else 0


def _copies(copy: Move, *views: View) -> list[Move]:
    """The moves that copy from each view to the next."""
    return [
        Move.copy(copy.shape, copy.unit, *ends).simplify().find_ways() for ends in pairwise(views)
    ]


def _pack(block: Move, like: Shape, work_area: int, start: int) -> tuple[View, int]:
    """A view in the work area whose axes run in the same order as strides `like`; and its end."""
    strides, covered, has_gap = [0] * len(block.shape), block.unit, False
    for axis in sorted(range(len(block.shape)), key=lambda axis: abs(like[axis])):
        # Only where `like` has a gap of its own, so that no run is cut short.
        if not has_gap and abs(like[axis]) != covered and covered % _CONFLICTING_BYTES == 0:
            covered, has_gap = covered + _GAP_BYTES, True
        strides[axis] = covered
        covered *= block.shape[axis]
    return View(work_area, start, tuple(strides)), start + covered
