"""The kinds of move, which say what happens to a unit between its source and its target.

Most of this file is about the *exchange*, which moves elements that are narrower than a byte. In an
exchange, a group of 1, 2, 4 or 8 source bytes is permuted, bit by bit, into a group of 1, 2, 4 or 8
target bytes. Each byte of a group is called a *member*.

Number the bits of a group from 0, and write that index in binary. Index bits 0 to 2 select the bit
within a byte, and the higher index bits select the member. An exchange only permutes and inverts
index bits. For nibbles, swapping index bits 2 and 3 turns the bytes (a0 a1) and (b0 b1) into (a0
b0) and (a1 b1).

If elements change their width, one side has index bits that the other lacks. Where such an index
bit is 1, the source's bit is dropped, or the target's bit is zero:

    4 bits to 8    sources = (0, 1, None, 2)    (a0 a1)            ->  (a0 0), (a1 0)
    8 bits to 4    sources = (0, 1, 3)          (a0 a1), (b0 b1)   ->  (a0 b0)
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._common.types import Shape

BYTE_INDEX_BITS = 3


class Term(NamedTuple):
    """Part of a target byte: `(sources[member] << shift) & mask`. A shift may be negative."""

    member: int
    shift: int
    mask: int


class Exchange(NamedTuple):
    # `sources[k]` is the index bit of the source that becomes index bit `k` of the target. None
    # marks one that only the target has.
    sources: tuple[int | None, ...]
    inverted: int = 0  # A mask of the source's index bits that are inverted.
    # When wide elements are narrowed, each source member is the first of `readable_bytes` adjacent
    # bytes. The others are dropped, but a kernel may read them in order to load whole vectors.
    readable_bytes: int = 1

    @property
    def target_members(self) -> int:
        return 1 << (len(self.sources) - BYTE_INDEX_BITS)

    @property
    def dropped(self) -> Shape:
        """The index bits that only the source has. They are always among the lowest three."""
        return tuple(
            [index_bit for index_bit in range(BYTE_INDEX_BITS) if index_bit not in self.sources]
        )

    @property
    def permutation(self) -> Shape:
        """`sources`, completed to a permutation by giving each side the index bits that it lacks.

        The source is then padded with zeros, or the target has extra bits that are never stored.
        """
        zeros = iter(range(len(self.sources) - self.sources.count(None), len(self.sources)))
        return *[
            next(zeros) if index_bit is None else index_bit for index_bit in self.sources
        ], *self.dropped

    def terms(self, member: int) -> list[Term]:
        """The terms whose bitwise OR is the target byte `member`.

        If each mask is repeated in every byte, the same terms work on whole words.
        """
        masks: dict[tuple[int, int], int] = defaultdict(int)
        for bit in range(8):
            set_index_bits = [x for k, x in enumerate(self.sources) if (8 * member + bit) >> k & 1]
            if None not in set_index_bits:
                source = sum(
                    [1 << index_bit for index_bit in set_index_bits if index_bit is not None]
                )
                source_member, source_bit = divmod(source ^ self.inverted, 8)
                masks[source_member, bit - source_bit] |= 1 << bit
        return [Term(source, shift, mask) for (source, shift), mask in masks.items()]


@dataclass(frozen=True)
class Copy:
    """Each unit is copied unchanged. Only this kind of move has ways and parts."""


@dataclass(frozen=True)
class Fill:
    """Every byte of the woven views gets one value. Such a move has no planes."""

    byte: int = 0


@dataclass(frozen=True, eq=False)
class Gather:
    """Index `j` of the last axis is read from index `sources[j]`. Only the CPU runs this kind."""

    sources: NDArray[np.intp]


# In a move whose kind is an `Exchange`, there is a plane for each source member and a woven view
# for each target member. The exchange is applied to every byte of the unit.
Kind = Copy | Fill | Gather | Exchange

COPY = Copy()
