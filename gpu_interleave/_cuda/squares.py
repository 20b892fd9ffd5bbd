"""The host side of squares.cu, which moves bytes, pairs of bytes and packed elements.

This file decides which moves the kernel takes, and fills in its job. `thread_layout.py` chooses the
tile.
"""

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import Any, NamedTuple

from .._common.layouts import replace_axis
from .._common.types import Shape
from .._moves.kinds import BYTE_INDEX_BITS, Copy, Exchange
from .._moves.moves import End, Move, PaddedCopy, View, join_members
from . import structs
from .kernels import IN_EVERY_BYTE, VECTOR_BYTES, Family, Job, Kernel, PlacedMove
from .structs import divisor
from .thread_layout import (
    SOURCE,
    TARGET,
    WORD_INDEX_BITS,
    BitAxis,
    BitGeometry,
    IndexBit,
    TileLayout,
    choose_layout,
    reordering_steps,
)

_NO_EXCHANGE = Exchange(tuple(range(BYTE_INDEX_BITS)))
# An axis with a smaller stride than this counts as part of a row, and any other as leading from row
# to row.
_LEAST_PITCH = 64
# A run of up to this many bytes whose length is not a power of two leaves many lanes idle. On the
# simulator, the tile kernel is then faster.
_SHORT_RUN_BYTES = 32
# If a smaller fraction of a padded copy's lanes is busy, separate moves are faster on the
# simulator.
_LEAST_BUSY_SHARE = 0.7
# The threads that should fit on a multiprocessor, tuned on the simulator. They leave each thread 64
# registers, or 80 if it loads into 32 or more.
_RESIDENT, _RESIDENT_WITH_MANY_LOADS = 1024, 768
# Threads that lie further apart than this need a kernel with 64-bit offsets.
_MOST_INT_BYTES = (1 << 31) - 1


class _SquaresChoice(NamedTuple):
    sources: Sequence[View]
    targets: Sequence[View]
    layout: TileLayout
    fill: int = 0  # The value of each byte of padding.

    def highest_count(self, move: Move) -> int:
        return prod(self.layout.tiles_along)

    def jobs(self, placed: PlacedMove, files: tuple[str, ...]) -> Iterator[Job]:
        geometry, loading, storing = self.layout
        views: tuple[View, ...] = (*self.sources, *self.targets)
        if len(views) == 3:
            views = self.sources[0], self.sources[-1], self.targets[0], self.targets[-1]
        job = _pack_job(self.layout, len(views), self.fill)

        threads, words = 1 << len(loading.threads), 1 << (len(loading.held) - WORD_INDEX_BITS)
        load, store = map(
            geometry.access_bytes, (loading.access_bits, storing.access_bits), (SOURCE, TARGET)
        )
        loaded, stored = (words << count for count in geometry.spare)
        early, late = _steps(self.layout, _exchange_of(placed.move))
        sides = [
            f"Accesses<{access}, {registers}, Reordering<{', '.join(map(str, steps))}>>"
            for access, registers, steps in ((load, loaded, early), (store, stored, late))
        ]
        shared, is_far = (
            self.layout.passes_through_shared,
            _thread_reach(self.layout) > _MOST_INT_BYTES,
        )
        offset_type = "i64" if is_far else "int"
        parameters = ", ".join(map(str, (threads, words, *sides, int(shared), offset_type)))
        # A load of less than a word still takes a register of its own.
        loaded_registers = max(4 * loaded // min(4, load), stored)
        resident = _RESIDENT if loaded_registers < 32 else _RESIDENT_WITH_MANY_LOADS
        held = 4 * words if loaded == stored else f"{4 * loaded}to{4 * stored}"
        kernel = Kernel(
            label=(
                f"squares_load{load}_store{store}{'_shared' if shared else ''}"
                f"_steps{bytes(early + late).hex()}_held{held}{'_far' if is_far else ''}"
                f"_views{len(views)}_rank{len(job.axis)}"
            ),
            files=files,
            function=f"move_squares<{parameters}>",
            job_struct=type(job),
            threads=threads,
            resident_blocks=max(1, resident // threads),
        )
        yield Job(kernel, views, prod(self.layout.tiles_along), bytes(job))


def _thread_reach(layout: TileLayout) -> int:
    """The greatest distance in bytes between the first accesses of two threads of a block."""
    sides = (SOURCE, layout.loading), (TARGET, layout.storing)
    stride = layout.geometry.stride
    return max([sum([abs(stride(bit, side)) for bit in x.threads]) for side, x in sides])


def _exchange_of(move: Move) -> Exchange:
    return move.kind if isinstance(move.kind, Exchange) else _NO_EXCHANGE


def _steps(layout: TileLayout, exchange: Exchange) -> tuple[Shape, Shape]:
    """The steps of index_bits.cuh that a thread takes after its loads, and before its stores."""
    dropped, zeros = ([f"spare {k}" for k in range(count)] for count in layout.geometry.spare)
    # In a wide element, the spare index bits lie just above the `own` bits that survive. From 8
    # bits to 4, index bits 0 and 1 select a bit of the low nibble and are kept, and index bit 2 is
    # spare.
    own = min(exchange.dropped) if dropped else [*exchange.sources, None].index(None)
    inverted = [IndexBit(k) for k in exchange.permutation if exchange.inverted >> k & 1]
    loaded, stored = layout.loading.held, layout.storing.held
    return (
        reordering_steps(
            [*loaded[:own], *dropped, *loaded[own:]], [*layout.reordered, *dropped], inverted
        ),
        reordering_steps([*stored, *zeros], [*stored[:own], *zeros, *stored[own:]], inverted=()),
    )


def _fit(placed: PlacedMove) -> _SquaresChoice | None:
    move = placed.move
    sides: tuple[Sequence[View], Sequence[View]]
    if move.has_ways:
        move = move.fold()
        if not _is_narrow_transpose(move):
            return None
        sides = move.sources, move.targets
    elif (source := join_members(move.sources)) and (target := join_members(move.targets)):
        sides = [source], [target]
    else:  # The members of this exchange are in different arrays, or are unevenly spaced.
        return None
    if any(len({(x.strides, x.step) for x in side}) > 1 or len(side) > 2 for side in sides):
        return None
    layout = choose_layout(_geometry(placed._replace(move=move), sides), placed.tuning)
    return layout and _SquaresChoice(sides[SOURCE], sides[TARGET], layout)


def fit_padded(placed: PlacedMove, copy: PaddedCopy) -> _SquaresChoice | None:
    """Squares for a padded copy, unless they would leave too many lanes idle."""
    geometry = _geometry(placed, (copy.move.sources, copy.move.targets))
    axes, ends = [*geometry.axes], []
    for weights, length in copy.ends:
        # The move's own axes come after those for a byte's index bits, and one for the unit.
        by_axis = {k: n for k, n in enumerate(weights, BYTE_INDEX_BITS + 1) if n}
        # The kernel looks for pads only in the last tile along one axis. So a tile holds all of
        # each inner factor, and of the outermost too if the pads reach past its last index.
        for k, weight in by_axis.items():
            if weight < max(by_axis.values()) or weight * (axes[k].length - 1) >= length:
                axes[k] = axes[k]._replace(is_whole=True)
        ends.append(End(tuple([by_axis.get(k, 0) for k in range(len(axes))]), length))
    layout = choose_layout(geometry._replace(axes=axes, ends=ends), placed.tuning)
    if layout is None or layout.busy_share < _LEAST_BUSY_SHARE or not _fields_fit(layout):
        return None
    return _SquaresChoice(copy.move.sources, copy.move.targets, layout, copy.fill)


def _geometry(placed: PlacedMove, sides: Sequence[Sequence[View]]) -> BitGeometry:
    """Describe a move for `thread_layout.py`.

    `sides` has the source's views and the target's. For an exchange they are from `join_members`.
    """
    move, exchange = placed.move, _exchange_of(placed.move)
    source, target, rank = sides[SOURCE][0], sides[TARGET][0], len(move.shape)

    # The first axes are the exchange's index bits, numbered as in its source. On each side, such a
    # bit either lies inside a byte, or selects a member and so has a stride.
    order = exchange.sources
    source_strides = dict(enumerate(source.strides[rank:], BYTE_INDEX_BITS))
    target_strides = dict(zip(order[BYTE_INDEX_BITS:], target.strides[rank:]))
    axes = [
        BitAxis(2 if k in order else 1, (source_strides.get(k, 0), target_strides.get(k, 0)))
        for k in range(BYTE_INDEX_BITS + len(source_strides))
    ]
    in_byte = (
        [IndexBit(k) for k in range(BYTE_INDEX_BITS) if k in order],
        [IndexBit(k) for k in order[:BYTE_INDEX_BITS] if k is not None],
    )
    # A wide element is loaded whole, if it is aligned, though only its first byte is kept.
    element_bytes = gcd(exchange.readable_bytes, placed.alignment(sides[SOURCE]))
    spare = len(exchange.dropped) + element_bytes.bit_length() - 1, order.count(None)
    axes.append(BitAxis(move.unit, (1, 1)))
    for k, length in enumerate(move.shape):
        strides = source.strides[k], target.strides[k]
        axes.append(BitAxis(length, strides, is_whole=move.in_place and k in move.line))
    # The way selects the view on one side and is a stride on the other, and so is the part.
    view_axes = []
    for side, strides in zip(sides, ((0, target.step), (source.step, 0))):
        view_axes.append(len(axes) if len(side) > 1 else None)
        axes.append(BitAxis(len(side), strides, is_whole=True))
    axes.append(BitAxis(1, (0, 0)))  # This takes the index bits that a small move has left over.
    alignments = tuple([placed.alignment(side, axes=0, steps=False) for side in sides])
    return BitGeometry(axes, in_byte, alignments, view_axes, spare=spare)


def _is_narrow_transpose(move: Move) -> bool:
    if move.unit > 2 or move.in_place or not move.is_transposing:
        return False
    # On the simulator, the tile kernel moves 2-byte units just as fast, if its rows are aligned to
    # vectors.
    pitches = [n for view in move.views for n in view.strides if abs(n) >= _LEAST_PITCH]
    if move.unit == 2 and all(pitch % VECTOR_BYTES == 0 for pitch in pitches):
        return False
    runs = [
        length * move.unit
        for view in (move.sources[0], move.targets[0])
        for length, stride in zip(move.shape, view.strides)
        if abs(stride) < _LEAST_PITCH
    ]
    return all(run > _SHORT_RUN_BYTES or run.bit_count() == 1 for run in runs)


SQUARES = Family(("index_bits.cuh", "squares.cu"), _fit, kinds=(Copy, Exchange), in_place=True)


# --- Filling in a `SquareJob`, whose fields squares.cu describes ----------------------------------

_LANE_BITS, _BANK_BYTES, _INDEX_BITS = 5, 4, 32
# A job with fewer axes is padded to this many, so that fewer kernels have to be compiled.
_USUAL_RANK = 3
# If the source's rows conflict, then so do tiles that lie above one another. So blocks visit the
# tiles diagonally, which makes such a transpose 1.4 to 1.8 times as fast on the simulator.
_SKEW = 3


class _BitField(NamedTuple):
    """A bit field of `Cursor.indices`. It overflows into a guard bit at positions past an end."""

    weights: Shape  # What a step along each axis adds to the field.
    width: int  # In bits, not counting the guard bit.
    axis: int  # The end lies in the last tile along this axis.
    left: int  # How far the end is from the start of that tile.
    sides: Shape  # The sides whose accesses are tested against it.


def _fields(layout: TileLayout) -> list[_BitField]:
    """The job's fields: one for each axis that ends within a tile, and for each padded end."""
    axes, extents, tiles = layout.geometry.axes, layout.extents, layout.tiles_along

    def field(weights: Shape, length: int, sides: Shape) -> _BitField:
        axis = weights.index(max(weights))
        highest = sum([weight * (extent - 1) for weight, extent in zip(weights, extents)])
        left = length - (tiles[axis] - 1) * extents[axis] * weights[axis]
        return _BitField(weights, highest.bit_length(), axis, left, sides)

    ragged = [
        field(replace_axis((0,) * len(axes), k, 1), axis.length, (SOURCE, TARGET))
        for k, axis in enumerate(axes)
        if axis.length % extents[k]
    ]
    return ragged + [field(*end, (SOURCE,)) for end in layout.geometry.ends]


def _fields_fit(layout: TileLayout) -> bool:
    """Whether all fields fit in `Cursor.indices`. They always do if there is no padding."""
    return sum([field.width + 1 for field in _fields(layout)]) <= _INDEX_BITS


def _pack_job(layout: TileLayout, views: int, fill: int) -> Any:
    axes, extents, tiles = layout.geometry.axes, layout.extents, layout.tiles_along
    guards, last_indices = 0, [0] * len(axes)
    # What a step along each axis adds to `indices`.
    index_steps = [[0] * len(axes) for _ in (SOURCE, TARGET)]
    for field in _fields(layout):
        shift, guard = guards.bit_length(), 1 << field.width
        guards |= guard << shift
        last_indices[field.axis] += max(0, guard - field.left) << shift
        for side in field.sides:
            for axis, weight in enumerate(field.weights):
                index_steps[side][axis] += weight << shift

    # Consecutive blocks follow the target's runs, so that they complete each other's sectors.
    stepped = [k for k, count in enumerate(tiles) if count > 1]
    stepped.sort(key=lambda k: abs(axes[k].strides[TARGET] * extents[k]))
    tile_axes = [
        structs.SquareAxis(
            source_stride=axes[k].strides[SOURCE] * extents[k],
            target_stride=axes[k].strides[TARGET] * extents[k],
            tiles=divisor(tiles[k]),
            last_indices=last_indices[k],
        )
        for k in stepped
    ]
    tile_axes += [structs.SquareAxis(tiles=divisor(1))] * (_USUAL_RANK - len(tile_axes))
    conflicts = stepped and layout.geometry.conflicts(IndexBit(stepped[0]))
    return structs.square_job(len(tile_axes), views)(
        first_indices=sum([start for start, count in zip(last_indices, tiles) if count == 1]),
        guards=guards,
        fill=fill * IN_EVERY_BYTE,
        skew=_SKEW if conflicts else 0,
        axis=tuple(tile_axes),
        source=_pack_side(layout, SOURCE, layout.reordered, index_steps[SOURCE]),
        target=_pack_side(layout, TARGET, layout.storing.held, index_steps[TARGET]),
    )


def _pack_side(
    layout: TileLayout, side: int, registers: Sequence[IndexBit], index_steps: list[int]
) -> Any:
    own, places = (layout.loading, layout.storing)[side], _places_in_shared(layout)
    stepping = own.held[own.access_bits :] + own.threads
    indices = [index_steps[bit.axis] << bit.power for bit in stepping]
    offsets = [layout.geometry.stride(bit, side) for bit in stepping]
    axes, view_axis = [bit.axis for bit in stepping], layout.geometry.view_axes[side]
    return structs.SquareSide(
        offset=tuple(offsets),
        indices=tuple(indices),
        in_shared=tuple([places.get(x, 0) for x in (*registers[WORD_INDEX_BITS:], *own.threads)]),
        last_indices=sum(indices[: -len(own.threads)]),
        view_bit=-1 if view_axis is None else axes.index(view_axis),
    )


def _places_in_shared(layout: TileLayout) -> dict[IndexBit, int]:
    """What each index bit contributes, by XOR, to a word's address in shared memory.

    This is a swizzle that avoids bank conflicts. The index bits of the loading lanes select the
    bank. Each bit that only the storing lanes have also flips the bank bit of one that only the
    loading lanes have, so the storing lanes fall on different banks too.
    """
    loading, storing = layout.loading.threads[:_LANE_BITS], layout.storing.threads[:_LANE_BITS]
    others = [x for x in layout.bits if x not in loading + layout.storing.held[:WORD_INDEX_BITS]]
    places = {bit: _BANK_BYTES << k for k, bit in enumerate(loading + others)}
    only_loading = [bit for bit in loading if bit not in storing]
    for bit, other in zip([x for x in storing if x not in loading], only_loading):
        places[bit] ^= places[other]
    return places
