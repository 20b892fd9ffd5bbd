"""Cutting a move into boxes that suit both its sides, however differently their memory runs."""

import itertools
from collections.abc import Iterator
from math import prod

from .._types import Shape
from .moves import Move


def reaching(move: Move, reach: int) -> Shape:
    """The box that spans `reach` bytes of every view, along each axis that has so many.

    Its lengths are whole axes or powers of two, so every box is as well aligned as the first.
    """
    columns = zip(*{ref.strides for ref in move.planes + move.woven})
    least = [min([abs(stride) for stride in column if stride], default=1) for column in columns]
    return tuple(
        length if axis in move.line else min(length, 1 << ((reach - 1) // stride).bit_length())
        for axis, (length, stride) in enumerate(zip(move.shape, least))
    )


def within(move: Move, limit: int) -> Shape:
    """The largest such box that writes at most `limit` bytes; or one cell, or one whole line."""
    if move.nbytes <= limit:
        return move.shape
    cells = limit * prod(move.shape) // move.nbytes
    bits = 0
    for step in (32, 16, 8, 4, 2, 1):
        if prod(reaching(move, 1 << bits + step)) <= cells:
            bits += step
    return reaching(move, 1 << bits)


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
