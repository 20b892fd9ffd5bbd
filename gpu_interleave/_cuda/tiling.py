"""The shape of a tile: which box of a move one slice holds, and along which axis slices lie.

Axes are numbered from the target's innermost. Lengths on the unit's own axis are in words.
"""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from .. import _cache
from .._integers import ceil_div, round_up
from .._layouts import replace_axis
from .._types import Shape
from .family import MOST_SHARED_BYTES, VECTOR_BYTES, vectors_touched
from .tuning import Tuning

# The most slices that shared memory holds at once, and so that one line may be spread over.
_MOST_HELD_SLICES = 8
# Of shared memory, for each thread: a vector in each slice, with the most padding between rows of
# banks; and what it keeps of its edges.
_SHARED_BYTES_IN_SLICE, _SHARED_BYTES_FOR_EDGES = 19.5, 5
SECTOR_BYTES = 32
# From this length, the outermost axis is rounded down to a power of two for the search. A new
# number of rows then finds its slice in the cache.
_LEAST_ROUNDED_LENGTH = 64
# Up to so many waves of blocks, the last, part-empty wave is worth avoiding.
_FEW_WAVES = 4

# The cost of a tiling is a guess at its time, in passes over the data, fitted on a simulator
# (GPGPU-Sim) and not on a card. First the threads' work:
_SETUP_SLICES = 8  # working out a tile's addresses takes as long as moving so many slices
_THREAD_WORK = 0.25  # a slice's instructions, against the time of its bytes if every thread is busy
# Then, in bytes for each run, what its two ends waste besides the unused parts of their sectors:
_RUN_START_BYTES = 8  # a new request
_NEW_ROW_BYTES = 16  # a new DRAM row, which runs that follow on from slice to slice share
_STORE_WEIGHT = 2  # these count twice for the target: a sector written in part must also be read
# Last, stores that end inside a vector, which hold up their whole warp:
_EDGE_STORES = 0.2  # if every warp has some
_EDGES_IN_EVERY_WARP_BYTES = 1024  # as it has with runs up to this long: two ends, 512 bytes a warp


class Side(NamedTuple):
    """The source or the target, as far as the search needs to know it."""

    dense_axes: Shape  # along which its bytes are adjacent, innermost first
    alignments: Shape  # for each axis, what divides its strides, up to a sector
    start_alignment: int  # what divides every view's address
    view_axis: int | None  # whose index picks the view


class Runs(NamedTuple):
    """The runs of one side of a slice."""

    axes: Shape  # those that a run covers, innermost first; only the last may be cut short
    nbytes: int
    alignment: int
    vectors: int  # for each run


class Tiling(NamedTuple):
    cost: float
    extents: Shape  # of a slice
    slice_axis: int
    slice_count: int  # in a tile
    stagger: int  # a tile's slices lie so many extents apart, to be aligned alike
    tiles_along: Shape  # each axis, with staggered ones counted as one
    staggered_tiles: int  # that fill each other's gaps
    source: Runs
    target: Runs

    @property
    def blocks(self) -> int:
        return self.staggered_tiles * prod(self.tiles_along)


class Geometry(NamedTuple):
    """A move as the tile kernel sees it. A tile holds all of each axis in `line`."""

    lengths: Shape
    source: Side
    target: Side
    word_bytes: int
    line: Shape
    tuning: Tuning

    @property
    def most_held_slices(self) -> int:
        """How many slices fit shared memory: an even number, for double buffering."""
        room = MOST_SHARED_BYTES / self.tuning.tile_threads - _SHARED_BYTES_FOR_EDGES
        return min(_MOST_HELD_SLICES, int(room / _SHARED_BYTES_IN_SLICE) // 2 * 2)

    @property
    def held_slices(self) -> int:
        wanted = self.tuning.held if self.word_bytes > 1 else self.tuning.held_of_bytes
        return min(wanted, self.most_held_slices)

    def longest_run(self, side: Side) -> int:
        return self.word_bytes * prod([self.lengths[axis] for axis in side.dense_axes])

    def runs(self, side: Side, extents: Sequence[int]) -> Runs:
        axes, nbytes, alignment = [], self.word_bytes, side.start_alignment
        for axis in side.dense_axes:
            axes.append(axis)
            nbytes *= extents[axis]
            if extents[axis] < self.lengths[axis]:  # so the next slice's run starts at its end
                alignment = gcd(alignment, nbytes)
                break
        alignment = gcd(alignment, *[n for k, n in enumerate(side.alignments) if k not in axes])
        return Runs(tuple(axes), nbytes, alignment, vectors_touched(nbytes, alignment))

    def runs_if_they_fit(self, extents: Sequence[int]) -> tuple[Runs, Runs] | None:
        """The source's and the target's runs, if a block has a thread for each of their vectors."""
        both = self.runs(self.source, extents), self.runs(self.target, extents)
        slice_bytes = self.word_bytes * prod(extents)
        vectors = max([slice_bytes // runs.nbytes * runs.vectors for runs in both])
        return both if vectors <= self.tuning.tile_threads else None

    def aligning_count(self, axis: int, extent: int) -> int:
        """The fewest steps of `extent` along an axis that keep both sides' alignment."""
        steps = (extent * side.alignments[axis] for side in (self.source, self.target))
        return VECTOR_BYTES // gcd(VECTOR_BYTES, *steps)


def best_tiling(geometry: Geometry) -> Tiling | None:
    tiling = _from_rounded_length(geometry) or _search(geometry)
    return tiling and _fit_waves(geometry, tiling)


def _from_rounded_length(geometry: Geometry) -> Tiling | None:
    lengths = geometry.lengths
    axis = max([k for k, length in enumerate(lengths) if length > 1], default=0)
    fixed = *geometry.line, geometry.source.view_axis, geometry.target.view_axis
    if axis in fixed or lengths[axis] < _LEAST_ROUNDED_LENGTH:
        return None
    rounded = 1 << (lengths[axis].bit_length() - 1)
    similar = _search(geometry._replace(lengths=replace_axis(lengths, axis, rounded)))
    # A slice that takes all of the rounded axis has other runs than it would have in the real one.
    if similar is None or similar.extents[axis] == rounded:
        return None
    return _arrange(geometry, similar.extents, (similar.source, similar.target), similar.slice_axis)


@_cache.cached(lambda _: 3000)
def _search(geometry: Geometry) -> Tiling | None:
    """Grow a tiling from the smallest slice with a whole line, or with a share of one."""
    lengths, line = geometry.lengths, geometry.line
    whole_line = tuple([length if axis in line else 1 for axis, length in enumerate(lengths)])
    starts = [whole_line]
    for axis in line:
        share = round_up(
            ceil_div(lengths[axis], geometry.most_held_slices), geometry.aligning_count(axis, 1)
        )
        starts.append(replace_axis(whole_line, axis, min(share, lengths[axis])))
    return min(filter(None, [_grow(geometry, extents) for extents in starts]), default=None)


def _grow(geometry: Geometry, extents: Shape) -> Tiling | None:
    """Double whichever axis lengthens the shorter run; then try extents between the doubles."""
    lengths = geometry.lengths
    free = [axis for axis, length in enumerate(lengths) if length > 1 and axis not in geometry.line]
    while True:
        sides = [geometry.runs(side, extents) for side in (geometry.source, geometry.target)]
        # In a tie the source stays first: on the simulator, that was faster for most shapes.
        sides.sort(key=lambda runs: runs.nbytes)
        preferred = [axis for runs in sides for axis in runs.axes[-1:] if axis in free] + free
        doubles = (replace_axis(extents, k, min(2 * extents[k], lengths[k])) for k in preferred)
        wider = next((x for x in doubles if x != extents and geometry.runs_if_they_fit(x)), None)
        if wider is None:
            break
        extents = wider
    best = _best_slice_axis(geometry, extents)
    for axis in dict.fromkeys(preferred):
        length, extent = lengths[axis], extents[axis]
        if best and extent < length:
            eighth = max(1, extent // 8)
            for other in range(5 * eighth, min(2 * extent, length + eighth), eighth):
                tried = replace_axis(best.extents, axis, min(other, length))
                best = min(best, _best_slice_axis(geometry, tried) or best)
    return best


def _best_slice_axis(geometry: Geometry, extents: Shape) -> Tiling | None:
    if not (runs := geometry.runs_if_they_fit(extents)):
        return None
    possible = []
    for axis, (length, extent) in enumerate(zip(geometry.lengths, extents)):
        # A thread keeps to one view in all its slices.
        if extent < length and axis in (geometry.source.view_axis, geometry.target.view_axis):
            continue
        tiling = _arrange(geometry, extents, runs, axis)
        tiles_in_line = prod([tiling.tiles_along[k] for k in geometry.line])
        if tiles_in_line == 1 and (tiling.staggered_tiles == 1 or axis not in geometry.line):
            possible.append(tiling)
    return min(possible, default=None)


def _fit_waves(geometry: Geometry, tiling: Tiling) -> Tiling:
    """Where there are few tiles, choose a count of slices that keeps the whole card busy."""
    tuning, held = geometry.tuning, geometry.held_slices
    wave = tuning.multiprocessors * tuning.tile_resident // tuning.tile_threads
    if tiling.slice_axis in geometry.line or tiling.blocks > _FEW_WAVES * wave:
        return tiling
    axis, best_time, best_most = tiling.slice_axis, None, 0
    steps = ceil_div(geometry.lengths[axis], tiling.extents[axis])
    blocks_across = tiling.blocks // tiling.tiles_along[axis]
    for most in range(held, 3 * tuning.slices // 2 + 1, held):
        tiles, slices = _share_steps(steps, tiling.stagger, most)
        time = ceil_div(blocks_across * tiles, wave) * (_SETUP_SLICES + slices)
        if best_time is None or time < best_time:
            best_time, best_most = time, most
    return _arrange(geometry, tiling.extents, (tiling.source, tiling.target), axis, best_most)


def _share_steps(steps: int, stagger: int, most_slices: int) -> tuple[int, int]:
    """The fewest tiles for so many steps along the slices' axis, and the slices in each."""
    tiles = ceil_div(steps, most_slices * stagger)
    return tiles, ceil_div(steps, tiles * stagger)


def _arrange(
    geometry: Geometry, extents: Shape, runs: tuple[Runs, Runs], axis: int, most_slices: int = 0
) -> Tiling:
    """The tiles whose slices lie along `axis`, and their cost."""
    most_slices = most_slices or (
        geometry.most_held_slices if axis in geometry.line else geometry.tuning.slices
    )
    steps = tuple(map(ceil_div, geometry.lengths, extents))
    stagger = geometry.aligning_count(axis, extents[axis])
    tiles, slices = _share_steps(steps[axis], stagger, most_slices)
    tiles_along, staggered = replace_axis(steps, axis, tiles), min(stagger, steps[axis])

    slices_of_work = _SETUP_SLICES + round_up(slices, geometry.held_slices)
    thread_bytes = staggered * prod(tiles_along) * slices_of_work * geometry.tuning.tile_threads
    cost = (
        _THREAD_WORK * thread_bytes * VECTOR_BYTES / (geometry.word_bytes * prod(geometry.lengths))
    )
    source, target = runs
    for side, weight in ((source, 1), (target, _STORE_WEIGHT)):
        runs_in_a_row = slices if stagger == 1 and side.axes[-1:] == (axis,) else 1
        starting = _RUN_START_BYTES + _NEW_ROW_BYTES / runs_in_a_row
        unused_in_sectors = SECTOR_BYTES - gcd(side.alignment, SECTOR_BYTES)
        cost += weight * (starting + unused_in_sectors) / side.nbytes
    if gcd(target.alignment, target.nbytes) % VECTOR_BYTES:
        cost += _EDGE_STORES * min(1, _EDGES_IN_EVERY_WARP_BYTES / target.nbytes)
    return Tiling(cost, extents, axis, slices, stagger, tiles_along, staggered, source, target)
