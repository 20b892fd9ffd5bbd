"""The one route of every call on NumPy, CuPy or torch arrays.

1. Look it up. A prepared call has been checked, and keeps its plans.
2. A small call on a CPU is the operation's formula, until it has earned a plan.
3. Otherwise fill in the addresses, test overlap, and run the plan.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .._plan import plans
from .._plan.ops import Entry
from .._plan.overlap import Footprint, Overlap, find_overlaps
from .._plan.plans import PlacedPlan, Plan
from .._types import Results
from . import by_formula
from .prepared import Memory, PreparedCall, look_up


class Executor(Protocol):
    """The CPU, or a stream of a GPU."""

    def slab_bytes(self) -> int:
        """The most scratch that work in place should use at a time."""

    def takes_one_pass(self, plan: Plan, addresses: Sequence[int]) -> bool:
        """Whether it can run this plan, which works in place with no scratch."""

    def run(self, groups: Sequence[Sequence[PlacedPlan]]) -> None:
        """The groups in order; and in each, every plan's first phase before any second one."""


def run(memory: Memory[Any], executor: Executor, entries: Sequence[Entry]) -> Results:
    results, fresh, writing, writing_calls = [], [], [], []
    for entry, call in zip(entries, look_up(memory, entries)):
        op, inputs, out, _ = entry
        if out:
            writing.append(entry)
            writing_calls.append(call)
        elif xp := call.formula_primitives():
            out = by_formula.compute(xp, op, inputs)
        else:
            out = [memory.empty(shape, inputs[0]) for shape in call.new_shapes]
            fresh.append((call.plan_new(), [*map(memory.address, (*inputs, *out))]))
        results.append(out)
    if fresh:  # before anything is overwritten
        executor.run([fresh])
    if writing:
        _write(memory, executor, writing, writing_calls)
    return results


def overlaps_of(
    memory: Memory[Any], entries: Sequence[Entry], address: Callable[[Any], int] | None = None
) -> list[Overlap]:
    """For entries that are written in another way. Refuses outputs that overlap each other."""
    footprints, addresses = [], []
    for op, inputs, out, _ in entries:
        layouts = [memory.layout(memory.describe(x)) for x in (*inputs, *out)]
        footprints.append(Footprint.of(op, layouts, len(inputs)))
        addresses.append([*map(address or memory.address, (*inputs, *out))])
    return find_overlaps(entries, footprints, addresses)


def _write(
    memory: Memory[Any], executor: Executor, entries: Sequence[Entry], calls: Sequence[PreparedCall]
) -> None:
    footprints, addresses = [], []
    for entry, call in zip(entries, calls):
        footprints.append(call.footprint())
        addresses.append([*map(memory.address, (*entry.inputs, *entry.out))])
    overlaps = find_overlaps(entries, footprints, addresses)

    placed, planned_overlaps, unplanned, needs_scratch = [], [], [], False
    for entry, call, overlap, places in zip(entries, calls, overlaps, addresses):
        if not overlap.read_first and (xp := call.formula_primitives()):
            unplanned.append((xp, entry))
            continue
        plan = call.plan_one_pass(overlap) if overlap.in_place else None
        if not (plan and executor.takes_one_pass(plan, places)):
            plan = call.plan_into(overlap, executor.slab_bytes() if overlap.in_place else 0)
        placed.append((plan, places))
        planned_overlaps.append(overlap)
        needs_scratch = needs_scratch or plan.scratch > 0

    if needs_scratch:
        sharing = plans.share_scratch([plan for plan, _ in placed], planned_overlaps)
        # On a GPU this is freed while kernels are queued, which is safe: both libraries' pools
        # hand memory out again only in the order of its stream.
        scratch = memory.scratch(sharing.nbytes, entries[0].inputs[0])
        for group in sharing.groups:
            for index, offset in group.items():
                placed[index][1].append(memory.address(scratch) + offset)
        executor.run([[placed[index] for index in group] for group in sharing.groups])
    elif placed:
        executor.run([placed])
    # No other entry writes what these read, so they can come last.
    for xp, entry in unplanned:
        by_formula.assign(xp, entry.out, by_formula.compute_filled(xp, entry))
