"""The tile family: a move as axes with a source and a target, and its `TileJob` as bytes."""

import struct
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from math import gcd
from operator import mul
from typing import NamedTuple

import numpy as np

from .._plan.moves import Move, Ref, extent
from .._types import Shape
from .family import Family, Site
from .kernels import ARGUMENT_BYTES, Job, Kernel, divisor
from .tiling import LEVELS, SHARED_OUT, Runs, Search, Side, Tiling

# Fewer axes are padded to so many, and views to one of these counts, so that kernels are few.
_RANK = 4
_ROOMS = (2, 4, 10, 18)
# An odd number of words, so that filling shared memory has no conflicts either.
_PADDINGS = (4, 12, 20, 28)


class Tile(NamedTuple):
    views: tuple[Ref, ...]  # the source's, then the target's
    search: Search
    tiling: Tiling

    def counted(self, move: Move) -> int:
        return max(*self.search.lengths, self.tiling.blocks)

    def jobs(self, site: Site, files: tuple[str, ...]) -> Iterator[Job]:
        views, search, (_, extents, along, slices, stagger, tiles, turns, runs) = self
        lengths, word, rank = search.lengths, search.word, len(extents)
        most = view_room(rank)
        room = next((n for n in _ROOMS if len(views) <= n <= most), most)
        described = [
            (*extent(lengths, strides, word), *strides)
            for side in search.sides
            for strides in zip(*side.strides)
        ]
        pitches = _pitches(search, extents, runs[0])
        step = stagger * extents[along]
        fields = [
            [0] * (room + 1),
            [along],
            *described,
            *described[:1] * (room - len(views)),
            [step, extents[along]],
            *map(divisor, (turns, *tiles[:-1])),
            lengths,
            [*extents[:along], slices * step, *extents[along + 1 :]],
            *_gather([(extents[axis], pitches[axis]) for axis in runs[1].axes]),
            pitches,
            [slices, runs[0].alignment % 16 > 0, _padding(extents, pitches, runs[1], word)],
        ]
        sources = len(search.sides[0].strides[0])
        ranges = (0, sources - 1), (sources, len(views) - 1)
        for side, own, ends in zip(search.sides, runs, ranges):
            across = [1 if axis in own.axes else n for axis, n in enumerate(extents)]
            weights = [own.nbytes] * rank
            for axis in own.axes[-1:]:
                weights[axis] //= extents[axis]
            fields.append([by | -(-(2**20) // by) << 11 for by in (own.chunks, *across)])
            fields += divisor(step * weights[along]), weights, [own.nbytes]
            fields += [axis == side.picks for axis in range(rank)], ends
        packed = _job(rank, room).pack(*(n for field in fields for n in field))
        once = along in search.line and slices > 1
        held = SHARED_OUT if once else search.held
        kernel = Kernel(
            f"tile{held}_word{word}_views{room}_rank{rank}",
            files,
            f"move_tile<{search.threads}, {held}, {once:d}, {word}>",
            f"TileJob<{rank}, {room}>",
            len(packed),
            search.threads,
            # More axes or slices take more registers.
            max(1, site.tuning.tile_resident // search.threads - (rank > _RANK or once)),
        )
        yield Job(kernel, views + views[:1] * (room - len(views)), self.tiling.blocks, packed)


def _job(rank: int, views: int) -> struct.Struct:
    """`TileJob`, field by field."""
    side = f"{4 + rank}I {rank + 1}H {rank + 2}B 0I"
    shared = f"{5 + 5 * rank}I 4h {rank}H 3B"
    return struct.Struct(f"{views}q 2I {views * (2 + rank)}q {shared} {side} {side} 0q")


def view_room(rank: int) -> int:
    """The most views that fit one kernel argument."""
    none, one = (_job(max(_RANK, rank), views).size for views in (0, 1))
    return (ARGUMENT_BYTES - none) // (one - none)


def _pitches(search: Search, extents: Shape, runs: Runs) -> list[int]:
    """The strides of a slice in shared memory, where its source runs lie one after another."""
    pitches, covered = [], 16 * runs.chunks
    for axis, count in enumerate(extents):
        inside = axis in runs.axes
        pitches.append(search.sides[0].strides[axis][0] if inside else covered)
        covered *= 1 if inside else count
    return pitches


def _padding(extents: Shape, pitches: list[int], runs: Runs, word: int) -> int:
    """The one with which a sample of the gather has the fewest bank conflicts."""
    order = [*runs.axes, *(axis for axis in range(len(extents)) if axis not in runs.axes)]
    run, chunk = np.divmod(np.arange(64), runs.chunks)
    index = (run * runs.nbytes + np.minimum(16 * chunk + [[0], [8]], runs.nbytes - 1)) // word
    places = np.zeros_like(index)
    for axis in order:
        index, digit = np.divmod(index, extents[axis])
        places += digit * pitches[axis]

    def conflicts(padding: int) -> int:
        warps = ((places + places // 128 * padding) // 4).reshape(-1, 32).tolist()
        return sum(max(Counter(word % 32 for word in set(warp)).values()) for warp in warps)

    return min(_PADDINGS, key=conflicts)


def _gather(levels: list[tuple[int, int]]) -> tuple[list[int], list[int]]:
    """`reciprocal` and `carry`, from the extent and the pitch of each axis in a target run."""
    levels = [level for level in levels if level[0] > 1]
    sizes = accumulate((count for count, _ in levels[:-1]), mul)
    spanned = [0, *(count * pitch for count, pitch in levels)]
    carries = [pitch - before for (_, pitch), before in zip(levels, spanned)]
    reciprocals = [-(-(2**32) // size) for size in sizes]
    return (reciprocals + [0] * LEVELS)[: LEVELS - 1], (carries + [0] * LEVELS)[:LEVELS]


def _fit(site: Site) -> Tile | None:
    move, word = site.move.folded(), gcd(4, site.word)
    planes, woven = move.planes, move.woven
    # (length, whether in a line, strides in the planes, in the woven views, the side it picks on)
    axes = [
        (move.unit // word, False, [word] * len(planes), [word] * len(woven), None),
        (len(planes), True, [0] * len(planes), [ref.step for ref in woven], planes),
        (len(woven), True, [ref.step for ref in planes], [0] * len(woven), woven),
    ]
    for axis, length in enumerate(move.shape):
        strides = ([ref.strides[axis] for ref in refs] for refs in (planes, woven))
        axes.append((length, axis in move.line, next(strides), next(strides), None))
    # Blocks and threads run forwards through the target.
    axes = [x for x in axes if x[0] > 1]
    axes.sort(key=lambda x: abs((x[3] if move.weaving else x[2])[0]))
    axes += [(1, False, [0] * len(planes), [0] * len(woven), None)] * (_RANK - len(axes))
    lengths, lined, *both, picked = zip(*axes)
    sides = [
        Side(
            [*map(tuple, strides)],
            next((axis for axis, side in enumerate(picked) if side is refs), None),
            site.alignment(refs, 0, steps=False),
        )
        for refs, strides in zip((planes, woven), both)
    ][:: 1 if move.weaving else -1]
    line = tuple(axis for axis, inside in enumerate(lined) if inside and move.line)
    search = Search(lengths, sides, word, line, site.tuning)
    # Units that fill sectors need no tile, and a chunk for every element gains nothing.
    longest = [min(16, search.longest(side)) for side in (0, 1)]
    if not move.line and (min(longest) < 16 or (site.word == 16 and move.unit >= 32)):
        return None
    tiling = search.best() if len(planes + woven) <= view_room(len(lengths)) else None
    if not tiling or any(runs.nbytes < most for runs, most in zip(tiling.runs, longest)):
        return None
    return Tile(planes + woven if move.weaving else woven + planes, search, tiling)


TILE = Family(("edges.cuh", "tile.cu"), _fit, in_place=True)
