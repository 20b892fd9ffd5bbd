"""Large transpositions, a block at a time by way of the work area, as BLAS packs its panels.

A cell's loads and stores are short and far apart, and each would wait for memory. So a block is
copied in by the source's long runs, permuted in the cache, and copied out by the target's. On an
EPYC that is about twice as fast as permuting it where it lies.
"""

from collections.abc import Iterator
from itertools import pairwise

from .._plan.moves import FEW_WAYS, Move, View
from .._plan.staging import align_scratch
from .grids import CACHE_LINE, LONG_ROW_BYTES, BlockGrid, BlockWork, Sizes, grids_of

# Rows a multiple of this apart fall into the same few sets of the cache, so they get a gap.
_CONFLICTING_BYTES, _GAP_BYTES = 256, 64


def suits(move: Move) -> bool:
    """Whether it is one strided copy, whose two sides run different ways in short rows."""
    copy = move.fold().simplify()
    if len(copy.planes) != 1 or copy.parts > 1 or copy.exchange or not copy.is_transposing:
        return False
    if copy.unit >= CACHE_LINE:  # each load and store is of whole lines already
        return False
    weaves_rows = move.ways <= FEW_WAYS and move.first_ways() is not None
    return not weaves_rows or move.unit * move.shape[-1] < LONG_ROW_BYTES


def grids_packed(move: Move, sizes: Sizes) -> Iterator[BlockGrid]:
    copy = move.fold().simplify()
    return grids_of(copy, copy.box_within(sizes.packed_block), _through_work_area)


def _through_work_area(block: Move, work_area: int) -> BlockWork:
    (source,), (target,) = block.sources, block.targets
    packed_source, used = _pack(block, source, work_area, 0)
    packed_target, used = _pack(block, target, work_area, align_scratch(used))
    steps = pairwise([source, packed_source, packed_target, target])
    moves = [Move.copy(block.shape, block.unit, *ends).simplify().find_ways() for ends in steps]
    return BlockWork(moves, None, used)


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
