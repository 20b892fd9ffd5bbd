"""One look-up that stands for a repeated call's checks and plan. Anything unusual has no entry."""

import functools
from dataclasses import dataclass
from typing import Any

from .._checks import check_shapes
from .._plan.ops import Op
from .._plan.overlap import Reach, reach
from .._plan.plans import CACHED_PLANS, Overlap, Plan, plan_into, plan_new, plan_one_pass
from .._types import DType, Layout


@dataclass(frozen=True, eq=False)
class Known:
    op: Op
    inputs: int
    dtype: DType
    layouts: list[Layout]
    plan: Plan  # for operands that lie apart
    reach: Reach | None = None
    in_place: Plan | None = None


@functools.lru_cache(CACHED_PLANS)
def recall(op: Op, inputs: int, *key: Any) -> Known | None:
    """`key` is the shape, strides, dtype and device of each operand, inputs first."""
    shapes, strides, dtypes, devices = (key[field::4] for field in range(4))
    into = len(shapes) > inputs
    try:
        check_shapes(op, inputs, into, *shapes)
    except ValueError:
        return None
    if dtypes[0].hasobject or len({*zip(dtypes, devices)}) > 1:
        return None
    layouts = [(*pair, dtypes[0].itemsize) for pair in zip(shapes, strides)]
    if not into:
        return Known(op, inputs, dtypes[0], layouts, plan_new(op, *layouts))
    reached = reach(inputs, *layouts)
    alike = reached and reached.in_place
    in_place = plan_one_pass(op, inputs, alike, *layouts) if alike else None
    apart = plan_into(op, inputs, Overlap(), 0, *layouts)
    return Known(op, inputs, dtypes[0], layouts, apart, reached, in_place)
