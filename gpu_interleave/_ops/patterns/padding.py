"""`pad` and `crop`: the padded shape, and which parts of the result are copied or filled.

With `"(m i) -> m i"`, `i=4`, 10 elements are padded to 12. They make three boxes:

         i = 0 1 2 3
    m = 0    a a a a      a: the whole tiles
    m = 1    a a a a      b: the ragged edge
    m = 2    b b . .      .: the pad

A crop cuts the output's axes in the same way, and what lies past it is dropped.
"""

from collections.abc import Sequence
from math import prod
from operator import index
from typing import NamedTuple

from ..._common.layouts import replace_axis
from ..._common.types import Shape
from .factors import Factors, Lengths, apply_pattern, read_pattern

# A box has a range of indices for each factor.
Box = tuple[range, ...]


class CallShapes(NamedTuple):
    """The shapes of one call, in elements. A list of inputs counts as a first axis."""

    factors: Factors  # These are the factors of the input after padding.
    unpadded: Shape
    cropped: Shape


class BoxesByKind(NamedTuple):
    copied: list[Box]
    filled: list[Box]


def find_regions(factors: Factors, unpadded: Shape, cropped: Shape) -> BoxesByKind:
    """Find the boxes that are copied, and those that are padding. No factor may have length 0."""
    boxes, filled = [tuple([range(length) for length in factors.lengths])], []
    for group, limit in zip(factors.outputs, cropped):
        boxes, _ = _cut(boxes, factors, group, limit)
    for group, limit in zip(factors.inputs, unpadded):
        boxes, pads = _cut(boxes, factors, group, limit)
        filled += pads
    return BoxesByKind(boxes, filled)


def first_in_bytes(boxes: Sequence[Box], index_bits: Shape) -> list[Box]:
    """Keep only the first element of each byte: the one whose in-byte `index_bits` are all 0.

    A move of packed elements works on whole bytes, and addresses each by its first element.
    """
    return [
        tuple([range(1) if k in index_bits else taken for k, taken in enumerate(box)])
        for box in boxes
        if all(box[index_bit].start == 0 for index_bit in index_bits)
    ]


def are_whole_bytes(copied: Sequence[Box], index_bits: Shape) -> bool:
    """Whether the copied boxes are made of whole bytes, so that no pad or crop splits a byte."""
    firsts = first_in_bytes(copied, index_bits)
    return bool(_count(copied) == _count(firsts) * 2 ** len({*index_bits}))


def _count(boxes: Sequence[Box]) -> int:
    return sum([prod(map(len, box)) for box in boxes])


def _cut(
    boxes: Sequence[Box], factors: Factors, group: Sequence[int], limit: int
) -> tuple[list[Box], list[Box]]:
    """Split boxes at index `limit` of the axis that `group` forms. Return (before, after)."""
    if limit >= prod([factors.lengths[factor] for factor in group]):
        return [*boxes], []
    before: list[Box] = []
    after: list[Box] = []
    weights, left = factors.strides([group], (1,)), limit
    # Compare an index with the limit one factor at a time, from the outermost, as one compares two
    # numbers digit by digit.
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


# --- Applying `pad` -------------------------------------------------------------------------------


def padded_factors(
    pattern: str, given: Lengths, shape: Shape, pad: bool | tuple[int | None, ...]
) -> Factors:
    """Pad an input of `shape`, and work out its factors. Raises if `pad` does not fit it."""
    if isinstance(pad, tuple):
        return apply_pattern(pattern, given, _padded_to(pad, shape), any(n is None for n in pad))
    factors = apply_pattern(pattern, given, shape, pad)
    if pad:
        _refuse_two_meanings(pattern, given, shape, factors)
    return factors


def _padded_to(pad: tuple[int | None, ...], shape: Shape) -> Shape:
    padded = tuple([n if to is None or to == -1 else to for to, n in zip(pad, shape)])
    if len(pad) != len(shape) or any(to < n for to, n in zip(padded, shape)):
        raise ValueError(
            f"pad={pad} does not hold x, of shape {tuple([index(n) for n in shape])} in elements; "
            "pass as many lengths, each as great or -1"
        )
    return padded


def _refuse_two_meanings(pattern: str, given: Lengths, shape: Shape, factors: Factors) -> None:
    """Refuse to pad `(two n i)`: it may be one axis with pads at its end, or two padded halves."""
    recipe = read_pattern(pattern, tuple(dict(given)), len(shape))
    assert recipe is not None
    padded = factors.shape(factors.inputs)
    for axis, group in enumerate(factors.inputs):
        if len(group) < 2 or not recipe[0][group[0]]:  # an inferred factor has no name
            continue
        name, parts = recipe[0][group[0]], factors.lengths[group[0]]
        if parts > 1 and shape[axis] < padded[axis] and shape[axis] % parts == 0:
            parts, lengths = index(parts), tuple([index(n) for n in shape])
            split = replace_axis(lengths, axis, parts, lengths[axis] // parts)
            raise ValueError(
                f"pad=True could mean two things on axis {axis} of x, which {name}={parts} "
                f"divides. To pad once, at the end, pass pad={tuple([index(n) for n in padded])} "
                f"(--pad-to on the command line). To pad each of the {parts} parts, reshape x to "
                f"{split} in elements, and make {name} an axis of its own in the pattern"
            )
