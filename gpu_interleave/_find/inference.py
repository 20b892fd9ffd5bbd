"""Inferring a pattern from the orders that a packer gave for some examples.

Each example's order is first read as factors. The factors of all examples are then joined into one
pattern, as follows.

An example's factors show where the axes of its input are cut. If an axis has different lengths in
different examples, one of its factors varies. The cuts inside that factor are at the same distance
from the inner end of the axis in every example, and those outside it are at the same distance from
the outer end. Take lengths of 24 and 36 under `(a b c)`, with a=2 and c=3:

    24 = 2 * 4 * 3      cuts at 3 and 12
    36 = 2 * 6 * 3      cuts at 3 and 18

We try each possible place for the factor that varies. A small example may show fewer cuts than a
large one, because a factor of length 1 is invisible, so we keep the cuts of all examples.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise, product
from math import prod
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np

from .._common.layouts import dense_strides
from .._common.types import HostArray, Shape
from .probing import Order

# --- Reading one example's order as factors -------------------------------------------------------
#
# The innermost factor's stride is the difference between the first two source indices, and its
# length is the number of elements for which that difference holds. Taking only the first element of
# each such run then gives the next factor. For the eight nibbles of AWQ's word:
#
#     0 2 4 6 1 3 5 7     4 elements, 2 apart
#     0       1           2 elements, 1 apart

BitOrders = tuple[str, str]
_BIT_ORDERS = ("little", "little"), ("big", "big"), ("big", "little"), ("little", "big")


class Factor(NamedTuple):
    length: int
    step: int  # The stride in the input, in elements.


class Reading(NamedTuple):
    """One example's order, as factors."""

    # In the result's order, innermost first. No two neighbours could be merged.
    factors: list[Factor]
    shape: Shape
    result_shape: Shape | None


def find_bitorder(orders: Sequence[Order]) -> BitOrders:
    """Find the bit orders under which the first element stays first, as it does in any pattern."""
    for bitorder in _BIT_ORDERS:
        starts = [x._replace(sources=x.sources[: x.in_byte[1]]) for x in orders]
        if all(_recounted(start, bitorder)[0] == 0 for start in starts):
            return bitorder
    return _BIT_ORDERS[0]


def _recounted(order: Order, bitorder: BitOrders) -> HostArray:
    """`order.sources`, with the elements of each byte renumbered according to `bitorder`."""
    sources, (in_input_byte, in_result_byte) = order.sources, order.in_byte
    if bitorder[0] == "big":
        sources = sources ^ (in_input_byte - 1)
    if bitorder[1] == "big":
        sources = sources.reshape(-1, in_result_byte)[:, ::-1].reshape(-1)
    return sources


def read_factors(order: Order, bitorder: BitOrders) -> Reading:
    """Read an order as factors, innermost first. Raises if it has no fixed strides."""
    sources, factors = _recounted(order, bitorder), list[Factor]()

    def refusal(place: int) -> ValueError:
        inner = prod([factor.length for factor in factors])
        return ValueError(
            f"the order has no fixed steps, so it is no pattern: that first shows at element "
            f"{place * inner} of the result for shape {order.shape} in elements, which is element "
            f"{sources[place]} of the input"
        )

    if sources[0] != 0:
        raise refusal(0)
    while len(sources) > 1:
        step = int(sources[1])
        keeps_step = np.diff(sources) == step
        length = len(sources) if keeps_step.all() else int(np.argmin(keeps_step)) + 1
        keeps_step[length - 1 :: length] = True  # Here the next factor takes over.
        if not keeps_step.all():
            raise refusal(int(np.argmin(keeps_step)) + 1)
        if len(sources) % length:
            raise refusal(len(sources) - 1)
        sources, factors = sources[::length], [*factors, Factor(length, step)]
    return Reading(factors, order.shape, order.result_shape)


# --- Joining the examples' factors into one pattern -----------------------------------------------


class OpenQuestionError(ValueError):
    """Several patterns fit the examples, and would differ on other shapes."""


class _Part(NamedTuple):
    """A factor of the pattern, with its length and its stride in the input for each example."""

    axis: int
    lengths: Shape
    steps: Shape


class _Split(NamedTuple):
    """One way to cut an axis into parts.

    `inside` and `outside` are the products of the fixed lengths on each side of the part that
    varies.
    """

    parts: list[_Part]  # outermost first
    inside: int = 1
    outside: int = 1


class _Candidate(NamedTuple):
    """A way to cut every axis that all examples agree with, and the result's axes under it."""

    splits: Sequence[_Split]
    outputs: list[list[_Part]] | None  # None if the examples leave the order of two parts open.


def pattern_with_shape(readings: Sequence[Reading]) -> dict[str, Any]:
    """Return `repack`'s keywords for a pattern that gives each result its shape too, or raise."""
    shapes = [x.result_shape for x in readings if x.result_shape is not None]
    if len(shapes) < len(readings) or len({*map(len, shapes)}) > 1:
        raise ValueError("the results have no shapes that one pattern could give")
    return _find([_cut_at(x, _result_cuts(x.factors, y)) for x, y in zip(readings, shapes)], shapes)


def flat_pattern(readings: Sequence[Reading]) -> dict[str, Any]:
    """Return `repack`'s keywords for a pattern that gives each result as one row, or raise."""
    return _find(readings, [(prod(x.shape),) for x in readings])


def _result_cuts(factors: Sequence[Factor], shape: Shape) -> Iterator[int]:
    """Yield the strides in the input at which factors must be cut to form the result's axes."""
    inner = 1
    for length, step in factors:
        for stride in dense_strides(shape, 1):
            if inner < stride < inner * length:
                yield step * (stride // inner)  # If this is inexact, no grouping will fit later.
        inner *= length


def _cut_at(reading: Reading, cuts: Iterable[int]) -> Reading:
    """Split the reading's factors so that one begins at each of the input strides in `cuts`."""
    factors = reading.factors
    for cut in sorted(cuts):
        for k, (length, step) in enumerate(factors):
            if step < cut < step * length:
                if cut % step or step * length % cut:
                    raise ValueError(
                        f"the order has no fixed steps along the axes of shape {reading.shape}: "
                        f"a run of {length} elements, {step} apart, crosses from one to the next. "
                        "Reshape x to one axis, in the examples and for repack"
                    )
                halves = Factor(cut // step, step), Factor(step * length // cut, cut)
                factors = [*factors[:k], *halves, *factors[k + 1 :]]
                break
    return reading._replace(factors=factors)


def _find(readings: Sequence[Reading], result_shapes: Sequence[Shape]) -> dict[str, Any]:
    readings = [_cut_at(x, dense_strides(x.shape, 1)) for x in readings]
    choices = [[*_splits(readings, axis)] for axis in range(len(readings[0].shape))]
    fitting = []
    for splits in product(*choices):
        parts = [part for split in splits for part in split.parts]
        before = _precedence(parts, readings)
        if before is None:
            continue
        order = sorted(before, key=lambda part: len(before[part]))
        if [len(before[part]) for part in order] != [*range(len(order))]:
            fitting.append(_Candidate(splits, outputs=None))
        elif outputs := _group(order, result_shapes):
            fitting.append(_Candidate(splits, outputs))
    shapes = ", ".join([str(x.shape) for x in readings])
    if not fitting:
        raise ValueError(
            f"the examples disagree: no one pattern gives the orders for shapes {shapes} in "
            "elements. Pass examples that the function treats alike, or one at a time"
        )
    # Prefer the candidate that fixes the least. One that merely fixes more of an axis is compatible
    # with it, but one that cuts on the other side of the varying part is not.
    best = min(fitting, key=lambda x: prod([y.inside * y.outside for y in x.splits]))
    if best.outputs is None or any(
        theirs.inside % ours.inside or theirs.outside % ours.outside
        for other in fitting
        for ours, theirs in zip(best.splits, other.splits)
    ):
        raise OpenQuestionError(
            f"the examples leave the pattern open: several give the orders for shapes {shapes} in "
            "elements, and differ on others. Add one that is longer along every axis that varies"
        )
    return _spell([split.parts for split in best.splits], best.outputs)


def _splits(readings: Sequence[Reading], axis: int) -> Iterator[_Split]:
    """Yield each way to cut `axis` that includes the cuts of every example."""
    lengths = [x.shape[axis] for x in readings]
    strides = [prod(x.shape[axis + 1 :]) for x in readings]
    # Describe each cut by the lengths that lie inside it and outside it.
    cuts = {
        (factor.step // stride, length * stride // factor.step)
        for x, length, stride in zip(readings, lengths, strides)
        for factor in x.factors
        if stride < factor.step < length * stride
    }
    if len({*lengths}) == 1:
        choices = [(lengths[0], 1)]
    else:
        choices = [*product({1, *[x for x, _ in cuts]}, {1, *[x for _, x in cuts]})]
    for inside, outside in sorted(choices):
        inner = sorted({1, inside, *[x for x, _ in cuts if inside % x == 0]})
        outer = sorted({1, outside, *[y for x, y in cuts if inside % x]})
        # For each example, the strides within the axis at which factors begin, and then its length.
        edges = [[*inner, *[length // x for x in outer[::-1]]] for length in lengths]
        is_whole = all(length % (inside * outside) == 0 for length in lengths)
        are_nested = all(y % x == 0 for chain in (inner, outer) for x, y in pairwise(chain))
        if is_whole and are_nested and outer[-1] == outside:
            parts = [
                _Part(
                    axis,
                    tuple([edge[k + 1] // edge[k] for edge in edges]),
                    tuple([edge[k] * stride for edge, stride in zip(edges, strides)]),
                )
                for k in reversed(range(len(edges[0]) - 1))
            ]
            parts = [part for part in parts if max(part.lengths) > 1]
            if _precedence(parts, readings) is not None:
                yield _Split(parts, inside, outside)


def _precedence(
    parts: Sequence[_Part], readings: Sequence[Reading]
) -> dict[_Part, set[_Part]] | None:
    """Map each part to those known to lie outside it in the result. None if examples conflict."""
    before: dict[_Part, set[_Part]] = {part: set() for part in parts}
    for k, reading in enumerate(readings):
        places = {x: _place(x.steps[k], reading) for x in parts if x.lengths[k] > 1}
        for inner, outer in combinations(sorted(places, key=places.__getitem__), 2):
            before[inner].add(outer)
    for middle, inner in product(parts, repeat=2):
        if middle in before[inner]:
            before[inner] |= before[middle]
    return None if any(part in before[part] for part in parts) else before


def _place(step: int, reading: Reading) -> tuple[int, int]:
    """A key that sorts parts from the result's innermost outwards.

    The part begins at stride `step`.
    """
    holders = [k for k, x in enumerate(reading.factors) if x.step <= step < x.step * x.length]
    return holders[0], step


def _group(order: Sequence[_Part], shapes: Sequence[Shape]) -> list[list[_Part]] | None:
    """Group the parts, outermost first, into axes of the results' `shapes`.

    Return None if that fails.
    """
    remaining, groups = [*order], []
    for wanted in zip(*shapes):
        group: list[_Part] = []
        while tuple([prod([x.lengths[k] for x in group]) for k in range(len(shapes))]) != wanted:
            if not remaining:
                return None
            group.append(remaining.pop(0))
        groups.append(group)
    return groups


def _spell(inputs: Sequence[list[_Part]], outputs: Sequence[list[_Part]]) -> dict[str, Any]:
    parts = [part for group in inputs for part in group]
    names = {x: ascii_lowercase[k % 26] + str(k // 26 or "") for k, x in enumerate(parts)}

    def axis(group: list[_Part]) -> str:
        listed = " ".join([names[part] for part in group]) or "1"
        return f"({listed})" if len(group) > 1 else listed

    pattern = " -> ".join([" ".join(map(axis, side)) for side in (inputs, outputs)])
    return {"pattern": pattern} | {names[x]: x.lengths[0] for x in parts if len({*x.lengths}) == 1}
