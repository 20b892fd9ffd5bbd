"""A microtile's permutation as a network of two-vector shuffles.

Taking each stored vector straight from the loaded ones costs the square of the number of runs.
Merging the runs in pairs, as a merge sort does, costs n log n; so does splitting them in halves.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from .microtiles import Microtile


class Vector(NamedTuple):
    """The lanes of a run that one vector holds."""

    first: int
    width: int


class Shuffle(NamedTuple):
    first: int
    second: int
    mask: Sequence[int | None]  # lanes of the two vectors, end to end; None is any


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
    """Shuffles that permute a run. Vectors are numbered: the loaded ones, then each result."""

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
        # For each stored lane: which loaded lane it is, and where that can be found for now.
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
        """Bring these together in vectors, in this order."""
        for start in range(0, len(stored_lanes), self._widest):
            some = stored_lanes[start : start + self._widest]
            vector = self._gather(some)
            for lane, stored in enumerate(some):
                self._places[stored] = _Place(vector, lane)

    def _gather(self, stored_lanes: Sequence[int]) -> int:
        """A vector of these, in this order. It takes a shuffle for each further vector drawn on."""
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
