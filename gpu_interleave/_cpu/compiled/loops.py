"""Running a grid in compiled code: choosing its loops, and packing its records (`records.py`)."""

import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from math import prod
from operator import itemgetter

import numpy as np

from ..._common.layouts import address_of, ceil_div
from ..._moves.moves import Move
from ..grids import STEP_DTYPE, BlockGrid, Sizes, Step, straighten
from . import compiler, microtiles, transposes
from .records import CallHeader, CursorHeader, GridHeader, JobHeader, RunHeader

# Measured on an EPYC: in place, slabs of 4 KiB are 1.6 times as fast as those of 16 KiB or more,
# since one is written back while the next is still being fetched. Wide units are transposed
# about 1.15 times as fast in blocks of 128 KiB as in those of 32 KiB.
SIZES = Sizes(
    block=512 << 10,
    straight_block=4 << 20,
    panel=1 << 20,
    wide_unit_block=128 << 10,
    slab=4 << 10,
    short_line=256 << 10,
    super_element=2 << 10,
)
# With units this wide, moving the ways one after another is just as fast as weaving them.
_SEPARATE_WAYS_BYTES = 1024
_WORD_BYTES = 8


class FittedGrid:
    """A grid whose moves have been given microtiles. `forms` are the loops that it needs."""

    def __init__(self, grid: BlockGrid, streaming: bool) -> None:
        self.grid, (moves, step_table, _, is_transpose) = grid, grid.work
        groups = [[*_split_for_microtiles(move)] for move in moves]
        self.moves = []
        work_area = len(grid.cursors) - 1
        prefetching: set[int] = set()
        if step_table is not None:
            prefetching.update(
                step_table["move"][step_table["prefetch_cursor"] != work_area].tolist()
            )
        for number, group in enumerate(groups):
            for move in group:
                is_streamed = streaming and move.targets[0].operand != work_area
                self.moves.append(
                    transposes.fit_transpose(move, is_streamed, work_area)
                    if is_transpose
                    else microtiles.fit_microtile(move, is_streamed, number in prefetching)
                )
        self.forms = {move.form for move in self.moves}
        if step_table is None:
            self.step_table = np.array([Step(k) for k in range(len(self.moves))], STEP_DTYPE)
            return
        # A move with many ways was split into groups, so each of its steps becomes one step for
        # each group.
        sizes = np.array([len(group) for group in groups])
        repeats = sizes[step_table["move"]]
        self.step_table = np.repeat(step_table, repeats)
        group_in_move = np.arange(repeats.sum()) - np.repeat(repeats.cumsum() - repeats, repeats)
        self.step_table["move"] = (sizes.cumsum() - sizes)[self.step_table["move"]] + group_in_move

    def cached_bytes(self) -> int:
        runs = sum([3 + len(move.runs) for move in self.moves])
        return 1000 + 200 * len(self.grid.cursors) + 600 * runs + 2 * self.step_table.nbytes


def _split_for_microtiles(move: Move) -> Iterator[Move]:
    """Split a move's ways into groups of equal size, each few enough for one microtile."""
    move = straighten(move)
    if move.unit >= _SEPARATE_WAYS_BYTES:
        return move.split_ways(1)
    return move.split_ways(ceil_div(move.ways, ceil_div(move.ways, microtiles.MOST_RUNS)))


class CompiledLoop:
    """A grid that is ready to run. Constructing one compiles any loops that are missing."""

    def __init__(self, fitted: FittedGrid) -> None:
        grid = fitted.grid
        self.blocks, self.nbytes = prod(grid.counts), grid.nbytes
        self.work_bytes = grid.work.work_bytes
        jobs = [*map(_job_words, fitted.moves)]
        # The grid's record holds the raw addresses of these two arrays.
        self._jobs, self._steps = np.array([*chain(*jobs)], np.int64), fitted.step_table.copy()
        job_starts = np.array([*accumulate(map(len, jobs), initial=0)]) * _WORD_BYTES
        self._steps["move"] = address_of(self._jobs) + job_starts[self._steps["move"]]
        header = GridHeader(
            cursor_count=len(grid.cursors),
            rank=len(grid.counts),
            step_count=len(self._steps),
            steps_address=address_of(self._steps),
            blocks_in_repetition=prod(grid.counts[1:]),
        )
        # A call passes only the addresses that this grid uses, as a schedule may have thousands of
        # operands.
        operands: list[int] = []
        cursors: list[int] = []
        for first, strides, step in grid.cursors[:-1]:
            cursors += (
                *CursorHeader(first_address=len(operands), has_several=1 if step else 0),
                *strides,
            )
            operands += range(first, first + step * grid.counts[0], step) if step else [first]
        # The extra 0 makes sure that it returns a tuple.
        self._own_addresses = itemgetter(*operands, 0)
        self._call = struct.Struct(f"{len(CallHeader._fields) + len(operands) + 1}q")
        self._record = np.array([*header, *grid.counts, *cursors], np.int64).tobytes()
        self._driver = compiler.driver()

    def cached_bytes(self) -> int:
        return (
            1000 + self._jobs.nbytes + self._steps.nbytes + len(self._record) + 6 * self._call.size
        )

    def run(self, addresses: Sequence[int], work_area: int, first: int, end: int) -> None:
        own = self._own_addresses(addresses)
        self._driver(self._record, self._call.pack(work_area, first, end, *own))


def _job_words(move: microtiles.FittedMove) -> list[int]:
    words = [*JobHeader(loop_address=compiler.loop_address(move.form)), *chain(*move.axes)]
    for run in move.runs:
        words += *RunHeader(cursor=run.operand, offset=run.offset), *run.strides
    return words
