"""Which binary digits a tile of kernels_cuda/squares.cu has, and how each side deals them out.

Take a square of 8 by 8 nibbles, to be transposed, whose rows are 4 bytes. A bit's place in it has
eight digits: two within its nibble (b0, b1), three for its column (c0-c2) and three for its row.

    a word of the source    b0 b1 c0 c1 c2      so a load of 4 bytes covers the columns,
    a word of the target    b0 b1 r0 r1 r2      and a store the rows

To make a word of the target, one thread must hold every digit of both: here all eight, which is
8 loads. It then swaps c0-c2 with r0-r2 in its registers, and has 8 words to store. A larger matrix
has more digits. A thread holds a few more of them, the threads of a block take the next, and the
rest number the tiles.
"""

from collections import Counter
from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from .._integers import ceil_div
from .._plan.exchanges import BYTE_DIGITS
from .._plan.padding import End
from .._types import Shape
from .digits import WORD_DIGITS
from .family import MOST_SHARED_BYTES, VECTOR_BYTES
from .tuning import Tuning

# Pairs below have an entry for each side.
SOURCE, TARGET = 0, 1
# For one thread. More would take so many registers that too few blocks run at once.
_MOST_THREAD_BYTES, _MOST_ACCESSES = 128, 32
# A tile passes through shared memory, and its size is a power of two.
_MOST_TILE_DIGITS = (8 * MOST_SHARED_BYTES).bit_length() - 1
# Simulator: shorter runs lose 5 to 10 points where their ends fill only part of a sector.
_LONG_RUN_BYTES = 128
# Simulator: rows that lie a multiple of this apart fall on the same few parts of L2 and memory.
_CONFLICTING_BYTES = 512


class Axis(NamedTuple):
    length: int
    strides: Shape  # in bytes, on each side; anything, where it lies inside a byte
    is_whole: bool = False  # whether a tile must hold all of it

    @property
    def digits(self) -> int:
        return (self.length - 1).bit_length()


class Digit(NamedTuple):
    axis: int
    power: int = 0


class Geometry(NamedTuple):
    axes: Sequence[Axis]
    in_byte: Sequence[Sequence[Digit]]  # on each side, lowest first
    alignments: Shape  # of each side's views
    view_axes: Sequence[int | None]  # whose index picks one of a side's two views
    ends: Sequence[End] = ()  # of the source, if it is padded
    # On each side, the digits of an element that the other side's narrower ones lack.
    spare: Shape = (0, 0)

    def access_bytes(self, digits: int, side: int) -> int:
        """The width of an access that covers so many of the tile's digits."""
        return 1 << (digits + self.spare[side] - BYTE_DIGITS)

    def stride(self, digit: Digit, side: int) -> int:
        return self.axes[digit.axis].strides[side] << digit.power

    def conflicts(self, digit: Digit) -> bool:
        """Whether two loads that differ only in this digit wait for each other."""
        stride = self.stride(digit, SOURCE)
        return stride != 0 and stride % _CONFLICTING_BYTES == 0

    def outside_bytes(self, side: int) -> list[Digit]:
        """The digits that pick a byte, from the least stride up. A view's digit comes last."""
        digits = [Digit(k, n) for k, axis in enumerate(self.axes) for n in range(axis.digits)]
        return sorted(
            [x for x in digits if x not in self.in_byte[side]],
            key=lambda x: (x.axis == self.view_axes[side], abs(self.stride(x, side))),
        )

    def widest_access(self, side: int) -> list[Digit]:
        """The digits of the widest access that is always aligned, and never partly past an end."""
        ascending, narrowest = (
            self.outside_bytes(side),
            self.access_bytes(len(self.in_byte[side]), side),
        )
        for count in range(_count_digits(VECTOR_BYTES // narrowest), 0, -1):
            inside, others = ascending[:count], ascending[count:]
            alignment = gcd(self.alignments[side], *[self.stride(x, side) for x in others])
            if (
                [self.stride(x, side) for x in inside] == [narrowest << k for k in range(count)]
                and not any(self._straddles_an_end(x, side) for x in inside)
                and alignment % (narrowest << count) == 0
            ):
                return [*self.in_byte[side], *inside]
        return [*self.in_byte[side]]

    def _straddles_an_end(self, digit: Digit, side: int) -> bool:
        """Whether of two places that differ only in this digit, one may lie past an end."""
        span = 2 << digit.power
        for weights, length in self.ends if side == SOURCE else ():
            pairs = weights[digit.axis] * span
            if pairs and length % pairs:
                return True
        return self.axes[digit.axis].length % span != 0


class Hand(NamedTuple):
    """One side's deal."""

    access_digits: int  # so many of `held` lie in one access
    held: list[Digit]  # by each thread, as they lie in its registers
    threads: list[Digit]


class Deal(NamedTuple):
    """Who holds what in a square. Its digits may run past an axis, and leave threads idle."""

    geometry: Geometry
    loading: Hand
    storing: Hand

    @property
    def digits(self) -> list[Digit]:
        return self.loading.held + self.loading.threads

    @property
    def passes_through_shared(self) -> bool:
        return self.loading.threads != self.storing.threads

    @property
    def reordered(self) -> list[Digit]:
        """How the loading thread's digits lie once each register holds a word of the target."""
        if not self.passes_through_shared:
            return self.storing.held
        word = self.storing.held[:WORD_DIGITS]
        return word + [digit for digit in self.loading.held if digit not in word]

    @property
    def extents(self) -> list[int]:
        """A tile's length on each axis."""
        counts = Counter([digit.axis for digit in self.digits])
        return [1 << counts[axis] for axis in range(len(self.geometry.axes))]

    @property
    def tiles_along(self) -> list[int]:
        return [ceil_div(axis.length, n) for axis, n in zip(self.geometry.axes, self.extents)]

    @property
    def busy_share(self) -> float:
        """The share of all tiles' places that lie inside the move."""
        lengths = [axis.length for axis in self.geometry.axes]
        return prod(lengths) / (prod(self.extents) * prod(self.tiles_along))


class _Accesses(NamedTuple):
    """The digits that lie within one load, and within one store."""

    load: list[Digit]
    store: list[Digit]

    @property
    def needed(self) -> int:
        """The digits that a thread must hold: it loads all of each word that it makes."""
        return len({*self.load, *self.store[:WORD_DIGITS]})


def deal(geometry: Geometry, tuning: Tuning) -> Deal | None:
    """Choose a tile, and deal out its digits. Return None if it cannot hold the whole axes."""
    widest = _Accesses(geometry.widest_access(SOURCE), geometry.widest_access(TARGET))
    thread_count = _count_digits(_usual_threads(widest, tuning))
    # Where the usual tile would have short runs it grows: first by what a thread holds.
    for_runs = _digits_for_long_runs(geometry)
    held_count = _count_held_digits(
        widest, len(for_runs) - thread_count, max(geometry.spare), tuning
    )
    load, store = _narrow_to_fit(widest, held_count)

    most_count = min(held_count + _count_digits(tuning.square_threads), _MOST_TILE_DIGITS)
    count = min(max(held_count + thread_count, len(for_runs)), most_count)
    tile = _choose_tile(geometry, [*load, *store], for_runs, count, tuning)
    if len(tile) > most_count:
        return None

    loading = _hand(geometry, SOURCE, tile, load, store[:WORD_DIGITS], held_count)
    # A word of narrow accesses is filled up with digits that the loading thread holds too.
    free = [x for x in _ascending(geometry, TARGET, loading.held)[::-1] if x not in store]
    storing = _hand(
        geometry, TARGET, tile, store, free[: max(0, WORD_DIGITS - len(store))], held_count
    )
    return Deal(geometry, loading, storing)


def _digits_for_long_runs(geometry: Geometry) -> set[Digit]:
    """The digits of the smallest tile whose runs are long on both sides."""
    digits = {*geometry.in_byte[SOURCE], *geometry.in_byte[TARGET]}
    for side in (SOURCE, TARGET):
        strides = {x: abs(geometry.stride(x, side)) for x in geometry.outside_bytes(side)}
        digits |= {digit for digit, stride in strides.items() if stride < _LONG_RUN_BYTES}
    # Simulator: a source of short rows is read up to 17 points faster if a tile takes them whole,
    # since they then form one run.
    ascending = geometry.outside_bytes(SOURCE)
    with_rows = digits | {x for x in ascending if x.axis == ascending[0].axis}
    return with_rows if len(with_rows) <= _MOST_TILE_DIGITS else digits


def _count_held_digits(widest: _Accesses, for_runs: int, spare: int, tuning: Tuning) -> int:
    """How many digits a thread holds: the most that anything asks for, within two limits."""
    wanted = max(
        widest.needed, for_runs, _count_digits(8 * tuning.square_bytes) - spare, WORD_DIGITS
    )
    by_registers = _count_digits(8 * _MOST_THREAD_BYTES) - spare
    by_accesses = min(len(widest.load), len(widest.store)) + _count_digits(_MOST_ACCESSES)
    return min(wanted, by_registers, by_accesses)


def _narrow_to_fit(accesses: _Accesses, held_count: int) -> _Accesses:
    """Halve the wider access until a thread holds all that it needs. A store counts as a word."""
    while accesses.needed > held_count:
        stored_word = accesses.store[:WORD_DIGITS]
        if len(accesses.load) >= len(stored_word):
            accesses = accesses._replace(load=accesses.load[:-1])
        else:
            accesses = accesses._replace(store=stored_word[:-1])
    return accesses._replace(store=accesses.store[:held_count])


def _usual_threads(widest: _Accesses, tuning: Tuning) -> int:
    """The threads of a block, unless axes that must be whole take more."""
    # Simulator: narrow loads keep a block from its barrier for longer. With twice the blocks, more
    # of them store meanwhile, which gains 2 to 17 points. Wide loads need the longer runs more.
    return tuning.square_threads // (2 if len(widest.load) <= WORD_DIGITS else 1)


def _count_digits(count: int) -> int:
    return count.bit_length() - 1


def _choose_tile(
    geometry: Geometry, accessed: Sequence[Digit], for_runs: set[Digit], count: int, tuning: Tuning
) -> list[Digit]:
    """A tile's digits: those that it must have, and then the best of the others up to `count`."""
    whole = [
        Digit(k, n) for k, x in enumerate(geometry.axes) if x.is_whole for n in range(x.digits)
    ]
    required = [*dict.fromkeys([*accessed, *whole])]
    if len(required) >= count:
        return required
    others = [x for x in _shortest_runs_first(geometry) if x not in required]
    if len(for_runs) <= count:
        others.sort(key=lambda x: x not in for_runs)
    # Simulator: with rows that conflict, fewer and longer ones are up to three times as fast. Each
    # such digit doubles the rows, so those past the limit are taken only if nothing else is left.
    conflicting = [x for x in required + others if geometry.conflicts(x)]
    past_limit = conflicting[_count_digits(tuning.square_rows) :]
    tile = (required + sorted(others, key=lambda x: x in past_limit))[:count]
    # A small move leaves digits over. They go to its last axis, which has length 1.
    return tile + [Digit(len(geometry.axes) - 1, n) for n in range(count - len(tile))]


class _Candidate(NamedTuple):
    stride: int
    is_source: bool  # in a tie, the target's run is lengthened first
    digit: Digit


def _shortest_runs_first(geometry: Geometry) -> list[Digit]:
    """Order all digits so that each lengthens the side whose runs are then the shorter."""
    candidates = [
        _Candidate(abs(geometry.stride(digit, side)), side == SOURCE, digit)
        for side in (SOURCE, TARGET)
        for digit in geometry.outside_bytes(side)
    ]
    return [*dict.fromkeys([x.digit for x in sorted(candidates)])]


def _ascending(geometry: Geometry, side: int, digits: Sequence[Digit]) -> list[Digit]:
    ranks = {digit: rank for rank, digit in enumerate(geometry.outside_bytes(side))}
    return sorted(digits, key=lambda digit: ranks.get(digit, len(ranks)))


def _hand(
    geometry: Geometry,
    side: int,
    tile: Sequence[Digit],
    access: Sequence[Digit],
    also_held: Sequence[Digit],
    held_count: int,
) -> Hand:
    """The threads get the least strides that are left, so that a warp's accesses are adjacent."""
    held = [*dict.fromkeys([*access, *also_held])]
    others = _ascending(geometry, side, [x for x in tile if x not in held])
    thread_count = len(tile) - held_count
    return Hand(len(access), held + others[thread_count:], others[:thread_count])
