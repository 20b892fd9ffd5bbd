"""Boxes that have long runs in several views at once, however differently their memory runs."""

import itertools
from collections.abc import Collection, Iterator
from math import prod

from .._types import Shape
from .moves import Move


def reaching(shape: Shape, views: Collection[Shape], reach: int, whole: Shape = ()) -> Shape:
    """The box that spans `reach` bytes of views with these strides, along each axis that has them.

    Its lengths are whole axes or powers of two, so every box is as well aligned as the first.
    """
    least = [min([abs(stride) for stride in own if stride], default=1) for own in zip(*views)]
    return tuple(
        length if axis in whole else min(length, 1 << ((reach - 1) // stride).bit_length())
        for axis, (length, stride) in enumerate(zip(shape, least))
    )


def largest(shape: Shape, views: Collection[Shape], cells: int, whole: Shape = ()) -> Shape:
    """The largest such box of at most so many cells; or else the smallest."""
    if prod(shape) <= cells:
        return shape
    bits = 0
    for step in (32, 16, 8, 4, 2, 1):
        if prod(reaching(shape, views, 1 << bits + step, whole)) <= cells:
            bits += step
    return reaching(shape, views, 1 << bits, whole)


def within(move: Move, limit: int) -> Shape:
    """The box of a move that writes at most `limit` bytes; or one cell, or one whole line."""
    return largest(move.shape, move.strides, limit * prod(move.shape) // move.nbytes, move.line)


def grids(shape: Shape, box: Shape) -> Iterator[tuple[list[slice], Shape]]:
    """Cover `shape` with grids of equal boxes: the first box of each, and its count on each axis.

    A remainder of less than half a box joins the last one, so that none is a sliver.
    """
    choices = []
    for length, size in zip(shape, box):
        count, rest = divmod(length, size)
        count -= 0 < 2 * rest < size
        whole = [(slice(0, size), count)] * (count > 0)
        choices.append(whole + [(slice(count * size, length), 1)] * (rest > 0))
    for chosen in itertools.product(*choices):
        yield [window for window, _ in chosen], tuple([count for _, count in chosen])
