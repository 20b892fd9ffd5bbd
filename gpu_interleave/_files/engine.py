"""The engine that runs any operation from files to files, in bounded memory.

The operation is lowered to moves over the files' layouts, just as for arrays. The moves are cut
into boxes that fit the buffer. For each box, the engine reads its runs from the inputs, does its
moves in memory, and writes its runs to the outputs.
"""

import contextlib
import io
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from typing import IO, NamedTuple

import numpy as np

from .._common import cache
from .._common.layouts import address_of
from .._common.types import DType, HostArray, Shape
from .._cpu import executor
from .._moves import boxes, schedules
from .._moves.kinds import Fill
from .._moves.moves import Move, View
from .._moves.ops import Op, filled_corner, outside_corner
from .._moves.staging import align_scratch
from .._ops.patterns.operation import Rearrange
from .arrays import BYTE, FileArray, FileRuns, Region, already_open, find_regions
from .reporting import Advance, errors_about, unwatched

# The number of bytes that one box writes.
BUFFER_BYTES = 8 << 20
# A box whose runs are shorter than _LONG_RUN_BYTES, as in a transpose, is made _GROWTH times as
# large.
_LONG_RUN_BYTES, _GROWTH = 64 << 10, 4
# A gap of up to this size is read, and written back unchanged, because that is cheaper than another
# system call.
MOST_GAP_BYTES = 2048
# Writing a short run takes about this many times as long as reading it.
_WRITING_COST = 4
# A plain copy goes in pieces of this size, which are still in the cache when they are written.
COPY_BYTES = 1 << 20

_schedule_of = cache.cached(schedules.Schedule.cached_bytes)(schedules.schedule_moves)


def run(
    op: Op,
    inputs: Sequence[FileArray],
    outputs: Sequence[FileArray],
    advance: Advance = unwatched,
    fill: bytes | None = None,
) -> None:
    """Write the results to outputs that start as zeros. `fill` is the item outside `op.valid`."""
    files = [*inputs, *outputs]
    moves = schedules.lower(op, [x.layout for x in files], len(inputs))
    if fill and (corner := filled_corner(op, len(inputs))):
        for operand, x in enumerate(outputs, len(inputs)):
            everywhere = View(len(files), 0, (0,) * len(x.shape))
            filling = Move.copy(x.shape, len(fill), everywhere, View(operand, 0, x.strides))
            moves += outside_corner(filling, corner)
        files.append(FileArray.dense("--fill", already_open(io.BytesIO(fill)), BYTE, (len(fill),)))

    buffer = np.empty(0, BYTE)
    for group in _groups([move for move in moves if move.kind != Fill(0)]):
        for window in boxes.cover(group[0].shape, _choose_box(group)):
            block = _Block([move.crop(window) for move in group])
            if len(buffer) < block.buffer_bytes:
                buffer = np.empty(block.buffer_bytes, BYTE)
            block.run(files, buffer)
            advance(sum([move.nbytes for move in block.moves]))


def copy(source: FileArray, target: FileArray, advance: Advance) -> None:
    """Copy the bytes of an array in C order, as they are."""
    buffer = np.empty(min(COPY_BYTES, source.nbytes), BYTE).data
    for done in range(0, source.nbytes, COPY_BYTES):
        piece = buffer[: source.nbytes - done]
        source.read_runs(FileRuns(source.start + done, len(piece)), piece)
        target.write_bytes(done, piece)
        advance(len(piece))


def _groups(moves: Sequence[Move]) -> Iterator[list[Move]]:
    """Yield moves of one shape together, such as the turns of a round, to share their reads."""
    by_shape = defaultdict(list)
    for move in moves:
        # Folding lets boxes cut the ways too. But files are read forwards, so no stride may be
        # negative.
        folded = move.fold()
        simple = (move if any(n < 0 for x in folded.strides for n in x) else folded).simplify()
        by_shape[simple.shape].append(simple)
    for group in by_shape.values():
        if _bytes_at_index(group) <= BUFFER_BYTES:
            yield group
        else:  # The units are so wide that boxes must be able to cut them.
            yield from ([move.split_unit()] for move in group)


def _bytes_at_index(group: Sequence[Move]) -> int:
    return sum([move.unit * move.units_at_index for move in group])


def _choose_box(group: Sequence[Move]) -> Shape:
    """The largest box that fits in memory, with the gaps that its runs take in."""
    strides = {view.strides for move in group for view in move.targets}
    for move in group:
        strides |= {tuple([_WRITING_COST * n for n in view.strides]) for view in move.sources}

    def first_block(limit: int) -> _Block:
        box = boxes.largest_box(group[0].shape, strides, limit // _bytes_at_index(group))
        return _Block([move.crop([slice(0, length) for length in box]) for move in group])

    limit = BUFFER_BYTES
    if any(
        x.region.runs.outer and x.region.runs.size < _LONG_RUN_BYTES
        for x in first_block(limit).held
    ):
        limit *= _GROWTH
    most_held = 3 * limit  # This allows for both sides, and half as much again in gaps.
    while (block := first_block(limit)).held_bytes > most_held and limit:
        limit //= 2
    return block.moves[0].shape


class _FileAccess(NamedTuple):
    """One file, and whether a block reads it or writes it."""

    operand: int
    is_written: bool


class _Held(NamedTuple):
    """A region of a file that a block holds in memory, where it is an operand of its own."""

    side: _FileAccess
    region: Region


class _Block:
    """One box of a group of moves, with the moves rewritten to work on the buffer."""

    def __init__(self, moves: Sequence[Move]) -> None:
        self.held: list[_Held] = []
        in_memory: dict[View, View] = {}
        for side, views in _views_by_side(moves).items():
            listed = [*views]
            for region in _regions_of(side, [*views.values()]):
                for view in map(listed.__getitem__, region.views):
                    *strides, step = region.runs.in_memory((*view.strides, view.step))
                    offset = view.offset - region.runs.start
                    in_memory[view] = View(len(self.held), offset, tuple(strides), step)
                self.held.append(_Held(side, region))
        self.moves = [x.map_views(in_memory.__getitem__, x.shape, x.unit) for x in moves]
        sizes = [x.region.runs.nbytes for x in self.held]
        self.held_bytes = sum(sizes)
        *self._starts, self.buffer_bytes = accumulate(map(align_scratch, sizes), initial=0)

    def run(self, files: Sequence[FileArray], buffer: HostArray) -> None:
        writes = []
        for ((operand, is_written), region), start in zip(self.held, self._starts):
            file, memory = files[operand], buffer.data[start : start + region.runs.nbytes]
            runs = region.runs._replace(start=file.start + region.runs.start)
            if region.has_gaps or not is_written:
                file.read_runs(runs, memory)
            if is_written:
                writes.append((file, runs, memory))
        addresses = [address_of(buffer) + start for start in self._starts]
        executor.bind([[(_schedule_of(*self.moves), addresses)]])()
        for file, runs, memory in writes:
            file.write_runs(runs, memory)


def _views_by_side(moves: Sequence[Move]) -> dict[_FileAccess, dict[View, FileRuns]]:
    """The runs of each view, by its file and direction. A view's step counts as one more axis."""
    found: dict[_FileAccess, dict[View, FileRuns]] = defaultdict(dict)
    for move in moves:
        sides = (move.planes, move.parts, not move.weaving), (move.woven, move.ways, move.weaving)
        for views, steps, is_written in sides:
            for view in views:
                found[_FileAccess(view.operand, is_written)][view] = FileRuns.of_units(
                    view.offset, move.unit, (*move.shape, steps), (*view.strides, view.step)
                )
    return found


def _regions_of(side: _FileAccess, views: Sequence[FileRuns]) -> list[Region]:
    regions = find_regions(views, MOST_GAP_BYTES)
    # One region's gaps may be another region's data, which writing the gaps back would overwrite.
    if side.is_written and len(regions) > 1 and any(region.has_gaps for region in regions):
        return find_regions(views, most_gap=0)
    return regions


# --- Temporary arrays -----------------------------------------------------------------------------


def temporary_file(size: float) -> IO[bytes]:
    """An empty temporary file for up to `size` bytes. A small one is kept in memory."""
    return io.BytesIO() if size <= 2 * BUFFER_BYTES else tempfile.TemporaryFile()


def temporary_zeros(size: int) -> IO[bytes]:
    file = temporary_file(size)
    if size:
        file.seek(size - 1)
        file.write(b"\0")
    return file


def temporary_arrays(
    dtype: DType, shapes: Sequence[Shape], stack: contextlib.ExitStack
) -> list[FileArray]:
    """Arrays of zeros with these `shapes`, in one temporary file that lasts as long as `stack`."""
    *starts, end = accumulate([prod(shape) * dtype.itemsize for shape in shapes], initial=0)
    with errors_about("TMPDIR"):
        opened = already_open(stack.enter_context(temporary_zeros(end)))
    return [FileArray.dense("TMPDIR", opened, dtype, *place) for place in zip(shapes, starts)]


def in_c_order(x: FileArray, stack: contextlib.ExitStack) -> FileArray:
    """Return `x`; or if that is in Fortran order, a copy that lasts as long as `stack`."""
    if not x.is_fortran:
        return x
    (held,) = temporary_arrays(x.dtype, [x.shape], stack)
    run(Rearrange("... -> ...", ()), [x], [held])
    return FileArray.dense(x.name, held.opened, x.dtype, x.shape)
