"""One pattern for all examples.

Each example shows where the axes of its input are cut. An axis whose length differs between them
has one factor that grows. The cuts inside that factor lie alike from the axis's inner end, and
those outside it from its outer end. Rows of 24 and of 36 under `(a b c)`, with a=2 and c=3:

    24 = 2 * 4 * 3      cuts at 3 and 12
    36 = 2 * 6 * 3      cuts at 3 and 18

So we try each place for the factor that grows. A small example may show fewer cuts than a large
one, since a factor of 1 is not seen; all that any of them shows are kept.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise, product
from math import prod
from string import ascii_lowercase
from typing import Any, NamedTuple

from .._layouts import dense_strides
from .._types import Shape
from .steps import Factor, Reading


class OpenQuestionError(ValueError):
    """Several patterns fit the examples, and would differ on other shapes."""


class _Part(NamedTuple):
    """A factor of the pattern. It has a length, and a step in the input, in each example."""

    axis: int
    lengths: Shape
    steps: Shape


class _Split(NamedTuple):
    """One way to cut an axis, with the products of what lies inside and outside what grows."""

    parts: list[_Part]  # outermost first
    inside: int = 1
    outside: int = 1


class _Fit(NamedTuple):
    """Cuts under which all examples agree."""

    splits: Sequence[_Split]
    outputs: list[list[_Part]] | None  # None, if no example shows the order of some two parts


def with_result_shape(readings: Sequence[Reading]) -> dict[str, Any]:
    """The keywords of a pattern that also gives each result's shape; or a ValueError."""
    shapes = [x.result_shape for x in readings if x.result_shape is not None]
    if len(shapes) < len(readings) or len({*map(len, shapes)}) > 1:
        raise ValueError("the results have no shapes that one pattern could give")
    return _find([_cut_at(x, _result_cuts(x.factors, y)) for x, y in zip(readings, shapes)], shapes)


def flat(readings: Sequence[Reading]) -> dict[str, Any]:
    """The keywords of a pattern that gives each result as one row; or a ValueError."""
    return _find(readings, [(prod(x.shape),) for x in readings])


def _result_cuts(factors: Sequence[Factor], shape: Shape) -> Iterator[int]:
    """Yield the steps in the input at which the axes of the result begin."""
    inner = 1
    for length, step in factors:
        for stride in dense_strides(shape, 1):
            if inner < stride < inner * length:
                yield step * (stride // inner)  # if that is not exact, no grouping will fit
        inner *= length


def _cut_at(reading: Reading, cuts: Iterable[int]) -> Reading:
    """The same order, with a factor that begins at each of these steps."""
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
            fitting.append(_Fit(splits, outputs=None))
        elif outputs := _group(order, result_shapes):
            fitting.append(_Fit(splits, outputs))
    shapes = ", ".join([str(x.shape) for x in readings])
    if not fitting:
        raise ValueError(
            f"the examples disagree: no one pattern gives the orders for shapes {shapes} in "
            "elements. Pass examples that the function treats alike, or one at a time"
        )
    # Cuts that only bind more of an axis change nothing, but a cut on the other side does.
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
    """Yield each way to cut an axis that has every example's cuts."""
    lengths = [x.shape[axis] for x in readings]
    strides = [prod(x.shape[axis + 1 :]) for x in readings]
    # Each cut, as its distance from the inner end and from the outer.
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
        # In each example, the steps at which the factors begin, and the axis's end.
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
    """The place in the result, from the innermost, of the part that begins at this step."""
    holders = [k for k, x in enumerate(reading.factors) if x.step <= step < x.step * x.length]
    return holders[0], step


def _group(order: Sequence[_Part], shapes: Sequence[Shape]) -> list[list[_Part]] | None:
    """Deal the parts, outermost first, to the axes of the results; if they make those."""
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
