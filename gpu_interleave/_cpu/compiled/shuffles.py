"""A cell's permutation as a network of two-vector shuffles.

Taking each stored vector straight from the loaded ones costs the square of the number of runs.
Merging the runs in pairs, as a merge sort does, costs n log n; so does splitting them in halves.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain

from .cells import Cell

# Where each stored lane, by its number, can be found for now: (vector, lane).
_Pool = dict[int, tuple[int, int]]


def pieces(length: int, widest: int) -> list[tuple[int, int]]:
    """The (start, width) of vectors that cover a run. The last may step back over the others."""
    width = min(widest, 1 << length.bit_length() - 1)
    found = [(start, width) for start in range(0, length - width + 1, width)]
    if rest := length % width:
        last = 1 << (rest - 1).bit_length()
        found.append((length - last, last))
    return found


class Network:
    """Vectors are numbered: first the pieces of the loads, then the result of each shuffle."""

    def __init__(self, cell: Cell, widest: int, staged: bool) -> None:
        self.widest = widest
        self.widths: list[int] = []
        self.shuffles: list[tuple[int, int, Sequence[int | None]]] = []
        self.sources = [*chain(*cell.stores)]
        places: _Pool = {}
        for first, length in zip(accumulate(cell.loads, initial=0), cell.loads):
            for start, width in pieces(length, widest):
                for lane in range(width):
                    places.setdefault(first + start + lane, (len(self.widths), lane))
                self.widths.append(width)
        pool = dict(enumerate([places[source] for source in self.sources]))
        ends = [*accumulate(map(len, cell.stores), initial=0)]
        runs = [range(*ends[k : k + 2]) for k in range(len(cell.stores))]
        if staged and len(cell.loads) >= len(runs):
            owners = [run for run, length in enumerate(cell.loads) for _ in range(length)]
            groups: list[list[int]] = [[] for _ in cell.loads]
            for number, source in enumerate(self.sources):
                groups[owners[source]].append(number)
            self._merge(pool, groups)
        elif staged:
            self._split(pool, runs)
        # The vector for each piece of each store.
        self.stored = [
            [self._gather(pool, run[at : at + width]) for at, width in pieces(len(run), widest)]
            for run in runs
        ]

    @classmethod
    def cheapest(cls, cell: Cell, widest: int) -> "Network":
        both = [cls(cell, widest, staged) for staged in (False, True)]
        return min(both, key=lambda network: len(network.shuffles))

    def _merge(self, pool: _Pool, groups: Sequence[Sequence[int]]) -> None:
        for half in _halves(groups):
            self._merge(pool, half)
            self._pack(pool, sorted(chain(*half)))

    def _split(self, pool: _Pool, groups: Sequence[Sequence[int]]) -> None:
        for half in _halves(groups):
            self._pack(pool, sorted(chain(*half), key=self.sources.__getitem__))
            self._split(pool, half)

    def _pack(self, pool: _Pool, numbers: Sequence[int]) -> None:
        """Bring these lanes together, in this order."""
        for start in range(0, len(numbers), self.widest):
            own = numbers[start : start + self.widest]
            vector = self._gather(pool, own)
            pool.update({number: (vector, lane) for lane, number in enumerate(own)})

    def _gather(self, pool: _Pool, numbers: Sequence[int]) -> int:
        width = 1 << (len(numbers) - 1).bit_length()
        wanted = [*(pool[number] for number in numbers), *[(-1, 0)] * (width - len(numbers))]
        first, *others = dict.fromkeys([vector for vector, _ in wanted[: len(numbers)]])
        if self.widths[first] == width and wanted == [(first, lane) for lane in range(width)]:
            return first
        for other in others or [first]:
            # Both operands of a shuffle have one width.
            common = max(self.widths[first], self.widths[other])
            starts = {other: common, first: 0}
            mask = [starts[x] + lane if x in starts else None for x, lane in wanted]
            first = self._shuffle(self._widened(first, common), self._widened(other, common), mask)
            wanted = [
                (first, k) if x in starts else (x, lane) for k, (x, lane) in enumerate(wanted)
            ]
        return first

    def _widened(self, vector: int, width: int) -> int:
        spare = width - self.widths[vector]
        mask = [*range(self.widths[vector]), *[None] * spare]
        return self._shuffle(vector, vector, mask) if spare else vector

    def _shuffle(self, first: int, second: int, mask: Sequence[int | None]) -> int:
        self.shuffles.append((first, second, mask))
        self.widths.append(len(mask))
        return len(self.widths) - 1


def _halves(groups: Sequence[Sequence[int]]) -> Iterable[Sequence[Sequence[int]]]:
    """Those that hold more than one group."""
    middle = (len(groups) + 1) // 2
    return [half for half in (groups[:middle], groups[middle:]) if len(half) > 1]
