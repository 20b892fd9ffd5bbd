"""Turning a move into NumPy assignments, in whichever form NumPy's own loops run fastest."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import gcd, prod
from operator import setitem

import numpy as np

from .._common.layouts import dense_strides, opaque_dtype, round_up
from .._common.types import DType, HostArray, Shape
from .._moves import boxes
from .._moves.kinds import Exchange, Fill, Term
from .._moves.moves import FEW_WAYS, Move, View, dense_in_order, member_copies
from .._moves.staging import align_scratch
from .grids import CACHE_LINE, PAGE_BYTES

# NumPy spends about 10 ns starting each row. Rows of fewer bytes are first packed together.
_SHORT_ROW_BYTES = 128
# A last axis shorter than the first limit may be *peeled*: moved with one assignment for each
# index. Each assignment must then still move at least as many units as the second limit.
_SHORT_AXIS, _LEAST_PEELED_UNITS = 16, 512
# Peeling avoids short rows, but every assignment fetches all the cache lines again. On an EPYC it
# breaks even when the row's length, times the assignments, times the unit's size, reaches this.
_MOST_PEELING_COST = 192
# NumPy keeps the GIL for up to 500 elements, however wide they are. So units this wide are copied
# as rows of bytes, which lets other threads run.
_WIDE_UNIT_BYTES = 1024
# With fewer units in a way than this, packing and casts cost more than they save.
LEAST_UNITS_FOR_CASTS = 4096
# Unweaving by casts needs this many units in a row, unless they are bytes.
_LEAST_NARROWED_UNITS = 128
_L1_BYTES = 64 << 10  # This is the size of a large L1 cache.
# If rows are at least FAR_ROW_BYTES apart, a transpose may go through panels of PANEL_BYTES.
FAR_ROW_BYTES, PANEL_BYTES = 512, 256 << 10
_WORD_BYTES, _IN_EVERY_BYTE = 8, 0x0101010101010101


def _write_fill(unit: object, target: HostArray, _: object, source: HostArray) -> None:
    target[...] = unit


def _write_exchanged(
    terms: Sequence[Sequence[Term]], target: HostArray, _: object, source: HostArray
) -> None:
    """Apply an exchange to rows of words, one for each member. `target`'s last row is scratch."""
    for words, own in zip(target, terms):
        for number, (member, shift, mask) in enumerate(own):
            term, shifted = target[-1] if number else words, source[member]
            if shift:
                shifted = (np.left_shift if shift > 0 else np.right_shift)(
                    shifted, abs(shift), term
                )
            np.bitwise_and(shifted, mask * _IN_EVERY_BYTE, term)
            if number:
                np.bitwise_or(words, term, words)


def _write_or(target: HostArray, _: object, source: HostArray) -> None:
    np.bitwise_or(target, source, out=target)


@dataclass(slots=True)
class Assignment:
    shape: Shape
    source: View
    source_dtype: DType
    target: View
    target_dtype: DType
    write: Callable[..., None] = setitem  # It is called as `write(target, ..., source)`.


def assignments_of(move: Move, spare: View) -> list[Assignment]:
    """Choose the assignments for a move. They may use the work area from `spare` on."""
    if isinstance(move.kind, Fill):
        return _by_filling(move, move.kind)
    if isinstance(move.kind, Exchange):
        return _by_exchange(move, move.kind, spare)
    if not _gains_by_casts(move):
        move = move.fold().simplify()
    if _has_short_rows(move):
        return _by_packing(move, spare)
    if _evicts_its_rows(move):
        return _by_panels(move, spare)
    return _by_plain_way(move)


def _is_narrow(move: Move) -> bool:
    """Whether the move weaves a few contiguous planes of narrow units."""
    if not (2 <= move.ways <= FEW_WAYS and move.unit <= 8):
        return False
    return prod(move.shape) >= LEAST_UNITS_FOR_CASTS and move.first_ways() == (*range(move.ways),)


def _can_cast(move: Move) -> bool:
    """Whether a round, which is one unit from each way, fits exactly in one integer."""
    return move.ways * move.unit in (2, 4, 8) and sys.byteorder == "little"


def _gains_by_casts(move: Move) -> bool:
    """Whether casts beat a strided copy. The copy wins at unweaving short rows of wider units."""
    if not (_is_narrow(move) and _can_cast(move)):
        return False
    return move.weaving or move.unit == 1 or move.shape[-1] >= _LEAST_NARROWED_UNITS


def _has_short_rows(move: Move) -> bool:
    return (
        len(move.shape) > 1 and move.shape[-1] * move.unit < _SHORT_ROW_BYTES and _is_narrow(move)
    )


def _evicts_its_rows(move: Move) -> bool:
    """Whether the move is a transpose in which each pass evicts the cache lines of the next."""
    if not (move.is_strided_copy and move.is_transposing and move.unit < CACHE_LINE):
        return False
    rows, pitch = move.shape[-1], abs(move.sources[0].strides[-1])
    apart_in_cache = gcd(pitch, PAGE_BYTES)
    if pitch < FAR_ROW_BYTES or rows <= max(
        _SHORT_AXIS, _L1_BYTES // max(CACHE_LINE, apart_in_cache)
    ):
        return False
    # A wider unit uses more of each cache line, so its misses cost less than an extra pass would.
    return move.unit <= 2 or apart_in_cache >= FAR_ROW_BYTES


def _copy(shape: Shape, unit: int, source: View, target: View) -> Assignment:
    if unit >= _WIDE_UNIT_BYTES:
        source, target = (view.with_strides((*view.strides, 1)) for view in (source, target))
        shape, unit = (*shape, unit), 1
    return Assignment(shape, source, opaque_dtype(unit), target, opaque_dtype(unit))


def _by_ways(move: Move) -> list[Assignment]:
    """An assignment for each part and way, in that order."""
    assignments = []
    for part, woven in enumerate(move.woven):
        for way, plane in enumerate(move.planes):
            here, there = plane.advance(part), woven.advance(way)
            source, target = (here, there) if move.weaving else (there, here)
            assignments.append(_copy(move.shape, move.unit, source, target))
    return assignments


def _by_filling(move: Move, fill: Fill) -> list[Assignment]:
    assignments = [_copy(move.shape, move.unit, x, x) for x in move.woven]
    for x in assignments:
        unit = np.full(x.target_dtype.itemsize, fill.byte, np.uint8).view(x.target_dtype)[0]
        x.write = partial(_write_fill, unit)
    return assignments


def _by_turns(move: Move) -> list[Assignment]:
    """An assignment for each turn. Ways that are adjacent on both sides move as one wider unit."""
    adjacent = all(view.step == move.unit for view in move.woven)
    assignments, first = [], 0
    for way, plane in enumerate(move.planes):
        following = plane._replace(offset=plane.offset + move.unit)
        if not (adjacent and move.planes[way + 1 : way + 2] == (following,)):
            woven = tuple([view.advance(first) for view in move.woven])
            unit = move.unit * (way + 1 - first)
            turn = Move(move.weaving, move.shape, unit, (move.planes[first],), woven)
            assignments += [x for part in _peel_short_axes(turn) for x in _by_ways(part)]
            first = way + 1
    return assignments


def _peel_short_axes(move: Move) -> Iterator[Move]:
    """Split a move at each index of its short last axes, so that NumPy's inner loop is long."""
    box, count = [*move.shape], 1
    for axis in reversed(range(1, len(box))):
        length = box[axis]
        if length >= _SHORT_AXIS or prod(box) < length * _LEAST_PEELED_UNITS:
            break
        box[axis], count = 1, count * length
    if count == 1 or box[box.index(1) - 1] < max(_SHORT_AXIS, 8 * move.shape[-1]):
        return iter([move])
    if move.shape[-1] * count * move.unit > _MOST_PEELING_COST:
        return iter([move])
    return map(move.crop, boxes.cover(move.shape, tuple(box)))


def _by_panels(move: Move, spare: View) -> list[Assignment]:
    """Transpose a panel at a time, by way of a copy in the work area whose rows are padded.

    Measured on an EPYC: 1.3 times as fast for rows 512 bytes apart, and up to 10 times for 4 KiB.
    """
    assignments = []
    for window in boxes.cover(move.shape, move.box_within(PANEL_BYTES)):
        panel = move.crop(window)
        (source,), (target,) = panel.sources, panel.targets
        within_row = dense_in_order(panel.shape[:-1], source.strides[:-1], move.unit)
        # With a pitch of an odd number of cache lines, the rows use every cache set in turn.
        pitch = round_up(panel.nbytes // panel.shape[-1], 2 * CACHE_LINE) + CACHE_LINE
        staged = spare.with_strides((*within_row, pitch))
        for ends in (source, staged), (staged, target):
            assignments += _by_turns(Move.copy(panel.shape, move.unit, *ends).simplify())
    return assignments


def _member_bytes(move: Move) -> int:
    return align_scratch(move.nbytes // move.parts)


def _by_exchange(move: Move, exchange: Exchange, spare: View) -> list[Assignment]:
    """Gather each member into a row of work area, exchange whole words, and scatter the rows."""
    pitch, sources, targets = _member_bytes(move), move.ways, move.parts
    strides = dense_in_order(move.shape, move.planes[0].strides, move.unit)
    rows = [
        View(spare.operand, spare.offset + k * pitch, strides) for k in range(sources + targets)
    ]
    gathering = member_copies(move, move.planes, rows[:sources])
    scattering = member_copies(move, rows[sources:], move.woven)
    source, target = (rows[k].with_strides((pitch, _WORD_BYTES)) for k in (0, sources))
    write = partial(_write_exchanged, [*map(exchange.terms, range(targets))])
    shape = max(sources, targets + 1), pitch // _WORD_BYTES
    words = opaque_dtype(_WORD_BYTES)
    return [
        *(x for copy in gathering for x in _by_plain_way(copy.simplify().find_ways())),
        Assignment(shape, source, words, target, words, write),
        *(x for copy in scattering for x in _by_plain_way(copy.simplify().find_ways())),
    ]


def _by_plain_way(move: Move) -> list[Assignment]:
    """The assignments of a copy or a weave, with no use of the work area."""
    return _by_casts(move) if _is_narrow(move) and not _has_short_rows(move) else _by_turns(move)


def _by_packing(move: Move, spare: View) -> list[Assignment]:
    """Weave short rows by first packing them into one long row in the work area."""
    ways, unit, outer = move.ways, move.unit, move.shape[:-1]
    row_bytes, plane_bytes = move.shape[-1] * unit, move.nbytes // ways
    strides = dense_strides((*outer, move.parts), row_bytes)

    plane_copies, planes = [], []  # These copy from the operands to the work area.
    for way, plane in enumerate(move.planes):
        home = plane.with_strides((*plane.strides[:-1], plane.step))
        packed = View(spare.operand, spare.offset + way * plane_bytes, strides)
        copy = Move.copy((*outer, move.parts), row_bytes, home, packed).simplify()
        if copy.unit == plane_bytes:  # The plane is one long row already.
            packed = plane
        else:
            plane_copies.append(copy)
        planes.append(View(packed.operand, packed.offset, (unit,)))
    woven_start, woven_copies = spare.offset + move.nbytes, []
    for part, view in enumerate(move.woven):
        woven_strides = tuple(stride * ways for stride in strides[:-1])
        packed = View(spare.operand, woven_start + part * row_bytes * ways, woven_strides)
        home = view.with_strides(view.strides[:-1])
        woven_copies.append(Move.copy(outer, row_bytes * ways, home, packed).simplify())

    woven = View(spare.operand, woven_start, (ways * unit,), unit)
    packing, unpacking = (
        (plane_copies, woven_copies) if move.weaving else (woven_copies, plane_copies)
    )
    return [
        *(x for copy in packing for x in _by_ways(copy)),
        *_by_casts(Move(move.weaving, (plane_bytes // unit,), unit, tuple(planes), (woven,))),
        *(x for copy in unpacking for x in _by_ways(copy.inverse())),
    ]


def _by_casts(move: Move) -> list[Assignment]:
    """Weave long rows by integer casts, which NumPy vectorizes, unlike strided assignment."""
    if not _can_cast(move):
        return _by_ways(move)
    whole_round = opaque_dtype(move.ways * move.unit)
    *outer, length = move.shape

    def columns(start: int, stop: int) -> list[Assignment]:
        return _by_ways(move.crop([*(slice(0, n) for n in outer), slice(start, stop)]))

    # Unless it starts at the first way, an integer as wide as a round would reach past the end of
    # the row. So the last column is moved separately.
    if not move.weaving:  # A narrowing cast keeps the unit at the start of the integer.
        narrowed = [replace(x, source_dtype=whole_round) for x in columns(0, length - 1)]
        return narrowed + columns(length - 1, length)
    if whole_round.itemsize == 2:
        # Store each odd byte widened to 16 bits, which zeroes the even byte after it, and then OR
        # the even bytes in. This was measured to be twice as fast as storing every other byte.
        even, odd = slice(0, None, 2), slice(1, None, 2)
        merged = [replace(x, write=_write_or) for x in columns(1, length)[even]]
        widened = [
            replace(x, target_dtype=whole_round) for x in columns(0, length - 1)[odd] + merged
        ]
        return columns(0, 1)[even] + columns(length - 1, length)[odd] + widened
    # Store the first way widened to whole rounds, and then write the other ways over its zeros.
    assignments = _by_ways(move)
    for first_way in assignments[:: move.ways]:
        first_way.target_dtype = whole_round
    return assignments
