"""Filling in a `TileJob`. kernels_cuda/tile.cu says what each field is."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _cache
from .._integers import ceil_div
from .._layouts import byte_bounds, replace_axis
from .._plan.moves import View
from .._types import Shape
from . import structs
from .family import VECTOR_BYTES
from .structs import Struct, divisor, small_divisor
from .tiling import Geometry, Runs, Side, Tiling

_BANKS, _BANK_BYTES, _WARP = 32, 4, 32
# Each is an odd number of banks, so that filling shared memory has no conflicts either.
_BANK_PADDINGS = (4, 12, 20, 28)


def pack(
    struct: Struct,
    sources: Sequence[View],
    targets: Sequence[View],
    geometry: Geometry,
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


def _pack_side(side: Side, runs: Runs, tiling: Tiling, views: range) -> Any:
    extents, rank = tiling.extents, len(tiling.extents)
    # On the run's last axis each index adds to it; on any other, one index is enough for all of it.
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


def _shared_strides(extents: Shape, source: Runs, source_strides: Shape) -> Shape:
    """The strides of a slice in shared memory, where the source's runs lie one after another."""
    strides, covered = [], VECTOR_BYTES * source.vectors
    for axis, extent in enumerate(extents):
        if axis in source.axes:
            strides.append(source_strides[axis])
        else:
            strides.append(covered)
            covered *= extent
    return tuple(strides)


def _gather_terms(extents: Shape, shared_strides: Shape, target: Runs) -> tuple[Shape, Shape]:
    """The job's fields `gather_reciprocal` and `gather_carry`.

    When an index wraps round, the next axis's stride is added and all the steps taken are undone.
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


@_cache.cached(lambda _: 1000)
def _best_bank_padding(extents: Shape, shared_strides: Shape, target: Runs, word: int) -> int:
    """The one with the fewest bank conflicts, as two warps gather two words of their vectors."""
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
