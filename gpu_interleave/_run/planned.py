"""The route of `by_address.py`, with all that does not depend on addresses done ahead."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from .. import _signals
from .._plan.ops import Entry
from .._plan.overlap import APART, Overlap, PlacedEntry, find_overlaps
from .._plan.plans import Plan, unroll
from .._types import Results
from .executor import Executor
from .prepared import Memory, look_up


class Route(NamedTuple):
    """What a library's adapter puts round `by_address.run`."""

    memory: Memory[Any]
    # (first array, work, argument): `work(memory, executor, argument)`, on that array's device.
    with_executor: Callable[[Any, Callable[..., Any], Any], Any]
    # Whether nothing but layouts and addresses matters to this call, at this moment. It may refuse.
    is_plain: Callable[[Entry], bool]
    after_writing: Callable[[Sequence[Any]], object] = lambda out: None


class _Placing(NamedTuple):
    """A key of all that a plan and its jobs take from the addresses."""

    overlaps: tuple[Overlap, ...]
    alignment: Hashable


class PlannedEntry:
    """Runs entries that are like an example. It keeps that one's descriptions, not its arrays."""

    plan: Plan

    def __init__(self, route: Route, example: Entry) -> None:
        self.route, operands = route, (*example.inputs, *example.out)
        self.types = [*map(type, operands)]
        self.descriptions = [*map(route.memory.describe, operands)]
        (self.call,) = look_up(route.memory, [example])
        # Most callers pass the same buffers again. So the last addresses are kept, with the work
        # bound to them: as one pair, since another thread may replace it at any moment.
        self.last: tuple[list[int], Any] = [], None
        route.with_executor(example.inputs[0], self._prepare, example)

    def _prepare(self, memory: Memory[Any], executor: Executor, example: Entry) -> None:
        addresses = [*map(memory.address, (*example.inputs, *example.out))]
        # New outputs and scratch have no address yet, but will be aligned as 0 is.
        if example.out:
            (overlap,) = find_overlaps([PlacedEntry(example, self.call.footprint(), addresses)])
            self.plan = self.call.plan_into(executor, overlap, addresses)
        else:
            self.plan = self.call.plan_new(executor)
            addresses += [0] * len(self.call.new_shapes)
        if self.plan.scratch:
            addresses.append(0)
        self.placing = self._placing(executor, example, addresses)
        self.overwrites_inputs = any(overlap != APART for overlap in self.placing.overlaps)
        # A call of several slabs is long, so it takes the ordinary route. This compiles it.
        for ((plan, shifted),) in unroll([(self.plan, addresses)]):
            self.prepared = executor.prepare(plan, shifted)

    def _placing(self, executor: Executor, entry: Entry, addresses: list[int]) -> _Placing:
        operands = addresses[: len(self.types)]
        placed = [PlacedEntry(entry, self.call.footprint(), operands)] if entry.out else []
        return _Placing(tuple(find_overlaps(placed)), executor.alignment(addresses))

    def is_like_example(self, entry: Entry) -> bool:
        """Whether it differs from the example in nothing but its addresses, and can run here."""
        operands = *entry.inputs, *entry.out
        return (
            not self.plan.slabs
            and len(entry.inputs) == self.call.input_count
            and [*map(type, operands)] == self.types
            and self.route.is_plain(entry)
            and [*map(self.route.memory.describe, operands)] == self.descriptions
        )

    def run(self, entries: Sequence[Entry]) -> Results:
        """Run one entry that is like the example; or if it is placed otherwise, return nothing."""
        (entry,) = entries
        return self.route.with_executor(entry.inputs[0], self._run, entry)  # type: ignore[no-any-return]

    def _run(self, memory: Memory[Any], executor: Executor, entry: Entry) -> Results:
        first = entry.inputs[0]
        out = entry.out or [
            memory.empty(x, first, self.call.gives_bytes) for x in self.call.new_shapes
        ]
        scratch = [memory.scratch(self.plan.scratch, first)] if self.plan.scratch else ()
        addresses = [*map(memory.address, (*entry.inputs, *out, *scratch))]
        last_addresses, bound = self.last
        if addresses != last_addresses:
            if self._placing(executor, entry, addresses) != self.placing:
                return []
            bound = executor.bind(self.prepared, addresses)
            self.last = addresses, bound
        if self.overwrites_inputs:
            with _signals.deferred():
                return self._finish(executor, bound, entry, out)
        return self._finish(executor, bound, entry, out)

    def _finish(self, executor: Executor, bound: Any, entry: Entry, out: Sequence[Any]) -> Results:
        executor.run_bound(bound)
        if entry.out:
            self.route.after_writing(out)
        return [out]
