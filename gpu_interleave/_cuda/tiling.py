"""Searching for the best shape of a tile in tile.cu, by a model of its cost.

A tile is a row of equal *slices*. A slice is a box of the move that takes each thread one vector to
load and one to store. The search chooses that box, and the axis along which the slices lie.

Axes are numbered from the target's innermost outwards. The length of the unit's axis is in words.
"""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from .._common import cache
from .._common.layouts import ceil_div, replace_axis, round_up
from .._common.types import Shape
from .kernels import MOST_SHARED_BYTES, VECTOR_BYTES, vectors_touched
from .tuning import Tuning

# The most slices that shared memory holds at once. In place, a line must fit in that many.
_MOST_HELD_SLICES = 8
# The shared memory that a thread needs: for each slice, a vector and the largest bank padding; and
# once, a record of its edges.
_SHARED_BYTES_IN_SLICE, _SHARED_BYTES_FOR_EDGES = 19.5, 5
SECTOR_BYTES = 32
# From this length on, the outermost axis is rounded down to a power of two for the search. A call
# with a new number of rows then finds its slice in the cache.
_LEAST_ROUNDED_LENGTH = 64
# A wave is the blocks that the card runs at once. With up to this many waves, a partly empty last
# one is worth avoiding.
_FEW_WAVES = 4

# The cost of a tiling estimates its time, in passes over the data. The model was fitted on a
# simulator (GPGPU-Sim), not on a card. Its first term is the threads' work.
_SETUP_SLICES = 8  # Computing a tile's addresses takes as long as moving this many slices.
_THREAD_WORK = 0.25  # The time of a slice's instructions, relative to that of its memory traffic.
# The second term is the cost of starting a run, as bytes. Unused parts of its sectors are added to
# that.
_RUN_START_BYTES = 8  # For a new memory request.
_NEW_ROW_BYTES = 16  # For a new DRAM row. Runs that continue from slice to slice share this.
_STORE_WEIGHT = 2  # Stores count twice, as a partly written sector must also be read.
# The last term is for stores that end inside a vector, which hold up their whole warp.
_EDGE_STORES = 0.2  # The cost if every warp has such a store.
# Every warp has one if runs are at most this long: a run has two ends, and a warp stores 512 bytes.
_EDGES_IN_EVERY_WARP_BYTES = 1024


class SideLayout(NamedTuple):
    """What the search needs to know about the source or the target."""

    dense_axes: Shape  # The axes along which it is contiguous, innermost first.
    alignments: Shape  # The alignment of each axis's strides, up to a sector.
    start_alignment: int  # The alignment of its views' first addresses.
    view_axis: int | None  # The axis that selects the view, if there are several.


class SliceRuns(NamedTuple):
    """The contiguous runs that a slice has on one side."""

    axes: Shape  # The axes that a run covers, innermost first. Only the last may be partial.
    nbytes: int
    alignment: int
    vectors: int  # The most vectors that one run touches.


class Tiling(NamedTuple):
    cost: float
    extents: Shape  # The shape of a slice.
    slice_axis: int
    slice_count: int  # The number of slices in a tile.
    # A tile takes only every `stagger`-th slice, so that all its slices have the same alignment.
    stagger: int
    tiles_along: Shape  # The number of tiles along each axis, with staggered ones counted as one.
    staggered_tiles: int  # The number of tiles that fill the gaps between each other's slices.
    source: SliceRuns
    target: SliceRuns

    @property
    def blocks(self) -> int:
        return self.staggered_tiles * prod(self.tiles_along)


class TileGeometry(NamedTuple):
    """A move as the tile kernel sees it. A tile holds all of each axis in `line`."""

    lengths: Shape
    source: SideLayout
    target: SideLayout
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

    def longest_run(self, side: SideLayout) -> int:
        return self.word_bytes * prod([self.lengths[axis] for axis in side.dense_axes])

    def runs(self, side: SideLayout, extents: Sequence[int]) -> SliceRuns:
        axes, nbytes, alignment = [], self.word_bytes, side.start_alignment
        for axis in side.dense_axes:
            axes.append(axis)
            nbytes *= extents[axis]
            # The next slice's run starts where this one ends.
            if extents[axis] < self.lengths[axis]:
                alignment = gcd(alignment, nbytes)
                break
        alignment = gcd(alignment, *[n for k, n in enumerate(side.alignments) if k not in axes])
        return SliceRuns(tuple(axes), nbytes, alignment, vectors_touched(nbytes, alignment))

    def runs_if_they_fit(self, extents: Sequence[int]) -> tuple[SliceRuns, SliceRuns] | None:
        """The source's and the target's runs for a slice, or None if they take too many threads."""
        both = self.runs(self.source, extents), self.runs(self.target, extents)
        slice_bytes = self.word_bytes * prod(extents)
        vectors = max([slice_bytes // runs.nbytes * runs.vectors for runs in both])
        return both if vectors <= self.tuning.tile_threads else None

    def aligning_count(self, axis: int, extent: int) -> int:
        """The fewest steps of `extent` along an axis that keep both sides' alignment."""
        steps = (extent * side.alignments[axis] for side in (self.source, self.target))
        return VECTOR_BYTES // gcd(VECTOR_BYTES, *steps)


def best_tiling(geometry: TileGeometry) -> Tiling | None:
    tiling = _from_rounded_length(geometry) or _search(geometry)
    return tiling and _fit_waves(geometry, tiling)


def _from_rounded_length(geometry: TileGeometry) -> Tiling | None:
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


@cache.cached(lambda _: 3000)
def _search(geometry: TileGeometry) -> Tiling | None:
    """Find the cheapest tiling. It starts from a slice with a whole line, or part of one."""
    lengths, line = geometry.lengths, geometry.line
    whole_line = tuple([length if axis in line else 1 for axis, length in enumerate(lengths)])
    starts = [whole_line]
    for axis in line:
        share = round_up(
            ceil_div(lengths[axis], geometry.most_held_slices), geometry.aligning_count(axis, 1)
        )
        starts.append(replace_axis(whole_line, axis, min(share, lengths[axis])))
    return min(filter(None, [_grow(geometry, extents) for extents in starts]), default=None)


def _grow(geometry: TileGeometry, extents: Shape) -> Tiling | None:
    """Grow a slice by doubling the axis that lengthens its shorter runs, and then fine-tune it."""
    lengths = geometry.lengths
    free = [axis for axis, length in enumerate(lengths) if length > 1 and axis not in geometry.line]
    while True:
        sides = [geometry.runs(side, extents) for side in (geometry.source, geometry.target)]
        # In a tie the source comes first. On the simulator, that was faster for most shapes.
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


def _best_slice_axis(geometry: TileGeometry, extents: Shape) -> Tiling | None:
    if not (runs := geometry.runs_if_they_fit(extents)):
        return None
    possible = []
    for axis, (length, extent) in enumerate(zip(geometry.lengths, extents)):
        # A thread must use the same view in all its slices.
        if extent < length and axis in (geometry.source.view_axis, geometry.target.view_axis):
            continue
        tiling = _arrange(geometry, extents, runs, axis)
        tiles_in_line = prod([tiling.tiles_along[k] for k in geometry.line])
        if tiles_in_line == 1 and (tiling.staggered_tiles == 1 or axis not in geometry.line):
            possible.append(tiling)
    return min(possible, default=None)


def _fit_waves(geometry: TileGeometry, tiling: Tiling) -> Tiling:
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
    """Divide `steps` slices evenly among the fewest tiles. Return (tiles, slices in each)."""
    tiles = ceil_div(steps, most_slices * stagger)
    return tiles, ceil_div(steps, tiles * stagger)


def _arrange(
    geometry: TileGeometry,
    extents: Shape,
    runs: tuple[SliceRuns, SliceRuns],
    axis: int,
    most_slices: int = 0,
) -> Tiling:
    """Build the tiling whose slices lie along `axis`, and estimate its cost."""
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
