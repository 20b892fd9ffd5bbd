"""The layout of a tile in squares.cu: how its index bits map to threads and registers.

This is what CuTe calls a thread-value layout. A tile's sides are powers of two, so the position of
a bit of data in the tile is a binary number. Each *index bit* of that number belongs to one axis.

Take a square of 8 by 8 nibbles, to be transposed, whose rows are 4 bytes. A position in it has
eight index bits: two within the nibble (b0, b1), three for the column (c0-c2) and three for the row
(r0-r2).

    a word of the source    b0 b1 c0 c1 c2      so a load of 4 bytes covers the columns,
    a word of the target    b0 b1 r0 r1 r2      and a store the rows

To make a word of the target, one thread must hold every index bit of both words. Here that is all
eight, which takes 8 loads. The thread then swaps c0-c2 with r0-r2 in its registers, and has 8 words
to store. A larger matrix has more index bits. A thread holds a few more of them, the next ones
select a thread of the block, and the rest select the tile.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from math import gcd, prod
from typing import NamedTuple

from .._common.layouts import ceil_div
from .._common.types import Shape
from .._moves.kinds import BYTE_INDEX_BITS
from .._moves.moves import End
from .kernels import MOST_SHARED_BYTES, VECTOR_BYTES
from .tuning import Tuning

# Every pair in this file has an item for the source and then one for the target.
SOURCE, TARGET = 0, 1
# These are the limits for one thread. More would take so many registers that too few blocks could
# run at once.
_MOST_THREAD_BYTES, _MOST_ACCESSES = 128, 32
# A tile must fit in shared memory, and its size is a power of two.
_MOST_TILE_BITS = (8 * MOST_SHARED_BYTES).bit_length() - 1
# On the simulator, shorter runs lose 5 to 10% of a copy's speed if their ends fill only part of a
# sector.
_LONG_RUN_BYTES = 128
# On the simulator, rows whose pitch is a multiple of this *conflict*: they compete for the same few
# parts of L2 and of memory.
_CONFLICTING_BYTES = 512


class BitAxis(NamedTuple):
    """An axis of the move, or an axis of length 2 that stands for an index bit of an exchange."""

    length: int
    # In bytes, for each side. A stride is unused on a side where the axis lies inside a byte.
    strides: Shape
    is_whole: bool = False  # Whether a tile must hold all of it.

    @property
    def bits(self) -> int:
        return (self.length - 1).bit_length()


class IndexBit(NamedTuple):
    """One bit of the index along `axis`. Its value is `2 ** power`."""

    axis: int
    power: int = 0


class BitGeometry(NamedTuple):
    """A move as the squares kernel sees it."""

    axes: Sequence[BitAxis]
    in_byte: Sequence[
        Sequence[IndexBit]
    ]  # For each side, the index bits within a byte, lowest first.
    alignments: Shape  # The alignment of each side's first address.
    # For a side with two views, the axis that selects between them.
    view_axes: Sequence[int | None]
    ends: Sequence[End] = ()  # Where the source ends, if it is padded.
    # For each side, the number of *spare* index bits, which only the wider elements have. From 8
    # bits to 4, the source has one: it selects the nibble of each byte, and the high nibble is
    # dropped.
    spare: Shape = (0, 0)

    def access_bytes(self, bits: int, side: int) -> int:
        """The size in bytes of an access on `side` that covers this many index bits of the tile."""
        return 1 << (bits + self.spare[side] - BYTE_INDEX_BITS)

    def stride(self, bit: IndexBit, side: int) -> int:
        return self.axes[bit.axis].strides[side] << bit.power

    def conflicts(self, bit: IndexBit) -> bool:
        """Whether two loads that differ only in this index bit compete for the same part of L2."""
        stride = self.stride(bit, SOURCE)
        return stride != 0 and stride % _CONFLICTING_BYTES == 0

    def outside_bytes(self, side: int) -> list[IndexBit]:
        """The index bits that select a byte on `side`, by rising stride.

        One that selects a view is last.
        """
        bits = [IndexBit(k, n) for k, axis in enumerate(self.axes) for n in range(axis.bits)]
        return sorted(
            [x for x in bits if x not in self.in_byte[side]],
            key=lambda x: (x.axis == self.view_axes[side], abs(self.stride(x, side))),
        )

    def widest_access(self, side: int) -> list[IndexBit]:
        """The index bits of the widest access that is aligned and never crosses an axis's end."""
        ascending, narrowest = (
            self.outside_bytes(side),
            self.access_bytes(len(self.in_byte[side]), side),
        )
        for count in range(_log2(VECTOR_BYTES // narrowest), 0, -1):
            inside, others = ascending[:count], ascending[count:]
            alignment = gcd(self.alignments[side], *[self.stride(x, side) for x in others])
            if (
                [self.stride(x, side) for x in inside] == [narrowest << k for k in range(count)]
                and not any(self._straddles_an_end(x, side) for x in inside)
                and alignment % (narrowest << count) == 0
            ):
                return [*self.in_byte[side], *inside]
        return [*self.in_byte[side]]

    def _straddles_an_end(self, bit: IndexBit, side: int) -> bool:
        """Whether the end of an axis can fall between positions that differ only in this bit."""
        span = 2 << bit.power
        for weights, length in self.ends if side == SOURCE else ():
            pairs = weights[bit.axis] * span
            if pairs and length % pairs:
                return True
        return self.axes[bit.axis].length % span != 0


class ThreadLayout(NamedTuple):
    """How the loads, or the stores, divide a tile's index bits among threads and registers."""

    access_bits: int  # The first this many bits of `held` lie within one load or store.
    held: list[IndexBit]  # The bits that vary within a thread, in the order of its registers.
    threads: list[IndexBit]


class TileLayout(NamedTuple):
    """The layouts of a tile's loads and of its stores.

    The tile may extend past the end of an axis, which leaves some threads idle.
    """

    geometry: BitGeometry
    loading: ThreadLayout
    storing: ThreadLayout

    @property
    def bits(self) -> list[IndexBit]:
        return self.loading.held + self.loading.threads

    @property
    def passes_through_shared(self) -> bool:
        return self.loading.threads != self.storing.threads

    @property
    def reordered(self) -> list[IndexBit]:
        """The order of a thread's index bits once its registers hold the target's words."""
        if not self.passes_through_shared:
            return self.storing.held
        word = self.storing.held[:WORD_INDEX_BITS]
        return word + [bit for bit in self.loading.held if bit not in word]

    @property
    def extents(self) -> list[int]:
        """A tile's length on each axis."""
        counts = Counter([bit.axis for bit in self.bits])
        return [1 << counts[axis] for axis in range(len(self.geometry.axes))]

    @property
    def tiles_along(self) -> list[int]:
        return [ceil_div(axis.length, n) for axis, n in zip(self.geometry.axes, self.extents)]

    @property
    def busy_share(self) -> float:
        """The fraction of all the tiles' positions that lie inside the move."""
        lengths = [axis.length for axis in self.geometry.axes]
        return prod(lengths) / (prod(self.extents) * prod(self.tiles_along))


class _Accesses(NamedTuple):
    """The index bits that lie within one load, and those within one store."""

    load: list[IndexBit]
    store: list[IndexBit]

    @property
    def needed(self) -> int:
        """How many index bits a thread must hold, to load all of each word that it stores."""
        return len({*self.load, *self.store[:WORD_INDEX_BITS]})


def choose_layout(geometry: BitGeometry, tuning: Tuning) -> TileLayout | None:
    """Choose a tile and its layout. Return None if no tile can hold the axes that must be whole."""
    widest = _Accesses(geometry.widest_access(SOURCE), geometry.widest_access(TARGET))
    thread_count = _log2(_usual_threads(widest, tuning))
    # If a tile of the usual size would have short runs, enlarge it: first by giving each thread
    # more to hold, and then by adding threads.
    for_runs = _bits_for_long_runs(geometry)
    held_count = _count_held_bits(widest, len(for_runs) - thread_count, max(geometry.spare), tuning)
    load, store = _narrow_to_fit(widest, held_count)

    most_count = min(held_count + _log2(tuning.square_threads), _MOST_TILE_BITS)
    count = min(max(held_count + thread_count, len(for_runs)), most_count)
    tile = _choose_tile(geometry, [*load, *store], for_runs, count, tuning)
    if len(tile) > most_count:
        return None

    loading = _thread_layout(geometry, SOURCE, tile, load, store[:WORD_INDEX_BITS], held_count)
    # If a store is narrower than a word, fill up the word with bits that the loading thread also
    # holds.
    free = [x for x in _ascending(geometry, TARGET, loading.held)[::-1] if x not in store]
    storing = _thread_layout(
        geometry, TARGET, tile, store, free[: max(0, WORD_INDEX_BITS - len(store))], held_count
    )
    return TileLayout(geometry, loading, storing)


def _bits_for_long_runs(geometry: BitGeometry) -> set[IndexBit]:
    """The index bits of the smallest tile that has long runs on both sides."""
    bits = {*geometry.in_byte[SOURCE], *geometry.in_byte[TARGET]}
    for side in (SOURCE, TARGET):
        strides = {x: abs(geometry.stride(x, side)) for x in geometry.outside_bytes(side)}
        bits |= {bit for bit, stride in strides.items() if stride < _LONG_RUN_BYTES}
    # If the source's rows are short, a tile that takes them whole reads one long run. On the
    # simulator that gains up to 17% of a copy's speed.
    ascending = geometry.outside_bytes(SOURCE)
    with_rows = bits | {x for x in ascending if x.axis == ascending[0].axis}
    return with_rows if len(with_rows) <= _MOST_TILE_BITS else bits


def _count_held_bits(widest: _Accesses, for_runs: int, spare: int, tuning: Tuning) -> int:
    """How many index bits each thread holds.

    That is enough for the widest accesses, for long runs (`for_runs`) and for the tuning's bytes
    per thread, unless it would take too many registers or too many accesses.
    """
    wanted = max(widest.needed, for_runs, _log2(8 * tuning.square_bytes) - spare, WORD_INDEX_BITS)
    by_registers = _log2(8 * _MOST_THREAD_BYTES) - spare
    by_accesses = min(len(widest.load), len(widest.store)) + _log2(_MOST_ACCESSES)
    return min(wanted, by_registers, by_accesses)


def _narrow_to_fit(accesses: _Accesses, held_count: int) -> _Accesses:
    """Halve the wider of the two accesses until a thread needs at most `held_count` index bits.

    Only the first word of a store counts, since wider stores are assembled in shared memory.
    """
    while accesses.needed > held_count:
        stored_word = accesses.store[:WORD_INDEX_BITS]
        if len(accesses.load) >= len(stored_word):
            accesses = accesses._replace(load=accesses.load[:-1])
        else:
            accesses = accesses._replace(store=stored_word[:-1])
    return accesses._replace(store=accesses.store[:held_count])


def _usual_threads(widest: _Accesses, tuning: Tuning) -> int:
    """The number of threads in a block, unless the tile has to grow."""
    # Narrow loads keep a block from reaching its barrier for longer. With twice as many blocks of
    # half the size, more of them can store meanwhile, which gains 2 to 17% of a copy's speed on the
    # simulator. Wide loads gain more from the longer runs of a large block.
    return tuning.square_threads // (2 if len(widest.load) <= WORD_INDEX_BITS else 1)


def _log2(count: int) -> int:
    return count.bit_length() - 1


def _choose_tile(
    geometry: BitGeometry,
    accessed: Sequence[IndexBit],
    for_runs: set[IndexBit],
    count: int,
    tuning: Tuning,
) -> list[IndexBit]:
    """Choose a tile's index bits: the required ones, and then the best others, up to `count`."""
    whole = [
        IndexBit(k, n) for k, x in enumerate(geometry.axes) if x.is_whole for n in range(x.bits)
    ]
    required = [*dict.fromkeys([*accessed, *whole])]
    if len(required) >= count:
        return required
    others = [x for x in _shortest_runs_first(geometry) if x not in required]
    if len(for_runs) <= count:
        others.sort(key=lambda x: x not in for_runs)
    # If rows conflict, a tile of fewer and longer rows is up to three times as fast on the
    # simulator. Each conflicting index bit doubles the rows, so those past the tuning's limit are
    # chosen last.
    conflicting = [x for x in required + others if geometry.conflicts(x)]
    past_limit = conflicting[_log2(tuning.square_rows) :]
    tile = (required + sorted(others, key=lambda x: x in past_limit))[:count]
    # A small move has too few index bits to fill a tile. Add more on the last axis, whose length is
    # 1.
    return tile + [IndexBit(len(geometry.axes) - 1, n) for n in range(count - len(tile))]


class _RankedBit(NamedTuple):
    stride: int
    is_source: bool  # In a tie, the target's run is lengthened first.
    bit: IndexBit


def _shortest_runs_first(geometry: BitGeometry) -> list[IndexBit]:
    """Order all index bits so that each one lengthens whichever side's runs are shorter."""
    candidates = [
        _RankedBit(abs(geometry.stride(bit, side)), side == SOURCE, bit)
        for side in (SOURCE, TARGET)
        for bit in geometry.outside_bytes(side)
    ]
    return [*dict.fromkeys([x.bit for x in sorted(candidates)])]


def _ascending(geometry: BitGeometry, side: int, bits: Sequence[IndexBit]) -> list[IndexBit]:
    ranks = {bit: rank for rank, bit in enumerate(geometry.outside_bytes(side))}
    return sorted(bits, key=lambda bit: ranks.get(bit, len(ranks)))


def _thread_layout(
    geometry: BitGeometry,
    side: int,
    tile: Sequence[IndexBit],
    access: Sequence[IndexBit],
    also_held: Sequence[IndexBit],
    held_count: int,
) -> ThreadLayout:
    """Lay out one side. The threads get the smallest free strides, so that accesses coalesce."""
    held = [*dict.fromkeys([*access, *also_held])]
    others = _ascending(geometry, side, [x for x in tile if x not in held])
    thread_count = len(tile) - held_count
    return ThreadLayout(len(access), held + others[thread_count:], others[:thread_count])


# --- Reordering index bits within a thread's registers --------------------------------------------

WORD_INDEX_BITS = 5


def reordering_steps(
    loaded: Sequence[Hashable], wanted: Sequence[Hashable], inverted: Collection[Hashable]
) -> Shape:
    """The steps of index_bits.cuh that turn the order `loaded` into `wanted`, lowest bit first.

    A step 0xAB swaps the index bits at places A and B, and 0xAA inverts the one at A. Any values
    can serve as the bits' names.
    """
    order = [*loaded]
    found = [0x11 * place for place, bit in enumerate(order) if bit in inverted]
    for place, bit in enumerate(wanted):
        if (other := order.index(bit)) != place:
            order[place], order[other] = bit, order[place]
            found.append(0x10 * place + other)
    return tuple(found)
