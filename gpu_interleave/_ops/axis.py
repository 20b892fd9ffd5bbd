"""The base classes of the operations that weave along one axis.

They work in *rounds*. A round takes a few elements from each array in turn, as `ways`, `block` and
`order` say. An array's *share* is all that one round takes from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd
from operator import index
from typing import Any, ClassVar

from .._common.arguments import MAX_WAYS, is_sequence, read_integer, read_length, read_sequence
from .._common.dynamo import is_dynamo_active
from .._common.layouts import Layout, replace_axis
from .._common.types import Array, Shape
from .._moves.array_ops import ArrayOps
from .._moves.moves import Move, View
from .._moves.ops import Chunking, Cut, Op, Turn, plane_edges


@dataclass(unsafe_hash=True)
class AxisOp(Op):
    weaving: ClassVar[bool]  # True if the inputs are the planes, and False if the outputs are.

    axis: int  # It may be negative.

    def checked_axis(self, shape: Shape) -> int:
        """Check `axis` against the first input's shape, and return it as a non-negative number."""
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
    """A helper that builds the views and moves of an `AxisOp`.

    In its moves, the operation's axis is split into three: (span, round, element in the block).
    """

    def __init__(self, op: AxisOp, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> None:
        self.weaving, self.layouts = op.weaving, [*inputs, *outputs]
        sources, targets = range(len(inputs)), range(len(inputs), len(self.layouts))
        self.planes, self.woven = (sources, targets) if op.weaving else (targets, sources)
        self.shape = self.layouts[self.woven[0]].shape
        self.axis = op.axis % len(self.shape)
        self.length = self.shape[self.axis]  # This is the length of a woven operand.

    def view(self, operand: int, start: int, pitch: int, step: int = 0, span: int = 0) -> View:
        """A view of `operand` from element `start` of the axis on. All arguments are in elements.

        `pitch` is the distance between rounds, `span` that between spans, and `step` is as in
        `View`.
        """
        strides = self.layouts[operand].strides
        stride = strides[self.axis]
        split = replace_axis(strides, self.axis, span * stride, pitch * stride, stride)
        return View(operand, start * stride, split, step * stride)

    def move(self, planes: Sequence[View], lengths: Shape, pitch: int, start: int = 0) -> Move:
        """The move between `planes` and the woven operands, from their element `start` on.

        `lengths` is (spans, rounds, block), and a woven round has `pitch` elements.
        """
        _, rounds, block = lengths
        woven = tuple([self.view(x, start, pitch, block, rounds * pitch) for x in self.woven])
        shape = replace_axis(self.shape, self.axis, *lengths)
        # If this move covers whole rounds, every element keeps its index within the block, so the
        # block's axis is not part of the line.
        line = (self.axis + 1,) if len(planes) * block == pitch else (self.axis + 1, self.axis + 2)
        return Move(self.weaving, shape, self.layouts[0].itemsize, tuple(planes), woven, line=line)


# --- Rounds with any `ways`, `block` and `order` --------------------------------------------------

Blocks = int | Sequence[int]

# Unequal turns are cut into equal ways, which makes a round one move, unless that would take more
# ways than this. Blocks of (4, 2, 2) become four ways with a block of 2, for example.
_MOST_WAYS = 64
# The fallback handles a longer `order` with one gather, because a slice for each turn is slow to
# trace and compile.
_MOST_SLICED_TURNS = 16


def read_round(
    array: object, axis: int, ways: int | None, block: Any, order: Sequence[int] | None
) -> tuple[int, int, int | Shape, Shape | None]:
    """Validate a public function's options, and return the fields of `Rounds` in order.

    `array` is the call's first input. It shows whether a tracer's symbolic lengths are allowed.
    """
    axis = read_integer("axis", axis)
    one_for_each = is_sequence(block) and not _is_one_element_tensor(block)
    if one_for_each:
        blocks = tuple(read_sequence("block", block))
        if not _are_integers(blocks, 1):
            blocks = tuple([read_length(f"block[{k}]", x, 1, array) for k, x in enumerate(blocks)])
        block = _one_if_equal(blocks)
    else:
        block = read_length("block", block, 1, array)
    if order is not None:
        order = tuple(read_sequence("order", order))
        if not _are_integers(order, 0):
            order = tuple([read_integer(f"order[{k}]", way, 0) for k, way in enumerate(order)])
    named = max(order) + 1 if order else 2
    if ways is None:
        ways = len(blocks) if one_for_each else named
    ways = read_integer("ways", ways, 1, MAX_WAYS)
    if one_for_each and len(blocks) != ways:
        raise ValueError(
            f"block={blocks} has {len(blocks)} entries, but there are {ways} arrays; "
            "pass one for each, or one integer for all"
        )
    if order and not len(set(order)) == named == ways:
        raise ValueError(
            f"order={order} does not match {ways} arrays; "
            f"name each of 0 to {ways - 1} at least once, and no other"
        )
    return axis, ways, block, order


def _are_integers(values: Sequence[Any], low: int) -> bool:
    """Quickly test that all values are integers of at least `low`.

    Under Dynamo an int may be symbolic, so this says no, and the caller checks them one by one.
    """
    return not is_dynamo_active() and {*map(type, values)} == {int} and min(values) >= low


def _is_one_element_tensor(value: Any) -> bool:
    """Whether `value` is a tensor of one element.

    torch treats that as an integer, whatever its shape.
    """
    return hasattr(value, "numel") and not isinstance(value, tuple) and value.numel() == 1


def _one_if_equal(blocks: Sequence[int]) -> int | Shape:
    return blocks[0] if all(size == blocks[0] for size in blocks[1:]) else tuple(blocks)


@dataclass(unsafe_hash=True)
class Rounds(AxisOp):
    ways: int = 2
    block: int | Shape = 1  # It is a tuple only if the arrays' blocks differ.
    order: Shape | None = None

    @property
    def even_block(self) -> int | None:
        """The block size if it is the same for all arrays and there is no `order`, or None."""
        return None if self.order or isinstance(self.block, tuple) else self.block

    @property
    def turns(self) -> list[Turn]:
        turns, taken, start = [], [0] * self.ways, 0
        for array in self.order or range(self.ways):
            size = self.block[array] if isinstance(self.block, tuple) else self.block
            turns.append(Turn(array, size, taken[array], start))
            # Under jit.trace a length is a tensor, which += would change in place.
            taken[array], start = taken[array] + size, start + size
        return turns

    @property
    def shares(self) -> Shape:
        """The number of elements that one round takes from each array."""
        blocks = self.block if isinstance(self.block, tuple) else (self.block,) * self.ways
        if self.order is None or len(self.order) == self.ways:
            return blocks
        shares = [0] * self.ways
        for array in self.order:
            shares[array] = shares[array] + blocks[array]
        return tuple(shares)

    @property
    def fallback_steps(self) -> int:
        return len(self.order or ())

    def describe_round(self) -> str:
        if self.even_block:
            return f"ways={self.ways} times block={self.block}"
        return f"a round of {sum(self.shares)} elements, by block and order,"

    def check_whole_rounds(self, shape: Shape) -> None:
        if shape[self.axis] % (pitch := sum(self.shares)):
            raise self.indivisible(shape, self.describe_round(), pitch)

    def round_moves(
        self, operands: Operands, arrays: Sequence[int], starts: Sequence[int], span: int
    ) -> list[Move]:
        """The moves for whole rounds. Plane `k` starts at `starts[k]` of operand `arrays[k]`."""
        turns, shares = self.turns, self.shares
        pitch, common = sum(shares), gcd(*(turn.size for turn in turns))
        rounds, spans = span // pitch, operands.length // (span or 1)
        one_move = pitch // common <= max(_MOST_WAYS, len(turns))
        planes = []
        for array, size, first, _ in turns:
            for at in range(first, first + size, common if one_move else size):
                planes.append(
                    operands.view(arrays[array], starts[array] + at, shares[array], span=span)
                )
        if one_move:
            return [operands.move(planes, (spans, rounds, common), pitch)]
        return [
            operands.move([plane], (spans, rounds, turn.size), pitch, turn.start_in_round)
            for plane, turn in zip(planes, turns)
        ]

    @property
    def has_long_order(self) -> bool:
        return self.order is not None and len(self.order) > _MOST_SLICED_TURNS

    def fallback_by_gather(self, xp: ArrayOps, arrays: Sequence[Array]) -> list[Array]:
        """The fallback for a long `order`: weave whole shares, and then permute each round.

        Unweaving takes the same two steps in reverse.
        """
        unordered = replace(self, block=_one_if_equal(self.shares), order=None)
        if self.weaving:
            return [self._gather_rounds(xp, unordered.fallback(xp, arrays)[0])]
        return unordered.fallback(xp, [self._gather_rounds(xp, arrays[0])])

    def _gather_rounds(self, xp: ArrayOps, woven: Array) -> Array:
        # Count in the blocks' common divisor, so that the indices are plain numbers even if a block
        # is symbolic.
        if isinstance(self.block, tuple):
            common = gcd(*self.block)
            in_units = replace(self, block=tuple([index(size) // common for size in self.block]))
        else:
            common, in_units = self.block, replace(self, block=1)
        edges = plane_edges(in_units.shares, 1)
        sources: list[int] = []
        for turn in in_units.turns:
            first = edges[turn.array] + turn.start_in_share
            sources += range(first, first + turn.size)
        if not self.weaving:
            sources = sorted(range(len(sources)), key=lambda place: sources[place])
        shape, axis = tuple(woven.shape), self.axis % woven.ndim
        rounds = shape[axis] // (len(sources) * common)
        split = replace_axis(shape, axis, rounds, len(sources), common)
        return xp.take(xp.reshape(woven, split), sources, axis + 1, shape)
