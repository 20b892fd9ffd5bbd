"""The NVTX range of a call, and the bytes that it moves."""

import contextlib
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, ParamSpec, TypeVar

from . import _nvtx
from ._arrays import is_torch_compiling
from ._checks import checked
from ._plan.ops import Entry

P = ParamSpec("P")
T = TypeVar("T")
_Describe = Callable[..., tuple[str, Sequence[Entry]] | None]


def ranged(describe: _Describe) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Under a profiler, the same function in a range. `describe` gives its name and entries."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        def in_range(*args: P.args, **kwargs: P.kwargs) -> T:
            described = None if is_torch_compiling() else describe(*args, **kwargs)
            if described is None:
                return function(*args, **kwargs)
            name, entries = described
            total = 0
            with contextlib.suppress(TypeError, ValueError):  # `function` refuses, in the range
                total = sum(map(_traffic, checked(entries)[1]))
            with _nvtx.named_range(name, total):
                return function(*args, **kwargs)

        return in_range if _nvtx.LISTENING else function

    return decorate


def _traffic(entry: Entry) -> int:
    """The bytes that an entry reads plus those it writes, zeros included and scratch left out."""
    op, arrays, out = entry
    shapes = [tuple(x.shape) for x in arrays]
    read = sum(prod((*shape[:-2], *op.valid) if op.valid else shape) for shape in shapes)
    written = read if out else sum(map(prod, op.result_shapes(shapes)))
    total = (read + written) * _itemsize(arrays[0])
    return total if isinstance(total, int) else 0  # a tracer's shape may be symbolic


def _itemsize(x: Any) -> int:
    if hasattr(x.dtype, "itemsize"):
        return int(x.dtype.itemsize)
    # The array API standard tells the size of numbers only.
    xp = x.__array_namespace__()
    for info in (xp.iinfo, xp.finfo):
        with contextlib.suppress(TypeError, ValueError):
            return int(info(x.dtype).bits) // (4 if xp.isdtype(x.dtype, "complex floating") else 8)
    return 1
