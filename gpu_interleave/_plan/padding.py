"""A padded call as one copy, for a kernel that reads a fill wherever the source has ended.

Every executor can run the call's ordinary moves: the whole tiles, each ragged edge, and the pads.
But an edge or a pad shares its sectors with the whole tiles, so on a GPU it is a second pass over
the same memory.
"""

from typing import NamedTuple

from .._types import Shape
from .moves import Move


class End(NamedTuple):
    """The end of a padded axis of the source.

    With `"(m i) -> i m"`, `i=4` and 10 elements, the weights of m and i are 4 and 1, and the length
    is 10: an index is a pad if `4 * m + i >= 10`.
    """

    weights: Shape  # for each of the move's axes
    length: int


class PaddedCopy(NamedTuple):
    move: Move  # a strided copy of the whole result, as if the source were padded
    ends: tuple[End, ...]
    fill: int  # each byte of a pad
