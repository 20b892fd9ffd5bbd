"""What weaving in rounds shares: the turns of a round, from `ways`, `block` and `order`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import gcd
from operator import index
from typing import Any

from .._arguments import MAX_WAYS, is_sequence, read_integer, read_length, read_sequence
from .._dynamo import is_dynamo_active
from .._layouts import replace_axis
from .._plan.moves import Move
from .._plan.ops import Turn
from .._plan.primitives import Primitives
from .._types import Array, Shape
from .axis import AxisOp, Operands

Blocks = int | Sequence[int]

# Unequal turns are cut into equal ways, so that a round is one move, if so many are enough.
_MOST_WAYS = 64
# In a formula, a longer order is one gather. A slice for each turn is slow to trace and compile.
_MOST_SLICED_TURNS = 16


def read_round(
    array: object, axis: int, ways: int | None, block: Any, order: Sequence[int] | None
) -> tuple[int, int, int | Shape, Shape | None]:
    """The fields of `Rounds`, from a public function's first array and its arguments."""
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
    """Whether all are integers, told at a glance. Dynamo's may be symbols, so it reads each."""
    return not is_dynamo_active() and {*map(type, values)} == {int} and min(values) >= low


def _is_one_element_tensor(value: Any) -> bool:
    """Whether it is a tensor of one element, which torch takes for an integer in any shape."""
    return hasattr(value, "numel") and not isinstance(value, tuple) and value.numel() == 1


def _one_if_equal(blocks: Sequence[int]) -> int | Shape:
    return blocks[0] if all(size == blocks[0] for size in blocks[1:]) else tuple(blocks)


@dataclass(unsafe_hash=True)
class Rounds(AxisOp):
    ways: int = 2
    block: int | Shape = 1  # a tuple only if they differ
    order: Shape | None = None

    @property
    def even_block(self) -> int | None:
        """The block, if a round simply takes that many from each array in turn."""
        return None if self.order or isinstance(self.block, tuple) else self.block

    @property
    def turns(self) -> list[Turn]:
        turns, taken, start = [], [0] * self.ways, 0
        for array in self.order or range(self.ways):
            size = self.block[array] if isinstance(self.block, tuple) else self.block
            turns.append(Turn(array, size, taken[array], start))
            # Not +=, which would change a length in place where jit.trace makes it a tensor.
            taken[array], start = taken[array] + size, start + size
        return turns

    @property
    def shares(self) -> Shape:
        """The elements of each array in a round."""
        blocks = self.block if isinstance(self.block, tuple) else (self.block,) * self.ways
        if self.order is None or len(self.order) == self.ways:
            return blocks
        shares = [0] * self.ways
        for array in self.order:
            shares[array] = shares[array] + blocks[array]
        return tuple(shares)

    @property
    def formula_steps(self) -> int:
        return len(self.order or ())

    def describe_round(self) -> str:
        if self.even_block:
            return f"ways={self.ways} times block={self.block}"
        return f"a round of {sum(self.shares)} elements, by block and order,"

    def check_whole_rounds(self, shape: Shape) -> None:
        if shape[self.axis] % (pitch := sum(self.shares)):
            raise self.indivisible(shape, self.describe_round(), pitch)

    def plane_edges(self, rounds: int) -> list[int]:
        """The starts of arrays that last so many rounds, laid end to end; and then their end."""
        return [0, *accumulate([share * rounds for share in self.shares])]

    def round_moves(
        self, operands: Operands, arrays: Sequence[int], starts: Sequence[int], span: int
    ) -> list[Move]:
        """The whole rounds of each span. Array k is operand `arrays[k]`, from `starts[k]` on."""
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

    def formula_by_gather(self, xp: Primitives, arrays: Sequence[Array]) -> list[Array]:
        """Weave each array's share in one turn, and then reorder every round; or the reverse."""
        unordered = replace(self, block=_one_if_equal(self.shares), order=None)
        if self.weaving:
            return [self._gather_rounds(xp, unordered.formula(xp, arrays)[0])]
        return unordered.formula(xp, [self._gather_rounds(xp, arrays[0])])

    def _gather_rounds(self, xp: Primitives, woven: Array) -> Array:
        # Counted in the blocks' common unit, the places are numbers even if a block is a symbol.
        if isinstance(self.block, tuple):
            common = gcd(*self.block)
            in_units = replace(self, block=tuple([index(size) // common for size in self.block]))
        else:
            common, in_units = self.block, replace(self, block=1)
        edges = in_units.plane_edges(1)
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
