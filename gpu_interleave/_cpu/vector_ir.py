"""The LLVM IR of the compiled loops: rows of vector loads, one shuffle, and vector stores."""

from collections import Counter
from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Form(NamedTuple):
    """What a loop is compiled for."""

    weaving: bool
    ways: int
    parts: int
    unit: int
    pattern: int  # the digits of the move's `firsts`

    @property
    def firsts(self) -> list[int]:
        return [self.pattern >> 4 * way & 15 for way in range(self.ways)]

    @property
    def groups(self) -> dict[int, list[int]]:
        """The first ways of the planes, by how many ways share each."""
        counts = Counter(self.firsts)
        return {n: [way for way in counts if counts[way] == n] for n in counts.values()}


def emit_rows(
    builder: ir.IRBuilder,
    form: Form,
    starts: ir.Value,
    pitches: ir.Value,
    sizes: Sequence[ir.Value],
) -> None:
    """Emit a loop over rows. `sizes` is (rows, units in a row, whether to bypass the cache).

    `starts` and `pitches` point to one int64 for each part's woven view and planes, in that order.
    The vector width is chosen once, outside the loop, as the widest that a row holds.
    """
    rows, length, streaming = sizes
    views = range(form.parts * (1 + form.ways))
    first = [builder.load(cgutils.gep_inbounds(builder, starts, view)) for view in views]
    pitch = [builder.load(cgutils.gep_inbounds(builder, pitches, view)) for view in views]
    done = builder.append_basic_block("done")
    widths = [16, 4] if form.unit == 3 else [size // form.unit for size in (64, 16, 8, 4)]
    for lanes in sorted({max(1, width) for width in widths} | {1}, reverse=True):
        for stream in (True, False) if lanes * form.unit == 64 else (False,):
            fits = builder.icmp_signed(">=", length, _I64(lanes))
            with builder.if_then(builder.and_(fits, streaming) if stream else fits):
                with cgutils.for_range(builder, rows) as row:
                    at = [builder.add(a, builder.mul(row.index, p)) for a, p in zip(first, pitch)]
                    for part in range(0, len(at), 1 + form.ways):
                        _row(builder, form, at[part : part + 1 + form.ways], length, lanes, stream)
                builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)
    with builder.if_then(streaming):
        builder.fence("seq_cst")  # stores that bypass the cache are otherwise unordered


def _row(
    builder: ir.IRBuilder,
    form: Form,
    at: list[ir.Value],
    length: ir.Value,
    lanes: int,
    stream: bool,
) -> None:
    def vectors(
        start: ir.Value, stop: ir.Value, lanes: int, stream: bool, only: Sequence[int] = ()
    ) -> None:
        with cgutils.for_range_slice(builder, start, stop, _I64(lanes)) as (index, _):
            _vector(builder, form, at, index, lanes, stream, only)

    if stream and not form.weaving:
        # Parts of cache lines, streamed to several planes in turn, are ten times slower than
        # ordinary stores. So only whole lines stream, and the ends go 16 bytes at a time.
        heads, latest = {}, _I64(0)
        for count, ways in form.groups.items():
            gap = builder.and_(builder.neg(at[1 + ways[0]]), _I64(63))
            heads[count] = head = builder.udiv(gap, _I64(form.unit * count))
            latest = builder.select(builder.icmp_unsigned(">", head, latest), head, latest)
            vectors(_I64(0), head, max(1, lanes // 4 // count), False, ways)
        body = builder.and_(builder.sub(length, latest), _I64(-lanes))
        with cgutils.for_range_slice(builder, _I64(0), body, _I64(lanes)) as (index, _):
            for count, ways in form.groups.items():
                _vector(builder, form, at, builder.add(index, heads[count]), lanes, True, ways)
        for count, ways in form.groups.items():
            vectors(
                builder.add(heads[count], body), length, max(1, lanes // 4 // count), False, ways
            )
        return
    # The last vector steps back to end with the row, so there is no scalar tail.
    last = builder.sub(length, _I64(lanes))
    vectors(_I64(0), last, lanes, stream)
    _vector(builder, form, at, last, lanes, stream)


def _vector(
    builder: ir.IRBuilder,
    form: Form,
    at: list[ir.Value],
    index: ir.Value,
    lanes: int,
    stream: bool,
    only: Sequence[int] = (),
) -> None:
    """In unweaving, `only` may name the first ways of some planes."""
    ways, element = form.ways, gcd(form.unit, 8)
    per_unit = form.unit // element
    size = lanes * per_unit

    def pointer(address: ir.Value, scale: int) -> ir.Value:
        vector = ir.VectorType(ir.IntType(8 * element), size * scale)
        offset = builder.mul(index, _I64(form.unit * scale))
        return builder.inttoptr(builder.add(address, offset), vector.as_pointer())

    def shuffle(a: ir.Value, b: ir.Value, order: Sequence[int]) -> ir.Value:
        mask = ir.Constant(ir.VectorType(_I32, len(order)), list(order))
        return builder.shuffle_vector(a, b, mask)

    def store(value: ir.Value, to: ir.Value) -> None:
        stored = builder.store(
            value,
            to,
            align=(16 if form.weaving else 64) if stream else 1,
        )
        if stream:
            stored.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

    def lanes_of(chosen: Sequence[int], among: int) -> list[int]:
        """Where the elements of some ways lie in a vector that is woven of so many."""
        units = [lane * among + way for lane in range(lanes) for way in chosen]
        return [unit * per_unit + i for unit in units for i in range(per_unit)]

    woven, firsts = pointer(at[0], ways), form.firsts
    planes = {first: [way for way in range(ways) if firsts[way] == first] for first in firsts}
    if not form.weaving:
        whole = builder.load(woven, align=1)
        for first in only or planes:
            own = planes[first]
            store(shuffle(whole, whole, lanes_of(own, ways)), pointer(at[1 + first], len(own)))
        return
    loaded = {k: builder.load(pointer(at[1 + k], len(own)), align=1) for k, own in planes.items()}
    joined = [
        shuffle(loaded[k], loaded[k], lanes_of([planes[k].index(way)], len(planes[k])))
        for way, k in enumerate(firsts)
    ]
    places = [place for way in range(ways) for place in lanes_of([way], ways)]
    if ways == 4 and form.unit == 1:
        # Pairs of bytes, then pairs of pairs: measured 1.3 times as fast as one four-way shuffle.
        zipped = [i // 2 + i % 2 * size for i in range(2 * size)]
        pairs = ir.VectorType(ir.IntType(16), size)
        low = builder.bitcast(shuffle(joined[0], joined[1], zipped), pairs)
        high = builder.bitcast(shuffle(joined[2], joined[3], zipped), pairs)
        store(builder.bitcast(shuffle(low, high, zipped), woven.type.pointee), woven)
        return
    while len(joined) > 1:
        joined += joined[-1:] * (len(joined) % 2)
        both = range(2 * joined[0].type.count)
        joined = [shuffle(a, b, both) for a, b in zip(joined[::2], joined[1::2])]
    store(shuffle(joined[0], joined[0], sorted(range(len(places)), key=places.__getitem__)), woven)
