"""Which binary digits a tile of kernels_cuda/squares.cu has, and how each side deals them out."""

from collections import Counter
from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from .._integers import ceil_div
from .._plan.exchanges import BYTE_DIGITS
from .._types import Shape
from .digits import WORD_DIGITS
from .family import VECTOR_BYTES
from .tuning import Tuning

# Pairs below have an entry for each side.
SOURCE, TARGET = 0, 1
# For one thread. More would take so many registers that too few blocks run at once.
_MOST_THREAD_BYTES, _MOST_ACCESSES = 128, 32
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

    def stride(self, digit: Digit, side: int) -> int:
        return self.axes[digit.axis].strides[side] << digit.power

    def conflicts(self, digit: Digit) -> bool:
        """Whether the loads that it tells apart wait for each other."""
        stride = self.stride(digit, SOURCE)
        return stride != 0 and stride % _CONFLICTING_BYTES == 0

    def outside_bytes(self, side: int) -> list[Digit]:
        """From the least stride up. Views lie anywhere, so their digits come last."""
        digits = [Digit(k, n) for k, axis in enumerate(self.axes) for n in range(axis.digits)]
        return sorted(
            [x for x in digits if x not in self.in_byte[side]],
            key=lambda x: (x.axis == self.view_axes[side], abs(self.stride(x, side))),
        )

    def widest_access(self, side: int) -> list[Digit]:
        """The digits of one that is always aligned, and never partly past the end of an axis."""
        ascending = self.outside_bytes(side)
        for count in range(VECTOR_BYTES.bit_length() - 1, 0, -1):
            inside, others = ascending[:count], ascending[count:]
            alignment = gcd(self.alignments[side], *[self.stride(x, side) for x in others])
            if (
                [self.stride(x, side) for x in inside] == [1 << k for k in range(count)]
                and all(self.axes[x.axis].length % (2 << x.power) == 0 for x in inside)
                and alignment % (1 << count) == 0
            ):
                return [*self.in_byte[side], *inside]
        return [*self.in_byte[side]]


class Hand(NamedTuple):
    """One side's deal."""

    access_digits: int  # so many of `held` lie in one access
    held: list[Digit]  # by each thread, as they lie in its registers
    threads: list[Digit]

    @property
    def access_bytes(self) -> int:
        return 1 << (self.access_digits - BYTE_DIGITS)


class Deal(NamedTuple):
    """Its digits may run past the end of an axis, and then leave threads idle."""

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
        """Of a tile."""
        counts = Counter([digit.axis for digit in self.digits])
        return [1 << counts[axis] for axis in range(len(self.geometry.axes))]

    @property
    def tiles_along(self) -> list[int]:
        return [ceil_div(axis.length, n) for axis, n in zip(self.geometry.axes, self.extents)]


def deal(geometry: Geometry, tuning: Tuning) -> Deal | None:
    """None, if a tile cannot hold the axes that must be whole."""
    load, store = geometry.widest_access(SOURCE), geometry.widest_access(TARGET)
    # Simulator: narrow loads keep a block from its barrier for longer. With twice the blocks, more
    # of them store meanwhile, which gains 2 to 17 points. Wide loads need the longer runs more.
    fewest_threads = tuning.square_threads // (2 if len(load) <= WORD_DIGITS else 1)
    needed = len({*load, *store[:WORD_DIGITS]})
    held_count = min(
        max(needed, _count_digits(8 * tuning.square_bytes)),
        _count_digits(8 * _MOST_THREAD_BYTES),
        min(len(load), len(store)) + _count_digits(_MOST_ACCESSES),
    )
    # A thread must load all of each word that it makes. Until it can hold that much, halve the
    # wider access. Of a store, only the first word counts.
    while len({*load, *store[:WORD_DIGITS]}) > held_count:
        stored_word = store[:WORD_DIGITS]
        if len(load) >= len(stored_word):
            load = load[:-1]
        else:
            store = stored_word[:-1]
    tile_count = held_count + _count_digits(fewest_threads)
    tile = _choose_tile(geometry, [*load, *store], tile_count, tuning)
    if len(tile) > held_count + _count_digits(tuning.square_threads):
        return None

    loading = _hand(geometry, SOURCE, tile, load, store[:WORD_DIGITS], held_count)
    # A word of narrow accesses is filled up with digits that the loading thread holds too.
    spare = [x for x in _ascending(geometry, TARGET, loading.held)[::-1] if x not in store]
    storing = _hand(
        geometry, TARGET, tile, store, spare[: max(0, WORD_DIGITS - len(store))], held_count
    )
    return Deal(geometry, loading, storing)


def _count_digits(count: int) -> int:
    return count.bit_length() - 1


def _choose_tile(
    geometry: Geometry, accessed: Sequence[Digit], count: int, tuning: Tuning
) -> list[Digit]:
    """Those that it must have, and then the best of the others up to `count`."""
    whole = [
        Digit(k, n) for k, x in enumerate(geometry.axes) if x.is_whole for n in range(x.digits)
    ]
    required = [*dict.fromkeys([*accessed, *whole])]
    if len(required) >= count:
        return required
    others = [x for x in _shortest_runs_first(geometry) if x not in required]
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
    """In such an order that each digit lengthens the runs of the side where they are shorter."""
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
