"""Repeated calls on CuPy arrays, where below some 30 MB Python's time is all that a user sees.

One look-up stands for the checks and the plan. Anything unusual goes the general way.
"""

import functools
from collections.abc import Sequence
from typing import Any

from cupy import cuda, ndarray

from .._checks import check_shapes
from .._cuda import launch
from .._plan.ops import Entry, Op
from .._plan.overlap import Reach, plain, reach
from .._plan.plans import CACHED_PLANS, Overlap, Plan, plan_into, plan_new, plan_one_pass


def run(entry: Entry) -> Sequence[ndarray] | None:
    op, arrays, out = entry
    key: list[Any] = []
    inputs, addresses = len(arrays), []
    for x in (*arrays, *out):
        if type(x) is not ndarray:
            return None
        data = x.data
        key += x.shape, x.strides, x.dtype, data.device_id
        addresses.append(data.ptr)
    device = key[3]
    known = _known(op, inputs, bool(out), *key)
    if known is None or cuda.runtime.getDevice() != device:
        return None
    plan, reached, in_place = known
    if not out:
        out = [ndarray(shape, key[2]) for shape in plan.shapes]
        addresses += [x.data.ptr for x in out]
    elif not (overlaps := plain([reached], [addresses])):
        return None
    elif overlaps[0].under:
        if not (in_place and launch.takes(in_place, addresses, device)):
            return None
        plan = in_place
    launch.run([[(plan, addresses)]], device, cuda.get_current_stream(device))
    return out


@functools.lru_cache(CACHED_PLANS)
def _known(
    op: Op, inputs: int, into: bool, *key: Any
) -> tuple[Plan, Reach | None, Plan | None] | None:
    """The plan for operands that are apart, their reach, and the plan for them in place."""
    shapes, strides, dtypes, devices = (key[field::4] for field in range(4))
    try:
        check_shapes(op, inputs, into, *shapes)
    except ValueError:
        return None
    if len({*zip(dtypes, devices)}) > 1:
        return None
    layouts = [(*pair, dtypes[0].itemsize) for pair in zip(shapes, strides)]
    if not into:
        return plan_new(op, *layouts), None, None
    reached = reach(inputs, *layouts)
    alike = reached and reached.in_place
    in_place = plan_one_pass(op, inputs, alike, *layouts) if alike else None
    return plan_into(op, inputs, Overlap(), 0, *layouts), reached, in_place
