"""The IR of one loop, `loop(job, cursors, step)`: vector loads, shuffles and stores, in a nest.

Every loop's last microtile steps back to end with its axis, so there is no scalar tail. Only the
width of the vectors, and the fence, are chosen for a processor.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from math import gcd
from typing import NamedTuple

from ..grids import CACHE_LINE, Step
from . import microtiles, permute_ir
from .builder import I64, INTO_L1, INTO_L2, Builder, Processor, RecordReader, Value, i64
from .microtiles import LoopAxis, LoopForm, Microtile
from .permute_ir import Lanes
from .records import JobHeader, RunHeader
from .shuffles import vectors_of_run

# How far ahead a streaming loop prefetches a lone source. Measured: 1.1 times as fast. With several
# sources, that far is slower than not prefetching.
_PREFETCH_BYTES = 4096
# Up to so many non-temporal runs are each aligned by themselves, at the price of loading again.
_MOST_SEPARATE_STORES = 4


class _Run(NamedTuple):
    start: Value
    strides: Sequence[Value]  # for each loop; a Python int where the form fixes it
    nbytes: int


class _PlacedTile(NamedTuple):
    tile: Microtile
    loads: list[_Run]
    stores: list[_Run]


def module(form: LoopForm, processor: Processor) -> str:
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
            runs.append(_Run(start, strides, lanes * form.lane_bytes))
        return _PlacedTile(tile, runs[: len(tile.loads)], runs[len(tile.loads) :])

    def _advance(self, run: _Run, indices: Sequence[Value]) -> _Run:
        """The run at these indices of its outermost remaining loops."""
        start = run.start
        for index, stride in zip(indices, run.strides):
            start = self.b.byte_at(start, self.b.mul(index, i64(stride)))
        return _Run(start, run.strides[len(indices) :], run.nbytes)

    def _row(self, placed: _PlacedTile, length: Value) -> None:
        """The innermost loop. It starts before the row, so that whole steps align the stores."""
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
                stored = permute_ir.stored_vectors(b, tile, loaded, self.lanes)
                for start, taken, vectors in zip(targets, tile.stores, stored):
                    self._store(start, len(taken), vectors)

    def _split_stores(self, placed: _PlacedTile) -> list[_PlacedTile]:
        """The microtile; or one for each of a few non-temporal runs, to align each by itself."""
        tile, loads, stores = placed
        if self.form.streaming_alignment < CACHE_LINE or len(stores) > _MOST_SEPARATE_STORES:
            return [placed]
        not_prefetched = (False,) * len(loads)  # the first has done that
        return [
            _PlacedTile(
                tile._replace(stores=(taken,), continues=not_prefetched if k else tile.continues),
                loads,
                [run],
            )
            for k, (taken, run) in enumerate(zip(tile.stores, stores))
        ]

    def _aligning_start(self, run: _Run, length: Value) -> Value:
        """An index, at most 0, from which whole steps put `run` on cache lines, if any can."""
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
        """Prefetch what a later step reads. Measured: it makes cycles of 8 KiB twice as fast."""
        b, shift = self.b, self.step.prefetch_shift
        address = b.read(self.next_prefetch)
        for offset in range(0, tile_bytes, CACHE_LINE):
            b.prefetch(b.to_pointer(b.add(address, b.lshr(i64(offset), shift))), INTO_L2)
        b.write(b.add(address, b.lshr(i64(tile_bytes), shift)), self.next_prefetch)
