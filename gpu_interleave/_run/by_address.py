"""The one route of every call on NumPy, CuPy or torch arrays.

1. Look it up. A prepared call has been checked, and keeps its plans.
2. A small call on a CPU is the operation's formula, until it has earned a plan.
3. Otherwise fill in the addresses, test overlap, and run the plan.

A call that comes back is recorded, and from then on replayed (`recording.py`).
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _signals
from .._plan import plans
from .._plan.ops import Entry
from .._plan.overlap import APART, Footprint, Overlap, PlacedEntry, find_overlaps
from .._plan.plans import PlacedPlan, Plan
from .._types import Results
from . import by_formula
from .executor import Executor
from .prepared import Memory, PreparedCall, look_up

_UNGUARDED = contextlib.nullcontext()


class _Write(NamedTuple):
    """An entry with `out`, and its plan."""

    plan: Plan
    addresses: list[int]  # of its inputs, and then of its outputs
    overlap: Overlap


def run(memory: Memory[Any], executor: Executor, entries: Sequence[Entry]) -> Results:
    results, fresh, writing = [], [], []
    for entry, call in zip(entries, look_up(memory, entries)):
        op, inputs, out, _ = entry
        if out:
            addresses = [*map(memory.address, (*inputs, *out))]
            writing.append((call, (entry, call.footprint(), addresses)))
        elif xp := call.formula_primitives():
            out = by_formula.compute(xp, op, inputs)
        else:
            out = [memory.empty(shape, inputs[0], call.gives_bytes) for shape in call.new_shapes]
            fresh.append((call.plan_new(executor), [*map(memory.address, (*inputs, *out))]))
        results.append(out)
    if fresh:  # before anything is overwritten
        executor.schedule([fresh])()
    if writing:
        _write(memory, executor, writing)
    return results


def overlaps_of(
    memory: Memory[Any], entries: Sequence[Entry], address: Callable[[Any], int] | None = None
) -> list[Overlap]:
    """The overlaps of entries that are written in another way. Refuses outputs that overlap."""
    placed = []
    for entry in entries:
        operands = *entry.inputs, *entry.out
        layouts = [memory.layout(memory.describe(x)) for x in operands]
        footprint = Footprint.of(entry.op, layouts, len(entry.inputs))
        placed.append((entry, footprint, [*map(address or memory.address, operands)]))
    return find_overlaps(placed)


def _write(
    memory: Memory[Any], executor: Executor, writing: Sequence[tuple[PreparedCall, PlacedEntry]]
) -> None:
    overlaps = find_overlaps([placed for _, placed in writing])
    writes, unplanned, needs_scratch = [], [], False
    for (call, (entry, _, addresses)), overlap in zip(writing, overlaps):
        # A formula reads all before it writes, but only within its own entry.
        if (len(writing) == 1 or not overlap.read_first) and (xp := call.formula_primitives()):
            unplanned.append((xp, entry))
            continue
        plan = call.plan_into(executor, overlap, addresses)
        writes.append(_Write(plan, addresses, overlap))
        needs_scratch = needs_scratch or plan.scratch > 0

    if needs_scratch:
        sharing = plans.share_scratch([x.plan for x in writes], [x.overlap for x in writes])
        # On a GPU this is freed while kernels are queued, which is safe: both libraries' pools hand
        # memory out again only in the order of its stream.
        scratch = memory.scratch(sharing.nbytes, entry.inputs[0])
        groups = _with_scratch(writes, sharing, memory.address(scratch))
    else:
        groups = [[(x.plan, x.addresses) for x in writes]]
    run_plans = executor.schedule(groups) if writes else None

    # Up to here Ctrl-C may stop the call. If it stopped a call that had begun to overwrite its
    # inputs, neither the inputs nor the results would be left.
    with _UNGUARDED if overlaps.count(APART) == len(overlaps) else _signals.deferred():
        if run_plans:
            run_plans()
        # No other entry writes what these read, so they can come last.
        for xp, entry in unplanned:
            by_formula.assign(xp, entry.out, by_formula.compute_filled(xp, entry))


def _with_scratch(
    writes: Sequence[_Write], sharing: plans.ScratchSharing, start: int
) -> list[list[PlacedPlan]]:
    """The groups for an executor, in which each plan's last operand is its scratch."""
    groups = []
    for offsets in sharing.groups:
        placed = [(writes[k].plan, [*writes[k].addresses, start + at]) for k, at in offsets.items()]
        groups += plans.unroll(placed)
    return groups
