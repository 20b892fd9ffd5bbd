"""What weaving in rounds shares: the turns of a round, from `ways`, `block` and `order`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import gcd
from operator import index
from typing import Any

from .._arguments import MAX_WAYS, integer, integers, is_sequence
from .._plan.lowering import Operands
from .._plan.moves import Move
from .._plan.ops import Op
from .._types import Shape

Blocks = int | Sequence[int]
# (array, elements) for each turn of a round.
Turns = tuple[tuple[int, int], ...]

# Unequal turns are cut into equal ways, so that a round is one move, if so many are enough.
_MOST_WAYS = 64


def read_round(
    axis: int, ways: int | None, block: Any, order: Sequence[int] | None
) -> tuple[int, int, int, Turns | None]:
    """The fields of `Rounds`, from a public function's arguments."""
    if order is None and type(axis) is type(block) is int and block > 0:
        count = 2 if ways is None else ways
        if type(count) is int and 0 < count <= MAX_WAYS:
            # The checks below would double a small call. torch.compile needs `index` all the same.
            return index(axis), index(count), index(block), None
    axis = integer("axis", axis)
    each = is_sequence(block)
    blocks = integers("block", block, 1) if each else [integer("block", block, 1)]
    named = None if order is None else integers("order", order, 0)
    if ways is None:
        ways = len(blocks) if each else max(named) + 1 if named else 2
    ways = integer("ways", ways, 1, MAX_WAYS)
    if each and len(blocks) != ways:
        raise ValueError(
            f"block={tuple(blocks)} has {len(blocks)} entries, but there are {ways} arrays; "
            "pass one for each, or one integer for all"
        )
    if named is None and min(blocks) == max(blocks):
        return axis, ways, blocks[0], None
    if named and sorted(set(named)) != [*range(ways)]:
        raise ValueError(
            f"order={tuple(named)} does not match {ways} arrays; "
            f"name each of 0 to {ways - 1} at least once, and no other"
        )
    return axis, ways, 0, tuple([(k, blocks[k % len(blocks)]) for k in named or range(ways)])


@dataclass(unsafe_hash=True)
class Rounds(Op):
    ways: int = 2
    block: int = 1  # from each array in order; or 0, where there is a `pattern`
    pattern: Turns | None = None

    @property
    def turns(self) -> list[tuple[int, int, int, int]]:
        """(array, elements, the array's elements before these in a round, all before these)"""
        found, taken, start = [], [0] * self.ways, 0
        for array, size in self.pattern or [(way, self.block) for way in range(self.ways)]:
            found.append((array, size, taken[array], start))
            taken[array] += size
            start += size
        return found

    @property
    def shares(self) -> list[int]:
        """The elements of each array in a round."""
        shares = [self.block] * self.ways
        for array, size in self.pattern or ():
            shares[array] += size
        return shares

    @property
    def round_named(self) -> str:
        if self.pattern:
            return f"a round of {sum(self.shares)} elements, by block and order,"
        return f"ways={self.ways} times block={self.block}"

    def check_rounds(self, shape: Shape) -> None:
        self.check_divides(shape, self.round_named, sum(self.shares))

    def starts(self, rounds: int) -> list[int]:
        """Of arrays that last so many rounds and lie end to end; and the end of the last."""
        return [0, *accumulate([share * rounds for share in self.shares])]

    def moves(self, operands: Operands, places: Sequence[tuple[int, int]], span: int) -> list[Move]:
        """The whole rounds of each span. Each array starts at an (operand, element) of `places`."""
        turns, shares = self.turns, self.shares
        pitch, equal = sum(shares), gcd(*(turn[1] for turn in turns))
        rounds, spans = span // pitch, operands.length // (span or 1)
        planes = []
        split = pitch // equal <= max(_MOST_WAYS, len(turns))
        for array, size, taken, _ in turns:
            operand, start = places[array]
            for at in range(taken, taken + size, equal if split else size):
                planes.append(operands.ref(operand, start + at, shares[array], span=span))
        if split:
            return [operands.move(planes, (spans, rounds, equal), pitch)]
        return [
            operands.move([plane], (spans, rounds, size), pitch, start)
            for plane, (_, size, _, start) in zip(planes, turns)
        ]
