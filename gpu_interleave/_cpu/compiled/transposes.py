"""Choosing the moves that are transposed in one pass, and their blocks.

`transpose_ir.py` has the loop, with a drawing.

A block is one matrix. The loop takes a *band* of its source rows at a time, just enough to give a
few cache lines to each target row, and reads that band from end to end, a *tile* at a time. So the
source is read in long runs, which prefetching can follow. The sizes were measured on a Zen 5 EPYC.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from ..._common.layouts import round_up
from ..._moves.kinds import Exchange
from ..._moves.moves import Move, View
from ..grids import CACHE_LINE, PAGE_BYTES, BlockGrid, BlockWork, grids_of
from .microtiles import FittedMove, LoopAxis

# Every vector instruction set can shuffle within this many bytes.
LANE_BYTES = 16
# The limits of a tile: the bytes it takes from each source row, the bytes that it gives to each
# target row, and its number of source rows.
_MOST_READ_BYTES, _MOST_WRITTEN_BYTES, _MOST_BAND_ROWS = 128, 256, 256
_MOST_MEMBERS = 8
# A smaller matrix is not worth a block of its own, and a shorter target row is mostly partial cache
# lines. A row that is not whole cache lines must be twice as long.
LEAST_MATRIX_BYTES, LEAST_ROW_BYTES = 16 << 10, 128
# The ends of a target row take ordinary stores, unless the next row starts where it ends.
LEAST_SEPARATE_ROW_BYTES = 512
# In the cache, microtiles are quicker for small moves of wider units, since they stage nothing.
LEAST_CACHED_BYTES = 512 << 10


class BlockShape(NamedTuple):
    target_rows: int
    target_row_bytes: int


STREAMED_BLOCK, CACHED_BLOCK = BlockShape(2048, 8 << 10), BlockShape(512, 4 << 10)


class TransposeForm(NamedTuple):
    """What is compiled into the loop. Lengths and strides come at run time, in its job."""

    unit: int
    read_bytes: int  # The bytes that a tile takes from each source row.
    written_bytes: int  # The bytes that it gives to each target row.
    streaming: bool
    exchange: Exchange | None
    source_members: int
    target_members: int

    @property
    def tile_bytes(self) -> int:
        """The size of one target member's share of a tile, which is staged in the work area."""
        return self.written_bytes // self.unit * self.read_bytes

    @property
    def kept_bytes(self) -> int:
        """The work area that a target row takes, when stores go past the cache."""
        return 2 * CACHE_LINE + self.written_bytes


class _MatrixAxes(NamedTuple):
    along_source: int  # The axis that runs along a source row.
    # The outermost axis that runs along a target row. Any later ones fit within a band.
    along_target: int


def _find_axes(move: Move) -> _MatrixAxes | None:
    """Find the axes of a simplified move's matrices, or return None if the loop cannot run it."""
    is_exchange = isinstance(move.kind, Exchange) and max(move.ways, move.parts) <= _MOST_MEMBERS
    if not (move.is_strided_copy or is_exchange) or move.unit not in (1, 2, 4, 8):
        return None
    if any(len({(x.operand, x.strides) for x in side}) > 1 for side in (move.planes, move.woven)):
        return None
    shape, source, target = move.shape, move.sources[0].strides, move.targets[0].strides
    if move.unit not in source or shape[source.index(move.unit)] * move.unit < CACHE_LINE:
        return None
    along_source, row_bytes = source.index(move.unit), move.unit
    for axis in range(len(shape) - 1, along_source, -1):
        if target[axis] != row_bytes or CACHE_LINE % row_bytes:
            return None
        row_bytes *= shape[axis]
        if row_bytes >= CACHE_LINE:
            return _MatrixAxes(along_source, axis)
    return None


def _gains(move: Move, axes: _MatrixAxes, streaming: bool) -> bool:
    """Whether the loop is quicker for this move than microtiles or panels are."""
    (across, along), strides = axes, move.targets[0].strides
    row_bytes, pitch = move.shape[along] * strides[along], strides[across] // len(move.targets)
    least_row_bytes = LEAST_ROW_BYTES * (2 if row_bytes % CACHE_LINE else 1)
    if row_bytes < least_row_bytes or move.shape[across] * row_bytes < LEAST_MATRIX_BYTES:
        return False
    if streaming:
        return pitch == row_bytes or row_bytes >= LEAST_SEPARATE_ROW_BYTES
    if move.unit > 2:
        return move.nbytes >= LEAST_CACHED_BYTES
    # Narrow units store to many rows at once, which evict each other if they are pages apart.
    return pitch % PAGE_BYTES != 0


def grids_of_transpose(move: Move, streaming: bool) -> Iterator[BlockGrid] | None:
    """The grids for a move, or None if this loop cannot run it, or would be slower than others."""
    move = move.fold().simplify()
    axes = _find_axes(move)
    if not (axes and _gains(move, axes, streaming)):
        return None
    (across, along), shape, strides = axes, move.shape, move.targets[0].strides
    most = STREAMED_BLOCK if streaming else CACHED_BLOCK
    box = [*[1] * along, *shape[along:]]
    # A remainder of half a box becomes a block of its own, and must still be as large as a tile.
    box[across] = min(shape[across], max(most.target_rows // len(move.targets), 2 * CACHE_LINE))
    box[along] = min(shape[along], most.target_row_bytes // strides[along])

    def work_on(block: Move, _: int) -> BlockWork:
        form = _form_of(block, axes, streaming)
        rows = round_up(block.shape[across], form.read_bytes) if streaming else 0
        work_bytes = form.target_members * (form.tile_bytes + rows * form.kept_bytes)
        return BlockWork([block], None, work_bytes, is_transpose=True)

    return grids_of(move, tuple(box), work_on)


def _form_of(block: Move, axes: _MatrixAxes, streaming: bool) -> TransposeForm:
    (across, along), unit = axes, block.unit
    members = len(block.sources), len(block.targets)
    read = _step_along(block.shape[across] * unit, _MOST_READ_BYTES)
    written = _step_along(
        block.shape[along] * block.targets[0].strides[along],
        min(_MOST_WRITTEN_BYTES, max(CACHE_LINE, _MOST_BAND_ROWS * unit // max(members))),
    )
    exchange = block.kind if isinstance(block.kind, Exchange) else None
    return TransposeForm(unit, read, written, streaming, exchange, *members)


def _step_along(row_bytes: int, most: int) -> int:
    """A tile's width in bytes, up to `most`.

    It is narrowed if the last tile would repeat much work.
    """
    step = min(most, 1 << (row_bytes.bit_length() - 1))
    while step > CACHE_LINE and -row_bytes % step > row_bytes // 8:
        step //= 2
    return step


def fit_transpose(block: Move, streaming: bool, work_area: int) -> FittedMove:
    """The loop and the job for a block of `grids_of_transpose`.

    The job's axes are the source's rows and the target's. Its runs are the work area; the target,
    with its strides on those axes and the offset of each member; and the source, with its pitch
    and the offset of each member of each row in a band.
    """
    axes, source, target = _find_axes(block), block.sources[0], block.targets[0]
    assert axes
    (across, along), form = axes, _form_of(block, axes, streaming)
    band = (form.written_bytes // target.strides[along], *block.shape[along + 1 :])
    rows = np.dot(source.strides[along:], np.indices(band).reshape(len(band), prod(band)))
    source_offsets = np.add.outer(rows, [x.offset for x in block.sources]).ravel().tolist()
    target_offsets = [x.offset for x in block.targets]
    loop_axes = [
        LoopAxis(block.shape[along], band[0]),
        LoopAxis(block.shape[across], form.read_bytes // form.unit),
    ]
    runs = [
        View(work_area, 0, ()),
        View(target.operand, 0, (target.strides[along], target.strides[across], *target_offsets)),
        View(source.operand, 0, (source.strides[along], *source_offsets)),
    ]
    return FittedMove(form, loop_axes, runs)
