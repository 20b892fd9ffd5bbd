"""Moves in plain NumPy: a list of assignments, worked out once and replayed for every block.

Python between assignments holds the GIL, so it must be brief for threads to gain anything.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from operator import mul, setitem

import numpy as np
from numpy import ndarray

from .._addresses import ADDRESS_SPACE, FIRST_ADDRESS, opaque_dtype
from .._layouts import dense_strides
from .._plan import boxes, members
from .._plan.exchanges import Exchange, Term
from .._plan.kinds import Fill
from .._plan.moves import FEW_WAYS, Move, View
from .._plan.staging import align_scratch
from .._types import DType, HostArray, Shape
from .grids import BlockGrid, Sizes, straighten

# Each way makes a pass over the woven side, so a block should stay in cache; but threads hand
# over the GIL between passes. On two EPYC cores, 2 MiB is 1.1 to 1.7 times as fast as 512 KiB.
SIZES = Sizes(
    block=2 << 20,
    straight_block=2 << 20,
    packed_block=256 << 10,
    wide_unit_block=2 << 20,
    slab=1 << 20,
    short_line=4 << 20,
    super_element=64 << 10,
)
# NumPy spends about 10 ns starting each row. Rows of fewer bytes are first packed together.
_SHORT_ROW_BYTES = 128
# A last axis shorter than this goes an index at a time, in up to so many assignments; if each then
# has so many units.
_SHORT_AXIS, _MOST_PEELED, _LEAST_PEELED_UNITS = 16, 64, 512
# NumPy keeps the GIL for up to 500 elements, however wide they are. Wider units go as bytes.
_WIDE_UNIT_BYTES = 1024
# With fewer units in a way than this, packing and casts cost more than they save.
LEAST_UNITS_FOR_CASTS = 4096
_WORD_BYTES, _IN_EVERY_BYTE = 8, 0x0101010101010101


def _write_fill(byte: int, target: HostArray, _: object, source: HostArray) -> None:
    target[...] = np.full(target.itemsize, byte, np.uint8).view(target.dtype)[0]


def _write_exchanged(
    terms: Sequence[Sequence[Term]], target: HostArray, _: object, source: HostArray
) -> None:
    """Each has a row of words for each member, and the target a last one to work in."""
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
class _Assignment:
    shape: Shape
    source: View
    source_dtype: DType
    target: View
    target_dtype: DType
    write: Callable[..., None] = setitem  # called as (target, ..., source)


class NumPyLoop:
    def __init__(self, grid: BlockGrid) -> None:
        moves, self._schedule, self.work_bytes = grid.work
        self.blocks, self.nbytes, self._cursors = prod(grid.counts), grid.nbytes, grid.cursors
        self._axes = [*zip(dense_strides(grid.counts, 1), grid.counts)]
        # A schedule's offsets would shift the packed rows too, so its moves pack none.
        spare = View(len(grid.cursors) - 1, align_scratch(self.work_bytes), ())
        self._moves = []
        for move in map(straighten, moves):
            if isinstance(move.kind, Fill):
                self._moves.append(_by_filling(move, move.kind))
            elif isinstance(move.kind, Exchange):
                self._moves.append(_by_exchange(move, move.kind, spare))
                rows = move.ways + max(move.ways, move.parts + 1)
                self.work_bytes = max(self.work_bytes, spare.offset + rows * _member_bytes(move))
            elif self._schedule is None and _has_short_rows(move):
                self._moves.append(_by_packing(move, spare))
                self.work_bytes = max(self.work_bytes, spare.offset + 2 * move.nbytes)
            else:
                self._moves.append(_by_casts(move) if _is_narrow(move) else _by_turns(move))

    def cached_bytes(self) -> int:
        schedule = 0 if self._schedule is None else self._schedule.nbytes
        return 800 + 200 * len(self._cursors) + 600 * sum(map(len, self._moves)) + schedule

    def run(self, addresses: Sequence[int], work_area: int, first: int, end: int) -> None:
        cursors = self._cursors[:-1]
        places = [addresses[cursor.operand] for cursor in cursors] + [work_area]
        for block in range(first, end):
            if block:
                index = [block // inner % count for inner, count in self._axes]
                places[:-1] = [
                    addresses[operand + index[0] * operand_step] + sum(map(mul, index, strides))
                    for operand, strides, operand_step in cursors
                ]
            if self._schedule is None:
                for assignments in self._moves:
                    _assign(assignments, places, -FIRST_ADDRESS, -FIRST_ADDRESS)
                continue
            steps = self._schedule[["move", "source_offset", "target_offset"]].tolist()
            for move, source, target in steps:
                _assign(self._moves[move], places, source - FIRST_ADDRESS, target - FIRST_ADDRESS)


def _assign(
    assignments: Sequence[_Assignment], places: Sequence[int], source_shift: int, target_shift: int
) -> None:
    for x in assignments:
        source, target = x.source, x.target
        read_at = places[source.operand] + source.offset + source_shift
        write_at = places[target.operand] + target.offset + target_shift
        x.write(
            ndarray(x.shape, x.target_dtype, ADDRESS_SPACE, write_at, target.strides),
            ...,
            ndarray(x.shape, x.source_dtype, ADDRESS_SPACE, read_at, source.strides),
        )


def _is_narrow(move: Move) -> bool:
    """Whether it weaves a few planes of narrow, adjacent units."""
    if not (2 <= move.ways <= FEW_WAYS and move.unit <= 8):
        return False
    return prod(move.shape) >= LEAST_UNITS_FOR_CASTS and move.first_ways() == (*range(move.ways),)


def _has_short_rows(move: Move) -> bool:
    return (
        len(move.shape) > 1 and move.shape[-1] * move.unit < _SHORT_ROW_BYTES and _is_narrow(move)
    )


def _copy(shape: Shape, unit: int, source: View, target: View) -> _Assignment:
    if unit >= _WIDE_UNIT_BYTES:
        source, target = (view.with_strides((*view.strides, 1)) for view in (source, target))
        shape, unit = (*shape, unit), 1
    return _Assignment(shape, source, opaque_dtype(unit), target, opaque_dtype(unit))


def _by_ways(move: Move) -> list[_Assignment]:
    """One for each part and way, in that order."""
    assignments = []
    for part, woven in enumerate(move.woven):
        for way, plane in enumerate(move.planes):
            here, there = plane.advance(part), woven.advance(way)
            source, target = (here, there) if move.weaving else (there, here)
            assignments.append(_copy(move.shape, move.unit, source, target))
    return assignments


def _by_filling(move: Move, fill: Fill) -> list[_Assignment]:
    write = partial(_write_fill, fill.byte)
    return [replace(_copy(move.shape, move.unit, x, x), write=write) for x in move.woven]


def _by_turns(move: Move) -> list[_Assignment]:
    """Ways that are neighbours on both sides, as those of one long turn are, move as one unit."""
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
    """NumPy's inner loop runs along the last axis, however short it is."""
    box, count = [*move.shape], 1
    for axis in reversed(range(1, len(box))):
        length = box[axis]
        if (
            length >= _SHORT_AXIS
            or count * length > _MOST_PEELED
            or prod(box) < length * _LEAST_PEELED_UNITS
        ):
            break
        box[axis], count = 1, count * length
    if count == 1 or move.unit > _WORD_BYTES or box[box.index(1) - 1] < _SHORT_AXIS:
        return iter([move])
    return map(move.crop, boxes.cover(move.shape, tuple(box)))


def _member_bytes(move: Move) -> int:
    return align_scratch(move.nbytes // move.parts)


def _by_exchange(move: Move, exchange: Exchange, spare: View) -> list[_Assignment]:
    """Gather each member into a row of spare work area, exchange whole words, and scatter them."""
    pitch, sources, targets = _member_bytes(move), move.ways, move.parts
    strides = members.dense_in_order(move.shape, move.planes[0].strides, move.unit)
    rows = [
        View(spare.operand, spare.offset + k * pitch, strides) for k in range(sources + targets)
    ]
    gathering = members.copies(move, move.planes, rows[:sources])
    scattering = members.copies(move, rows[sources:], move.woven)
    source, target = (rows[k].with_strides((pitch, _WORD_BYTES)) for k in (0, sources))
    write = partial(_write_exchanged, [*map(exchange.terms, range(targets))])
    shape = max(sources, targets + 1), pitch // _WORD_BYTES
    words = opaque_dtype(_WORD_BYTES)
    return [
        *(x for copy in gathering for x in _by_plain_way(copy.simplify().find_ways())),
        _Assignment(shape, source, words, target, words, write),
        *(x for copy in scattering for x in _by_plain_way(copy.simplify().find_ways())),
    ]


def _by_plain_way(move: Move) -> list[_Assignment]:
    """With no work area."""
    return _by_casts(move) if _is_narrow(move) and not _has_short_rows(move) else _by_turns(move)


def _by_packing(move: Move, spare: View) -> list[_Assignment]:
    """Short rows: copy them whole to or from spare work area, where they form one long row."""
    ways, unit, outer = move.ways, move.unit, move.shape[:-1]
    row_bytes, plane_bytes = move.shape[-1] * unit, move.nbytes // ways
    strides = dense_strides((*outer, move.parts), row_bytes)

    plane_copies, planes = [], []  # from the operands to the work area
    for way, plane in enumerate(move.planes):
        home = plane.with_strides((*plane.strides[:-1], plane.step))
        packed = View(spare.operand, spare.offset + way * plane_bytes, strides)
        copy = Move.copy((*outer, move.parts), row_bytes, home, packed).simplify()
        if copy.unit == plane_bytes:  # already one long row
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


def _by_casts(move: Move) -> list[_Assignment]:
    """Long rows. NumPy vectorizes casts between integer widths, but not strided assignment."""
    if move.ways * move.unit not in (2, 4, 8) or sys.byteorder != "little":
        return _by_ways(move)
    whole_round = opaque_dtype(move.ways * move.unit)
    *outer, length = move.shape

    def columns(start: int, stop: int) -> list[_Assignment]:
        return _by_ways(move.crop([*(slice(0, n) for n in outer), slice(start, stop)]))

    # A round-wide integer that starts at a later way's unit would run past the end of a row, so
    # the last column goes by itself.
    if not move.weaving:  # narrowing keeps the unit that the integer starts with
        narrowed = [replace(x, source_dtype=whole_round) for x in columns(0, length - 1)]
        return narrowed + columns(length - 1, length)
    if whole_round.itemsize == 2:
        # Widened, the odd bytes clear the even ones after them, which are then merged in.
        # Measured: twice as fast as storing every other byte.
        even, odd = slice(0, None, 2), slice(1, None, 2)
        merged = [replace(x, write=_write_or) for x in columns(1, length)[even]]
        widened = [
            replace(x, target_dtype=whole_round) for x in columns(0, length - 1)[odd] + merged
        ]
        return columns(0, 1)[even] + columns(length - 1, length)[odd] + widened
    # The first way fills whole rounds, and the others are written over its zeros.
    assignments = _by_ways(move)
    for first_way in assignments[:: move.ways]:
        first_way.target_dtype = whole_round
    return assignments
