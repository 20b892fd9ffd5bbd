"""A move as grids of cache-sized blocks, with the same work on each. All loops run these."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .._plan import boxes
from .._plan.moves import FEW_WAYS, Move, Shift, View
from .._types import Shape

# The operand of a grid's last cursor: the running thread's own work area.
WORK_AREA = -1
CACHE_LINE = 64
# Rows of more bytes than this are long enough for memory's full speed, in whatever order they come.
LONG_ROW_BYTES = 512


class Sizes(NamedTuple):
    """The sizes of block, in bytes, that suit one kind of loop."""

    block: int  # stays in cache while several moves pass over it
    straight_block: int  # the most for a block whose views all run the same way, in one pass
    panel: int  # goes through the work area twice, in a transposition
    wide_unit_block: int  # in a transposition whose units are a few cache lines
    slab: int  # in place, short lines go through the work area so many bytes at a time
    short_line: int  # the longest line that goes through it whole
    super_element: int  # the least that is worth a step along a cycle


class Step(NamedTuple):
    """One row of a schedule: run a move, shifted by so many bytes on each side.

    Among consecutive steps of one move, none reads what an earlier one wrote.
    """

    move: int
    source_offset: int = 0
    target_offset: int = 0
    # What a later step reads, for a compiled loop to prefetch meanwhile.
    prefetch_cursor: int = 0
    prefetch_offset: int = 0
    prefetch_shift: int = 0  # the bytes that this step moves, shifted right by so many bits


STEP_DTYPE = np.dtype([(name, np.int64) for name in Step._fields])


class BlockWork(NamedTuple):
    """What is done to one block."""

    moves: Sequence[Move]  # their operands are the grid's cursors
    schedule: NDArray[np.void] | None = None  # of steps; by default each move runs once
    work_bytes: int = 0  # of work area
    is_transpose: bool = False  # whether it is one matrix, for `compiled/transposes.py`


class Cursor(NamedTuple):
    """An address that moves from block to block."""

    operand: int  # of the plan
    strides: Shape
    operand_step: int = 0  # to another operand, along the grid's first axis


class BlockGrid(NamedTuple):
    work: BlockWork
    counts: Shape  # the blocks along each axis that has several
    cursors: Sequence[Cursor]
    nbytes: int  # written in all


class Loop(Protocol):
    """A grid, ready to run."""

    blocks: int
    nbytes: int
    work_bytes: int

    def run(self, addresses: Sequence[int], work_area: int, first: int, end: int) -> None:
        """Do the blocks from `first` up to `end`."""

    def cached_bytes(self) -> int:
        """A generous guess at the memory that this object holds."""


def grids_apart(move: Move, sizes: Sizes) -> Iterable[BlockGrid]:
    """The grids of a move whose sides share no memory."""
    move = straighten(move)
    # With many ways, blocks grow so that each way is still worth its overhead.
    limit = sizes.block * max(1, move.ways // 64)
    if move.nbytes > limit and move.ways <= FEW_WAYS and not move.is_transposing:
        # One block is quickest to prepare; a larger move needs enough of them to share.
        share = move.nbytes if move.nbytes < sizes.straight_block else move.nbytes // 16
        limit = max(limit, min(sizes.straight_block, share))
    if move.is_transposing and CACHE_LINE <= move.unit <= LONG_ROW_BYTES:
        limit = sizes.wide_unit_block
    if move.nbytes <= limit:
        block, cursors = _with_cursors(move)
        still = [Cursor(x.operand, ()) for x in (*cursors, Cursor(WORK_AREA, ()))]
        return [BlockGrid(BlockWork([block]), (), still, move.nbytes)]
    if move.unit * move.units_at_index > limit:
        move = move.split_unit()
    return grids_of(move, move.box_within(limit), lambda block, _: BlockWork([block.simplify()]))


def grids_of(
    move: Move, box: Shape, work_on: Callable[[Move, int], BlockWork]
) -> Iterator[BlockGrid]:
    """Cut a move into boxes. `work_on` takes a grid's first block and the work area's cursor."""
    for window, counts in boxes.grids(move.shape, box):
        block, cursors = _with_cursors(move.crop(window))
        axes = [axis for axis, count in enumerate(counts) if count > 1]
        moving = [Cursor(x.operand, tuple([x.strides[k] * box[k] for k in axes])) for x in cursors]
        yield BlockGrid(
            work_on(block, len(cursors)),
            tuple([counts[axis] for axis in axes]),
            [*moving, Cursor(WORK_AREA, (0,) * len(axes))],
            prod(counts) * block.nbytes,
        )


def repeat_grid(grid: BlockGrid, move: Move) -> BlockGrid:
    """A grid of `move.once()`, with a new first axis for the repetitions."""
    count, source, target = move.repeat
    if count == 1:
        return grid
    shifts = {view.operand: source for view in move.sources}
    shifts |= {view.operand: target for view in move.targets} | {WORK_AREA: Shift()}
    cursors = [
        Cursor(x.operand, (shifts[x.operand].nbytes, *x.strides), shifts[x.operand].operands)
        for x in grid.cursors
    ]
    return BlockGrid(grid.work, (count, *grid.counts), cursors, count * grid.nbytes)


def _with_cursors(block: Move) -> tuple[Move, list[Cursor]]:
    """The block with cursors for operands. Views that move together share one."""
    numbers: dict[Cursor, int] = {}

    def renumber(view: View) -> View:
        number = numbers.setdefault(Cursor(view.operand, view.strides), len(numbers))
        return View(number, view.offset, view.strides, view.step)

    return block.map_views(renumber, block.shape, block.unit), list(numbers)


def straighten(move: Move) -> Move:
    """Fold many ways or wide units into one copy if possible, so that its stores run straight."""
    return move.fold().simplify() if move.ways > FEW_WAYS or move.unit >= 256 else move
