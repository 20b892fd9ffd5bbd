"""Tiling an index space with boxes. A *box* is the shape of one tile, with a length per axis."""

import itertools
from collections.abc import Collection, Iterator
from math import prod
from typing import NamedTuple

from .._common.types import Shape


def trailing_box(shape: Shape, limit: int) -> Shape:
    """A box of 1 to `limit` indices that is contiguous in C order.

    It takes whole axes from the last one backwards, and then part of one more. For the shape (8,
    10, 4) and a limit of 25, it is (1, 6, 4).
    """
    box, room = [], max(1, limit)
    for length in reversed(shape):
        if room >= length:
            box.append(max(1, length))
            room //= box[-1]
        else:  # Cutting at a multiple of 64 keeps every box aligned like the first.
            box.append(room - room % 64 or room)
            room = 1
    return tuple(reversed(box))


def spanning_box(shape: Shape, views: Collection[Shape], span: int, whole: Shape = ()) -> Shape:
    """The box that covers `span` bytes along each axis, in every one of `views` (given as strides).

    Such a box has long contiguous runs in all the views, even if they are transposes of each other.
    Its lengths are powers of two, which keeps every box aligned like the first. The axes in `whole`
    are never cut.
    """
    box = []
    for axis, (length, strides) in enumerate(zip(shape, zip(*views))):
        least = min([abs(stride) for stride in strides if stride], default=1)
        box.append(
            length if axis in whole else min(length, 1 << ((span - 1) // least).bit_length())
        )
    return tuple(box)


def largest_box(shape: Shape, views: Collection[Shape], limit: int, whole: Shape = ()) -> Shape:
    """The largest `spanning_box` with at most `limit` indices, or the smallest if none fits."""
    if prod(shape) <= limit:
        return shape
    log_span = 0
    for step in (32, 16, 8, 4, 2, 1):  # a binary search
        if prod(spanning_box(shape, views, 1 << (log_span + step), whole)) <= limit:
            log_span += step
    return spanning_box(shape, views, 1 << log_span, whole)


def cover(shape: Shape, box: Shape) -> Iterator[tuple[slice, ...]]:
    """Cover `shape` with boxes, and yield the slices of each in C order. The last are cut short."""
    cuts = [
        [slice(start, min(start + size, length)) for start in range(0, length, size)]
        for length, size in zip(shape, box)
    ]
    return itertools.product(*cuts)


class Grid(NamedTuple):
    """A grid of equal boxes: the slices of the first box, and their number along each axis."""

    first: list[slice]
    counts: Shape


def grids(shape: Shape, box: Shape, may_grow: bool = True) -> Iterator[Grid]:
    """Cover `shape` with a few grids: one of whole boxes, and others for the remainders.

    With `may_grow`, a remainder of less than half a box is joined to the box before it.
    """
    choices = []
    for length, size in zip(shape, box):
        count, remainder = divmod(length, size)
        if may_grow and 0 < 2 * remainder < size:
            count -= 1
        rows = [(slice(0, size), count)] if count > 0 else []
        if remainder:
            rows.append((slice(count * size, length), 1))
        choices.append(rows)
    for chosen in itertools.product(*choices):
        yield Grid([first for first, _ in chosen], tuple([count for _, count in chosen]))
