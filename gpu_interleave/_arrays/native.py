"""Calls on arrays whose memory we can address: plan, check overlap, allocate, execute."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._cpu import executor
from .._cuda import launch
from .._plan.ops import Op, Shape
from .._plan.overlap import find_homes
from .._plan.plans import Call, PlainLayout, plan_into, plan_new, waves
from . import Groups


class Memory(NamedTuple):
    """How to reach one library's memory."""

    layout: Callable[[Any], PlainLayout]
    address: Callable[[Any], int]
    empty: Callable[[Shape, Any], Any]  # (shape, like): C-contiguous, of that dtype and device
    scratch: Callable[[int, Any], Any]  # (bytes, like): on that device


# Where work on a GPU goes: the current device, and a CuPy stream of it.
Queue = tuple[int, Any]


def run(memory: Memory, queue: Queue | None, op: Op, inputs: Groups, outs: Groups | None) -> Groups:
    """Run on a GPU's `queue`, or on the CPU if there is none."""
    layout, address, empty, scratch = memory
    calls: list[Call] = []
    if outs is None:
        results = []
        for arrays in inputs:
            plan = plan_new(op, *map(layout, arrays))
            made = [empty(shape, arrays[0]) for shape in plan.shapes]
            calls.append((plan, [*map(address, arrays), *map(address, made)]))
            results.append(made)
        _execute([calls], queue, fresh=True)
        return results

    count = len(inputs[0])
    layouts, addresses = [], []
    for arrays, out in zip(inputs, outs):
        operands = (*arrays, *out)
        layouts.append(tuple(map(layout, operands)))
        addresses.append([*map(address, operands)])
    homes = find_homes(op, count, layouts, addresses)
    for home, own, places in zip(homes, layouts, addresses):
        calls.append((plan_into(op, count, home, *own), places))
    grouped, size = waves(calls, homes)
    if size:
        # On a GPU this is freed while kernels are queued, which is safe: both libraries' pools
        # hand memory out again only in the order of its stream.
        buffer = scratch(size, inputs[0][0])
        start = address(buffer)
        for places in addresses:
            places[-1] += start
    _execute(grouped, queue, fresh=False)
    return outs


def _execute(grouped: Sequence[Sequence[Call]], queue: Queue | None, fresh: bool) -> None:
    if queue is None:
        executor.run(grouped, fresh)
    else:
        launch.run(grouped, *queue)
