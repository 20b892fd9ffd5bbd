"""Cutting a move into *grids* of equal, cache-sized blocks.

Every block of a grid gets the same work, at another address. That work is prepared once, for NumPy
or for a compiled loop, and threads can then share the blocks.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .._common.types import Shape
from .._moves import boxes
from .._moves.moves import FEW_WAYS, Move, Shift, View

# A grid's last cursor has this operand. It stands for the *work area*, a small buffer that each
# thread has to itself.
WORK_AREA = -1
CACHE_LINE = 64
# Addresses that are a multiple of this apart compete for the same few lines of the L1 cache.
PAGE_BYTES = 4096
# Rows longer than this reach the memory's full speed, in whatever order they are visited.
LONG_ROW_BYTES = 512


class Sizes(NamedTuple):
    """The sizes of block, in bytes, that suit one kind of loop."""

    block: int  # A block that stays in cache while several moves pass over it.
    straight_block: int  # The largest block for a move that needs one pass and no transpose.
    panel: int  # A block of a transpose that goes through the work area.
    wide_unit_block: int  # A block of a transpose whose units are a few cache lines each.
    slab: int  # In place, short lines go through the work area this many bytes at a time.
    short_line: int  # The longest line that goes through the work area whole.
    super_element: int  # The smallest piece of a long line that is moved along a cycle.


class Step(NamedTuple):
    """One row of a step table: run move number `move`, with its source and target shifted.

    Among consecutive steps of one move, none reads what an earlier one wrote.
    """

    move: int
    source_offset: int = 0
    target_offset: int = 0
    # The next three fields say what a later step reads, so that a compiled loop can prefetch it
    # meanwhile.
    prefetch_cursor: int = 0
    prefetch_offset: int = 0
    # It prefetches the number of bytes that this step moves, shifted right by this.
    prefetch_shift: int = 0


STEP_DTYPE = np.dtype([(name, np.int64) for name in Step._fields])


class BlockWork(NamedTuple):
    """What is done to one block."""

    moves: Sequence[Move]  # Their operands are numbers of the grid's cursors.
    step_table: NDArray[np.void] | None = (
        None  # An array of `Step`. Without it, each move runs once.
    )
    work_bytes: int = 0  # The size of the work area that it needs.
    is_transpose: bool = False  # Whether the block is one matrix, for `compiled/transposes.py`.


class Cursor(NamedTuple):
    """An address that moves from block to block."""

    operand: int  # The operand of the schedule that it points into.
    strides: Shape
    operand_step: int = 0  # How many operands it moves on for each index of the grid's first axis.


class BlockGrid(NamedTuple):
    work: BlockWork
    counts: Shape  # The number of blocks along each axis that has more than one.
    cursors: Sequence[Cursor]
    nbytes: int  # The bytes that all its blocks write.


class Loop(Protocol):
    """A grid, ready to run."""

    blocks: int
    nbytes: int
    work_bytes: int

    def run(self, addresses: Sequence[int], work_area: int, first: int, end: int) -> None:
        """Do the blocks from `first` up to `end`."""

    def cached_bytes(self) -> int:
        """A generous estimate of the memory that this object holds."""


def grids_apart(move: Move, sizes: Sizes) -> Iterable[BlockGrid]:
    """The grids of a move whose sides share no memory."""
    move = straighten(move)
    # With many ways, blocks grow so that each way is still worth its overhead.
    limit = sizes.block * max(1, move.ways // 64)
    if move.nbytes > limit and move.ways <= FEW_WAYS and not move.is_transposing:
        # A single block is quickest to prepare, but a large move needs enough blocks for threads to
        # share.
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
    """Cut a move into grids of `box`.

    `work_on(block, work_area)` gives the work for a grid's first block. `work_area` is the number
    of the cursor that points to the work area.
    """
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
    """Extend a grid for `move.once()` with a new first axis, which counts the repetitions."""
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
    """Renumber a block's operands as cursors. Views with the same operand and strides share one."""
    numbers: dict[Cursor, int] = {}

    def renumber(view: View) -> View:
        number = numbers.setdefault(Cursor(view.operand, view.strides), len(numbers))
        return View(number, view.offset, view.strides, view.step)

    return block.map_views(renumber, block.shape, block.unit), list(numbers)


def straighten(move: Move) -> Move:
    """Rewrite many ways or wide units as one strided copy if possible, to store in order."""
    return move.fold().simplify() if move.ways > FEW_WAYS or move.unit >= 256 else move
