"""Filling in a `SquareJob`. kernels_cuda/squares.cu says what each field is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._layouts import replace_axis
from .._types import Shape
from . import structs
from .dealing import SOURCE, TARGET, Deal, Digit
from .digits import WORD_DIGITS
from .family import IN_EVERY_BYTE
from .structs import divisor

_LANE_DIGITS, _BANK_BYTES, _INDEX_BITS = 5, 4, 32
# Fewer axes are padded to so many, so that kernels are few.
_USUAL_RANK = 3
# Where rows conflict, so do tiles above one another. Simulator: going diagonally makes such a
# transposition 1.4 to 1.8 times as fast.
_SKEW = 3


class _Field(NamedTuple):
    """A field of a cursor's `indices`, which carries into its guard bit past an end."""

    weights: Shape  # what one more on each axis adds to it
    width: int  # in bits, without the guard
    axis: int  # the end lies in the last tile along this one
    left: int  # of the length, at the start of that tile
    sides: Shape  # on which it counts


def _fields(deal: Deal) -> list[_Field]:
    """The job's fields: one for each axis that ends within a tile, and for each padded end."""
    axes, extents, tiles = deal.geometry.axes, deal.extents, deal.tiles_along

    def field(weights: Shape, length: int, sides: Shape) -> _Field:
        axis = weights.index(max(weights))
        highest = sum([weight * (extent - 1) for weight, extent in zip(weights, extents)])
        left = length - (tiles[axis] - 1) * extents[axis] * weights[axis]
        return _Field(weights, highest.bit_length(), axis, left, sides)

    ragged = [
        field(replace_axis((0,) * len(axes), k, 1), axis.length, (SOURCE, TARGET))
        for k, axis in enumerate(axes)
        if axis.length % extents[k]
    ]
    return ragged + [field(*end, (SOURCE,)) for end in deal.geometry.ends]


def fields_fit(deal: Deal) -> bool:
    """Whether `indices` has bits enough. Without pads it always has."""
    return sum([field.width + 1 for field in _fields(deal)]) <= _INDEX_BITS


def pack(deal: Deal, views: int, fill: int) -> Any:
    axes, extents, tiles = deal.geometry.axes, deal.extents, deal.tiles_along
    guards, last_indices = 0, [0] * len(axes)
    index_steps = [[0] * len(axes) for _ in (SOURCE, TARGET)]  # for one more on each axis
    for field in _fields(deal):
        shift, guard = guards.bit_length(), 1 << field.width
        guards |= guard << shift
        last_indices[field.axis] += max(0, guard - field.left) << shift
        for side in field.sides:
            for axis, weight in enumerate(field.weights):
                index_steps[side][axis] += weight << shift

    # Neighbouring blocks go on along the target's runs, and so complete each other's sectors.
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
    conflicts = stepped and deal.geometry.conflicts(Digit(stepped[0]))
    return structs.square_job(len(tile_axes), views)(
        first_indices=sum([start for start, count in zip(last_indices, tiles) if count == 1]),
        guards=guards,
        fill=fill * IN_EVERY_BYTE,
        skew=_SKEW if conflicts else 0,
        axis=tuple(tile_axes),
        source=_pack_side(deal, SOURCE, deal.reordered, index_steps[SOURCE]),
        target=_pack_side(deal, TARGET, deal.storing.held, index_steps[TARGET]),
    )


def _pack_side(deal: Deal, side: int, registers: Sequence[Digit], index_steps: list[int]) -> Any:
    hand, places = (deal.loading, deal.storing)[side], _places_in_shared(deal)
    stepping = hand.held[hand.access_digits :] + hand.threads
    indices = [index_steps[digit.axis] << digit.power for digit in stepping]
    offsets = [deal.geometry.stride(digit, side) for digit in stepping]
    axes, view_axis = [digit.axis for digit in stepping], deal.geometry.view_axes[side]
    return structs.SquareSide(
        offset=tuple(offsets),
        indices=tuple(indices),
        in_shared=tuple([places.get(x, 0) for x in (*registers[WORD_DIGITS:], *hand.threads)]),
        last_indices=sum(indices[: -len(hand.threads)]),
        view_digit=-1 if view_axis is None else axes.index(view_axis),
    )


def _places_in_shared(deal: Deal) -> dict[Digit, int]:
    """What each digit of a word adds to its address, such that no two lanes meet in a bank.

    The loading lanes' digits number the banks. A digit that only the storing lanes have also takes
    over the bank's digit of one that only the loading lanes have.
    """
    loading, storing = deal.loading.threads[:_LANE_DIGITS], deal.storing.threads[:_LANE_DIGITS]
    others = [x for x in deal.digits if x not in loading + deal.storing.held[:WORD_DIGITS]]
    places = {digit: _BANK_BYTES << k for k, digit in enumerate(loading + others)}
    only_loading = [digit for digit in loading if digit not in storing]
    for digit, other in zip([x for x in storing if x not in loading], only_loading):
        places[digit] ^= places[other]
    return places
