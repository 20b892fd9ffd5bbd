"""Grids as records for compiled code (`records.py`), and the call into it."""

import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from math import prod
from operator import itemgetter

import numpy as np

from ..._addresses import address_of
from ..._integers import ceil_div
from ..._plan.moves import Move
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
# Units this wide lose nothing if the ways are moved one after another.
_SEPARATE_WAYS_BYTES = 1024
_WORD_BYTES = 8


class FittedGrid:
    """A grid with a microtile for each move, so that it is known which loops it needs."""

    def __init__(self, grid: BlockGrid, streaming: bool) -> None:
        self.grid, (moves, schedule, _, is_transpose) = grid, grid.work
        groups = [[*_split_for_microtiles(move)] for move in moves]
        self.moves = []
        work_area = len(grid.cursors) - 1
        prefetching: set[int] = set()
        if schedule is not None:
            prefetching.update(schedule["move"][schedule["prefetch_cursor"] != work_area].tolist())
        for number, group in enumerate(groups):
            for move in group:
                is_streamed = streaming and move.targets[0].operand != work_area
                self.moves.append(
                    transposes.fit_transpose(move, is_streamed, work_area)
                    if is_transpose
                    else microtiles.fit_microtile(move, is_streamed, number in prefetching)
                )
        self.forms = {move.form for move in self.moves}
        if schedule is None:
            self.schedule = np.array([Step(k) for k in range(len(self.moves))], STEP_DTYPE)
            return
        # Each step becomes one for every group of its move's ways.
        sizes = np.array([len(group) for group in groups])
        repeats = sizes[schedule["move"]]
        self.schedule = np.repeat(schedule, repeats)
        group_in_move = np.arange(repeats.sum()) - np.repeat(repeats.cumsum() - repeats, repeats)
        self.schedule["move"] = (sizes.cumsum() - sizes)[self.schedule["move"]] + group_in_move

    def cached_bytes(self) -> int:
        runs = sum([3 + len(move.runs) for move in self.moves])
        return 1000 + 200 * len(self.grid.cursors) + 600 * runs + 2 * self.schedule.nbytes


def _split_for_microtiles(move: Move) -> Iterator[Move]:
    """Split a move's ways into groups of equal size, each few enough for one microtile."""
    move = straighten(move)
    if move.unit >= _SEPARATE_WAYS_BYTES:
        return move.split_ways(1)
    return move.split_ways(ceil_div(move.ways, ceil_div(move.ways, microtiles.MOST_RUNS)))


class CompiledLoop:
    def __init__(self, fitted: FittedGrid) -> None:
        grid = fitted.grid
        self.blocks, self.nbytes = prod(grid.counts), grid.nbytes
        self.work_bytes = grid.work.work_bytes
        jobs = [*map(_job_words, fitted.moves)]
        # The grid's record holds the raw addresses of these two arrays.
        self._jobs, self._steps = np.array([*chain(*jobs)], np.int64), fitted.schedule.copy()
        job_starts = np.array([*accumulate(map(len, jobs), initial=0)]) * _WORD_BYTES
        self._steps["move"] = address_of(self._jobs) + job_starts[self._steps["move"]]
        header = GridHeader(
            cursor_count=len(grid.cursors),
            rank=len(grid.counts),
            step_count=len(self._steps),
            steps_address=address_of(self._steps),
            blocks_in_repetition=prod(grid.counts[1:]),
        )
        # A call passes the addresses of this grid's operands alone, as a plan may have thousands.
        operands: list[int] = []
        cursors: list[int] = []
        for first, strides, step in grid.cursors[:-1]:
            cursors += (
                *CursorHeader(first_address=len(operands), has_several=1 if step else 0),
                *strides,
            )
            operands += range(first, first + step * grid.counts[0], step) if step else [first]
        self._own_addresses = itemgetter(*operands, 0)  # which gives a tuple only for two or more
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
