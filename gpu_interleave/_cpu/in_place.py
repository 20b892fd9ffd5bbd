"""In place. Short lines go through a work area that stays in cache; long ones follow cycles."""

from collections.abc import Iterator
from functools import partial
from math import prod

from .._plan import staging
from .._plan.kinds import Picks
from .._plan.moves import Move
from . import long_lines
from .grids import BlockGrid, BlockWork, Sizes, grids_of

# Wider elements are cut into strips, which threads can share.
STRIP_BYTES = 256 << 10


def takes(move: Move) -> bool:
    """Whether each output of a move in one pass lies on an input, and its line suits us."""
    if {view.operand for view in move.planes} != {view.operand for view in move.woven}:
        return False
    if isinstance(move.kind, Picks):
        return True
    # Only a weave follows cycles. Any other line must fit the work area.
    return _is_weave(move) or _line_bytes(move) <= long_lines.MOST_SLAB_BYTES


def _is_weave(move: Move) -> bool:
    return len(move.line) < 2 and move.has_ways


def _strip_bytes(move: Move) -> int:
    return min(STRIP_BYTES, long_lines.MOST_SLAB_BYTES // move.ways)


def _line_bytes(move: Move) -> int:
    """The bytes of a line, with those that lie across it: alone, each would pass over them all."""
    strides = move.woven[0].strides
    pitch = min([abs(strides[axis]) for axis in move.line])
    across = [n for n, stride in zip(move.shape, strides) if abs(stride) < pitch]
    elements = prod([move.shape[axis] for axis in move.line]) * move.units_at_index
    return elements * min(move.unit * prod(across), _strip_bytes(move))


def grids_in_place(move: Move, sizes: Sizes) -> Iterator[BlockGrid]:
    line_bytes = _line_bytes(move)
    if move.unit > _strip_bytes(move):
        move = move.split_unit()
    box = move.box_within(max(line_bytes, sizes.slab))
    if line_bytes <= sizes.short_line or not _is_weave(move):
        return grids_of(move, box, _through_work_area)
    operands = [view.operand for view in move.woven]
    homes = [operands.index(view.operand) for view in move.planes]
    return grids_of(move, box, partial(long_lines.transpose, sizes, homes))


def _through_work_area(block: Move, work_area: int) -> BlockWork:
    phases = staging.through_scratch(block, work_area)
    moves = [move.simplify().find_ways() for phase in phases for move in phase]
    return BlockWork(moves, None, block.nbytes)
