"""An exchange: 1, 2, 4 or 8 source bytes give their bits to as many target bytes.

The bits of such a group are numbered in binary. The three low *digits* give the bit in its byte,
and the others give the byte, which is called a *member*. An exchange only reorders and inverts
digits. For nibbles, swapping digits 2 and 3 turns bytes (a0 a1) and (b0 b1) into (a0 b0), (a1 b1).
"""

from collections import defaultdict
from typing import NamedTuple

from .._types import Shape

BYTE_DIGITS = 3


class Term(NamedTuple):
    """Part of a target byte: `(sources[member] << shift) & mask`. A shift may be negative."""

    member: int
    shift: int
    mask: int


class Exchange(NamedTuple):
    sources: Shape  # for each digit of a target bit, the digit of its source bit that it equals
    inverted: int = 0  # a mask of the source's digits

    @property
    def members(self) -> int:
        return 1 << (len(self.sources) - BYTE_DIGITS)

    def source_bit(self, target_bit: int) -> int:
        moved = [(target_bit >> digit & 1) << source for digit, source in enumerate(self.sources)]
        return sum(moved) ^ self.inverted

    def terms(self, member: int) -> list[Term]:
        """Of one target byte. With the mask in every byte, they serve for words of any width."""
        masks: dict[tuple[int, int], int] = defaultdict(int)
        for bit in range(8):
            source_member, source_bit = divmod(self.source_bit(8 * member + bit), 8)
            masks[source_member, bit - source_bit] |= 1 << bit
        return [Term(source, shift, mask) for (source, shift), mask in masks.items()]
