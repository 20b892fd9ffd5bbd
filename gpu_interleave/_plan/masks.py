"""`valid`: the corner of each tile that a call uses, and the zeros outside it."""

from collections.abc import Sequence

from .._layouts import Layout
from .kinds import Fill
from .moves import Move, View
from .ops import Op


def filled_corner(op: Op, input_count: int) -> tuple[int, int] | None:
    """The rows and columns of each output that are filled. One source is split between two."""
    if op.valid is None:
        return None
    rows, columns = op.valid
    return rows, columns * input_count // 2


def used_regions(op: Op, layouts: Sequence[Layout], input_count: int) -> list[Layout]:
    """The inputs and outputs, cut down to the cells that are read or filled."""
    filled = filled_corner(op, input_count)
    if op.valid is None or filled is None:
        return list(layouts)
    corners = [op.valid] * input_count + [filled] * (len(layouts) - input_count)
    return [x._replace(shape=(*x.shape[:-2], *corner)) for x, corner in zip(layouts, corners)]


def zeroing_moves(op: Op, layouts: Sequence[Layout], input_count: int) -> list[Move]:
    """The moves that clear the cells of new outputs outside the valid region."""
    filled = filled_corner(op, input_count)
    if filled is None:
        return []
    shape, strides, itemsize = layouts[input_count]
    outputs = tuple(View(operand, 0, strides) for operand in range(input_count, len(layouts)))
    return outside_corner(Move(True, shape, itemsize, (), outputs, Fill()), filled)


def outside_corner(whole: Move, corner: tuple[int, int]) -> list[Move]:
    """The shares of a move over whole tiles that lie beside their corner, and below it."""
    (rows, columns), (*_, height, width) = corner, whole.shape
    batch = [slice(0, length) for length in whole.shape[:-2]]
    beside = whole.crop([*batch, slice(0, rows), slice(columns, width)])
    below = whole.crop([*batch, slice(rows, height), slice(0, width)])
    return [move for move in (beside, below) if move.nbytes]
