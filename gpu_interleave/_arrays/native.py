"""Arrays whose memory we can address: plan, check overlap, allocate, execute."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple

from .._cpu import executor, lines
from .._cuda import launch
from .._plan import plans
from .._plan.ops import Entry
from .._plan.overlap import find_overlaps
from .._plan.plans import Bound, Overlap, Plan
from .._types import A, Groups, Layout, Shape


class Memory(NamedTuple, Generic[A]):
    """How to reach one library's memory."""

    layout: Callable[[A], Layout]
    address: Callable[[A], int]
    empty: Callable[[Shape, A], A]  # (shape, like): C-contiguous, of that dtype and device
    scratch: Callable[[int, A], A]  # (bytes, like): on that device

    def survey(
        self, entries: Sequence[Entry]
    ) -> tuple[list[Overlap], list[list[Layout]], list[list[int]]]:
        """Each entry's overlap, and the layouts and addresses of its inputs and outputs."""
        operands = [(*entry.inputs, *entry.out) for entry in entries]
        layouts = [[*map(self.layout, own)] for own in operands]
        addresses = [[*map(self.address, own)] for own in operands]
        return find_overlaps(entries, layouts, addresses), layouts, addresses


def run(memory: Memory[A], queue: launch.Queue | None, entries: Sequence[Entry]) -> Groups:
    """Run on a GPU's `queue`, or on the CPU if there is none."""
    layout, address, empty, scratch = memory
    if not entries[0].out:
        results, wave = [], []
        for op, arrays, _ in entries:
            plan = plans.plan_new(op, *map(layout, arrays))
            made = [empty(shape, arrays[0]) for shape in plan.shapes]
            wave.append((plan, [*map(address, arrays), *map(address, made)]))
            results.append(made)
        _execute([wave], queue)
        return results

    overlaps, layouts, addresses = memory.survey(entries)
    planned = [_plan(queue, *x) for x in zip(entries, overlaps, layouts, addresses)]
    grouped, size = plans.waves(planned, overlaps)
    # On a GPU this is freed while kernels are queued, which is safe: both libraries' pools hand
    # memory out again only in the order of its stream.
    start = address(_buffer := scratch(size, entries[0].inputs[0])) if size else 0
    bound = [[(planned[k], [*addresses[k], start + at]) for k, at in w.items()] for w in grouped]
    _execute(bound, queue)
    return [entry.out for entry in entries]


def _plan(
    queue: launch.Queue | None,
    entry: Entry,
    overlap: Overlap,
    layouts: list[Layout],
    addresses: list[int],
) -> Plan:
    op, inputs, slab = entry.op, len(entry.inputs), plans.SCRATCH_BYTES
    if overlap.under:
        direct = plans.plan_one_pass(op, inputs, overlap, *layouts)
        if direct and (launch.takes(direct, addresses, queue[0]) if queue else lines.takes(direct)):
            return direct
        if queue:
            slab = min(slab, launch.tuning_of(queue[0]).scratch_bytes)
    return plans.plan_into(op, inputs, overlap, slab, *layouts)


def _execute(grouped: Sequence[Sequence[Bound]], queue: launch.Queue | None) -> None:
    if queue is None:
        executor.run(grouped)
    else:
        launch.run(grouped, *queue)
