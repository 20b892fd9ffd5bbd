"""Filling in a `SquareJob`. kernels_cuda/squares.cu says what each field is."""

from collections.abc import Sequence
from typing import Any

from . import structs
from .dealing import SOURCE, TARGET, Deal, Digit
from .digits import WORD_DIGITS
from .structs import divisor

_LANE_DIGITS, _BANK_BYTES = 5, 4
# Fewer axes are padded to so many, so that kernels are few.
_USUAL_RANK = 3
# Where rows conflict, so do tiles above one another. Simulator: going diagonally makes such a
# transposition 1.4 to 1.8 times as fast.
_SKEW = 3


def pack(deal: Deal, views: int) -> Any:
    axes, extents, tiles = deal.geometry.axes, deal.extents, deal.tiles_along
    shifts, guards, last_indices = {}, 0, [0] * len(axes)
    for k, (axis, extent) in enumerate(zip(axes, extents)):
        if axis.length % extent:
            shifts[k] = guards.bit_length()
            guards |= extent << shifts[k]
            last_indices[k] = -axis.length % extent << shifts[k]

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
        skew=_SKEW if conflicts else 0,
        axis=tuple(tile_axes),
        source=_pack_side(deal, SOURCE, deal.reordered, shifts),
        target=_pack_side(deal, TARGET, deal.storing.held, shifts),
    )


def _pack_side(deal: Deal, side: int, registers: Sequence[Digit], shifts: dict[int, int]) -> Any:
    """`shifts` has the place of each axis's field in a cursor's indices."""
    hand, places = (deal.loading, deal.storing)[side], _places_in_shared(deal)
    stepping = hand.held[hand.access_digits :] + hand.threads
    indices = [1 << x.power << shifts[x.axis] if x.axis in shifts else 0 for x in stepping]
    offsets = [deal.geometry.stride(digit, side) for digit in stepping]
    axes, view_axis = [digit.axis for digit in stepping], deal.geometry.view_axes[side]
    return structs.SquareSide(
        step=tuple(map(structs.Step, offsets, indices)),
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
