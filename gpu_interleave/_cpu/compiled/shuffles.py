"""A microtile's permutation in registers, as a network of shuffles of two vectors each.

With n runs, building each stored vector straight from the loaded ones takes about n * n shuffles.
Merging the loaded runs in pairs, as a merge sort does, takes n log n. So does repeatedly splitting
the stored runs in halves.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from llvmlite import ir

from ..._moves.kinds import Exchange, Fill, Term
from .builder import Builder, Value
from .microtiles import Microtile


class Vector(NamedTuple):
    """The lanes of a run that one vector holds."""

    first: int
    width: int


class Shuffle(NamedTuple):
    first: int
    second: int
    mask: Sequence[int | None]  # Indices into the two vectors, end to end. None is any lane.


class _Place(NamedTuple):
    vector: int
    lane: int


_NOWHERE = _Place(-1, 0)


def vectors_of_run(lanes: int, widest: int) -> list[Vector]:
    """The vectors that cover a run, each a power of two wide. The last may overlap the others."""
    width = min(widest, 1 << (lanes.bit_length() - 1))
    vectors = [Vector(first, width) for first in range(0, lanes - width + 1, width)]
    if rest := lanes % width:
        last_width = 1 << (rest - 1).bit_length()
        vectors.append(Vector(lanes - last_width, last_width))
    return vectors


class Network:
    """The shuffles for one microtile, either direct or `in_stages` of merging or splitting.

    Vectors are known by number: first the loaded ones, and then the result of each shuffle.
    """

    def __init__(self, tile: Microtile, widest: int, in_stages: bool) -> None:
        self._widest = widest
        self._widths: list[int] = []
        self.shuffles: list[Shuffle] = []
        loaded: dict[int, _Place] = {}
        for start, lanes in zip(accumulate(tile.loads, initial=0), tile.loads):
            for first, width in vectors_of_run(lanes, widest):
                for lane in range(width):
                    loaded.setdefault(start + first + lane, _Place(len(self._widths), lane))
                self._widths.append(width)
        # For each stored lane, the loaded lane that it comes from, and the place where that is now.
        self._sources = [*chain(*tile.stores)]
        self._places = [loaded[source] for source in self._sources]

        runs = [range(*ends) for ends in pairwise(accumulate(map(len, tile.stores), initial=0))]
        if in_stages and len(tile.loads) >= len(runs):
            load_of_lane = [load for load, lanes in enumerate(tile.loads) for _ in range(lanes)]
            by_load: list[list[int]] = [[] for _ in tile.loads]
            for stored, source in enumerate(self._sources):
                by_load[load_of_lane[source]].append(stored)
            self._merge(by_load)
        elif in_stages:
            self._split(runs)
        # The vectors of each stored run.
        self.stored = [
            [self._gather(run[first : first + n]) for first, n in vectors_of_run(len(run), widest)]
            for run in runs
        ]

    @classmethod
    def cheapest(cls, tile: Microtile, widest: int) -> "Network":
        both = [cls(tile, widest, in_stages) for in_stages in (False, True)]
        return min(both, key=lambda network: len(network.shuffles))

    def _merge(self, groups: Sequence[Sequence[int]]) -> None:
        for half in _halves(groups):
            self._merge(half)
            self._pack(sorted(chain(*half)))

    def _split(self, groups: Sequence[Sequence[int]]) -> None:
        for half in _halves(groups):
            self._pack(sorted(chain(*half), key=self._sources.__getitem__))
            self._split(half)

    def _pack(self, stored_lanes: Sequence[int]) -> None:
        """Shuffle `stored_lanes` into as few vectors as possible, in that order."""
        for start in range(0, len(stored_lanes), self._widest):
            some = stored_lanes[start : start + self._widest]
            vector = self._gather(some)
            for lane, stored in enumerate(some):
                self._places[stored] = _Place(vector, lane)

    def _gather(self, stored_lanes: Sequence[int]) -> int:
        """Make a vector of `stored_lanes`.

        That takes a shuffle for each source vector after the first.
        """
        width = 1 << (len(stored_lanes) - 1).bit_length()
        wanted = [self._places[stored] for stored in stored_lanes]
        result, *others = dict.fromkeys([place.vector for place in wanted])
        wanted += [_NOWHERE] * (width - len(wanted))
        if self._widths[result] == width and wanted == [(result, lane) for lane in range(width)]:
            return result
        for other in others or [result]:
            # Both operands of a shuffle have one width.
            common = max(self._widths[result], self._widths[other])
            starts = {other: common, result: 0}
            mask = [starts[x.vector] + x.lane if x.vector in starts else None for x in wanted]
            result = self._shuffle(self._widen(result, common), self._widen(other, common), mask)
            wanted = [_Place(result, k) if x.vector in starts else x for k, x in enumerate(wanted)]
        return result

    def _widen(self, vector: int, width: int) -> int:
        spare = width - self._widths[vector]
        mask = [*range(self._widths[vector]), *[None] * spare]
        return self._shuffle(vector, vector, mask) if spare else vector

    def _shuffle(self, first: int, second: int, mask: Sequence[int | None]) -> int:
        self.shuffles.append(Shuffle(first, second, mask))
        self._widths.append(len(mask))
        return len(self._widths) - 1


def _halves(groups: Sequence[Sequence[int]]) -> Iterable[Sequence[Sequence[int]]]:
    """The two halves of these groups, but not one that holds a single group."""
    middle = (len(groups) + 1) // 2
    return [half for half in (groups[:middle], groups[middle:]) if len(half) > 1]


# --- Emitting the IR ------------------------------------------------------------------------------


class Lanes(NamedTuple):
    """The size of a lane, and the number of lanes in the widest vector."""

    nbytes: int
    in_vector: int

    def vector_type(self, lanes: int) -> Value:
        return ir.VectorType(ir.IntType(8 * self.nbytes), lanes)


def stored_vectors(
    b: Builder, tile: Microtile, loaded: Sequence[Value], lanes: Lanes
) -> list[list[Value]]:
    """Emit the permutation of a microtile's `loaded` vectors.

    Return the vectors of each stored run.
    """
    if isinstance(tile.kind, Fill):
        runs = [vectors_of_run(len(taken), lanes.in_vector) for taken in tile.stores]
        return [[_repeat(tile.kind.byte, lanes.vector_type(x.width)) for x in run] for run in runs]
    if not isinstance(tile.kind, Exchange):
        return _shuffle(b, Network.cheapest(tile, lanes.in_vector), loaded)
    before, after = _networks_round_exchange(tile, tile.kind, lanes.in_vector)
    members = exchanged_vectors(b, tile.kind, _shuffle(b, before, loaded))
    return _shuffle(b, after, [vector for run in members for vector in run])


def _shuffle(b: Builder, network: Network, given: Sequence[Value]) -> list[list[Value]]:
    vectors = [*given]
    for first, second, mask in network.shuffles:
        vectors.append(b.shuffle(vectors[first], vectors[second], mask))
    return [[vectors[number] for number in run] for run in network.stored]


def _networks_round_exchange(
    tile: Microtile, exchange: Exchange, widest: int
) -> tuple[Network, Network]:
    """The networks that run before and after an exchange.

    The exchange works lane by lane, so a member's lanes may be in any order. We try the source's
    order and the target's, and take the one with fewer shuffles.
    """
    length, choices = len(tile.members[0]), []
    targets = (length,) * exchange.target_members  # There is one run for each target member.
    for order in (range(length), sorted(range(length), key=tile.members[0].__getitem__)):
        members = tuple([tuple([lanes[k] for k in order]) for lanes in tile.members])
        places = {lane: place for place, lane in enumerate(order)}
        stores = [tuple([k - k % length + places[k % length] for k in run]) for run in tile.stores]
        halves = Microtile(tile.loads, members, ()), Microtile(targets, tuple(stores), ())
        choices.append((Network.cheapest(halves[0], widest), Network.cheapest(halves[1], widest)))
    return min(choices, key=lambda both: sum([len(network.shuffles) for network in both]))


def exchanged_vectors(
    b: Builder, exchange: Exchange, sources: list[list[Value]]
) -> list[list[Value]]:
    """Emit an exchange. It takes the vectors of each source member, and returns each target's."""

    def part(term: Term, number: int) -> Value:
        vector = sources[term.member][number]
        if term.shift:
            distance = ir.Constant(vector.type, abs(term.shift))
            vector = b.shl(vector, distance) if term.shift > 0 else b.lshr(vector, distance)
        return b.and_(vector, _repeat(term.mask, vector.type))

    return [
        [reduce(b.or_, [part(term, number) for term in terms]) for number in range(len(sources[0]))]
        for terms in map(exchange.terms, range(exchange.target_members))
    ]


def _repeat(byte: int, vector_type: Value) -> Value:
    return ir.Constant(
        vector_type, int.from_bytes(bytes([byte]) * (vector_type.element.width // 8))
    )
