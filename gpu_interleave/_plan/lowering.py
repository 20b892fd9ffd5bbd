"""Each public function, written as moves."""

from collections.abc import Sequence
from typing import NamedTuple

from .moves import Move, Ref
from .ops import Op, Shape, resized, result_region


class Layout(NamedTuple):
    """An operand without its address. Strides are in bytes."""

    shape: Shape
    strides: Shape
    itemsize: int


def regions(op: Op, layouts: Sequence[Layout], inputs: int) -> list[Layout]:
    """The operands cut down to the cells that the call reads or fills."""
    corners = [op.valid] * inputs + [result_region(op, inputs)] * (len(layouts) - inputs)
    return [
        layout._replace(shape=(*layout.shape[:-2], *corner)) if corner else layout
        for layout, corner in zip(layouts, corners)
    ]


def line_axes(op: Op, ndim: int) -> tuple[int, int]:
    """The axes of a lowered move along which data changes place. All others are batch axes."""
    axis = op.axis % ndim
    return axis + 1, axis + 2


def lower(op: Op, layouts: Sequence[Layout], inputs: int) -> list[Move]:
    """The non-empty moves of a call. In each, `op.axis` has become (span, group, block)."""
    layouts = regions(op, layouts, inputs)
    sources, targets = range(inputs), range(inputs, len(layouts))
    planes, woven = (sources, targets) if op.weaving else (targets, sources)
    shape = layouts[woven[0]].shape
    axis, ways, block = op.axis % len(shape), op.ways, op.block
    length = shape[axis]
    span = op.span or length
    groups = span // (ways * block)

    def ref(operand: int, start: int, group: int, step: int = 0) -> Ref:
        strides = layouts[operand].strides
        item = strides[axis]
        along = resized(strides, axis, span * item, group * item, item)
        return Ref(operand, start * item, along, step * item)

    def move(lengths: Shape, plane_refs: list[Ref], start: int = 0) -> Move:
        woven_refs = tuple(ref(operand, start, ways * block, block) for operand in woven)
        full = resized(shape, axis, *lengths)
        return Move(op.weaving, full, layouts[0].itemsize, tuple(plane_refs), woven_refs)

    if op.name in ("to_interleaved", "to_planar"):
        parts = [ref(planes[0], way * groups * block, block) for way in range(ways)]
        moves = [move((length // max(1, span), groups, block), parts)]
    else:
        # With two woven views, the second takes up each plane where the first left off.
        moves = [move((1, groups, block), [ref(operand, 0, block, groups) for operand in planes])]
        if longer := length % ways:
            last = [ref(operand, groups, 1) for operand in planes[:longer]]
            moves.append(move((1, 1, 1), last, groups * ways))
    return [move for move in moves if move.nbytes]


def masked_cells(op: Op, layouts: Sequence[Layout], inputs: int) -> list[Move]:
    """The moves that zero the cells of new outputs outside the valid region."""
    region = result_region(op, inputs)
    if region is None:
        return []
    shape, strides, itemsize = layouts[inputs]
    refs = tuple(Ref(operand, 0, strides) for operand in range(inputs, len(layouts)))
    whole = Move(True, shape, itemsize, (), refs)
    batch = [slice(0, length) for length in shape[:-2]]
    beside = whole.cut([*batch, slice(0, region[0]), slice(region[1], shape[-1])])
    below = whole.cut([*batch, slice(region[0], shape[-2]), slice(0, shape[-1])])
    return [move for move in (beside, below) if move.nbytes]
