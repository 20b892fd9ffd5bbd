"""The NVTX range of a call, and the bytes that it moves."""

import contextlib
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, ParamSpec, TypeVar

from . import _nvtx
from ._arrays import is_torch_compiling
from ._checks import checked
from ._plan.ops import Op
from ._types import Array, Groups

P = ParamSpec("P")
T = TypeVar("T")
_Describe = Callable[..., tuple[str, Op, Groups, Groups | None]]


def ranged(describe: _Describe) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Under a profiler, the same function in a range. `describe` gives (name, op, inputs, outs)."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        def in_range(*args: P.args, **kwargs: P.kwargs) -> T:
            if is_torch_compiling():
                return function(*args, **kwargs)
            name, op, inputs, outs = describe(*args, **kwargs)
            total = 0
            with contextlib.suppress(TypeError, ValueError):  # `function` refuses, in the range
                total = sum(_traffic(op, x, outs is None) for x in checked(op, inputs, outs)[1])
            with _nvtx.named_range(name, total):
                return function(*args, **kwargs)

        return in_range if _nvtx.LISTENING else function

    return decorate


def _traffic(op: Op, arrays: Sequence[Array], fresh: bool) -> int:
    """The bytes that an entry reads plus those it writes, zeros included and scratch left out."""
    shapes = [tuple(x.shape) for x in arrays]
    read = sum(prod((*shape[:-2], *op.valid) if op.valid else shape) for shape in shapes)
    written = sum(map(prod, op.result_shapes(shapes))) if fresh else read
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
