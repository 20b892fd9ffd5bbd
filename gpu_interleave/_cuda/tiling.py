"""The shape of a tile: which box of a move one slice holds, and along which axis slices lie."""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from .._types import Shape
from .family import chunks
from .tuning import Tuning

# The kernel takes a target run apart into so many axes at most.
LEVELS = 4
# The most slices that shared memory holds at once, and so that a line may be shared out between.
SHARED_OUT = 8
_SECTOR = 32
# Setting a tile up takes as many instructions as moving about so many slices.
_SETUP = 8


class Side(NamedTuple):
    """The source or the target."""

    strides: list[Shape]  # for each axis, in each view
    picks: int | None  # the axis that picks the view
    start: int  # what divides every view's address


class Runs(NamedTuple):
    """One side of a slice."""

    axes: Shape  # those that a run covers, innermost first; only the last may be cut
    nbytes: int
    alignment: int
    chunks: int  # for each run


class Tiling(NamedTuple):
    cost: float
    extents: Shape  # of a slice
    along: int
    slices: int  # in a tile
    stagger: int  # a tile's slices lie so many extents apart
    tiles: Shape  # on each axis, staggered ones counted as one
    turns: int  # tiles that are staggered together
    runs: tuple[Runs, ...]  # of each side

    @property
    def blocks(self) -> int:
        return self.turns * prod(self.tiles)


class Search:
    """A tile holds all of each axis in `line`. Lengths are in words on the unit's own axis."""

    def __init__(
        self, lengths: Shape, sides: Sequence[Side], word: int, line: Shape, tuning: Tuning
    ) -> None:
        self.lengths, self.sides, self.word, self.line = lengths, sides, word, line
        self.threads, self.tuning = tuning.tile_threads, tuning
        self.held = tuning.held if word > 1 else tuning.held_of_bytes
        self.grains = [[gcd(_SECTOR, *strides) for strides in side.strides] for side in sides]
        self.chains = self._chain(sides[0]), self._chain(sides[1])[:LEVELS]

    def _chain(self, side: Side) -> Shape:
        """The axes along which a side is contiguous, innermost first."""
        chain, covered = [], self.word
        for axis in sorted(range(len(self.lengths)), key=side.strides.__getitem__):
            if self.lengths[axis] > 1 and {*side.strides[axis]} == {covered}:
                chain.append(axis)
                covered *= self.lengths[axis]
        return tuple(chain)

    def longest(self, side: int) -> int:
        return self.word * prod(self.lengths[axis] for axis in self.chains[side])

    def best(self) -> Tiling | None:
        first = [n if axis in self.line else 1 for axis, n in enumerate(self.lengths)]
        starts = [first]
        for axis in self.line:  # or the slices may share out a line between them
            step = 16 // gcd(16, *(grains[axis] for grains in self.grains))
            share = -(-first[axis] // (SHARED_OUT * step)) * step
            starts.append([*first[:axis], min(share, first[axis]), *first[axis + 1 :]])
        best = min(filter(None, map(self._grown, starts)), default=None)
        return best and self._in_waves(best)

    def _in_waves(self, tiling: Tiling) -> Tiling:
        """Where there are few tiles, the length at which they keep the whole card busy."""
        wave = self.tuning.multiprocessors * self.tuning.tile_resident // self.threads
        if tiling.along in self.line or tiling.blocks > 4 * wave:
            return tiling
        lengths = range(self.held, 3 * self.tuning.slices // 2 + 1, self.held)
        tried = (self._along(tiling.extents, tiling.runs, tiling.along, most) for most in lengths)
        return min(tried, key=lambda own: -(-own.blocks // wave) * (_SETUP + own.slices))

    def _grown(self, extents: list[int]) -> Tiling | None:
        """Double whichever axis lengthens the shorter run; then try extents between the doubles."""
        free = [a for a, n in enumerate(self.lengths) if n > 1 and a not in self.line]
        while True:
            ends = sorted((runs.nbytes, runs.axes[-1:]) for runs in self._runs(extents))
            wanted = [axis for _, last in ends for axis in last if axis in free]
            for axis in wanted + free:
                wider = [*extents]
                wider[axis] = min(2 * extents[axis], self.lengths[axis])
                if wider != extents and self._fits(wider, self._runs(wider)):
                    extents = wider
                    break
            else:
                break
        best = self._scored(extents)
        for axis in dict.fromkeys(wanted + free):
            length, size = self.lengths[axis], extents[axis]
            if best and size < length:
                step = max(1, size // 8)
                for other in range(5 * step, min(2 * size, length + step), step):
                    tried = [*best.extents[:axis], min(other, length), *best.extents[axis + 1 :]]
                    best = min(best, self._scored(tried) or best)
        return best

    def _runs(self, extents: Sequence[int]) -> tuple[Runs, ...]:
        found = []
        for side, chain, grains in zip(self.sides, self.chains, self.grains):
            cut = [k for k, axis in enumerate(chain) if extents[axis] < self.lengths[axis]]
            axes = chain[: cut[0] + 1] if cut else chain
            nbytes = self.word * prod(extents[axis] for axis in axes)
            others = (grain for axis, grain in enumerate(grains) if axis not in axes)
            alignment = gcd(side.start, nbytes * bool(cut), *others)
            found.append(Runs(axes, nbytes, alignment, chunks(nbytes, alignment)))
        return tuple(found)

    def _fits(self, extents: Sequence[int], sides: Sequence[Runs]) -> bool:
        nbytes = self.word * prod(extents)
        return all(nbytes // runs.nbytes * runs.chunks <= self.threads for runs in sides)

    def _scored(self, extents: Sequence[int]) -> Tiling | None:
        """With the best axis for the slices, if there is one."""
        sides = self._runs(extents)
        if not self._fits(extents, sides):
            return None
        found = []
        for along, (length, extent) in enumerate(zip(self.lengths, extents)):
            most = SHARED_OUT if along in self.line else self.tuning.slices
            tiling = self._along(extents, sides, along, most)
            one_view = extent == length or all(side.picks != along for side in self.sides)
            turns = tiling.turns if along in self.line else 1
            if one_view and turns * prod(tiling.tiles[axis] for axis in self.line) == 1:
                found.append(tiling)
        return min(found, default=None)

    def _along(
        self, extents: Sequence[int], sides: tuple[Runs, ...], along: int, most: int
    ) -> Tiling:
        """The cost is a guess, in passes over the data: the threads' work, and the ends of runs."""
        tiles = [-(-length // extent) for length, extent in zip(self.lengths, extents)]
        stagger = 16 // gcd(16, *(extents[along] * grains[along] for grains in self.grains))
        count, turns = tiles[along], min(stagger, tiles[along])
        tiles[along] = -(-count // (most * stagger))
        slices = -(-count // (tiles[along] * stagger))
        work = turns * prod(tiles) * (_SETUP + -(-slices // self.held) * self.held)
        cost = 0.25 * work * self.threads * 16 / (self.word * prod(self.lengths))
        for runs, weight in zip(sides, (1, 2)):
            joined = slices if stagger == 1 and runs.axes[-1:] == (along,) else 1
            cost += (
                weight * (8 + 16 / joined + _SECTOR - gcd(runs.alignment, _SECTOR)) / runs.nbytes
            )
        if gcd(sides[1].alignment, sides[1].nbytes) % 16:  # warps that have edges to store
            cost += 0.2 * min(1, 1024 / sides[1].nbytes)
        return Tiling(cost, tuple(extents), along, slices, stagger, tuple(tiles), turns, sides)
