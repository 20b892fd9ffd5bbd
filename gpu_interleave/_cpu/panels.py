"""Large transpositions, a block at a time by way of the work area, as BLAS packs its panels.

A microtile's loads and stores are short and far apart, and each would wait for memory. So a block
is copied in by the source's long runs, permuted in the cache, and copied out by the target's. On an
EPYC that is about twice as fast as permuting it where it lies. A block that is one run of the
source is not copied in, but prefetched while the one before is permuted.

An exchange is done as the block is copied in, which leaves only bytes to permute.
"""

from collections.abc import Iterator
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
    """Whether it is one strided copy, whose two sides run different ways in short rows."""
    if move.has_ways:
        move = move.fold().simplify()
        if not move.is_strided_copy:
            return False
    elif not (
        move.ways == move.parts
        and move.planes
        and all(map(members.joined, (move.planes, move.woven)))
    ):
        return False
    if move.unit >= CACHE_LINE or not move.is_transposing:
        return False
    lines = boxes.spanning_box(move.shape, move.strides, CACHE_LINE)
    return prod(lines) * move.unit * move.units_at_index > _MOST_DIRECT_BYTES


def grids_of_panels(move: Move, sizes: Sizes) -> Iterator[BlockGrid]:
    move = move.fold().simplify()
    box, source = move.box_within(sizes.panel // _SHARE_OF_ONE_RUN), move.sources[0]
    if not _is_one_run(box, move.unit, source):
        box = move.box_within(sizes.panel)
    return grids_of(move, box, _through_work_area)


def _through_work_area(block: Move, work_area: int) -> BlockWork:
    (copy,) = members.copies(block, block.sources, block.targets)
    (source,), (target,) = copy.sources, copy.targets
    if block.has_ways and _is_one_run(copy.shape, copy.unit, source):
        packed_target, used = _pack(copy, target, work_area, 0)
        moves = _copies(copy, source, packed_target, target)
        prefetching = Step(
            0, prefetch_cursor=source.operand, prefetch_offset=source.offset + copy.nbytes
        )
        return BlockWork(
            moves, np.array([prefetching, Step(1, prefetch_cursor=work_area)], STEP_DTYPE), used
        )
    packed_source, used = _pack(copy, source, work_area, 0)
    packed_target, used = _pack(copy, target, work_area, align_scratch(used))
    packed = members.split(packed_source, len(block.shape))
    copying_in = Move(True, block.shape, block.unit, block.sources, packed, block.kind)
    return BlockWork(
        [copying_in.simplify(), *_copies(copy, packed_source, packed_target, target)], None, used
    )


def _copies(copy: Move, *views: View) -> list[Move]:
    """The moves that copy from each view to the next."""
    return [
        Move.copy(copy.shape, copy.unit, *ends).simplify().find_ways() for ends in pairwise(views)
    ]


def _is_one_run(shape: Shape, unit: int, view: View) -> bool:
    return byte_bounds(shape, view.strides, unit) == (0, prod(shape) * unit)


def _pack(block: Move, view: View, work_area: int, start: int) -> tuple[View, int]:
    """A view in the work area whose axes run in the same order as those of `view`; and its end."""
    strides, covered, has_gap = [0] * len(block.shape), block.unit, False
    for axis in sorted(range(len(block.shape)), key=lambda axis: abs(view.strides[axis])):
        # Only where the view has a gap of its own, so that no run is cut short.
        if not has_gap and abs(view.strides[axis]) != covered and covered % _CONFLICTING_BYTES == 0:
            covered, has_gap = covered + _GAP_BYTES, True
        strides[axis] = covered
        covered *= block.shape[axis]
    return View(work_area, start, tuple(strides)), start + covered
