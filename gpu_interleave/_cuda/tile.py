"""The tile family: whether a move suits it, seen as axes between a source and a target."""

from collections.abc import Iterator, Sequence
from ctypes import sizeof
from math import gcd
from typing import Literal, NamedTuple

from .._plan.moves import Move, View
from .._types import Shape
from . import structs, tile_job
from .family import VECTOR_BYTES, Family, PlacedMove
from .kernels import ARGUMENT_BYTES, Job, Kernel
from .tiling import SECTOR_BYTES, Geometry, Side, Tiling, best_tiling

# Fewer axes are padded to so many, and views to one of these counts, so that kernels are few.
_USUAL_RANK = 4
_VIEW_SLOTS = (2, 4, 10, 18)
_WIDEST_WORD = 4  # a bank of shared memory
# What a warp moves at once. Simulator: shorter units in a transposition gain 20 points by a tile.
_WARP_BYTES = 512


class _Axis(NamedTuple):
    length: int
    source_strides: Shape  # in each view
    target_strides: Shape
    in_line: bool = False
    picks_view_of: Literal["source", "target", None] = None


class Tile(NamedTuple):
    sources: Sequence[View]  # with a stride for each of the geometry's axes
    targets: Sequence[View]
    geometry: Geometry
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
        if rank > _USUAL_RANK or all_at_once:  # which take more registers
            resident_blocks -= 1
        kernel = Kernel(
            label=f"tile{held}_word{word}_views{slots}_rank{rank}",
            files=files,
            function=f"move_tile<{threads}, {held}, {str(all_at_once).lower()}, {word}>",
            job_struct=struct,
            threads=threads,
            resident_blocks=max(1, resident_blocks),
        )
        packed = tile_job.pack(struct, self.sources, self.targets, geometry, tiling)
        yield Job(kernel, views + (views[0],) * (slots - len(views)), tiling.blocks, packed)


def most_views(rank: int) -> int:
    """The most views of this rank that fit one kernel argument."""
    none, one = (sizeof(structs.tile_job(max(_USUAL_RANK, rank), views)) for views in (0, 1))
    return (ARGUMENT_BYTES - none) // (one - none)


def _axes(move: Move, word: int) -> list[_Axis]:
    """The unit's words, the ways, the parts and the move's own axes, innermost in the target first.

    So blocks and threads run forwards through the target.
    """
    sources, targets = move.sources, move.targets
    axes = [
        _Axis(move.unit // word, (word,) * len(sources), (word,) * len(targets)),
        # Ways and parts each pick the view on one side, and are a step on the other.
        _Axis(len(sources), (0,) * len(sources), tuple([x.step for x in targets]), True, "source"),
        _Axis(len(targets), tuple([x.step for x in sources]), (0,) * len(targets), True, "target"),
    ]
    for axis, length in enumerate(move.shape):
        strides = (tuple([view.strides[axis] for view in side]) for side in (sources, targets))
        axes.append(_Axis(length, next(strides), next(strides), axis in move.line))
    axes = sorted([x for x in axes if x.length > 1], key=lambda x: abs(x.target_strides[0]))
    unused = _Axis(1, (0,) * len(sources), (0,) * len(targets))
    return axes + [unused] * (_USUAL_RANK - len(axes))


def _dense_axes(lengths: Shape, strides: Sequence[Shape], word: int) -> Shape:
    dense, covered = [], word
    for axis in sorted(range(len(lengths)), key=strides.__getitem__):
        if lengths[axis] > 1 and set(strides[axis]) == {covered}:
            dense.append(axis)
            covered *= lengths[axis]
    return tuple(dense)


def _fit(placed: PlacedMove) -> Tile | None:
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

    def side(name: str, views: Sequence[View], strides: Sequence[Shape], most: int) -> Side:
        return Side(
            dense_axes=_dense_axes(lengths, strides, word)[:most],
            alignments=tuple([gcd(SECTOR_BYTES, *in_views) for in_views in strides]),
            start_alignment=placed.alignment(views, axes=0, steps=False),
            view_axis=next((k for k, x in enumerate(axes) if x.picks_view_of == name), None),
        )

    source = side("source", move.sources, source_strides, len(axes))
    target = side("target", move.targets, target_strides, structs.GATHER_AXES)
    line = tuple([k for k, axis in enumerate(axes) if axis.in_line]) if move.in_place else ()
    geometry = Geometry(lengths, source, target, word, line, placed.tuning)
    # A vector for every element gains nothing, but in place nothing else would do.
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
    return Tile(sources, targets, geometry, tiling)


TILE = Family(("edges.cuh", "tile.cu"), _fit, in_place=True)
