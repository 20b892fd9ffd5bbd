"""An exchange: 1, 2, 4 or 8 source bytes give their bits to 1, 2, 4 or 8 target bytes.

The bits of such a group are numbered in binary. The three low *digits* give the bit in its byte,
and the others give the byte, which is called a *member*. An exchange reorders and inverts digits.
For nibbles, swapping digits 2 and 3 turns bytes (a0 a1) and (b0 b1) into (a0 b0), (a1 b1).

Where the widths of elements differ, one side has digits that the other lacks. Bits for which such
a digit is 1 are dropped from the source, or are zeros in the target:

    4 bits to 8    sources = (0, 1, None, 2)    (a0 a1)            ->  (a0 0), (a1 0)
    8 bits to 4    sources = (0, 1, 3)          (a0 a1), (b0 b1)   ->  (a0 b0)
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
    # For each digit of a target bit, the digit of its source bit that it equals.
    sources: tuple[int | None, ...]
    inverted: int = 0  # a mask of the source's digits
    # Each source member is the first of so many bytes of its operand. The others are dropped, but
    # may be read, which lets a kernel load whole vectors.
    readable_bytes: int = 1

    @property
    def target_members(self) -> int:
        return 1 << (len(self.sources) - BYTE_DIGITS)

    @property
    def dropped(self) -> Shape:
        """The digits that only the source has. All lie within a byte."""
        return tuple([digit for digit in range(BYTE_DIGITS) if digit not in self.sources])

    @property
    def permutation(self) -> Shape:
        """Extend `sources` to a permutation: the narrower side gains zeros, or unstored bits."""
        zeros = iter(range(len(self.sources) - self.sources.count(None), len(self.sources)))
        return *[next(zeros) if digit is None else digit for digit in self.sources], *self.dropped

    def terms(self, member: int) -> list[Term]:
        """The parts of one target byte. With the mask in every byte, they serve for any word."""
        masks: dict[tuple[int, int], int] = defaultdict(int)
        for bit in range(8):
            set_digits = [x for k, x in enumerate(self.sources) if (8 * member + bit) >> k & 1]
            if None not in set_digits:
                source = sum([1 << digit for digit in set_digits if digit is not None])
                source_member, source_bit = divmod(source ^ self.inverted, 8)
                masks[source_member, bit - source_bit] |= 1 << bit
        return [Term(source, shift, mask) for (source, shift), mask in masks.items()]
