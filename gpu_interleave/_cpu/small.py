"""Small NumPy arrays with new outputs, where Python's overhead is the whole cost.

The plan's copies are cached ready to replay, with the arrays themselves as buffers.
"""

import functools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy import concatenate, empty, ndarray, zeros

from .._plan.memory import opaque
from .._plan.moves import dense_strides
from .._plan.ops import Op, Shape
from .._plan.plans import CACHED_PLANS, plan_new
from .executor import BLOCKED_BYTES
from .numpy_loops import copies

_Recipe = Callable[[Sequence[Any]], Sequence[Any] | None]
_EVEN, _ODD = np.s_[..., 0::2], np.s_[..., 1::2]


def run(op: Op, arrays: Sequence[Any]) -> Sequence[Any] | None:
    """The results, or None if this call is for the general path, which also words the refusals."""
    first = arrays[0]
    if type(first) is not ndarray:
        return None
    shape, dtype = first.shape, first.dtype
    count = len(arrays)
    if count > 1:
        for x in arrays:
            if type(x) is not ndarray or x.shape != shape or x.dtype != dtype:
                return None
    recipe = _recipe(op, count, shape, dtype)
    return recipe(arrays) if recipe else None


@functools.lru_cache(CACHED_PLANS)
def _recipe(op: Op, inputs: int, shape: Shape, dtype: np.dtype[Any]) -> _Recipe | None:
    if dtype.hasobject or op.ways > 8 or inputs * prod(shape) * dtype.itemsize >= BLOCKED_BYTES:
        return None
    layout = shape, dense_strides(shape, dtype.itemsize), dtype.itemsize
    try:
        plan = plan_new(op, *[layout] * inputs)
    except ValueError:
        return None
    # Slices are quicker to make than views of a buffer, but are copied bit for bit only if plain.
    if op == Op("deinterleave", -1) and dtype.kind in "iuf" and dtype.isbuiltin == 1:
        return _sliced if inputs == 1 else lambda arrays: _sliced([concatenate(arrays, -1)])
    steps = [
        (move.shape, opaque(move.unit), target.operand - inputs, *target[1:3], *source[:3])
        for phase in plan.phases
        for move in phase
        for target, source in copies(move)
    ]
    return functools.partial(_replay, zeros if op.valid else empty, plan.shapes, steps)


def _replay(
    allocate: Any, shapes: Sequence[Shape], steps: Any, arrays: Sequence[Any]
) -> list[Any] | None:
    for x in arrays:
        if not x.flags.c_contiguous:
            return None
    results = []
    for shape in shapes:
        results.append(allocate(shape, arrays[0].dtype))
    for size, unit, to, to_offset, to_strides, source, offset, strides in steps:
        values = ndarray(size, unit, arrays[source], offset, strides)
        ndarray(size, unit, results[to], to_offset, to_strides)[...] = values
    return results


def _sliced(arrays: Sequence[Any]) -> tuple[Any, Any]:
    (stream,) = arrays
    return stream[_EVEN].copy(), stream[_ODD].copy()
