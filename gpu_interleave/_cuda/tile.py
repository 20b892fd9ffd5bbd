"""The host side of tile.cu, which permutes any strided move through shared memory.

This file decides which moves the kernel takes, and fills in its job. `tiling.py` chooses the tile.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from ctypes import sizeof
from math import gcd
from typing import Any, Literal, NamedTuple

import numpy as np

from .._common import cache
from .._common.layouts import byte_bounds, ceil_div, replace_axis
from .._common.types import Shape
from .._moves.moves import Move, View
from . import structs
from .kernels import ARGUMENT_BYTES, VECTOR_BYTES, Family, Job, Kernel, PlacedMove
from .structs import Struct, divisor, small_divisor
from .tiling import SECTOR_BYTES, SideLayout, SliceRuns, TileGeometry, Tiling, best_tiling

# A job is padded to at least this many axes, and to one of these numbers of views, so that fewer
# kernels have to be compiled.
_USUAL_RANK = 4
_VIEW_SLOTS = (2, 4, 10, 18)
_WIDEST_WORD = 4  # This is the width of a bank of shared memory.
# This is what a warp moves at once. On the simulator, a transpose of shorter units gains 20% of a
# copy's speed from a tile.
_WARP_BYTES = 512


class _TileAxis(NamedTuple):
    length: int
    source_strides: Shape  # One for each view.
    target_strides: Shape
    in_line: bool = False
    picks_view_of: Literal["source", "target", None] = None


class _TileChoice(NamedTuple):
    sources: Sequence[View]  # They have a stride for each of the geometry's axes.
    targets: Sequence[View]
    geometry: TileGeometry
    tiling: Tiling

    def highest_count(self, move: Move) -> int:
        return max(*self.geometry.lengths, self.tiling.blocks)

    def jobs(self, placed: PlacedMove, files: tuple[str, ...]) -> Iterator[Job]:
        geometry, tiling, views = self.geometry, self.tiling, (*self.sources, *self.targets)
        rank, word, threads = len(geometry.lengths), geometry.word_bytes, placed.tuning.tile_threads
        slots = next(
            (n for n in _VIEW_SLOTS if len(views) <= n <= most_views(rank)), most_views(rank)
        )
        struct = structs.tile_job(rank, slots)
        # A line that is spread over several slices must be loaded whole before any is stored.
        all_at_once = tiling.slice_axis in geometry.line and tiling.slice_count > 1
        held = geometry.most_held_slices if all_at_once else geometry.held_slices
        resident_blocks = placed.tuning.tile_resident // threads
        if rank > _USUAL_RANK or all_at_once:  # These kernels need more registers.
            resident_blocks -= 1
        kernel = Kernel(
            label=f"tile{held}_word{word}_views{slots}_rank{rank}",
            files=files,
            function=f"move_tile<{threads}, {held}, {str(all_at_once).lower()}, {word}>",
            job_struct=struct,
            threads=threads,
            resident_blocks=max(1, resident_blocks),
        )
        packed = _pack_job(struct, self.sources, self.targets, geometry, tiling)
        yield Job(kernel, views + (views[0],) * (slots - len(views)), tiling.blocks, packed)


def most_views(rank: int) -> int:
    """The most views of this rank that fit one kernel argument."""
    none, one = (sizeof(structs.tile_job(max(_USUAL_RANK, rank), views)) for views in (0, 1))
    return (ARGUMENT_BYTES - none) // (one - none)


def _axes(move: Move, word: int) -> list[_TileAxis]:
    """List the axes of a move, from the target's innermost outwards.

    Besides its own, they are the words of a unit, the ways and the parts. In this order, blocks and
    threads run forwards through the target.
    """
    sources, targets = move.sources, move.targets
    axes = [
        _TileAxis(move.unit // word, (word,) * len(sources), (word,) * len(targets)),
        # The way selects the view on one side and is a stride on the other, and so is the part.
        _TileAxis(
            len(sources), (0,) * len(sources), tuple([x.step for x in targets]), True, "source"
        ),
        _TileAxis(
            len(targets), tuple([x.step for x in sources]), (0,) * len(targets), True, "target"
        ),
    ]
    for axis, length in enumerate(move.shape):
        strides = (tuple([view.strides[axis] for view in side]) for side in (sources, targets))
        axes.append(_TileAxis(length, next(strides), next(strides), axis in move.line))
    axes = sorted([x for x in axes if x.length > 1], key=lambda x: abs(x.target_strides[0]))
    unused = _TileAxis(1, (0,) * len(sources), (0,) * len(targets))
    return axes + [unused] * (_USUAL_RANK - len(axes))


def _dense_axes(lengths: Shape, strides: Sequence[Shape], word: int) -> Shape:
    """The axes along which one side is contiguous in all its views, innermost first."""
    dense, covered = [], word
    for axis in sorted(range(len(lengths)), key=strides.__getitem__):
        if lengths[axis] > 1 and set(strides[axis]) == {covered}:
            dense.append(axis)
            covered *= lengths[axis]
    return tuple(dense)


def _fit(placed: PlacedMove) -> _TileChoice | None:
    move = placed.move.fold()
    # Aligned units that fill sectors need no tile, unless a warp's would lie far apart.
    is_wide = placed.word_bytes == VECTOR_BYTES and move.unit >= SECTOR_BYTES
    is_scattered = placed.move.ways == 1 and move.unit < _WARP_BYTES and move.is_transposing
    if is_wide and not is_scattered and not move.in_place:
        return None
    word = gcd(_WIDEST_WORD, placed.word_bytes)
    axes = _axes(move, word)
    if len(move.views) > most_views(len(axes)):
        return None
    lengths = tuple([axis.length for axis in axes])
    source_strides, target_strides = (
        [x.source_strides for x in axes],
        [x.target_strides for x in axes],
    )

    def side(name: str, views: Sequence[View], strides: Sequence[Shape], most: int) -> SideLayout:
        return SideLayout(
            dense_axes=_dense_axes(lengths, strides, word)[:most],
            alignments=tuple([gcd(SECTOR_BYTES, *in_views) for in_views in strides]),
            start_alignment=placed.alignment(views, axes=0, steps=False),
            view_axis=next((k for k, x in enumerate(axes) if x.picks_view_of == name), None),
        )

    source = side("source", move.sources, source_strides, len(axes))
    target = side("target", move.targets, target_strides, structs.GATHER_AXES)
    line = tuple([k for k, axis in enumerate(axes) if axis.in_line]) if move.in_place else ()
    geometry = TileGeometry(lengths, source, target, word, line, placed.tuning)
    # If runs are shorter than a vector, a tile gains nothing over words.cu. But only a tile can
    # work in place.
    source_needs, target_needs = (
        min(VECTOR_BYTES, geometry.longest_run(x)) for x in (source, target)
    )
    if not move.in_place and min(source_needs, target_needs) < VECTOR_BYTES:
        return None
    tiling = best_tiling(geometry)
    if not tiling or tiling.source.nbytes < source_needs or tiling.target.nbytes < target_needs:
        return None
    sources = [*map(View.with_strides, move.sources, zip(*source_strides))]
    targets = [*map(View.with_strides, move.targets, zip(*target_strides))]
    return _TileChoice(sources, targets, geometry, tiling)


TILE = Family(("edges.cuh", "tile.cu"), _fit, in_place=True)


# --- Filling in a `TileJob`, whose fields tile.cu describes ---------------------------------------

_BANKS, _BANK_BYTES, _WARP = 32, 4, 32
# Each is an odd number of banks, so that filling shared memory has no conflicts either.
_BANK_PADDINGS = (4, 12, 20, 28)


def _pack_job(
    struct: Struct,
    sources: Sequence[View],
    targets: Sequence[View],
    geometry: TileGeometry,
    tiling: Tiling,
) -> bytes:
    lengths, word, extents, axis = (
        geometry.lengths,
        geometry.word_bytes,
        tiling.extents,
        tiling.slice_axis,
    )
    views, view_struct = [], structs.tile_view(len(lengths))
    for view in (*sources, *targets):
        low, high = byte_bounds(lengths, view.strides, word)
        views.append(view_struct(low=low, high=high, stride=view.strides))
    slice_step = tiling.stagger * extents[axis]
    shared_strides = _shared_strides(extents, tiling.source, sources[0].strides)
    reciprocals, carries = _gather_terms(extents, shared_strides, tiling.target)
    job = struct(
        slice_axis=axis,
        view=tuple(views),
        slice_step=slice_step,
        slice_extent=extents[axis],
        staggered_tiles=divisor(tiling.staggered_tiles),
        tiles_along=tuple(map(divisor, tiling.tiles_along[:-1])),
        move_length=lengths,
        tile_length=replace_axis(extents, axis, tiling.slice_count * slice_step),
        gather_reciprocal=reciprocals,
        gather_carry=carries,
        shared_stride=shared_strides,
        slice_count=tiling.slice_count,
        source_unaligned=tiling.source.alignment % VECTOR_BYTES != 0,
        bank_padding=_best_bank_padding(extents, shared_strides, tiling.target, word),
        source=_pack_side(geometry.source, tiling.source, tiling, range(len(sources))),
        target=_pack_side(geometry.target, tiling.target, tiling, range(len(sources), len(views))),
    )
    return bytes(job)


def _pack_side(side: SideLayout, runs: SliceRuns, tiling: Tiling, views: range) -> Any:
    extents, rank = tiling.extents, len(tiling.extents)
    # A run is cut short where the move ends. On the run's last axis, each remaining index adds to
    # its length. On any other axis, a single remaining index allows the whole run.
    bytes_per_index = [runs.nbytes] * rank
    if runs.axes:
        bytes_per_index[runs.axes[-1]] //= extents[runs.axes[-1]]
    slice_step = tiling.stagger * extents[tiling.slice_axis]
    return structs.tile_side(rank)(
        vectors_in_run=small_divisor(runs.vectors),
        runs_along=tuple(
            [small_divisor(1 if k in runs.axes else n) for k, n in enumerate(extents)]
        ),
        bytes_per_slice_step=divisor(slice_step * bytes_per_index[tiling.slice_axis]),
        bytes_per_index=tuple(bytes_per_index),
        run_bytes=runs.nbytes,
        selects_view=tuple([axis == side.view_axis for axis in range(rank)]),
        first_view=views[0],
        last_view=views[-1],
    )


def _shared_strides(extents: Shape, source: SliceRuns, source_strides: Shape) -> Shape:
    """The strides of a slice in shared memory, where the source's runs lie one after another."""
    strides, covered = [], VECTOR_BYTES * source.vectors
    for axis, extent in enumerate(extents):
        if axis in source.axes:
            strides.append(source_strides[axis])
        else:
            strides.append(covered)
            covered *= extent
    return tuple(strides)


def _gather_terms(extents: Shape, shared_strides: Shape, target: SliceRuns) -> tuple[Shape, Shape]:
    """The job's fields `gather_reciprocal` and `gather_carry`.

    They convert a word's index in a target run to its offset in shared memory. Each time that an
    index wraps round, the offset gains the next axis's stride, less all the steps along this one.
    """
    reciprocals: list[int] = []
    carries: list[int] = []
    words, undone = 1, 0
    for axis in target.axes:
        if extents[axis] > 1:
            if carries:
                reciprocals.append(ceil_div(1 << 32, words))
            carries.append(shared_strides[axis] - undone)
            words *= extents[axis]
            undone = extents[axis] * shared_strides[axis]
    return tuple(reciprocals), tuple(carries)


@cache.cached(lambda _: 1000)
def _best_bank_padding(extents: Shape, shared_strides: Shape, target: SliceRuns, word: int) -> int:
    """The padding with the fewest bank conflicts, judged by a few loads of the first two warps."""
    run, vector = np.divmod(np.arange(2 * _WARP), target.vectors)
    byte_in_run = np.minimum(VECTOR_BYTES * vector + [[0], [8]], target.nbytes - 1)
    word_in_slice = (run * target.nbytes + byte_in_run) // word
    places = np.zeros_like(word_in_slice)
    for axis in (*target.axes, *(k for k in range(len(extents)) if k not in target.axes)):
        word_in_slice, index = np.divmod(word_in_slice, extents[axis])
        places += index * shared_strides[axis]

    def conflicts(padding: int) -> int:
        padded = places + places // (_BANKS * _BANK_BYTES) * padding
        warps = (padded // _BANK_BYTES).reshape(-1, _WARP).tolist()
        return sum(max(Counter(row % _BANKS for row in set(warp)).values()) for warp in warps)

    return min(_BANK_PADDINGS, key=conflicts)
