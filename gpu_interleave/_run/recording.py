"""A recording: what the route of `by_address.py` decided for a call, ready to be done again.

A recording is for arrays of one signature, which have therefore passed every check that does not
depend on their addresses. A replay allocates the results, reads the addresses, tests their overlap
and alignment, and runs the steps that were recorded for that outcome. If there are none, it does
nothing, and the call takes the route.
"""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any

from .. import _cache, _nvtx
from .._cuda.device import on_device
from .._plan import plans
from .._plan.ops import Entry
from .._plan.overlap import APART, Overlap, find_overlaps
from .._types import Shape, Steps
from . import by_formula, profile
from .executor import Executor
from .prepared import Memory, PreparedCall, look_up


@dataclass(frozen=True)
class Replayer:
    """What a library's adapter supplies, so that calls on its arrays can be replayed."""

    memory: Memory[Any]
    # (first array, work, argument): call `work(memory, executor, argument)` on that array's device.
    with_executor: Callable[[Any, Callable[..., Any], Any], Any]
    # (shape, like, whether of uint8): a quick function from such an array to a new one.
    allocator: Callable[[Shape, Any, bool], Callable[[Any], Any]]
    current_stream: Callable[[int], Any] | None = None  # of a GPU, given its number
    # For a library whose signature leaves something out: given example arrays, a test of others.
    guard_for: Callable[[Sequence[Any]], Callable[..., bool]] | None = None
    before_writing: Callable[[Sequence[Any]], object] | None = None  # is given `out`
    # For a library with a profiler of its own: whether that is on, and a range in it by name.
    is_profiling: Callable[[], bool] = bool
    profiler_range: Callable[[str], contextlib.AbstractContextManager[Any]] | None = None


class Recording:
    """One call or one batch. It keeps no array.

    Operands come as the inputs of all entries, and then their outputs. All entries have `out`, or
    none has.
    """

    def __init__(
        self,
        replayer: Replayer,
        entries: Sequence[Entry],
        operands: Sequence[Any],
        name: str,
        is_batch: bool,
    ) -> None:
        self._replayer, self._name = replayer, name
        self._address = replayer.memory.address
        self.accepts = replayer.guard_for and replayer.guard_for(operands)
        self._calls = calls = look_up(replayer.memory, entries)
        self._ops = [entry.op for entry in entries]
        self._bytes_moved = profile.bytes_moved(entries)
        # For each new result: its allocator, and the place of its entry's first input.
        own_inputs = _slices([call.input_count for call in calls])
        self._allocators = [
            (replayer.allocator(shape, entry.inputs[0], call.gives_bytes), own.start)
            for entry, call, own in zip(entries, calls, own_inputs)
            for shape in (() if entry.out else call.new_shapes)
        ]
        # `find_overlaps` wants an entry only for its operation and its number of inputs.
        self._writing = [
            (entry._replace(inputs=range(len(entry.inputs)), out=()), call.footprint())
            for entry, call in zip(entries, calls)
            if entry.out
        ]
        self._results = _slices([len(call.new_shapes) for call in calls])
        self._operands = _slices([call.input_count + len(call.new_shapes) for call in calls])
        self._by_entry = _gatherer(calls) if is_batch else None
        self._as_returned = tuple if self._ops[0].tuple_length else itemgetter(0)
        # For each alignment and overlap of the operands: the steps, and their bytes of scratch.
        self._variants: dict[Hashable, tuple[Steps, int]] = {}
        self._formula = None if entries[0].out or is_batch else calls[0].lasting_primitives
        # These are set with the first steps, which tell the device.
        self._alignment: Callable[[Sequence[int]], Hashable] = tuple
        self._current_stream: Callable[[], Any] | None = None
        # Make the call, and return what its function returns; or do nothing, and return None.
        self.replay: Callable[[Sequence[Any], Sequence[Any]], Any] = self._replay_formula

    def cached_bytes(self) -> int:
        """A generous guess at the memory that this object holds, apart from its steps."""
        guard_bytes = 400 * self._operands[-1].stop if self.accepts else 0
        return 1500 + 600 * len(self._calls) + 400 * len(self._allocators) + guard_bytes

    def add_variant(self, entries: Sequence[Entry], at_once: bool) -> bool:
        """Record the steps for these entries' addresses. Return whether they can be replayed.

        With `at_once`, everything is planned and compiled now, whether or not that has paid off.
        """
        if self._formula and not at_once:
            return True
        if not at_once and any(call.formula_primitives() for call in self._calls):
            return False
        first = entries[0].inputs[0]
        return bool(self._replayer.with_executor(first, self._add_steps, (entries, at_once)))

    def _add_steps(
        self, memory: Memory[Any], executor: Executor, given: tuple[Sequence[Entry], bool]
    ) -> bool:
        entries, at_once = given
        # New outputs and scratch have no address yet, but will be aligned as 0 is.
        by_entry = [
            [*map(memory.address, (*entry.inputs, *entry.out))]
            + [0] * (0 if entry.out else len(call.new_shapes))
            for entry, call in zip(entries, self._calls)
        ]
        addresses = [address for own in by_entry for address in own]
        overlaps = self._overlaps(addresses)
        group = []
        for k, (call, own) in enumerate(zip(self._calls, by_entry)):
            plan = call.plan_into(executor, overlaps[k], own) if overlaps else None
            group.append((plan or call.plan_new(executor), own))
        scratch_bytes = max([plan.scratch for plan, _ in group])
        if scratch_bytes:
            if len(group) > 1:
                return False
            by_entry[0].append(0)
        if group[0][0].slabs:  # which take so long that a replay would gain nothing
            for slab in plans.unroll(group) if at_once else ():
                executor.prepare(slab, False, at_once)
            return False
        steps = executor.prepare(group, overlaps.count(APART) < len(overlaps), at_once)
        _cache.charge(400 + 16 * len(addresses))
        self._variants[executor.alignment(addresses), *overlaps] = steps, scratch_bytes
        self._alignment, device = executor.alignment, executor.device
        if device is None or self._replayer.current_stream is None:
            self.replay = self._replay_steps
        else:
            self._current_stream = partial(self._replayer.current_stream, device)
            work: Callable[..., Any] = self._replay_steps
            self.replay = partial(on_device, device, work)
        return True

    def _overlaps(self, addresses: list[int]) -> list[Overlap]:
        placed = zip(self._writing, self._operands)
        return find_overlaps([(entry, spans, addresses[own]) for (entry, spans), own in placed])

    def _replay_formula(self, inputs: Sequence[Any], out: Sequence[Any]) -> Any:
        assert self._formula
        with self._ranges():
            return self._as_returned(by_formula.compute(self._formula, self._ops[0], inputs))

    def _replay_steps(self, inputs: Sequence[Any], out: Sequence[Any]) -> Any:
        replayer, results = self._replayer, [*out]
        for allocate, like in self._allocators:
            results.append(allocate(inputs[like]))
        addresses = [*map(self._address, (*inputs, *results))]
        if self._by_entry:
            addresses = [*self._by_entry(addresses)]
        try:
            if not out:
                overlaps = []
            elif self._by_entry:
                overlaps = self._overlaps(addresses)
            else:
                overlaps = find_overlaps([(*self._writing[0], addresses)])
            steps, scratch_bytes = self._variants[self._alignment(addresses), *overlaps]
        except (KeyError, ValueError):  # the route refuses outputs that overlap
            return None
        if scratch_bytes:
            scratch = replayer.memory.scratch(scratch_bytes, inputs[0])
            addresses.append(self._address(scratch))
            if self._alignment(addresses[-1:]) != self._alignment([0]):
                return None
        if out and replayer.before_writing:
            replayer.before_writing(out)
        stream = self._current_stream and self._current_stream()
        if _nvtx.LISTENING or replayer.is_profiling():
            with self._ranges():
                steps(addresses, stream)
        else:
            steps(addresses, stream)
        if self._by_entry:
            return [op.as_returned(results[own]) for op, own in zip(self._ops, self._results)]
        return self._as_returned(results)

    def _ranges(self) -> contextlib.ExitStack:
        """Open the ranges that the route would, for any profiler that is listening."""
        ranges, replayer = contextlib.ExitStack(), self._replayer
        if _nvtx.LISTENING:
            ranges.enter_context(_nvtx.named_range(self._name, self._bytes_moved))
        if replayer.profiler_range and replayer.is_profiling():
            ranges.enter_context(replayer.profiler_range(profile.name_of(self._ops)))
        return ranges


def _slices(lengths: Sequence[int]) -> list[slice]:
    """The slices that cut a list into parts of these lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def _gatherer(calls: Sequence[PreparedCall]) -> Callable[[list[int]], tuple[int, ...]]:
    """A function from all inputs and then all outputs to the same, with each entry's together."""
    counts = [call.input_count for call in calls] + [len(call.new_shapes) for call in calls]
    parts = [range(part.start, part.stop) for part in _slices(counts)]
    return itemgetter(*[k for both in zip(parts, parts[len(calls) :]) for own in both for k in own])
