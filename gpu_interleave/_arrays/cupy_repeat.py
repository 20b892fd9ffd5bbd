"""Repeated calls on CuPy arrays, where below some 30 MB Python's time is all that a user sees."""

from collections.abc import Sequence
from math import prod
from typing import Any

from cupy import cuda, ndarray

from .._cuda import launch
from .._plan.ops import Entry
from .._plan.overlap import plain
from .repeat import recall


def empty(shape: tuple[int, ...], like: ndarray) -> ndarray:
    """CuPy wraps memory in any dtype, but allocates none that is big-endian, a date or a string."""
    return ndarray(shape, like.dtype, cuda.alloc(prod(shape) * like.itemsize))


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
    known = recall(op, inputs, *key)
    if known is None or cuda.runtime.getDevice() != device:
        return None
    plan, in_place = known.plan, known.in_place
    if not out:
        out = [empty(shape, arrays[0]) for shape in plan.shapes]
        addresses += [x.data.ptr for x in out]
    elif not (overlaps := plain([known.reach], [addresses])):
        return None
    elif overlaps[0].under:
        if not (in_place and launch.takes(in_place, addresses, device)):
            return None
        plan = in_place
    launch.run([[(plan, addresses)]], device, cuda.get_current_stream(device))
    return out
