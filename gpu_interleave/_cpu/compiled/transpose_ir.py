"""The IR of the loop that transposes a matrix in one pass, a tile at a time along each band.

    source rows of a band     the staged tile       what is kept of each target row
    ....|a b c d|....         |a b c d|             | first 64 | previous 64 | a e i m |
    ....|e f g h|....   ->    |e f g h|      ->     | first 64 | previous 64 | b f j n |
    ....|i j k l|....         |i j k l|             ...               |<- a line ->|
    ....|m n o p|....         |m n o p|

A tile is first copied to the work area, so that each cache line of the source is read at once:
rows whose pitch is a power of two would evict each other before a second visit. An exchange is
done on the way. The tile is then transposed in registers.

If the result fits the cache, the tile's rows go straight to the target. Otherwise each is kept in
the work area, after the previous 64 bytes of the same target row. However the row is aligned, those
bytes then hold whole cache lines, which are written with non-temporal stores. The line that two
adjacent rows share is stored last, from the end of one and the first 64 bytes of the next. So no
cache line of the target is ever read.

The last band and the last tile of each band step back, to end where the matrix does.
"""

from collections.abc import Sequence

from ..grids import CACHE_LINE
from .builder import I64, INTO_L1, INTO_L2, Builder, Processor, RecordReader, Value, i64
from .microtiles import LoopAxis
from .records import JobHeader, RunHeader
from .shuffles import Lanes, exchanged_vectors
from .transposes import LANE_BYTES, TransposeForm

# The offsets of the three parts of the buffer that is kept for each target row.
_FIRST, _PREVIOUS, _LATEST = 0, CACHE_LINE, 2 * CACHE_LINE

_PREFETCH_BYTES = 256  # This is the distance along each source row.


def transpose_module(form: TransposeForm, processor: Processor) -> str:
    return _TransposeWriter(form, processor).write()


class _TransposeWriter:
    def __init__(self, form: TransposeForm, processor: Processor) -> None:
        self.b = b = Builder(pointers=3)
        self.form, self.processor = form, processor
        self.vector_bytes = processor.vector_bytes(LANE_BYTES, CACHE_LINE)
        self.lanes = Lanes(form.unit, self.vector_bytes // form.unit)
        # The number of target rows in a tile, for each member.
        self.tile_rows = form.read_bytes // form.unit

        job, cursors = RecordReader(b, b.function.args[0]), b.function.args[1]
        job.record(JobHeader)
        self.source_rows, self.target_rows = job.record(LoopAxis), job.record(LoopAxis)
        self.staged = b.to_pointer(b.read(cursors, job.record(RunHeader).cursor))
        self.kept = b.byte_at(self.staged, form.target_members * form.tile_bytes)
        self.target = b.to_pointer(b.read(cursors, job.record(RunHeader).cursor))
        self.target_step, self.target_pitch = job.words(2)
        self.member_offsets = job.rest()
        job.words(form.target_members)
        self.source = b.to_pointer(b.read(cursors, job.record(RunHeader).cursor))
        (self.source_pitch,) = job.words(1)
        self.row_offsets = job.rest()

    def write(self) -> str:
        b, form = self.b, self.form
        rows, band_rows = self.source_rows
        last_band = b.sub(rows, band_rows)
        with b.for_range(0, rows, band_rows) as unclamped:
            band = b.minimum(unclamped, last_band)
            following = b.minimum(b.add(band, band_rows), last_band)
            source = b.byte_at(self.source, b.mul(band, self.source_pitch))
            done, advance = (b.mul(x, self.target_step) for x in (band, b.sub(following, band)))
            with b.for_range(0, self.target_rows.length, self.tile_rows) as tile:
                first = self._first_row(tile)
                self._stage(b.byte_at(source, b.mul(first, i64(form.unit))), self._ahead(first))
                with b.for_range(0, form.target_members) as member:
                    target = b.byte_at(self._target_row(first, member), done)
                    if form.streaming:
                        self._stream(member, self._kept_row(tile, member), target, done, advance)
                    else:
                        self._transpose(member, target, self.target_pitch)
        if form.streaming:
            self._store_ends(b.mul(rows, self.target_step))
            b.fence_streamed_stores(self.processor)
        return b.finish()

    def _first_row(self, tile: Value) -> Value:
        return self.b.minimum(tile, self.b.sub(self.target_rows.length, i64(self.tile_rows)))

    def _target_row(self, row: Value, member: Value) -> Value:
        b = self.b
        offset = b.add(b.mul(row, self.target_pitch), b.read(self.member_offsets, member))
        return b.byte_at(self.target, offset)

    def _kept_row(self, row: Value, member: Value) -> Value:
        """The buffer for a target row. Rows count as if the last tile had not stepped back."""
        b = self.b
        number = b.add(b.mul(row, i64(self.form.target_members)), i64(member))
        return b.byte_at(self.kept, b.mul(number, i64(self.form.kept_bytes)))

    def _ahead(self, first: Value) -> Value:
        """The distance from this tile to one that is read soon, in this band or the next."""
        b, unit = self.b, i64(self.form.unit)
        row_bytes = b.mul(self.target_rows.length, unit)
        ahead = b.minimum(_PREFETCH_BYTES, row_bytes)
        to_next_band = b.sub(b.mul(self.source_rows.step, self.source_pitch), row_bytes)
        is_in_band = b.less(b.add(b.mul(first, unit), ahead), row_bytes)
        return b.select(is_in_band, ahead, b.add(ahead, to_next_band))

    def _stage(self, source: Value, ahead: Value) -> None:
        """Copy a tile to the work area, and prefetch the one `ahead` bytes on."""
        b, form = self.b, self.form
        locality = INTO_L2 if form.streaming else INTO_L1
        with b.for_range(0, form.written_bytes // form.unit, 4) as four:
            for row in [b.add(four, i64(k)) for k in range(4)]:
                offsets = b.word_at(self.row_offsets, b.mul(row, i64(form.source_members)))
                members = []
                for member in range(form.source_members):
                    start = b.byte_at(source, b.read(offsets, member))
                    members.append([self._load(start, form.read_bytes)])
                    for line in range(0, form.read_bytes, CACHE_LINE):
                        b.prefetch(b.byte_at(start, b.add(ahead, i64(line))), locality)
                if form.exchange:
                    members = exchanged_vectors(b, form.exchange, members)
                staged = b.byte_at(self.staged, b.mul(row, i64(form.read_bytes)))
                for member, (vector,) in enumerate(members):
                    b.store(vector, b.byte_at(staged, member * form.tile_bytes), align=LANE_BYTES)

    def _stream(self, member: Value, kept: Value, to: Value, done: Value, advance: Value) -> None:
        """Transpose a staged tile into its rows' buffers, and flush each of them."""
        b, pitch = self.b, i64(self.form.target_members * self.form.kept_bytes)
        self._transpose(member, b.byte_at(kept, _LATEST), pitch)
        with b.for_range(0, self.tile_rows) as row:
            target = b.byte_at(to, b.mul(row, self.target_pitch))
            self._flush(b.byte_at(kept, b.mul(row, pitch)), target, done, advance)

    def _transpose(self, member: Value, target: Value, pitch: Value) -> None:
        """Write a staged tile's columns as rows, `pitch` bytes apart."""
        b, form = self.b, self.form
        side = LANE_BYTES // form.unit
        with (
            b.for_range(0, form.read_bytes // LANE_BYTES) as lane,
            b.for_range(0, form.written_bytes, self.vector_bytes) as start,
        ):
            above = b.mul(start, i64(form.read_bytes // form.unit))
            above = b.add(above, b.mul(member, i64(form.tile_bytes)))
            staged = b.byte_at(self.staged, b.add(above, b.mul(lane, i64(LANE_BYTES))))
            rows = b.byte_at(target, b.add(b.mul(b.mul(lane, i64(side)), pitch), start))
            # Each lane is loaded by itself and holds a square, so no shuffle crosses a lane.
            tops = range(0, self.vector_bytes // form.unit, side)
            vectors = [
                self._join([b.byte_at(staged, (top + k) * form.read_bytes) for top in tops])
                for k in range(side)
            ]
            for k, vector in enumerate(self._transpose_squares(vectors)):
                b.store(vector, b.byte_at(rows, b.mul(i64(k), pitch)), align=1)

    def _join(self, lanes: Sequence[Value]) -> Value:
        """Load a vector whose lanes lie at these addresses."""
        if len(lanes) == 1:
            return self._load(lanes[0], LANE_BYTES)
        low, high = self._join(lanes[: len(lanes) // 2]), self._join(lanes[len(lanes) // 2 :])
        return self.b.shuffle(low, high, range(2 * low.type.count))

    def _transpose_squares(self, vectors: list[Value]) -> list[Value]:
        """Weaving the first half of the rows with the second, log2(side) times, transposes them."""
        side, count = len(vectors), self.lanes.in_vector
        weaves = [
            [k // side * side + half + k % side // 2 + k % 2 * count for k in range(count)]
            for half in (0, side // 2)
        ]
        for _ in range(side.bit_length() - 1):
            pairs = zip(vectors, vectors[side // 2 :])
            vectors = [self.b.shuffle(*pair, mask) for pair in pairs for mask in weaves]
        return vectors

    def _flush(self, kept: Value, to: Value, done: Value, advance: Value) -> None:
        """Store the whole lines that end within a row's latest bytes, which belong at `to`.

        The row had `done` bytes before these, and its next ones start `advance` bytes after them.
        """
        b, past = self.b, self._past_line(to)
        # Otherwise the line starts before the row does.
        with b.if_then(b.icmp_signed("<=", past, done)):
            self._stream_line(b.byte_at(kept, _LATEST), to, past)
        for start in range(CACHE_LINE, self.form.written_bytes, CACHE_LINE):
            self._stream_line(b.byte_at(kept, _LATEST + start), b.byte_at(to, start), past)
        with b.if_then(b.less(done, 1)):
            self._copy_line(b.byte_at(kept, _LATEST), b.byte_at(kept, _FIRST))
        previous = b.byte_at(kept, _PREVIOUS)
        self._copy_line(b.byte_at(previous, advance), previous)

    def _store_ends(self, row_bytes: Value) -> None:
        """Store the first and last cache line of each row.

        A line that two rows share is non-temporal.
        """
        b, members, side = self.b, i64(self.form.target_members), i64(self.tile_rows)
        tiles = b.udiv(b.add(self.target_rows.length, i64(self.tile_rows - 1)), side)
        count = b.mul(b.mul(tiles, side), members)

        def start_of(number: Value) -> Value:
            row = b.udiv(number, members)
            in_tile = b.urem(row, side)
            row = b.add(self._first_row(b.sub(row, in_tile)), in_tile)
            return self._target_row(row, b.urem(number, members))

        def kept(number: Value) -> Value:
            return self._kept_row(i64(0), number)

        def store_start(number: Value) -> None:
            self._copy_line(kept(number), start_of(number))

        def store_end(number: Value) -> None:
            end = b.byte_at(start_of(number), row_bytes)
            last_bytes = b.byte_at(kept(number), self.form.kept_bytes - CACHE_LINE)
            self._copy_line(last_bytes, b.byte_at(end, -CACHE_LINE))

        store_start(i64(0))
        with b.for_range(1, count) as number:
            before, start = b.sub(number, i64(1)), start_of(number)
            are_adjacent = b.icmp_unsigned("==", b.byte_at(start_of(before), row_bytes), start)
            with b.if_else(are_adjacent) as (adjacent, apart):
                with adjacent:
                    past = self._past_line(start)
                    with b.if_then(b.less(0, past)):
                        self._stream_line(kept(number), start, past)
                with apart:
                    store_end(before)
                    store_start(number)
        store_end(b.sub(count, i64(1)))

    def _past_line(self, pointer: Value) -> Value:
        return self.b.and_(self.b.ptrtoint(pointer, I64), i64(CACHE_LINE - 1))

    def _stream_line(self, kept: Value, to: Value, past: Value) -> None:
        """Store the cache line that starts `past` bytes before `to`.

        `kept` points to the byte for `to`.
        """
        b = self.b
        line = self._load(b.byte_at(kept, b.neg(past)), CACHE_LINE)
        b.stream(line, b.byte_at(to, b.neg(past)), CACHE_LINE)

    def _copy_line(self, source: Value, target: Value) -> None:
        self.b.store(self._load(source, CACHE_LINE), target, align=1)

    def _load(self, pointer: Value, nbytes: int) -> Value:
        vector_type = self.lanes.vector_type(nbytes // self.lanes.nbytes)
        return self.b.load(pointer, typ=vector_type, align=1)
