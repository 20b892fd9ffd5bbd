"""The families whose threads work alone, on one flat index over all rows."""

from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from .._integers import ceil_div, round_up
from .._plan.exchanges import BYTE_DIGITS, Exchange
from .._plan.kinds import Copy, Fill
from .._plan.moves import Move
from .._types import Shape
from . import digits, structs
from .family import (
    IN_EVERY_BYTE,
    MOST_SHARED_BYTES,
    VECTOR_BYTES,
    Family,
    PlacedMove,
    vectors_touched,
)
from .kernels import Job, Kernel
from .structs import divisor

# In place, a thread keeps at most so many bytes in registers until its block's barrier.
_MOST_THREAD_BYTES = 128
_ADDRESS_BYTES = 8


class Flat(NamedTuple):
    label: str  # what it does, as Nsight shows it
    function: str
    parameters: tuple[int, ...]  # the function's template arguments after its Tuning
    items_per_thread: int
    plane_slots: int  # in its job
    outer: Shape  # the axes that the kernel takes apart
    inner_items: int  # at one index of those, in one part
    items_in_way: int = 1  # of which so many are of one way
    filled_bytes: int = 0  # of a unit
    fill_byte: int = 0

    def count_items(self, move: Move) -> int:
        return prod(self.outer) * _parts(move) * self.inner_items

    def highest_count(self, move: Move) -> int:
        return max(self.count_items(move), self.filled_bytes)

    def jobs(self, placed: PlacedMove, files: tuple[str, ...]) -> Iterator[Job]:
        move, threads, rank = placed.move, placed.tuning.threads, max(1, len(self.outer))
        # Slots that no thread reads repeat a view, so that every job has the same form.
        planes = move.views if isinstance(move.kind, Exchange) else move.planes
        unused = (move.woven[0],) * (self.plane_slots - len(planes))
        views = move.woven[0], move.woven[-1], *planes, *unused
        items_in_line = move.parts * self.inner_items if move.in_place else 1
        items_in_block = threads * self.items_per_thread // items_in_line * items_in_line
        struct, strides = structs.flat_job(rank, self.plane_slots), structs.strides(rank)
        job = struct(
            items=self.count_items(move),
            strides=tuple(
                [strides(step=x.step, stride=x.strides[: len(self.outer)]) for x in views]
            ),
            part_bits=_parts(move) - 1,
            fill=self.fill_byte * IN_EVERY_BYTE,
            filled_bytes=self.filled_bytes,
            items_in_block=items_in_block,
            inner_items=divisor(self.inner_items),
            items_in_way=divisor(self.items_in_way),
            axis_length=tuple(map(divisor, self.outer)),
        )
        in_place, suffix = ("true", "_inplace") if move.in_place else ("false", "")
        tuning = f"Tuning<{threads}, {self.items_per_thread}, {in_place}>"
        function = f"{self.function}<{', '.join([tuning, *(f'{n:d}' for n in self.parameters)])}>"
        kernel = Kernel(f"{self.label}{suffix}_rank{rank}", files, function, struct, threads)
        yield Job(kernel, views, ceil_div(job.items, items_in_block), bytes(job))


def _parts(move: Move) -> int:
    """How many of a move's woven views have items of their own."""
    return 1 if isinstance(move.kind, Exchange) else move.parts


def _fit_fill(placed: PlacedMove) -> Flat:
    move = placed.move
    assert isinstance(move.kind, Fill)
    return Flat(
        label="fill",
        function="write_fill",
        parameters=(),
        items_per_thread=placed.tuning.thread_bytes // VECTOR_BYTES,
        plane_slots=0,
        outer=move.shape,
        inner_items=vectors_touched(move.unit, placed.alignment(move.woven)),
        filled_bytes=move.unit,
        fill_byte=move.kind.byte,
    )


class _Widths(NamedTuple):
    """The widths of an item of the aligned family, in bytes."""

    way: int  # what it takes of each way
    woven_access: int


def _aligned_widths(placed: PlacedMove, shares_planes: bool) -> list[_Widths]:
    """The best first."""
    ways, tuning = placed.move.ways, placed.tuning
    if ways == 2:
        best = _Widths(tuning.plane_bytes, min(2 * tuning.plane_bytes, tuning.woven_bytes))
        return [best, _Widths(8, 16), _Widths(4, 8)]
    if ways == 4:
        return [_Widths(4, 16)]
    # These are woven by way of shared memory, where each thread has a vector for each way, and an
    # address. More ways take a tile, which needs no kernel for each count but shares no planes.
    fits = tuning.threads * (ways * VECTOR_BYTES + _ADDRESS_BYTES) <= MOST_SHARED_BYTES
    return [_Widths(16, 16)] if fits and (ways == 3 or shares_planes) else []


def _fit_aligned(placed: PlacedMove) -> Flat | None:
    move, _, tuning = placed
    unit, ways = move.unit, move.ways
    first_ways = move.first_ways() if 2 <= ways <= 8 and unit in (1, 2, 4, 8) else None
    if not first_ways:
        return None
    shares_planes, row_bytes = len(set(first_ways)) < ways, move.shape[-1] * unit

    def is_aligned(widths: _Widths) -> bool:
        for way in set(first_ways):
            access = gcd(VECTOR_BYTES, first_ways.count(way) * widths.way)
            if placed.alignment([move.planes[way]], axes=-1) % access:
                return False
        woven = placed.alignment(move.woven, axes=-1, steps=False)
        return not (widths.way % unit or row_bytes % widths.way or woven % widths.woven_access)

    widths = next(filter(is_aligned, _aligned_widths(placed, shares_planes)), None)
    if widths is None:
        return None
    item_bytes, inner_items = ways * widths.way, row_bytes // widths.way
    items = ceil_div(tuning.thread_bytes, item_bytes)
    if move.in_place:  # a block holds whole lines
        items_in_line, most = move.parts * inner_items, _MOST_THREAD_BYTES // item_bytes
        if items_in_line > most * tuning.threads:
            return None
        items = most if items_in_line > most // 2 * tuning.threads else max(1, most // 2)
    kind = f"_{''.join(map(str, first_ways))}" if shares_planes else ways
    first_ways_as_digits = sum(first << (4 * way) for way, first in enumerate(first_ways))
    return Flat(
        label=f"{placed.verb}{kind}_aligned{widths.woven_access}_unit{unit}",
        function=f"{placed.verb}_aligned",
        parameters=(unit, ways, first_ways_as_digits, widths.way, widths.woven_access),
        items_per_thread=items,
        plane_slots=ways,
        outer=move.shape[:-1],
        inner_items=inner_items,
    )


def _fit_words(placed: PlacedMove) -> Flat:
    move, word = placed.move, placed.word_bytes
    if isinstance(move.kind, Exchange):
        return _exchange_words(placed, move.kind)
    return Flat(
        label=f"{placed.verb}_words{word}",
        function="move_words",
        parameters=(move.weaving, word),
        items_per_thread=8 if word < VECTOR_BYTES else placed.tuning.thread_bytes // VECTOR_BYTES,
        plane_slots=2 if move.ways <= 2 else round_up(move.ways, 8),
        outer=move.shape,
        inner_items=move.ways * move.unit // word,
        items_in_way=move.unit // word,
    )


def _exchange_words(placed: PlacedMove, exchange: Exchange) -> Flat:
    move, word, permutation = placed.move, placed.word_bytes, exchange.permutation
    sources, targets = len(move.planes), len(move.woven)
    # Between a byte's digits and the members' lie those that number a word's bytes, which stay.
    in_word = [f"byte {k}" for k in range(max(4, word).bit_length() - 1)]
    loaded, wanted = (
        [*order[:BYTE_DIGITS], *in_word, *order[BYTE_DIGITS:]]
        for order in (sorted(permutation), permutation)
    )
    inverted = [digit for digit in permutation if exchange.inverted >> digit & 1]
    steps = digits.steps(loaded, wanted, inverted)
    counts = sources if sources == targets else f"{sources}to{targets}"
    return Flat(
        label=f"exchange{counts}_words{word}_steps{bytes(steps).hex()}",
        function="exchange_words",
        parameters=(word, sources, targets, *steps),
        items_per_thread=max(1, min(8, 64 // word) // max(sources, targets)),
        plane_slots=sources + targets,
        outer=move.shape,
        inner_items=move.unit // word,
    )


FILL = Family(("edges.cuh", "fill.cu"), _fit_fill, kinds=(Fill,))
ALIGNED = Family(("permute.cuh", "aligned.cu"), _fit_aligned, in_place=True)
WORDS = Family(("digits.cuh", "words.cu"), _fit_words, kinds=(Copy, Exchange))
