"""The host side of fill.cu, aligned.cu and words.cu.

In these kernels each thread works on a few *items*, which are numbered by one flat index over all
rows. An item is what a thread loads and stores in one go.
"""

from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from .._common.layouts import ceil_div, round_up
from .._common.types import Shape
from .._moves.kinds import BYTE_INDEX_BITS, Copy, Exchange, Fill
from .._moves.moves import Move
from . import structs
from .kernels import (
    IN_EVERY_BYTE,
    MOST_SHARED_BYTES,
    VECTOR_BYTES,
    Family,
    Job,
    Kernel,
    PlacedMove,
    vectors_touched,
)
from .structs import divisor
from .thread_layout import reordering_steps

# In place, a thread holds its data in registers until its block's barrier. This is the most that it
# holds.
_MOST_THREAD_BYTES = 128
_ADDRESS_BYTES = 8


class _FlatChoice(NamedTuple):
    """A kernel with a flat index, and the values that its job needs."""

    label: str  # The start of the kernel's name, which Nsight shows.
    function: str
    parameters: tuple[int, ...]  # The function's template arguments, after its `Tuning`.
    items_per_thread: int
    plane_slots: int  # The number of planes that its job has room for.
    outer: Shape  # The lengths of the outer axes, into which the kernel splits its flat index.
    inner_items: int  # The number of items at one index of the outer axes, in one part.
    items_in_way: int = 1  # How many of the inner items belong to each way.
    filled_bytes: int = 0  # For a fill, the size of a unit.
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
    """The number of parts that the flat index counts. An exchange does all members in one item."""
    return 1 if isinstance(move.kind, Exchange) else move.parts


def _fit_fill(placed: PlacedMove) -> _FlatChoice:
    move = placed.move
    assert isinstance(move.kind, Fill)
    return _FlatChoice(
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

    way: int  # What an item takes from each way.
    woven_access: int


def _aligned_widths(placed: PlacedMove, shares_planes: bool) -> list[_Widths]:
    """The widths that the aligned kernel could use for this move, the fastest first."""
    ways, tuning = placed.move.ways, placed.tuning
    if ways == 2:
        best = _Widths(tuning.plane_bytes, min(2 * tuning.plane_bytes, tuning.woven_bytes))
        return [best, _Widths(8, 16), _Widths(4, 8)]
    if ways == 4:
        return [_Widths(4, 16)]
    # Three ways, and ways that share planes, go through shared memory. Each thread needs a vector
    # there for each way, and an address. Other numbers of ways use the tile kernel, which does not
    # have to be compiled for each number.
    fits = tuning.threads * (ways * VECTOR_BYTES + _ADDRESS_BYTES) <= MOST_SHARED_BYTES
    return [_Widths(16, 16)] if fits and (ways == 3 or shares_planes) else []


def _fit_aligned(placed: PlacedMove) -> _FlatChoice | None:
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
    if move.in_place:  # A block must hold whole lines.
        items_in_line, most = move.parts * inner_items, _MOST_THREAD_BYTES // item_bytes
        if items_in_line > most * tuning.threads:
            return None
        items = most if items_in_line > most // 2 * tuning.threads else max(1, most // 2)
    kind = f"_{''.join(map(str, first_ways))}" if shares_planes else ways
    first_ways_as_bits = sum(first << (4 * way) for way, first in enumerate(first_ways))
    return _FlatChoice(
        label=f"{placed.verb}{kind}_aligned{widths.woven_access}_unit{unit}",
        function=f"{placed.verb}_aligned",
        parameters=(unit, ways, first_ways_as_bits, widths.way, widths.woven_access),
        items_per_thread=items,
        plane_slots=ways,
        outer=move.shape[:-1],
        inner_items=inner_items,
    )


def _fit_words(placed: PlacedMove) -> _FlatChoice:
    move, word = placed.move, placed.word_bytes
    if isinstance(move.kind, Exchange):
        return _exchange_words(placed, move.kind)
    return _FlatChoice(
        label=f"{placed.verb}_words{word}",
        function="move_words",
        parameters=(move.weaving, word),
        items_per_thread=8 if word < VECTOR_BYTES else placed.tuning.thread_bytes // VECTOR_BYTES,
        plane_slots=2 if move.ways <= 2 else round_up(move.ways, 8),
        outer=move.shape,
        inner_items=move.ways * move.unit // word,
        items_in_way=move.unit // word,
    )


def _exchange_words(placed: PlacedMove, exchange: Exchange) -> _FlatChoice:
    move, word, permutation = placed.move, placed.word_bytes, exchange.permutation
    sources, targets = len(move.planes), len(move.woven)
    # In the registers, the index bits that select a byte of the word lie between those within a
    # byte and those that select the member. They stay where they are.
    in_word = [f"byte {k}" for k in range(max(4, word).bit_length() - 1)]
    loaded, wanted = (
        [*order[:BYTE_INDEX_BITS], *in_word, *order[BYTE_INDEX_BITS:]]
        for order in (sorted(permutation), permutation)
    )
    inverted = [bit for bit in permutation if exchange.inverted >> bit & 1]
    steps = reordering_steps(loaded, wanted, inverted)
    counts = sources if sources == targets else f"{sources}to{targets}"
    return _FlatChoice(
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
WORDS = Family(("index_bits.cuh", "words.cu"), _fit_words, kinds=(Copy, Exchange))
