"""Arrays whose memory we can address: plan, check overlap, allocate, execute."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple

from .._cpu import executor
from .._cuda import launch
from .._plan.ops import Op
from .._plan.overlap import find_overlaps
from .._plan.plans import Bound, Overlap, plan_into, plan_new, waves
from .._types import A, Groups, Layout, Shape


class Memory(NamedTuple, Generic[A]):
    """How to reach one library's memory."""

    layout: Callable[[A], Layout]
    address: Callable[[A], int]
    empty: Callable[[Shape, A], A]  # (shape, like): C-contiguous, of that dtype and device
    scratch: Callable[[int, A], A]  # (bytes, like): on that device

    def survey(
        self, op: Op, inputs: Groups, outs: Groups
    ) -> tuple[list[Overlap], list[list[Layout]], list[list[int]]]:
        """Each entry's overlap, and the layouts and addresses of its inputs and outputs."""
        entries = [(*arrays, *out) for arrays, out in zip(inputs, outs)]
        layouts = [[*map(self.layout, operands)] for operands in entries]
        addresses = [[*map(self.address, operands)] for operands in entries]
        return find_overlaps(op, len(inputs[0]), layouts, addresses), layouts, addresses


def run(
    memory: Memory[A], queue: launch.Queue | None, op: Op, inputs: Groups, outs: Groups | None
) -> Groups:
    """Run on a GPU's `queue`, or on the CPU if there is none."""
    layout, address, empty, scratch = memory
    if outs is None:
        results, wave = [], []
        for arrays in inputs:
            plan = plan_new(op, *map(layout, arrays))
            made = [empty(shape, arrays[0]) for shape in plan.shapes]
            wave.append((plan, [*map(address, arrays), *map(address, made)]))
            results.append(made)
        _execute([wave], queue, fresh=True)
        return results

    overlaps, layouts, addresses = memory.survey(op, inputs, outs)
    plans = [plan_into(op, len(inputs[0]), lie, *own) for lie, own in zip(overlaps, layouts)]
    grouped, size = waves(plans, overlaps)
    # On a GPU this is freed while kernels are queued, which is safe: both libraries' pools hand
    # memory out again only in the order of its stream.
    start = address(_buffer := scratch(size, inputs[0][0])) if size else 0
    bound = [[(plans[k], [*addresses[k], start + at]) for k, at in w.items()] for w in grouped]
    _execute(bound, queue, fresh=False)
    return outs


def _execute(grouped: Sequence[Sequence[Bound]], queue: launch.Queue | None, fresh: bool) -> None:
    if queue is None:
        executor.run(grouped, fresh)
    else:
        launch.run(grouped, *queue)
