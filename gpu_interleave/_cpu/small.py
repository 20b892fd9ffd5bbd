"""Small NumPy arrays with new outputs, where Python's overhead is the whole cost.

The plan's steps are cached ready to replay, with the arrays themselves as buffers.
"""

import functools
from collections.abc import Sequence
from math import prod
from typing import Any

from numpy import empty, ndarray

from .._plan.moves import dense_strides
from .._plan.ops import Op, Shortcut
from .._plan.plans import CACHED_PLANS, plan_new
from .._types import DType, HostArray, Shape
from .executor import BLOCKED_BYTES
from .numpy_loops import flat, replay, strided


def run(op: Op, arrays: Sequence[Any]) -> Sequence[HostArray] | None:
    """The results, or None if this is for the general path, which also words the refusals."""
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
def _recipe(op: Op, inputs: int, shape: Shape, dtype: DType) -> Shortcut | None:
    if dtype.hasobject or inputs * prod(shape) * dtype.itemsize >= BLOCKED_BYTES:
        return None
    try:
        plan = plan_new(
            op, *[(shape, dense_strides(shape, dtype.itemsize), dtype.itemsize)] * inputs
        )
    except ValueError:
        return None
    if shortcut := op.shortcut(inputs, dtype):
        return shortcut
    moves = [move for phase in plan.phases for move in phase]
    if any(move.ways > 8 for move in moves):  # which the general path folds
        return None
    steps = flat(step for move in moves for step in strided(move))
    starts = [0] * (inputs + len(plan.shapes))

    def replayed(arrays: Sequence[HostArray]) -> list[HostArray] | None:
        for x in arrays:
            if not x.flags.c_contiguous:
                return None
        operands = [*arrays]
        for made in plan.shapes:
            operands.append(empty(made, arrays[0].dtype))
        replay(steps, operands, starts)
        return operands[inputs:]

    return replayed
