"""Moves in plain NumPy: a list of assignments, worked out once and replayed for every block.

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

from .. import _cache
from .._addresses import ADDRESS_SPACE, FIRST_ADDRESS, address_of
from .._layouts import byte_bounds, dense_strides
from .._plan.moves import View
from .._plan.staging import align_scratch
from .._types import DType, HostArray, Shape, Steps
from .assignments import Assignment, assignments_of
from .grids import BlockGrid, Loop, Sizes, straighten

# Each way makes a pass over the woven side, so a block should stay in cache; but threads hand
# over the GIL between passes. On two EPYC cores, 2 MiB is 1.1 to 1.7 times as fast as 512 KiB.
SIZES = Sizes(
    block=2 << 20,
    straight_block=2 << 20,
    panel=256 << 10,
    wide_unit_block=2 << 20,
    slab=1 << 20,
    short_line=4 << 20,
    super_element=64 << 10,
)
# Steps of a schedule go together up to so many bytes, if that is at least so many of them.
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
        moves, schedule, used_bytes, _ = grid.work
        self.blocks, self.nbytes, self._cursors = prod(grid.counts), grid.nbytes, grid.cursors[:-1]
        self._axes = [*zip(dense_strides(grid.counts, 1), grid.counts)]
        # The work area past what the moves use is spare. It comes after the grid's own cursors.
        self._spare_start, spare = align_scratch(used_bytes), View(len(grid.cursors), 0, ())
        self._moves = [assignments_of(straighten(move), spare) for move in moves]
        spare_bytes = max(
            [_end_in(spare.operand, x) for own in self._moves for x in own], default=0
        )
        self.work_bytes = self._spare_start + spare_bytes
        self._is_scheduled = schedule is not None
        if schedule is None:
            self._batches = [_Batch(move, 0, 0) for move in range(len(moves))]
        else:
            self._batches = [*_batches_of(schedule, [*map(_steps_in_batch, self._moves)])]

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
        """This loop's assignments, if it is one block with no schedule; otherwise None.

        Its plan's operands are numbered from `first_operand` on, and the work area is -1.
        """
        if self.blocks > 1 or self._is_scheduled:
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


def join(loops: Sequence[tuple[Loop, slice]], work_bytes: int) -> tuple[Steps, bool] | None:
    """Join small NumPy loops into one list of assignments, for a replay; or return None.

    Each loop comes with its slice of the addresses. Also return whether all the writing is one call
    of C code: `any` and `starmap` run no bytecode between assignments, and so no signal handler.
    """
    assignments: list[_FlatAssignment] = []
    for loop, own in loops:
        if not isinstance(loop, NumPyLoop) or (flat := loop.flatten(own.start)) is None:
            return None
        assignments += flat
    _cache.charge(300 * len(assignments))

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
    """The offset past the last byte of an operand that an assignment writes."""
    if x.target.operand != operand:
        return 0
    return x.target.offset + byte_bounds(x.shape, x.target.strides, x.target_dtype.itemsize)[1]


def _steps_in_batch(assignments: Sequence[Assignment]) -> int:
    """How many steps of a move may go together. Only those of one plain assignment can."""
    x, *others = assignments
    if others or x.write is not setitem:
        return 1
    return _BATCH_BYTES // (prod(x.shape) * x.target_dtype.itemsize)


def _batches_of(schedule: NDArray[np.void], most_steps: Sequence[int]) -> Iterator[_Batch]:
    """Gather consecutive steps of one move. One by one, Python would take longer than they do."""
    starts = np.flatnonzero(np.diff(schedule["move"], prepend=-1))  # none, if nothing moves
    for start, end in pairwise([*starts.tolist(), len(schedule)]):
        steps = schedule[start:end]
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
    spare = len(places) - 1  # which no step shifts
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
    """Read at every offset, and then write at every offset."""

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
