"""Any einops pattern. Each axis splits into factors, which change order and join into new axes.

Splitting an axis of a strided array is a view, on either side. So a call is one strided copy, and
`Move.find_ways` sees where that is a weave.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, prod
from numbers import Number
from operator import index
from typing import Any, ClassVar, NamedTuple, overload

import numpy as np

from .. import _cache
from .._arguments import read_length, read_out, type_of
from .._dispatch import call
from .._dynamo import constant_to_dynamo
from .._forks import FORK_LOCK
from .._layouts import Layout, dense_strides
from .._plan.moves import Move, View
from .._plan.ops import Cut, Entry, Op, Range, Section
from .._plan.primitives import Primitives, along
from .._types import A, Array, HostArray, Numbers, Shape

# Arrays of a list that lie closer together than this in the result are woven in one move.
_CACHE_LINE = 128

# For each axis, the numbers of its factors, outermost first.
Groups = Sequence[Sequence[int]]
Lengths = tuple[tuple[str, int], ...]


@overload
def rearrange(
    x: A | Sequence[A], /, pattern: str, *, out: A | None = None, **lengths: int
) -> A: ...
@overload
def rearrange(
    x: Numbers, /, pattern: str, *, out: HostArray | None = None, **lengths: int
) -> HostArray: ...
def rearrange(x: Any, /, pattern: str, *, out: Any = None, **lengths: int) -> Any:
    """Move `x` as `einops.rearrange` describes: into a new C-contiguous array, or into `out`.

    Parameters
    ----------
    x : array, or a list or tuple of arrays
        A list is the pattern's first axis. Its arrays are read where they lie.
    pattern : str
        Any that einops takes, such as ``"b h w c -> b c h w"``.
    out : array, optional
        ``out=x`` works in place; so does ``out=x.reshape(...)``, where the shape changes.
    lengths : int
        Of those factors that the shape does not tell.

    Examples
    --------
    >>> rearrange(range(12), "(h two d) -> (h d two)", two=2, d=3)
    array([ 0,  3,  1,  4,  2,  5,  6,  9,  7, 10,  8, 11])
    >>> rearrange([np.array([1, 2, 3]), np.array([4, 5, 6])], "c n -> n c").tolist()
    [[1, 4], [2, 5], [3, 6]]
    """
    return call(Rearrange.entry(x, pattern, out=out, **lengths))[0]


class _Factors(NamedTuple):
    """A pattern applied to one shape. Factors are numbered in the input's order."""

    lengths: Sequence[int]
    inputs: Groups
    outputs: Groups

    def shape(self, groups: Groups) -> Shape:
        return tuple([prod([self.lengths[factor] for factor in group]) for group in groups])

    def strides(self, groups: Groups, axis_strides: Shape) -> Shape:
        """Of each factor, in an array that has these axes."""
        strides = [0] * len(self.lengths)
        for group, stride in zip(groups, axis_strides):
            lengths = tuple([self.lengths[factor] for factor in group])
            for factor, factor_stride in zip(group, dense_strides(lengths, stride)):
                strides[factor] = factor_stride
        return tuple(strides)

    def join_neighbours(self) -> "_Factors":
        """Without factors of length 1 inside an axis, and with those that stay together as one."""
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
        return _Factors(lengths, inputs, outputs)

    def spell(self, inferred: Sequence[int] = ()) -> tuple[str, Lengths]:
        """As a pattern, with the length of every factor but those `inferred`."""
        sides = [
            " ".join(["(" + " ".join([f"f{k}" for k in group]) + ")" for group in side])
            for side in (self.inputs, self.outputs)
        ]
        given = [k for group in self.inputs for k in group if k not in inferred]
        return " -> ".join(sides), tuple([(f"f{k}", self.lengths[k]) for k in given])


@dataclass(unsafe_hash=True)
class Rearrange(Op):
    name = "rearrange"
    takes_list: ClassVar[bool] = False  # whose arrays are the pattern's first axis

    pattern: str
    lengths: Lengths

    @classmethod
    def entry(cls, x: Any, /, pattern: str, *, out: object = None, **lengths: int) -> Entry:
        if not isinstance(pattern, str):
            raise TypeError(f"pattern is {type_of(pattern)}; pass a string, such as 'h w -> w h'")
        is_list = isinstance(x, (list, tuple)) and len(x) > 0
        is_list = is_list and not isinstance(x[0], (Number, np.generic, str, list, tuple, range))
        arrays = list(x) if is_list else [x]
        given = tuple([(name, read_length(name, n, 0, arrays[0])) for name, n in lengths.items()])
        return Entry((_FromList if is_list else Rearrange)(pattern, given), arrays, read_out(out))

    def shapes(self, inputs: Sequence[Shape]) -> list[Shape]:
        for number, shape in enumerate(inputs):
            if shape != inputs[0]:
                raise ValueError(
                    f"x[{number}] has shape {shape} but x[0] has shape {inputs[0]}; "
                    "pass arrays of one shape"
                )
        factors = self._factors(inputs)
        shape = factors.shape(factors.outputs)
        return [shape[1:]] * self.tuple_length if self.tuple_length else [shape]

    def lower(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> list[Move]:
        factors = self._factors([x.shape for x in inputs])
        if 0 in factors.lengths:
            return []
        if self.takes_list and len(inputs) > 1:
            return [*_weave_list(factors, inputs, 0, outputs[0], len(inputs))]
        if len(outputs) > 1:
            backwards = _Factors(factors.lengths, factors.outputs, factors.inputs)
            return [move.inverse() for move in _weave_list(backwards, outputs, 1, inputs[0], 0)]
        # A list of one array lacks the first axis, whose length is 1.
        source_groups = factors.inputs[1:] if self.takes_list else factors.inputs
        target_groups = factors.outputs[1:] if self.tuple_length else factors.outputs
        source = View(0, 0, factors.strides(source_groups, inputs[0].strides))
        target = View(1, 0, factors.strides(target_groups, outputs[0].strides))
        move = Move.copy(tuple(factors.lengths), inputs[0].itemsize, source, target).simplify()
        (source,), (target,) = move.sources, move.targets
        line = [k for k, (a, b) in enumerate(zip(source.strides, target.strides)) if a != b]
        return [move._replace(line=tuple(line)).to_bytes()]  # so that slabs can cut a wide unit

    def formula(self, xp: Primitives, arrays: Sequence[Array]) -> list[Array]:
        shapes = [tuple(x.shape) for x in arrays]
        factors, x = self._factors(shapes), arrays[0]
        if self.takes_list:
            x = xp.stack(arrays, 0, (len(arrays), *shapes[0]))
        order = tuple([factor for group in factors.outputs for factor in group])
        x = xp.permute(xp.reshape(x, tuple(factors.lengths)), order)
        shape = factors.shape(factors.outputs)
        if not self.tuple_length:
            return [xp.copy(x, shape)]
        x = xp.reshape(x, shape)
        return [xp.copy(along(x, 0, k), shape[1:]) for k in range(self.tuple_length)]

    def inverse(self, inputs: Sequence[Shape]) -> Op:
        lengths, sources, targets = self._factors(inputs)
        spelled = _Factors(lengths, targets, sources).spell()
        if self.takes_list:
            return _ToList(*spelled, len(inputs))
        return (_FromList if self.tuple_length else Rearrange)(*spelled)

    def sections(
        self, inputs: Sequence[Shape], longest: float = inf, shortest: int = 1
    ) -> Iterator[Section]:
        """It can be cut along a factor that is the outermost of an axis on both sides."""
        sources = [Range(k) for k in range(len(inputs))]
        targets = [Range(k) for k in range(self.tuple_length or 1)]
        factors = self._factors(inputs)
        if 0 in factors.lengths or self.tuple_length:
            yield Section(self, sources, targets, [])
            return
        factors, cuts, cut_factors = factors.join_neighbours(), [], []
        output_axes = {group[0]: axis for axis, group in enumerate(factors.outputs) if group}
        for axis, group in enumerate(factors.inputs[1:] if self.takes_list else factors.inputs):
            if group and group[0] in output_axes:
                output_axis = output_axes[group[0]]
                period, output_period = factors.shape([group[1:], factors.outputs[output_axis][1:]])
                cuts.append(Cut(axis, output_axis, (period,) * len(inputs), (output_period,)))
                cut_factors.append(group[0])
        yield Section(type(self)(*factors.spell(cut_factors)), sources, targets, cuts)

    def _factors(self, inputs: Sequence[Shape]) -> _Factors:
        """Plain arithmetic, so that a compiler can follow it with symbols for lengths."""
        shape = (len(inputs), *inputs[0]) if self.takes_list else inputs[0]
        given = dict(self.lengths)
        if recipe := _read_pattern(self.pattern, tuple(given), len(shape)):
            names, input_groups, output_groups = recipe
            lengths = [given.get(name, 1) for name in names]
            for length, group in zip(shape, input_groups):
                known = prod([lengths[k] for k in group])
                for inferred in [k for k in group if not names[k]]:
                    lengths[inferred] = length // known if known else 0
            factors = _Factors(lengths, input_groups, output_groups)
            if factors.shape(input_groups) == shape:
                return factors
        numbers = tuple([(name, index(length)) for name, length in self.lengths])
        raise ValueError(_explain(self.pattern, numbers, tuple([index(n) for n in shape])))


class _FromList(Rearrange):
    takes_list, input_name = True, "x[{}]"


@dataclass(unsafe_hash=True)
class _ToList(Rearrange):
    """For the gradients of a list: an output for each index of the result's first axis."""

    count: int

    @property
    def tuple_length(self) -> int:
        return self.count


def _weave_list(
    factors: _Factors, arrays: Sequence[Layout], first_operand: int, whole: Layout, operand: int
) -> Iterator[Move]:
    """From the arrays of a list to one whole array. Each side's operands are numbered as given."""
    listed, *within = factors.inputs
    inner = [factor for group in within for factor in group]
    strides = factors.strides(factors.outputs, whole.strides)
    way_factor = min(
        [k for k in listed if factors.lengths[k] > 1], key=lambda factor: abs(strides[factor])
    )
    step = strides[way_factor] if abs(strides[way_factor]) < _CACHE_LINE else 0
    planes_by_offset: dict[int, list[View]] = {}
    for number, indices in enumerate(np.ndindex(*[factors.lengths[k] for k in listed])):
        offset = sum(
            [i * strides[k] for i, k in zip(indices, listed) if k != way_factor or not step]
        )
        plane_strides = factors.strides(within, arrays[number].strides)
        plane = View(first_operand + number, 0, tuple([plane_strides[k] for k in inner]))
        planes_by_offset.setdefault(offset, []).append(plane)
    shape = tuple([factors.lengths[k] for k in inner])
    for offset, planes in planes_by_offset.items():
        woven = View(operand, offset, tuple([strides[k] for k in inner]), step)
        yield Move(True, shape, whole.itemsize, tuple(planes), (woven,))


# einops reads the pattern. It is given an array that only records what is done to it.


@dataclass(frozen=True)
class _Symbol:
    """A length that is no integer, which einops takes on trust."""

    name: str = ""  # if it is one factor, and its length was given
    factor_count: int = 1

    def __mul__(self, other: "_Symbol") -> "_Symbol":
        return _Symbol("", self.factor_count + other.factor_count)

    def __rmul__(self, one: int) -> "_Symbol":
        return self

    def __floordiv__(self, given: object) -> "_Symbol":
        return _Symbol()


class _Recorder:
    """An array of the standard, and its own namespace."""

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


# Each factor's name, or "" if its length is inferred; and the groups of the input and the output.
_Recipe = tuple[tuple[str, ...], Groups, Groups]


@constant_to_dynamo
@_cache.cached(lambda recipe: 2000 + (300 * len(recipe[0]) if recipe else 0))
def _read_pattern(pattern: str, names: tuple[str, ...], rank: int) -> _Recipe | None:
    """What the pattern does to any shape of this rank; or None, if einops refuses it."""
    symbols = {name: _Symbol(name) for name in names}

    def record(left: str, right: str) -> tuple[tuple[str, ...], Groups]:
        # With a new first axis on both sides, einops skips neither of its two reshapes.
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
def _explain(pattern: str, lengths: Lengths, shape: Shape) -> str:
    reason = "Write it as 'axes of x -> axes of the result'."
    try:
        if pattern.count("->") == 1:
            _Recorder(pattern, shape, dict(lengths))
    except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())
    return f"pattern={pattern!r} does not fit x of shape {shape}. {reason}"
