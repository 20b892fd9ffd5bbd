"""The loops that need only NumPy: a list of assignments, chosen once and run on every block.

Python between assignments holds the GIL, so it must be brief for threads to gain anything.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from math import prod
from operator import call, mul, setitem
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from .._common import cache
from .._common.layouts import (
    ADDRESS_SPACE,
    FIRST_ADDRESS,
    Layout,
    address_of,
    byte_bounds,
    dense_strides,
    opaque_dtype,
    replace_axis,
)
from .._common.types import DType, HostArray, Runner, Shape
from .._moves import boxes
from .._moves.kinds import Gather
from .._moves.moves import Move, View
from .._moves.staging import align_scratch
from .assignments import Assignment, assignments_of
from .grids import BlockGrid, Loop, Sizes, straighten

# Each way takes a pass over the woven side, so a block should fit in the cache. But threads hand
# over the GIL between passes, which favours large blocks. On two EPYC cores, 2 MiB is 1.1 to 1.7
# times as fast as 512 KiB.
SIZES = Sizes(
    block=2 << 20,
    straight_block=2 << 20,
    panel=256 << 10,
    wide_unit_block=2 << 20,
    slab=1 << 20,
    short_line=4 << 20,
    super_element=64 << 10,
)
# Consecutive steps of one move are done as one indexed assignment of up to _BATCH_BYTES, if that
# holds at least _LEAST_IN_BATCH of them.
_BATCH_BYTES, _LEAST_IN_BATCH = 256 << 10, 8


class _Batch(NamedTuple):
    """Steps of one move. The offsets are arrays; or integers, for a single step."""

    move: int
    source_offsets: Any
    target_offsets: Any


# An `Assignment` as a replay unpacks it: `write`, the shape, and then for the target and for the
# source their dtype, operand, offset in ADDRESS_SPACE and strides.
_FlatAssignment = tuple[Any, ...]


class NumPyLoop:
    def __init__(self, grid: BlockGrid) -> None:
        moves, step_table, used_bytes, _ = grid.work
        self.blocks, self.nbytes, self._cursors = prod(grid.counts), grid.nbytes, grid.cursors[:-1]
        self._axes = [*zip(dense_strides(grid.counts, 1), grid.counts)]
        # The assignments may use the spare work area after the part that the moves use. It gets the
        # next operand number after the grid's cursors.
        self._spare_start, spare = align_scratch(used_bytes), View(len(grid.cursors), 0, ())
        self._moves = [assignments_of(straighten(move), spare) for move in moves]
        spare_bytes = max(
            [_end_in(spare.operand, x) for own in self._moves for x in own], default=0
        )
        self.work_bytes = self._spare_start + spare_bytes
        self._has_step_table = step_table is not None
        if step_table is None:
            self._batches = [_Batch(move, 0, 0) for move in range(len(moves))]
        else:
            self._batches = [*_batches_of(step_table, [*map(_steps_in_batch, self._moves)])]

    def cached_bytes(self) -> int:
        batches = sum([400 + 16 * np.size(x.source_offsets) for x in self._batches])
        return 800 + 200 * len(self._cursors) + 600 * sum(map(len, self._moves)) + batches

    def run(self, addresses: Sequence[int], work_area: int, first: int, end: int) -> None:
        cursors, in_work_area = self._cursors, [work_area, work_area + self._spare_start]
        places = [addresses[cursor.operand] for cursor in cursors] + in_work_area
        for block in range(first, end):
            if block:
                index = [block // inner % count for inner, count in self._axes]
                places[: len(cursors)] = [
                    addresses[operand + index[0] * operand_step] + sum(map(mul, index, strides))
                    for operand, strides, operand_step in cursors
                ]
            for move, source_offsets, target_offsets in self._batches:
                assign = _assign if type(source_offsets) is int else _assign_together
                assign(self._moves[move], places, source_offsets, target_offsets)

    def flatten(self, first_operand: int) -> list[_FlatAssignment] | None:
        """This loop's assignments, if it is one block with no step table; otherwise None.

        Its schedule's operands are numbered from `first_operand` on, and the work area is -1.
        """
        if self.blocks > 1 or self._has_step_table:
            return None
        operands = [first_operand + cursor.operand for cursor in self._cursors] + [-1, -1]
        starts = [-FIRST_ADDRESS] * (len(operands) - 1) + [self._spare_start - FIRST_ADDRESS]

        def place(view: View, dtype: DType) -> tuple[DType, int, int, Shape]:
            return dtype, operands[view.operand], starts[view.operand] + view.offset, view.strides

        return [
            (x.write, x.shape, *place(x.target, x.target_dtype), *place(x.source, x.source_dtype))
            for assignments in self._moves
            for x in assignments
        ]


def join(loops: Sequence[tuple[Loop, slice]], work_bytes: int) -> tuple[Runner, bool] | None:
    """Join small NumPy loops into one list of assignments, for a replay; or return None.

    Each loop comes with its slice of the addresses. Also return whether all the writing is one call
    of C code: `any` and `starmap` run no bytecode between assignments, and so no signal handler.
    """
    assignments: list[_FlatAssignment] = []
    for loop, own in loops:
        if not isinstance(loop, NumPyLoop) or (flat := loop.flatten(own.start)) is None:
            return None
        assignments += flat
    cache.charge(300 * len(assignments))

    def run(addresses: list[int], _: object) -> None:
        if work_bytes:
            work_area = np.empty(work_bytes, np.uint8)
            addresses = [*addresses, address_of(work_area)]
        calls = []
        for write, shape, dtype, k, offset, strides, dtype2, k2, offset2, strides2 in assignments:
            target = ndarray(shape, dtype, ADDRESS_SPACE, addresses[k] + offset, strides)
            source = ndarray(shape, dtype2, ADDRESS_SPACE, addresses[k2] + offset2, strides2)
            calls.append((write, target, ..., source))
        any(starmap(call, calls))

    return run, all(write is setitem for write, *_ in assignments)


def _end_in(operand: int, x: Assignment) -> int:
    """The offset past the last byte that `x` writes in `operand`, or 0 if it writes elsewhere."""
    if x.target.operand != operand:
        return 0
    return x.target.offset + byte_bounds(x.shape, x.target.strides, x.target_dtype.itemsize)[1]


def _steps_in_batch(assignments: Sequence[Assignment]) -> int:
    """How many steps of a move can be batched. It is 1 unless the move is one plain assignment."""
    x, *others = assignments
    if others or x.write is not setitem:
        return 1
    return _BATCH_BYTES // (prod(x.shape) * x.target_dtype.itemsize)


def _batches_of(step_table: NDArray[np.void], most_steps: Sequence[int]) -> Iterator[_Batch]:
    """Gather consecutive steps of one move. One by one, Python would take longer than they do."""
    # This is empty if nothing moves.
    starts = np.flatnonzero(np.diff(step_table["move"], prepend=-1))
    for start, end in pairwise([*starts.tolist(), len(step_table)]):
        steps = step_table[start:end]
        move = int(steps["move"][0])
        sources, targets = steps["source_offset"].copy(), steps["target_offset"].copy()
        count = most_steps[move]
        if min(count, len(steps)) < _LEAST_IN_BATCH:
            yield from [_Batch(move, *pair) for pair in zip(sources.tolist(), targets.tolist())]
        else:
            for k in range(0, len(steps), count):
                yield _Batch(move, sources[k : k + count], targets[k : k + count])


def _assign(
    assignments: Sequence[Assignment], places: Sequence[int], source_offset: int, target_offset: int
) -> None:
    spare = len(places) - 1  # A step's offsets do not apply to the spare work area.
    for x in assignments:
        source, target = x.source, x.target
        read_at = places[source.operand] + source.offset - FIRST_ADDRESS
        write_at = places[target.operand] + target.offset - FIRST_ADDRESS
        if source.operand != spare:
            read_at += source_offset
        if target.operand != spare:
            write_at += target_offset
        x.write(
            ndarray(x.shape, x.target_dtype, ADDRESS_SPACE, write_at, target.strides),
            ...,
            ndarray(x.shape, x.source_dtype, ADDRESS_SPACE, read_at, source.strides),
        )


def _assign_together(
    assignments: Sequence[Assignment],
    places: Sequence[int],
    source_offsets: NDArray[np.int64],
    target_offsets: NDArray[np.int64],
) -> None:
    """Do a batch of steps: gather from the source offsets, and scatter to the target's."""

    def at_any_offset(
        shape: Shape, dtype: DType, view: View, offsets: Any
    ) -> tuple[HostArray, Any]:
        least = int(offsets.min())
        start = places[view.operand] + view.offset + least - FIRST_ADDRESS
        shape, strides = (int(offsets.max()) - least + 1, *shape), (1, *view.strides)
        return ndarray(shape, dtype, ADDRESS_SPACE, start, strides), offsets - least

    (x,) = assignments
    source, read_at = at_any_offset(x.shape, x.source_dtype, x.source, source_offsets)
    target, write_at = at_any_offset(x.shape, x.target_dtype, x.target, target_offsets)
    target[write_at] = source[read_at]


# --- Gathers --------------------------------------------------------------------------------------

# A block of this size stays in the last-level cache. With 4096 indices, its rows are still long
# enough for the memory's full speed.
GATHER_BLOCK_BYTES = 2 << 20


class GatherLoop:
    """Runs a move of the kind `Gather` with NumPy's `take`.

    `take` would copy the whole of an array that is not contiguous. So such a side goes through the
    work area a block at a time, and so does the source of work in place.
    """

    def __init__(self, move: Move) -> None:
        assert isinstance(move.kind, Gather)
        self._indices, self.nbytes, gathered = move.kind.sources, move.nbytes, len(move.shape) - 1
        if move.unit not in (1, 2, 4, 8):  # Split the unit into bytes, so that blocks can cut it.
            move = move.split_unit()
        (source,), (target,) = move.sources, move.targets
        axes = sorted(range(len(move.shape)), key=lambda axis: -abs(target.strides[axis]))
        self._shape, self._axis = tuple([move.shape[k] for k in axes]), axes.index(gathered)
        self._views = [
            x.with_strides(tuple([x.strides[k] for k in axes])) for x in (source, target)
        ]
        self._dtype, self._in_place = opaque_dtype(move.unit), move.in_place

        limit, dense = (
            GATHER_BLOCK_BYTES // move.unit,
            Layout.dense(self._shape, move.unit).merge_axes(),
        )
        are_dense = all(
            Layout(self._shape, x.strides, move.unit).merge_axes() == dense for x in self._views
        )
        if are_dense and not self._in_place and prod(self._shape[self._axis + 1 :]) <= limit:
            box, self.work_bytes = boxes.trailing_box(self._shape, limit), 0
        else:
            others = boxes.trailing_box(
                replace_axis(self._shape, self._axis, 1), limit // len(self._indices)
            )
            box = replace_axis(others, self._axis, len(self._indices))
            self.work_bytes = 2 * prod(box) * move.unit
        self._windows = [*boxes.cover(self._shape, box)]
        self.blocks = len(self._windows)

    def cached_bytes(self) -> int:
        return 1000 + self.blocks * (100 + 70 * len(self._shape))

    def run(self, addresses: Sequence[int], work_area: int, first: int, end: int) -> None:
        whole_source, whole_target = (self._array(addresses, view) for view in self._views)
        for window in self._windows[first:end]:
            source = whole_source[(*window[: self._axis], slice(None), *window[self._axis + 1 :])]
            taken = target = whole_target[window]
            if self._in_place or not source.flags.c_contiguous:
                spare = self._in_work_area(work_area, source)
                spare[...], source = source, spare
            if not target.flags.c_contiguous:
                taken = self._in_work_area(work_area + self.work_bytes // 2, target)
            # In its default mode, `take` fills a buffer of its own first.
            source.take(self._indices[window[self._axis]], self._axis, taken, mode="wrap")
            if taken is not target:
                target[...] = taken

    def _array(self, addresses: Sequence[int], view: View) -> HostArray:
        start = addresses[view.operand] + view.offset - FIRST_ADDRESS
        return np.ndarray(self._shape, self._dtype, ADDRESS_SPACE, start, view.strides)

    def _in_work_area(self, address: int, like: HostArray) -> HostArray:
        return np.ndarray(like.shape, like.dtype, ADDRESS_SPACE, address - FIRST_ADDRESS)
