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
    """For the cells of new outputs that lie outside the valid region."""
    filled = filled_corner(op, input_count)
    if filled is None:
        return []
    (rows, columns), (shape, strides, itemsize) = filled, layouts[input_count]
    outputs = tuple(View(operand, 0, strides) for operand in range(input_count, len(layouts)))
    whole = Move(True, shape, itemsize, (), outputs, Fill())
    batch = [slice(0, length) for length in shape[:-2]]
    beside = whole.crop([*batch, slice(0, rows), slice(columns, shape[-1])])
    below = whole.crop([*batch, slice(rows, shape[-2]), slice(0, shape[-1])])
    return [move for move in (beside, below) if move.nbytes]
