"""The IR of the general loop, `loop(job, cursors, step)`, and of the driver that calls it.

The loop is a nest whose body is one microtile: vector loads, shuffles and stores.

On each axis, the last microtile steps back so that it ends where the axis does. It repeats a little
work, but no scalar tail is needed. Only the width of the vectors and the fence depend on the
processor.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from math import gcd
from typing import NamedTuple

from ..grids import CACHE_LINE, Step
from . import microtiles
from .builder import (
    I64,
    INTO_L1,
    INTO_L2,
    Builder,
    Processor,
    RecordReader,
    Value,
    function_type,
    i64,
)
from .microtiles import LoopAxis, LoopForm, Microtile
from .records import CallHeader, CursorHeader, GridHeader, JobHeader, RunHeader
from .shuffles import Lanes, stored_vectors, vectors_of_run

# How far ahead a loop with non-temporal stores prefetches a single source. This was measured to be
# 1.1 times as fast. With several sources, so long a distance is slower than not prefetching.
_PREFETCH_BYTES = 4096
# With up to this many non-temporal runs, each is aligned separately, which costs loading the source
# again for each.
_MOST_SEPARATE_STORES = 4


class _RunPointer(NamedTuple):
    start: Value
    strides: Sequence[Value]  # One for each loop. It is a Python int if the form fixes it.
    nbytes: int


class _PlacedTile(NamedTuple):
    tile: Microtile
    loads: list[_RunPointer]
    stores: list[_RunPointer]


def loop_module(form: LoopForm, processor: Processor) -> str:
    return _LoopWriter(form, processor).write()


class _LoopWriter:
    def __init__(self, form: LoopForm, processor: Processor) -> None:
        self.b = b = Builder(pointers=3)
        self.form, self.processor = form, processor
        runs = [
            lanes for tile in form.microtiles for lanes in (*tile.loads, *map(len, tile.stores))
        ]
        vector_bytes = processor.vector_bytes(form.lane_bytes, max(runs) * form.lane_bytes)
        self.lanes = Lanes(form.lane_bytes, vector_bytes // form.lane_bytes)
        job, self.cursors, step = b.function.args
        self.job, self.step = RecordReader(b, job), RecordReader(b, step).record(Step)
        self.next_prefetch = b.stack_words(1)

    def write(self) -> str:
        b, step = self.b, self.step
        first_prefetch = b.add(b.read(self.cursors, step.prefetch_cursor), step.prefetch_offset)
        b.write(first_prefetch, self.next_prefetch)
        self.job.record(JobHeader)
        *outer, inner = [self.job.record(LoopAxis) for _ in range(self.form.depth)]
        placed_tiles = [self._read_runs(tile) for tile in self.form.microtiles]
        with ExitStack() as nest:
            indices = []
            for length, size in outer:
                index = nest.enter_context(b.for_range(0, length, size))
                indices.append(b.minimum(index, b.sub(length, size)))
            for tile, loads, stores in placed_tiles:
                loads, stores = (
                    [self._advance(x, indices) for x in runs] for runs in (loads, stores)
                )
                self._row(_PlacedTile(tile, loads, stores), inner.length)
        if self.form.streaming_alignment:
            b.fence_streamed_stores(self.processor)
        return b.finish()

    def _read_runs(self, tile: Microtile) -> _PlacedTile:
        b, form, runs = self.b, self.form, []
        for number, lanes in enumerate([*tile.loads, *map(len, tile.stores)]):
            header, strides = self.job.record(RunHeader), self.job.words(form.depth)
            shift = self.step.source_offset if number < len(tile.loads) else self.step.target_offset
            start = b.byte_at(
                b.to_pointer(b.read(self.cursors, header.cursor)), b.add(header.offset, shift)
            )
            if tile.continues[number]:
                strides[-1] = lanes * form.lane_bytes // form.inner_step
            runs.append(_RunPointer(start, strides, lanes * form.lane_bytes))
        return _PlacedTile(tile, runs[: len(tile.loads)], runs[len(tile.loads) :])

    def _advance(self, run: _RunPointer, indices: Sequence[Value]) -> _RunPointer:
        """Advance a run to `indices` of the outermost loops that it still has strides for."""
        start = run.start
        for index, stride in zip(indices, run.strides):
            start = self.b.byte_at(start, self.b.mul(index, i64(stride)))
        return _RunPointer(start, run.strides[len(indices) :], run.nbytes)

    def _row(self, placed: _PlacedTile, length: Value) -> None:
        """Emit the innermost loop. Its counter starts before the row, to align the stores."""
        b, size = self.b, self.form.inner_step
        groups = self._split_stores(placed)
        leads = [self._aligning_start(group.stores[0], length) for group in groups]
        stop = b.sub(length, i64(leads[0] if len(groups) == 1 else 1 - size))
        with b.for_range(0, stop, size) as counter:
            if self.form.prefetches:
                self._prefetch_for_later_step(placed.tile.stored_lanes * self.form.lane_bytes)
            for (tile, loads, stores), lead in zip(groups, leads):
                index = b.maximum(b.add(counter, i64(lead)), 0)
                index = b.minimum(index, b.sub(length, i64(size)))
                loaded = self._load(tile, [self._advance(run, [index]).start for run in loads])
                targets = [self._advance(run, [index]).start for run in stores]
                stored = stored_vectors(b, tile, loaded, self.lanes)
                for start, taken, vectors in zip(targets, tile.stores, stored):
                    self._store(start, len(taken), vectors)

    def _split_stores(self, placed: _PlacedTile) -> list[_PlacedTile]:
        """Split a microtile into one for each stored run, if those must be aligned separately."""
        tile, loads, stores = placed
        if self.form.streaming_alignment < CACHE_LINE or len(stores) > _MOST_SEPARATE_STORES:
            return [placed]
        not_prefetched = (False,) * len(loads)  # Only the first of them prefetches.
        return [
            _PlacedTile(
                tile._replace(stores=(taken,), continues=not_prefetched if k else tile.continues),
                loads,
                [run],
            )
            for k, (taken, run) in enumerate(zip(tile.stores, stores))
        ]

    def _aligning_start(self, run: _RunPointer, length: Value) -> Value:
        """A first index, at most 0, from which each step begins a cache line of `run`."""
        b, stride = self.b, run.strides[-1]
        if (
            self.form.streaming_alignment == 16
            or not isinstance(stride, int)
            or run.nbytes % CACHE_LINE
        ):
            return 0
        # Solve start - back * stride = 0, modulo a cache line.
        common = gcd(stride, CACHE_LINE)
        modulus = CACHE_LINE // common
        start = b.udiv(b.ptrtoint(run.start, I64), i64(common))
        back = b.and_(b.mul(start, i64(pow(stride // common, -1, modulus))), i64(modulus - 1))
        too_short = b.less(length, microtiles.LEAST_MICROTILES_TO_ALIGN * self.form.inner_step)
        return b.select(too_short, i64(0), b.neg(back))

    def _load(self, tile: Microtile, starts: Sequence[Value]) -> list[Value]:
        b, lane_bytes, vectors = self.b, self.form.lane_bytes, []
        for start, lanes, continues in zip(starts, tile.loads, tile.continues):
            for first, width in vectors_of_run(lanes, self.lanes.in_vector):
                pointer = b.byte_at(start, first * lane_bytes)
                vectors.append(b.load(pointer, typ=self.lanes.vector_type(width), align=1))
            if continues and self.form.streaming_alignment:
                ahead = max(4 * CACHE_LINE, _PREFETCH_BYTES // len(tile.loads) ** 2)
                for offset in range(0, lanes * lane_bytes, CACHE_LINE):
                    b.prefetch(b.byte_at(start, ahead + offset), INTO_L1)
        return vectors

    def _store(self, start: Value, lanes: int, vectors: Sequence[Value]) -> None:
        b, alignment = self.b, self.form.streaming_alignment
        offsets = [
            x.first * self.form.lane_bytes for x in vectors_of_run(lanes, self.lanes.in_vector)
        ]
        stores = [(vector, b.byte_at(start, offset)) for vector, offset in zip(vectors, offsets)]
        if not alignment:
            for vector, pointer in stores:
                b.store(vector, pointer, align=1)
            return
        misalignment = b.and_(b.ptrtoint(start, I64), i64(alignment - 1))
        with b.if_else(b.icmp_unsigned("==", misalignment, i64(0))) as (aligned, misaligned):
            with aligned:
                known = min(alignment, self.lanes.in_vector * self.form.lane_bytes)
                for vector, pointer in stores:
                    b.stream(vector, pointer, known)
            with misaligned:
                for vector, pointer in stores:
                    b.store(vector, pointer, align=1)

    def _prefetch_for_later_step(self, tile_bytes: int) -> None:
        """Prefetch what a later step reads. This makes cycles of 8 KiB elements twice as fast."""
        b, shift = self.b, self.step.prefetch_shift
        address = b.read(self.next_prefetch)
        for offset in range(0, tile_bytes, CACHE_LINE):
            b.prefetch(b.to_pointer(b.add(address, b.lshr(i64(offset), shift))), INTO_L2)
        b.write(b.add(address, b.lshr(i64(tile_bytes), shift)), self.next_prefetch)


# --- The driver -----------------------------------------------------------------------------------


def driver_module() -> str:
    """The IR of `run(grid, call)`, which Python calls. It runs every step on a range of blocks."""
    b = Builder(pointers=2)
    grid_reader, call_reader = (RecordReader(b, pointer) for pointer in b.function.args)
    grid, call = grid_reader.record(GridHeader), call_reader.record(CallHeader)
    counts, operands = grid_reader.rest(), call_reader.rest()
    cursor_records = b.word_at(counts, grid.rank)
    words_per_cursor = b.add(grid.rank, i64(len(CursorHeader._fields)))

    def read_cursor(cursor: Value) -> tuple[CursorHeader, Value]:
        """Read a cursor's header, and a pointer to its strides."""
        reader = RecordReader(b, b.word_at(cursor_records, b.mul(cursor, words_per_cursor)))
        return reader.record(CursorHeader), reader.rest()

    cursors, block_left = b.stack_words(grid.cursor_count), b.stack_words(1)
    # The last cursor is the work area, which does not move.
    moving = b.sub(grid.cursor_count, i64(1))
    b.write(call.work_area, cursors, moving)
    with b.for_range(call.first_block, call.end_block) as block:
        repetition = b.udiv(block, grid.blocks_in_repetition)
        with b.for_range(0, moving) as cursor:
            header, _ = read_cursor(cursor)
            place = b.add(header.first_address, b.mul(repetition, header.has_several))
            b.write(b.read(operands, place), cursors, cursor)
        # Take the block's number apart, from the innermost axis out.
        b.write(block, block_left)
        with b.for_range(0, grid.rank) as axes_done:
            axis = b.sub(b.sub(grid.rank, axes_done), i64(1))
            count, left = b.read(counts, axis), b.read(block_left)
            index = b.urem(left, count)
            b.write(b.udiv(left, count), block_left)
            with b.for_range(0, moving) as cursor:
                distance = b.mul(index, b.read(read_cursor(cursor)[1], axis))
                b.write(b.add(b.read(cursors, cursor), distance), cursors, cursor)

        with b.for_range(0, grid.step_count) as number:
            step = b.word_at(
                b.to_pointer(grid.steps_address), b.mul(number, i64(len(Step._fields)))
            )
            job = b.to_pointer(b.read(step, Step._fields.index("move")))
            loop_address = RecordReader(b, job).record(JobHeader).loop_address
            b.call(b.inttoptr(loop_address, function_type(3).as_pointer()), [job, cursors, step])
    return b.finish()
