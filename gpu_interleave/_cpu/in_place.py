"""In place. Short lines go through a work area that stays in cache; long ones follow cycles."""

from collections.abc import Iterator
from functools import partial
from math import prod

from .._plan import staging
from .._plan.moves import Move
from . import long_lines
from .grids import BlockGrid, BlockWork, Sizes, grids_of

# Wider elements are cut into strips, which threads can share.
STRIP_BYTES = 256 << 10


def takes(move: Move) -> bool:
    """Whether every output of a move in one pass lies on an input."""
    return {view.operand for view in move.planes} == {view.operand for view in move.woven}


def grids_in_place(move: Move, sizes: Sizes) -> Iterator[BlockGrid]:
    (axis,) = move.line
    strip = min(STRIP_BYTES, long_lines.MOST_SLAB_BYTES // move.ways)
    if move.unit > strip:
        move = move.to_bytes()
    # Lines that lie across one another go together, or each would pass over the memory of all.
    strides = move.woven[0].strides
    across = [n for n, stride in zip(move.shape, strides) if abs(stride) < abs(strides[axis])]
    line_bytes = move.shape[axis] * move.ways * move.parts * min(move.unit * prod(across), strip)
    box = move.box_within(max(line_bytes, sizes.slab))
    if line_bytes <= sizes.short_line:
        return grids_of(move, box, _through_work_area)
    operands = [view.operand for view in move.woven]
    homes = [operands.index(view.operand) for view in move.planes]
    return grids_of(move, box, partial(long_lines.transpose, sizes, homes))


def _through_work_area(block: Move, work_area: int) -> BlockWork:
    phases = staging.through_scratch(block, work_area)
    return BlockWork([move.simplify() for phase in phases for move in phase], None, block.nbytes)
