"""`pad` and `crop`: which indices of the factors are copied, and which are filled.

With `"(m i) -> m i"`, `i=4`, 10 elements are padded to 12. They make three boxes:

         i = 0 1 2 3
    m = 0    a a a a      a: the whole tiles
    m = 1    a a a a      b: the ragged edge
    m = 2    b b . .      .: the pad

A crop cuts the output's axes in the same way, and what lies past it is dropped.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ..._types import Shape
from .factors import Factors

# A range of each factor.
Box = tuple[range, ...]


class Fit(NamedTuple):
    """A call on inputs of one shape. All is counted in elements, with a list as an axis."""

    factors: Factors  # of the padded input
    unpadded: Shape
    cropped: Shape


class Regions(NamedTuple):
    copied: list[Box]
    filled: list[Box]


def find_regions(factors: Factors, unpadded: Shape, cropped: Shape) -> Regions:
    """Cut the factors, of which none is empty, at the ends of the input and of the result."""
    boxes, filled = [tuple([range(length) for length in factors.lengths])], []
    for group, limit in zip(factors.outputs, cropped):
        boxes, _ = _cut(boxes, factors, group, limit)
    for group, limit in zip(factors.inputs, unpadded):
        boxes, pads = _cut(boxes, factors, group, limit)
        filled += pads
    return Regions(boxes, filled)


def first_in_bytes(boxes: Sequence[Box], digits: Shape) -> list[Box]:
    """The elements at which all these digits are 0. Each stands for the bytes that it starts."""
    return [
        tuple([range(1) if k in digits else taken for k, taken in enumerate(box)])
        for box in boxes
        if all(box[digit].start == 0 for digit in digits)
    ]


def are_whole_bytes(copied: Sequence[Box], digits: Shape) -> bool:
    """Whether no pad or crop ends within a byte. Both take an axis's last elements."""
    firsts = first_in_bytes(copied, digits)
    return bool(_count(copied) == _count(firsts) * 2 ** len({*digits}))


def _count(boxes: Sequence[Box]) -> int:
    return sum([prod(map(len, box)) for box in boxes])


def _cut(
    boxes: Sequence[Box], factors: Factors, group: Sequence[int], limit: int
) -> tuple[list[Box], list[Box]]:
    """What lies before index `limit` of the axis that `group` forms, and what lies from it on."""
    if limit >= prod([factors.lengths[factor] for factor in group]):
        return [*boxes], []
    before: list[Box] = []
    after: list[Box] = []
    weights, left = factors.strides([group], (1,)), limit
    # As numbers are compared: the outermost factor decides, unless it equals the limit's.
    for factor in group:
        edge, left = divmod(left, weights[factor])
        before += _within(boxes, factor, 0, edge)
        after += _within(boxes, factor, edge + 1 if left else edge, factors.lengths[factor])
        boxes = _within(boxes, factor, edge, edge + 1) if left else []
    return before, after


def _within(boxes: Sequence[Box], factor: int, start: int, stop: int) -> list[Box]:
    ranges = [range(max(start, box[factor].start), min(stop, box[factor].stop)) for box in boxes]
    return [
        (*box[:factor], taken, *box[factor + 1 :]) for box, taken in zip(boxes, ranges) if taken
    ]
