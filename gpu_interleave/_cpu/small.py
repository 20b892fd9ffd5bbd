"""Small contiguous NumPy arrays with new outputs, where Python's overhead is the whole cost.

The plan's copies are cached ready to replay, with the arrays themselves as buffers.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import empty, ndarray, zeros

from .._plan.memory import opaque
from .._plan.moves import dense_strides
from .._plan.ops import Op
from .._plan.plans import CACHED_PLANS, plan_new
from . import executor
from .numpy_loops import copies


def run(op: Op, arrays: Sequence[Any]) -> list[Any] | None:
    """The results, or None if this call is for the general path, which also words the refusals."""
    first = arrays[0]
    if type(first) is not ndarray or first.nbytes * len(arrays) >= executor.BLOCKED_BYTES:
        return None
    shape, dtype = first.shape, first.dtype
    for x in arrays:
        if type(x) is not ndarray or x.shape != shape or x.dtype != dtype:
            return None
        if not x.flags.c_contiguous:
            return None
    recipe = _recipe(op, len(arrays), shape, dtype)
    if recipe is None:
        return None
    allocate, shapes, steps = recipe
    results = []
    for result in shapes:
        results.append(allocate(result, dtype))
    for size, unit, to, to_offset, to_strides, source, offset, strides in steps:
        values = ndarray(size, unit, arrays[source], offset, strides)
        ndarray(size, unit, results[to], to_offset, to_strides)[...] = values
    return results


@functools.lru_cache(CACHED_PLANS)
def _recipe(op: Op, inputs: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    if dtype.hasobject or op.ways > 8:
        return None
    try:
        plan = plan_new(
            op, *[(shape, dense_strides(shape, dtype.itemsize), dtype.itemsize)] * inputs
        )
    except ValueError:
        return None
    steps = [
        (move.shape, opaque(move.unit), target.operand - inputs, *target[1:3], *source[:3])
        for phase in plan.phases
        for move in phase
        for target, source in copies(move)
    ]
    return zeros if op.valid else empty, plan.shapes, steps
