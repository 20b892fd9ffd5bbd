"""The one engine: any operation from files to files, in bounded memory.

An operation lowers to moves over the files' layouts. Those are cut into boxes that fit the buffer.
The runs of a box are read, its moves are run in memory, and its runs are written.
"""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from .. import _cache
from .._addresses import address_of
from .._cpu import executor
from .._plan import boxes, masks, plans
from .._plan.kinds import Fill
from .._plan.moves import Move, View
from .._plan.ops import Op
from .._plan.staging import align_scratch
from .._types import HostArray, Shape
from .arrays import BYTE, FileArray, already_open
from .progress import Advance, unwatched
from .runs import Region, Runs, find_regions

# What one box writes.
BUFFER_BYTES = 8 << 20
# A box with shorter runs than this, as in a transposition, is so many times as large.
_LONG_RUN_BYTES, _GROWTH = 64 << 10, 4
# Such a gap is read, and written back as it was, rather than costing another system call.
MOST_GAP_BYTES = 2048
# A short run costs about so many times as much to write as to read.
_WRITING_COST = 4
# A plain copy goes by so few bytes that they are written while they are still in the cache.
COPY_BYTES = 1 << 20

_plan_of = _cache.cached(plans.Plan.cached_bytes)(plans.plan_moves)


def run(
    op: Op,
    inputs: Sequence[FileArray],
    outputs: Sequence[FileArray],
    advance: Advance = unwatched,
    fill: bytes | None = None,
) -> None:
    """Write the results to outputs that start as zeros. `fill` is the item outside `op.valid`."""
    files = [*inputs, *outputs]
    moves = plans.lower(op, [x.layout for x in files], len(inputs))
    if fill and (corner := masks.filled_corner(op, len(inputs))):
        for operand, x in enumerate(outputs, len(inputs)):
            everywhere = View(len(files), 0, (0,) * len(x.shape))
            filling = Move.copy(x.shape, len(fill), everywhere, View(operand, 0, x.strides))
            moves += masks.outside_corner(filling, corner)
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
        source.read_runs(Runs(source.start + done, len(piece)), piece)
        target.write_bytes(done, piece)
        advance(len(piece))


def _groups(moves: Sequence[Move]) -> Iterator[list[Move]]:
    """Yield moves of one shape together, such as the turns of a round, to share their reads."""
    by_shape = defaultdict(list)
    for move in moves:
        folded = move.fold()  # whose ways boxes can cut; but files are only read forwards
        simple = (move if any(n < 0 for x in folded.strides for n in x) else folded).simplify()
        by_shape[simple.shape].append(simple)
    for group in by_shape.values():
        if _bytes_at_index(group) <= BUFFER_BYTES:
            yield group
        else:  # so that boxes can cut their units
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
    most_held = 3 * limit  # both sides, and half as much again in gaps
    while (block := first_block(limit)).held_bytes > most_held and limit:
        limit //= 2
    return block.moves[0].shape


class _Side(NamedTuple):
    """The views of one file that a block reads, or that it writes."""

    operand: int
    is_written: bool


class _Held(NamedTuple):
    """A region of a file, which is an operand of its own in memory."""

    side: _Side
    region: Region


class _Block:
    """One box of some moves, as it lies in memory."""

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
        executor.schedule([[(_plan_of(*self.moves), addresses)]])()
        for file, runs, memory in writes:
            file.write_runs(runs, memory)


def _views_by_side(moves: Sequence[Move]) -> dict[_Side, dict[View, Runs]]:
    """The runs of each view, by side. A step between parts or ways counts as one more axis."""
    found: dict[_Side, dict[View, Runs]] = defaultdict(dict)
    for move in moves:
        sides = (move.planes, move.parts, not move.weaving), (move.woven, move.ways, move.weaving)
        for views, steps, is_written in sides:
            for view in views:
                found[_Side(view.operand, is_written)][view] = Runs.of_units(
                    view.offset, move.unit, (*move.shape, steps), (*view.strides, view.step)
                )
    return found


def _regions_of(side: _Side, views: Sequence[Runs]) -> list[Region]:
    regions = find_regions(views, MOST_GAP_BYTES)
    # One region's gaps may be another's data, which writing them back would undo.
    if side.is_written and len(regions) > 1 and any(region.has_gaps for region in regions):
        return find_regions(views, most_gap=0)
    return regions
