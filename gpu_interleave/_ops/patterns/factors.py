"""Reading an einops pattern as *factors*.

A pattern splits each input axis into factors, permutes them, and joins them into the axes of the
result. "(h i) w -> i (h w)" has three factors, h, i and w, which are numbered 0, 1 and 2. Each axis
is a *group* of factors: the input's groups are [0, 1] and [2], and the result's are [1] and [0, 2].
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from operator import index
from typing import Any, NamedTuple

from ..._common import cache
from ..._common.dynamo import constant_to_dynamo
from ..._common.layouts import dense_strides
from ..._common.signals import FORK_LOCK
from ..._common.types import Shape

# --- Parsing --------------------------------------------------------------------------------------
#
# einops parses the pattern for us. We call it on a fake array that only records the reshapes and
# the permutation that are applied to it.

# For each axis, the numbers of its factors, outermost first.
Groups = Sequence[Sequence[int]]
Lengths = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class _Symbol:
    """A symbolic length. einops does not check lengths that are not integers."""

    name: str = ""  # It has a name only if it is a single factor whose length was given.
    factor_count: int = 1

    def __mul__(self, other: "_Symbol") -> "_Symbol":
        return _Symbol("", self.factor_count + other.factor_count)

    def __rmul__(self, one: int) -> "_Symbol":
        return self

    def __floordiv__(self, given: object) -> "_Symbol":
        return _Symbol()


class _Recorder:
    """A fake array of the array API standard, which also acts as its own namespace."""

    def __init__(self, pattern: str, shape: tuple[Any, ...], lengths: dict[str, Any]) -> None:
        with FORK_LOCK:
            from einops.array_api import rearrange as by_einops

        self.shape, self.ndim = shape, len(shape)
        self.new_shapes: list[Sequence[Any]] = []
        self.order: Sequence[int] = ()
        by_einops(self, pattern, **lengths)

    def __array_namespace__(self) -> "_Recorder":
        return self

    def reshape(self, x: "_Recorder", shape: Sequence[Any]) -> "_Recorder":
        self.new_shapes.append(shape)
        return x

    def permute_dims(self, x: "_Recorder", axes: Sequence[int]) -> "_Recorder":
        self.order = axes
        return x


# A parsed pattern: the factors' names, the input's groups, and the result's groups. A factor whose
# length is inferred from the shape has the name "".
Recipe = tuple[tuple[str, ...], Groups, Groups]


@constant_to_dynamo
@cache.cached(lambda recipe: 2000 + (300 * len(recipe[0]) if recipe else 0))
def read_pattern(pattern: str, names: tuple[str, ...], rank: int) -> Recipe | None:
    """Parse a pattern for inputs of `rank`, or return None if einops refuses it.

    `names` are the factors whose lengths the caller has given.
    """
    symbols = {name: _Symbol(name) for name in names}

    def record(left: str, right: str) -> tuple[tuple[str, ...], Groups]:
        # einops skips a reshape that would change nothing. An extra first axis on both sides forces
        # it to make both of its reshapes.
        recorder = _Recorder(f"() {left} -> () {right}", (_Symbol(),) * (rank + 1), symbols)
        split, (_, *final) = recorder.new_shapes
        order = iter(recorder.order or range(len(split)))
        groups = [tuple(itertools.islice(order, getattr(x, "factor_count", 0))) for x in final]
        return tuple([factor.name for factor in split]), tuple(groups)

    try:
        left, right = pattern.split("->")
        factor_names, output_groups = record(left, right)
    except (RuntimeError, TypeError, ValueError):
        return None
    return factor_names, record(left, left)[1], output_groups


@constant_to_dynamo
def explain(pattern: str, lengths: Lengths, shape: Shape, pad: bool) -> str:
    """The error message for a pattern that does not fit `shape`, with einops' own explanation."""
    reason = "Write it as 'axes of x -> axes of the result'."
    if pad and read_pattern(pattern, tuple(dict(lengths)), len(shape)):
        reason = f"Padding cannot shorten an axis to {dict(lengths)}; pass greater lengths."
        return f"pattern={pattern!r} does not fit x of shape {shape}. {reason}"
    try:
        if pattern.count("->") == 1:
            _Recorder(pattern, shape, dict(lengths))
    except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())
    return f"pattern={pattern!r} does not fit x of shape {shape}. {reason}"


@constant_to_dynamo
def name_factor(pattern: str, factor: int, count: int) -> str:
    """The name of a factor for an error message. `count` is the number of factors in all."""
    names = [x for x in re.findall(r"\.\.\.|\w+", pattern.partition("->")[0]) if x != "1"]
    if "..." in names:
        at = names.index("...")
        names[at : at + 1] = ["..."] * (count - len(names) + 1)
    return str(names[factor])


# --- Factors and their lengths --------------------------------------------------------------------


class Factors(NamedTuple):
    """A pattern applied to one shape. Factors are numbered in the input's order."""

    lengths: Sequence[int]
    inputs: Groups
    outputs: Groups

    def shape(self, groups: Groups) -> Shape:
        return tuple([prod([self.lengths[factor] for factor in group]) for group in groups])

    def strides(self, groups: Groups, axis_strides: Shape) -> Shape:
        """The stride of each factor, in an array whose axes are `groups` with `axis_strides`."""
        strides = [0] * len(self.lengths)
        for group, stride in zip(groups, axis_strides):
            lengths = tuple([self.lengths[factor] for factor in group])
            for factor, factor_stride in zip(group, dense_strides(lengths, stride)):
                strides[factor] = factor_stride
        return tuple(strides)

    def join_neighbours(self) -> "Factors":
        """Simplify: drop factors of length 1, and merge factors that are adjacent on both sides."""
        lengths = list(self.lengths)
        alone = {group[0] for group in self.inputs if len(group) == 1}
        alone &= {group[0] for group in self.outputs if len(group) == 1}
        inputs, outputs = (
            [[k for k in group if lengths[k] != 1 or k in alone] for group in side]
            for side in (self.inputs, self.outputs)
        )
        for group in outputs:
            for outer, inner in reversed([*itertools.pairwise(group)]):
                for source in inputs:
                    if (outer, inner) in itertools.pairwise(source):
                        lengths[outer] *= lengths[inner]
                        source.remove(inner)
                        group.remove(inner)
        return Factors(lengths, inputs, outputs)

    def spell(self, inferred: Sequence[int] = ()) -> tuple[str, Lengths]:
        """Write the factors as a pattern. Also give the lengths of all but the `inferred` ones."""
        sides = [
            " ".join(["(" + " ".join([f"f{k}" for k in group]) + ")" for group in side])
            for side in (self.inputs, self.outputs)
        ]
        given = [k for group in self.inputs for k in group if k not in inferred]
        return " -> ".join(sides), tuple([(f"f{k}", self.lengths[k]) for k in given])

    def split(self, factor: int, inner_length: int) -> "Factors":
        """Split the innermost `inner_length` off a factor. The new factor gets the last number."""
        lengths, inner = [*self.lengths, inner_length], len(self.lengths)
        lengths[factor] //= inner_length
        inputs, outputs = (
            [[j for k in group for j in ((k, inner) if k == factor else (k,))] for group in side]
            for side in (self.inputs, self.outputs)
        )
        return Factors(lengths, inputs, outputs)


def apply_pattern(pattern: str, given: Lengths, shape: Shape, pad: bool) -> Factors:
    """Work out the length of each factor for an input of `shape`, or raise if it does not fit.

    This uses only arithmetic that torch.compile can trace when the lengths are symbolic.
    """
    by_name = dict(given)
    if recipe := read_pattern(pattern, tuple(by_name), len(shape)):
        names, input_groups, output_groups = recipe
        lengths, fits = [by_name.get(name, 1) for name in names], True
        for length, group in zip(shape, input_groups):
            known = prod([lengths[k] for k in group])
            inferred = [k for k in group if not names[k]]
            if inferred and known != 0:
                lengths[inferred[0]] = (length + known - 1 if pad else length) // known
                fits = fits and (pad or length % known == 0)
            else:
                for k in inferred:
                    lengths[k] = 0
                fits = fits and (length <= known if pad and group else length == known)
        if fits:
            return Factors(lengths, input_groups, output_groups)
    numbers = tuple([(name, index(length)) for name, length in given])
    raise ValueError(explain(pattern, numbers, tuple([index(n) for n in shape]), pad))
