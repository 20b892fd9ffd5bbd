"""Each axis splits into factors, which change order and join into new axes."""

import itertools
from collections.abc import Sequence
from math import prod
from operator import index
from typing import NamedTuple

from ..._layouts import dense_strides
from ..._types import Shape
from .reading import Groups, Lengths, explain, read_pattern


class Factors(NamedTuple):
    """A pattern applied to one shape. Factors are numbered in the input's order."""

    lengths: Sequence[int]
    inputs: Groups
    outputs: Groups

    def shape(self, groups: Groups) -> Shape:
        return tuple([prod([self.lengths[factor] for factor in group]) for group in groups])

    def strides(self, groups: Groups, axis_strides: Shape) -> Shape:
        """The stride of each factor, in an array that has these axes."""
        strides = [0] * len(self.lengths)
        for group, stride in zip(groups, axis_strides):
            lengths = tuple([self.lengths[factor] for factor in group])
            for factor, factor_stride in zip(group, dense_strides(lengths, stride)):
                strides[factor] = factor_stride
        return tuple(strides)

    def join_neighbours(self) -> "Factors":
        """Drop factors of length 1 inside an axis, and join those that stay together."""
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
        """Write them as a pattern, with the length of every factor but those `inferred`."""
        sides = [
            " ".join(["(" + " ".join([f"f{k}" for k in group]) + ")" for group in side])
            for side in (self.inputs, self.outputs)
        ]
        given = [k for group in self.inputs for k in group if k not in inferred]
        return " -> ".join(sides), tuple([(f"f{k}", self.lengths[k]) for k in given])

    def split(self, factor: int, inner_length: int) -> "Factors":
        """Make the innermost part of a factor into one of its own, which is numbered last."""
        lengths, inner = [*self.lengths, inner_length], len(self.lengths)
        lengths[factor] //= inner_length
        inputs, outputs = (
            [[j for k in group for j in ((k, inner) if k == factor else (k,))] for group in side]
            for side in (self.inputs, self.outputs)
        )
        return Factors(lengths, inputs, outputs)


def apply_pattern(pattern: str, given: Lengths, shape: Shape, pad: bool) -> Factors:
    """Find each factor's length, or refuse. A compiler can follow this with symbols for lengths."""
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
