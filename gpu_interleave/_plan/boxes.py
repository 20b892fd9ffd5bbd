"""Choosing a box of an array's indices, and covering the array with it."""

import itertools
from collections.abc import Collection, Iterator
from math import prod
from typing import NamedTuple

from .._types import Shape


def trailing_box(shape: Shape, limit: int) -> Shape:
    """The box of at most `limit` indices (and at least one) that takes the last axes first."""
    box, room = [], max(1, limit)
    for length in reversed(shape):
        if room >= length:
            box.append(max(1, length))
            room //= box[-1]
        else:  # a cut at a multiple of 64 leaves every box as well aligned as the first
            box.append(room - room % 64 or room)
            room = 1
    return tuple(reversed(box))


def spanning_box(shape: Shape, views: Collection[Shape], span: int, whole: Shape = ()) -> Shape:
    """The box that is `span` bytes long, on each axis, in views with these strides.

    So it has long runs in all of them, however differently their memory runs. Its lengths are
    powers of two, which keeps every box as well aligned as the first, or else `whole` axes.
    """
    box = []
    for axis, (length, strides) in enumerate(zip(shape, zip(*views))):
        least = min([abs(stride) for stride in strides if stride], default=1)
        box.append(
            length if axis in whole else min(length, 1 << ((span - 1) // least).bit_length())
        )
    return tuple(box)


def largest_box(shape: Shape, views: Collection[Shape], limit: int, whole: Shape = ()) -> Shape:
    """The largest spanning box of at most `limit` indices; or else the smallest."""
    if prod(shape) <= limit:
        return shape
    log_span = 0
    for step in (32, 16, 8, 4, 2, 1):  # a binary search
        if prod(spanning_box(shape, views, 1 << (log_span + step), whole)) <= limit:
            log_span += step
    return spanning_box(shape, views, 1 << log_span, whole)


def cover(shape: Shape, box: Shape) -> Iterator[tuple[slice, ...]]:
    """The windows of `box`, in C order. Those at the far ends are cut short."""
    cuts = [
        [slice(start, min(start + size, length)) for start in range(0, length, size)]
        for length, size in zip(shape, box)
    ]
    return itertools.product(*cuts)


class Grid(NamedTuple):
    """Equal boxes, side by side."""

    first: list[slice]
    counts: Shape  # on each axis


def grids(shape: Shape, box: Shape, may_grow: bool = True) -> Iterator[Grid]:
    """Cover `shape`. If boxes `may_grow`, a remainder of under half a box joins the last one."""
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
