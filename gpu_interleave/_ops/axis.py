"""What the operations along one axis share: its checks, their views, and where they can be cut."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from .._layouts import Layout, replace_axis
from .._plan.moves import Move, View
from .._plan.ops import Chunking, Cut, Op
from .._types import Shape


@dataclass(unsafe_hash=True)
class AxisOp(Op):
    weaving: ClassVar[bool]  # whether the inputs are the planes, rather than the woven side

    axis: int  # as it was given

    def checked_axis(self, shape: Shape) -> int:
        """The axis of a first input of this shape, not negative; or a refusal."""
        rank = len(shape)
        if -rank <= self.axis < rank:
            return self.axis % rank
        first = self.input_name.format(0)
        if not shape:
            raise ValueError(f"{first} is 0-d; pass an array with at least one axis")
        raise ValueError(
            f"axis={self.axis} is out of range for {first} of shape {shape}; "
            f"pass an axis from {-rank} to {rank - 1}"
        )

    def indivisible(self, shape: Shape, what: str, size: int) -> ValueError:
        return ValueError(
            f"{what} does not divide length {shape[self.axis]} on axis {self.axis} of "
            f"{self.input_name.format(0)} (shape {shape}); "
            f"pad or trim that axis to a multiple of {size}"
        )

    def chunking_with(
        self, inputs: Sequence[Shape], input_periods: Shape = (), output_periods: Shape = ()
    ) -> Chunking:
        """Cut every batch axis anywhere. If periods are given, cut `axis` by those as well."""
        rank, input_count, output_count = len(inputs[0]), len(inputs), self.tuple_length or 1
        cuts = []
        for axis in range(rank):
            if axis != self.axis % rank:
                cuts.append(Cut(axis, axis, (1,) * input_count, (1,) * output_count))
            elif input_periods:
                cuts.append(Cut(axis, axis, input_periods, output_periods))
        return Chunking(self, input_count, cuts)


class Operands:
    """What an operation writes its moves with. In them, the axis becomes (span, round, block)."""

    def __init__(self, op: AxisOp, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> None:
        self.weaving, self.layouts = op.weaving, [*inputs, *outputs]
        sources, targets = range(len(inputs)), range(len(inputs), len(self.layouts))
        self.planes, self.woven = (sources, targets) if op.weaving else (targets, sources)
        self.shape = self.layouts[self.woven[0]].shape
        self.axis = op.axis % len(self.shape)
        self.length = self.shape[self.axis]  # of a woven operand

    def view(self, operand: int, start: int, pitch: int, step: int = 0, span: int = 0) -> View:
        """A view whose rounds lie `pitch` apart, and spans `span`. All are counted in elements."""
        strides = self.layouts[operand].strides
        stride = strides[self.axis]
        split = replace_axis(strides, self.axis, span * stride, pitch * stride, stride)
        return View(operand, start * stride, split, step * stride)

    def move(self, planes: Sequence[View], lengths: Shape, pitch: int, start: int = 0) -> Move:
        """The move to the woven operands from element `start` on. A round is `pitch` elements."""
        _, rounds, block = lengths
        woven = tuple([self.view(x, start, pitch, block, rounds * pitch) for x in self.woven])
        shape = replace_axis(self.shape, self.axis, *lengths)
        # Where a move is all of each round, a block's elements keep their places in it.
        line = (self.axis + 1,) if len(planes) * block == pitch else (self.axis + 1, self.axis + 2)
        return Move(self.weaving, shape, self.layouts[0].itemsize, tuple(planes), woven, line=line)
