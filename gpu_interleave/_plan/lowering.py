"""What an operation writes its moves with, and the moves that mask."""

from collections.abc import Sequence

from .._types import Layout, Shape
from .moves import Move, Ref, resized
from .ops import Op


class Operands:
    """The operands of one entry. In their moves, the axis becomes (span, round, block)."""

    def __init__(self, op: Op, layouts: Sequence[Layout], inputs: int) -> None:
        self.weaving, self.layouts = op.weaving, regions(op, layouts, inputs)
        sources, targets = range(inputs), range(inputs, len(layouts))
        self.planes, self.woven = (sources, targets) if op.weaving else (targets, sources)
        self.shape = self.layouts[self.woven[0]][0]
        self.axis = op.axis % len(self.shape)
        self.length = self.shape[self.axis]  # of a woven operand

    def ref(self, operand: int, start: int, pitch: int, step: int = 0, span: int = 0) -> Ref:
        """A view whose rounds lie `pitch` apart, and spans `span`. All are counted in elements."""
        strides = self.layouts[operand][1]
        stride = strides[self.axis]
        along = resized(strides, self.axis, span * stride, pitch * stride, stride)
        return Ref(operand, start * stride, along, step * stride)

    def move(self, planes: Sequence[Ref], lengths: Shape, pitch: int, start: int = 0) -> Move:
        """To the woven operands from element `start` on, where a round is `pitch` elements."""
        _, rounds, block = lengths
        woven = tuple(self.ref(x, start, pitch, block, rounds * pitch) for x in self.woven)
        shape = resized(self.shape, self.axis, *lengths)
        return Move(self.weaving, shape, self.layouts[0][2], tuple(planes), woven)


def lower(op: Op, layouts: Sequence[Layout], inputs: int) -> list[Move]:
    return [move for move in op.lower(Operands(op, layouts, inputs)) if move.nbytes]


def regions(op: Op, layouts: Sequence[Layout], inputs: int) -> list[Layout]:
    """The operands cut down to the cells that are read or filled."""
    corners = [op.valid] * inputs + [op.filled(inputs)] * (len(layouts) - inputs)
    return [
        ((*shape[:-2], *corner) if corner else shape, strides, itemsize)
        for (shape, strides, itemsize), corner in zip(layouts, corners)
    ]


def masked_cells(op: Op, layouts: Sequence[Layout], inputs: int) -> list[Move]:
    """The moves that zero the cells of new outputs outside the valid region."""
    region = op.filled(inputs)
    if region is None:
        return []
    shape, strides, itemsize = layouts[inputs]
    refs = tuple(Ref(operand, 0, strides) for operand in range(inputs, len(layouts)))
    whole = Move(True, shape, itemsize, (), refs)
    batch = [slice(0, length) for length in shape[:-2]]
    beside = whole.cut([*batch, slice(0, region[0]), slice(region[1], shape[-1])])
    below = whole.cut([*batch, slice(region[0], shape[-2]), slice(0, shape[-1])])
    return [move for move in (beside, below) if move.nbytes]
