"""einops reads the pattern. It is given an array that only records what is done to it."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ... import _cache
from ..._dynamo import constant_to_dynamo
from ..._forks import FORK_LOCK
from ..._types import Shape

# For each axis, the numbers of its factors, outermost first.
Groups = Sequence[Sequence[int]]
Lengths = tuple[tuple[str, int], ...]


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
Recipe = tuple[tuple[str, ...], Groups, Groups]


@constant_to_dynamo
@_cache.cached(lambda recipe: 2000 + (300 * len(recipe[0]) if recipe else 0))
def read_pattern(pattern: str, names: tuple[str, ...], rank: int) -> Recipe | None:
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
def explain(pattern: str, lengths: Lengths, shape: Shape, pad: bool) -> str:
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
    """Name a factor for a message. Of `count`, those that the pattern does not name are `...`."""
    names = [x for x in re.findall(r"\.\.\.|\w+", pattern.partition("->")[0]) if x != "1"]
    if "..." in names:
        at = names.index("...")
        names[at : at + 1] = ["..."] * (count - len(names) + 1)
    return str(names[factor])
