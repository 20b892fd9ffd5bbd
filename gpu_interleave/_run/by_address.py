"""The general path, which every call on NumPy, CuPy or torch arrays takes unless it is replayed.

1. Look up the `PreparedCall` for the arrays' layouts. It is checked once, when it is made.
2. A small call on a CPU runs by the operation's fallback, until scheduling it would pay off.
3. Any other call reads the addresses, tests them for overlap, and runs a schedule.

A call that is repeated is recorded, and from then on replayed (`recording.py`).
"""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Generic, NamedTuple, Protocol

from .._common import cache, signals
from .._common.cache import Budget
from .._common.layouts import Layout
from .._common.types import A, Results, Runner, Shape
from .._moves import schedules
from .._moves.array_ops import ArrayOps
from .._moves.ops import Entry, Op
from .._moves.overlap import APART, Footprint, Overlap, PlacedEntry, find_overlaps
from .._moves.schedules import PlacedSchedule, Schedule
from . import checks, fallback


class Executor(Protocol):
    """Runs schedules on raw addresses. There is one for the CPU, and one for each GPU stream."""

    @property
    def device(self) -> int | None:
        """The number of its GPU, or None for the CPU."""

    CAN_GATHER: bool  # Whether it can run moves of the kind `Gather`.

    def slab_bytes(self) -> int:
        """The most scratch that work in place should use at a time."""

    def takes_one_pass(self, schedule: Schedule, addresses: Sequence[int]) -> bool:
        """Whether it can run this result of `schedule_one_pass` on these addresses."""

    def bind(self, groups: Sequence[Sequence[PlacedSchedule]]) -> Callable[[], None]:
        """Compile all that the schedules need, and return a function that runs them.

        Nothing is written until that function is called. It runs the groups in order. Within a
        group, it runs the first phase of every schedule before any second phase.
        """

    def alignment(self, addresses: Sequence[int]) -> Hashable:
        """Reduce the addresses to the part that `prepare` and `takes_one_pass` depend on."""

    def prepare(
        self, group: Sequence[PlacedSchedule], overwrites_inputs: bool, at_once: bool
    ) -> Runner:
        """Like `bind` for one group, but the result works for any addresses of equal `alignment`.

        With `overwrites_inputs`, no signal can stop the runner once it has begun to write. With
        `at_once`, everything is compiled now, instead of when that would pay off.
        """


# An array's (shape, strides, dtype, device), in its library's own terms. A plain tuple, because
# every call makes one for each operand.
Description = tuple[Any, Shape, Any, Hashable]

# Rough times in seconds, measured on a 2.5 GHz EPYC. With these, a call is scheduled on its first
# use from about 1.4 MiB.
_FALLBACK_PER_OPERAND, _FALLBACK_PER_BYTE = 1e-6, 0.2e-9
_FALLBACK_PER_STEP = 2e-6
_FEW_OPERANDS, _SCHEDULE_PER_FURTHER_OPERAND = 17, 3e-6
_SCHEDULING, _SCHEDULING_PER_OPERAND = 250e-6, 15e-6
# The fallback makes temporaries, so a call larger than this is always scheduled.
_MOST_FALLBACK_BYTES = 8 << 20


@dataclass(frozen=True, eq=False)
class Memory(Generic[A]):
    """The functions with which a library's adapter describes and allocates its arrays."""

    describe: Callable[[A], Description]
    layout: Callable[[Description], Layout]
    address: Callable[[A], int]
    # `empty(shape, like, as_bytes)` makes a C-contiguous array on the device of `like`. Its dtype
    # is uint8 if `as_bytes` is set, and otherwise that of `like`.
    empty: Callable[[Shape, A, bool], A]
    scratch: Callable[[int, A], A]  # `scratch(nbytes, like)` allocates on the device of `like`.
    # The array operations with which small calls on such an array can run, or None if they should
    # always be scheduled.
    array_ops: Callable[[Description], ArrayOps | None]


class PreparedCall:
    """All that is known about an entry from its operation and its arrays' descriptions.

    Constructing one checks the entry. Its schedules are made when first needed, and then kept.
    """

    _footprint: Footprint | None

    def __init__(
        self, memory: Memory[Any], op: Op, input_count: int, operands: Sequence[Description]
    ) -> None:
        self.op, self.input_count = op, input_count
        if len(operands) <= _FEW_OPERANDS:
            layouts, self._distinct_count = [*map(memory.layout, operands)], len(operands)
        else:  # The arrays of a long list are mostly alike, and can share a layout.
            distinct = {x: memory.layout(x) for x in {*operands}}
            layouts, self._distinct_count = [*map(distinct.__getitem__, operands)], len(distinct)
        self.layouts = layouts
        shapes, _, itemsizes = zip(*layouts)
        _, _, dtypes, devices = zip(*operands)
        self.device = devices[0]
        if getattr(dtypes[0], "hasobject", False):
            checks.refuse_references(dtypes[0], op.input_name.format(0))
        self.new_shapes = checks.check_operands(
            op, input_count, shapes, dtypes, devices, itemsizes[-1]
        )
        self.gives_bytes = gives_bytes = op.gives_bytes

        count = input_count + len(self.new_shapes)
        written = sum(map(prod, self.new_shapes)) * (1 if gives_bytes else itemsizes[0])
        nbytes = max(prod(shapes[0]) * itemsizes[0] * input_count, written) * op.fallback_passes
        self.array_ops = memory.array_ops(operands[0]) if nbytes <= _MOST_FALLBACK_BYTES else None
        if len(operands) > 1 and not memory.array_ops(operands[-1]):
            self.array_ops = None
        few = min(count, _FEW_OPERANDS)
        # The time that a schedule would save on each call. With many small arrays it is negative.
        self.fallback_seconds = (
            few * _FALLBACK_PER_OPERAND
            + op.fallback_steps * _FALLBACK_PER_STEP
            + nbytes * _FALLBACK_PER_BYTE
            - (count - few) * _SCHEDULE_PER_FURTHER_OPERAND
        )
        self.scheduling_seconds = _SCHEDULING + count * _SCHEDULING_PER_OPERAND
        self._budget, self._footprint = Budget(), None
        self._schedules: dict[Hashable, Schedule | None] = {}

    def cached_bytes(self) -> int:
        """A generous estimate of the memory that this and its key hold, without the schedules."""
        shapes = len(self.layouts) + len(self.new_shapes) + self._distinct_count
        return 900 + shapes * (200 + 75 * len(self.layouts[0].shape)) + self.op.cached_bytes()

    @property
    def lasting_array_ops(self) -> ArrayOps | None:
        """The array operations for the fallback, if that is quicker than any schedule would be."""
        return self.array_ops if self.fallback_seconds <= 0 else None

    def fallback_array_ops(self) -> ArrayOps | None:
        """Count one call. Return the fallback's array operations until scheduling pays off."""
        if self.array_ops and not self._budget.affords(
            self.scheduling_seconds, self.fallback_seconds
        ):
            return self.array_ops
        return None

    def footprint(self) -> Footprint:
        if self._footprint is None:
            self._footprint = Footprint.of(self.op, self.layouts, self.input_count)
        return self._footprint

    def schedule_new(self, executor: Executor) -> Schedule:
        return self._schedules.get("new") or self._keep(
            "new", schedules.schedule_new(self.op, self.layouts, executor.CAN_GATHER)
        )

    def schedule_into(
        self, executor: Executor, overlap: Overlap, addresses: Sequence[int]
    ) -> Schedule:
        """The schedule that fills `out`. In place it takes one pass, if the executor can."""
        call = self.op, self.layouts, self.input_count, overlap
        slab_bytes = 0
        if overlap.in_place:
            if overlap not in self._schedules:
                schedule = schedules.schedule_one_pass(*call, executor.CAN_GATHER)
                self._schedules[overlap] = schedule and self._keep(overlap, schedule)
            if (schedule := self._schedules[overlap]) and executor.takes_one_pass(
                schedule, addresses
            ):
                return schedule
            slab_bytes = executor.slab_bytes()
        key = overlap, slab_bytes
        return self._schedules.get(key) or self._keep(
            key, schedules.schedule_into(*call, slab_bytes, executor.CAN_GATHER)
        )

    def _keep(self, key: Hashable, schedule: Schedule) -> Schedule:
        cache.charge(schedule.cached_bytes())
        self._schedules[key] = schedule
        return schedule


@cache.cached(PreparedCall.cached_bytes)
def _prepare(memory: Memory[Any], op: Op, input_count: int, *operands: Description) -> PreparedCall:
    return PreparedCall(memory, op, input_count, operands)


def look_up(memory: Memory[Any], entries: Sequence[Entry]) -> list[PreparedCall]:
    """Find or make the `PreparedCall` of each entry. Raises if an entry is invalid."""
    calls: list[PreparedCall] = []
    describe = memory.describe
    for entry in entries:
        op, inputs, out, _ = entry
        try:
            call = _prepare(memory, op, len(inputs), *map(describe, inputs), *map(describe, out))
        except (TypeError, ValueError) as error:
            raise checks.entry_error(entry, error) from None
        if calls:
            checks.check_same_device(entry, call.device, calls[0].device)
        calls.append(call)
    return calls


# --- Running entries ------------------------------------------------------------------------------

_UNGUARDED = contextlib.nullcontext()


class _Write(NamedTuple):
    """An entry that has `out`, ready to run."""

    schedule: Schedule
    addresses: list[int]  # Those of its inputs, and then those of its outputs.
    overlap: Overlap


def run(memory: Memory[Any], executor: Executor, entries: Sequence[Entry]) -> Results:
    results, fresh, writing = [], [], []
    for entry, call in zip(entries, look_up(memory, entries)):
        op, inputs, out, _ = entry
        if out:
            addresses = [*map(memory.address, (*inputs, *out))]
            writing.append((call, (entry, call.footprint(), addresses)))
        elif xp := call.fallback_array_ops():
            out = fallback.compute(xp, op, inputs)
        else:
            out = [memory.empty(shape, inputs[0], call.gives_bytes) for shape in call.new_shapes]
            fresh.append((call.schedule_new(executor), [*map(memory.address, (*inputs, *out))]))
        results.append(out)
    if fresh:  # New outputs come first, before any input can be overwritten.
        executor.bind([fresh])()
    if writing:
        _write(memory, executor, writing)
    return results


def overlaps_of(
    memory: Memory[Any], entries: Sequence[Entry], address: Callable[[Any], int] | None = None
) -> list[Overlap]:
    """Find the overlaps of entries that will run by the fallback. Raises if outputs overlap."""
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
    writes, unscheduled, needs_scratch = [], [], False
    for (call, (entry, _, addresses)), overlap in zip(writing, overlaps):
        # The fallback reads all of its own entry's inputs before it writes, but not those of other
        # entries.
        if (len(writing) == 1 or not overlap.read_first) and (xp := call.fallback_array_ops()):
            unscheduled.append((xp, entry))
            continue
        schedule = call.schedule_into(executor, overlap, addresses)
        writes.append(_Write(schedule, addresses, overlap))
        needs_scratch = needs_scratch or schedule.scratch > 0

    if needs_scratch:
        sharing = schedules.share_scratch([x.schedule for x in writes], [x.overlap for x in writes])
        # On a GPU this is freed while kernels are queued, which is safe: both libraries' pools hand
        # memory out again only in the order of its stream.
        scratch = memory.scratch(sharing.nbytes, entry.inputs[0])
        groups = _with_scratch(writes, sharing, memory.address(scratch))
    else:
        groups = [[(x.schedule, x.addresses) for x in writes]]
    run_schedules = executor.bind(groups) if writes else None

    # Up to here Ctrl-C may stop the call. If it stopped a call that had begun to overwrite its
    # inputs, neither the inputs nor the results would be left.
    with _UNGUARDED if overlaps.count(APART) == len(overlaps) else signals.deferred():
        if run_schedules:
            run_schedules()
        # No other entry writes to the inputs of these entries, so they can safely run last.
        for xp, entry in unscheduled:
            fallback.assign(xp, entry.out, fallback.compute_filled(xp, entry))


def _with_scratch(
    writes: Sequence[_Write], sharing: schedules.ScratchSharing, start: int
) -> list[list[PlacedSchedule]]:
    """Group the writes for an executor, and append each one's scratch address to its operands."""
    groups = []
    for offsets in sharing.groups:
        placed = [
            (writes[k].schedule, [*writes[k].addresses, start + at]) for k, at in offsets.items()
        ]
        groups += schedules.unroll(placed)
    return groups
