"""A recording keeps what the general path (`by_address.py`) decided for a call, to do it again.

It is for arrays of one signature, so they have passed every check that does not depend on their
addresses. A replay allocates the results, reads the addresses, tests their overlap and alignment,
and calls the runner that was recorded for that outcome. If there is none, it does nothing, and the
call takes the general path.
"""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

from .._common import cache, nvtx
from .._common.layouts import consecutive_slices
from .._common.types import Runner, Shape
from .._cuda.device import on_device
from .._moves import schedules
from .._moves.ops import Entry
from .._moves.overlap import APART, Overlap, find_overlaps
from . import fallback, profile
from .by_address import Executor, Memory, PreparedCall, look_up


@dataclass(frozen=True)
class Replayer:
    """What a library's adapter supplies, so that calls on its arrays can be replayed."""

    memory: Memory[Any]
    # `with_executor(x, work, argument)` calls `work(memory, executor, argument)`, with the device
    # of `x` current and the executor for that device.
    with_executor: Callable[[Any, Callable[..., Any], Any], Any]
    # `allocator(shape, like, as_bytes)` returns a function that does what `Memory.empty` does for
    # arrays such as `like`, but faster.
    allocator: Callable[[Shape, Any, bool], Callable[[Any], Any]]
    current_stream: Callable[[int], Any] | None = None  # It takes the number of a GPU.
    # If the library's signature leaves something out, `guard_for(examples)` returns a function that
    # tests whether other arrays are like the examples.
    guard_for: Callable[[Sequence[Any]], Callable[..., bool]] | None = None
    before_writing: Callable[[Sequence[Any]], object] | None = None  # It is called with `out`.
    # If the library has a profiler of its own, these say whether it is on, and open a named range.
    is_profiling: Callable[[], bool] = bool
    profiler_range: Callable[[str], contextlib.AbstractContextManager[Any]] | None = None


class Recording:
    """The recording of one call or one batch. It keeps no reference to any array.

    Its operands are the inputs of all entries, followed by their outputs. Either every entry has
    `out`, or none has.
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
        # For each new result, its allocator and the index of its entry's first input.
        own_inputs = consecutive_slices([call.input_count for call in calls])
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
        self._results = consecutive_slices([len(call.new_shapes) for call in calls])
        self._operands = consecutive_slices(
            [call.input_count + len(call.new_shapes) for call in calls]
        )
        self._by_entry = _gatherer(calls) if is_batch else None
        # This does what `Op.as_returned` does, but saves each replay two Python calls.
        self._as_returned = tuple if self._ops[0].tuple_length else itemgetter(0)
        # For each alignment and overlap that was recorded, the runner and its bytes of scratch.
        self._variants: dict[Hashable, tuple[Runner, int]] = {}
        self._fallback = None if entries[0].out or is_batch else calls[0].lasting_array_ops
        # These two depend on the device, so they are set when the first runner is added.
        self._alignment: Callable[[Sequence[int]], Hashable] = tuple
        self._current_stream: Callable[[], Any] | None = None
        # `replay(inputs, out)` makes the call and returns its result. If it cannot, it writes
        # nothing and returns None.
        self.replay: Callable[[Sequence[Any], Sequence[Any]], Any] = self._replay_fallback

    def cached_bytes(self) -> int:
        """A generous estimate of the memory that this object holds, apart from its runners."""
        guard_bytes = 400 * self._operands[-1].stop if self.accepts else 0
        return 1500 + 600 * len(self._calls) + 400 * len(self._allocators) + guard_bytes

    def add_variant(self, entries: Sequence[Entry], at_once: bool) -> bool:
        """Record a runner for the overlap and alignment of `entries`. Return whether that worked.

        With `at_once`, everything is scheduled and compiled now, whether or not that pays off.
        """
        if self._fallback and not at_once:
            return True
        if not at_once and any(call.fallback_array_ops() for call in self._calls):
            return False
        add_runner = partial(self._add_runner, at_once=at_once)
        return bool(self._replayer.with_executor(entries[0].inputs[0], add_runner, entries))

    def _add_runner(
        self, memory: Memory[Any], executor: Executor, entries: Sequence[Entry], at_once: bool
    ) -> bool:
        """Do the work of `add_variant`, with the arrays' device current.

        A call cannot be recorded if it goes slab by slab, or is a batch that needs scratch.
        """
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
            schedule = call.schedule_into(executor, overlaps[k], own) if overlaps else None
            group.append((schedule or call.schedule_new(executor), own))
        scratch_bytes = max([schedule.scratch for schedule, _ in group])
        if scratch_bytes:
            if len(group) > 1:
                return False
            by_entry[0].append(0)
        if group[0][0].slabs:  # Such a call takes so long that a replay would gain nothing.
            for slab in schedules.unroll(group) if at_once else ():
                executor.prepare(slab, False, at_once)
            return False
        runner = executor.prepare(group, overlaps.count(APART) < len(overlaps), at_once)
        cache.charge(400 + 16 * len(addresses))
        self._variants[executor.alignment(addresses), *overlaps] = runner, scratch_bytes
        self._alignment, device = executor.alignment, executor.device
        if device is None or self._replayer.current_stream is None:
            self.replay = self._replay_runner
        else:
            self._current_stream = partial(self._replayer.current_stream, device)
            work: Callable[..., Any] = self._replay_runner
            self.replay = partial(on_device, device, work)
        return True

    def _overlaps(self, addresses: list[int]) -> list[Overlap]:
        placed = zip(self._writing, self._operands)
        return find_overlaps([(entry, spans, addresses[own]) for (entry, spans), own in placed])

    def _replay_fallback(self, inputs: Sequence[Any], out: Sequence[Any]) -> Any:
        assert self._fallback
        with self._ranges():
            return self._as_returned(fallback.compute(self._fallback, self._ops[0], inputs))

    def _replay_runner(self, inputs: Sequence[Any], out: Sequence[Any]) -> Any:
        """Allocate any results, and call the runner for the operands' overlap and alignment."""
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
            runner, scratch_bytes = self._variants[self._alignment(addresses), *overlaps]
        except (KeyError, ValueError):
            # Nothing is recorded for this case, or the outputs overlap. The general path handles
            # both.
            return None
        if scratch_bytes:
            scratch = replayer.memory.scratch(scratch_bytes, inputs[0])
            addresses.append(self._address(scratch))
            if self._alignment(addresses[-1:]) != self._alignment([0]):
                return None
        if out and replayer.before_writing:
            replayer.before_writing(out)
        stream = self._current_stream and self._current_stream()
        if nvtx.LISTENING or replayer.is_profiling():
            with self._ranges():
                runner(addresses, stream)
        else:
            runner(addresses, stream)
        if self._by_entry:
            return [op.as_returned(results[own]) for op, own in zip(self._ops, self._results)]
        return self._as_returned(results)

    def _ranges(self) -> contextlib.ExitStack:
        """Open the same profiler ranges as the general path does."""
        ranges, replayer = contextlib.ExitStack(), self._replayer
        if nvtx.LISTENING:
            ranges.enter_context(nvtx.named_range(self._name, self._bytes_moved))
        if replayer.profiler_range and replayer.is_profiling():
            ranges.enter_context(replayer.profiler_range(profile.name_of(self._ops)))
        return ranges


def _gatherer(calls: Sequence[PreparedCall]) -> Callable[[list[int]], tuple[int, ...]]:
    """Make a function that reorders a batch's addresses entry by entry.

    It takes the inputs of all entries followed by all outputs. It returns the first entry's inputs
    and outputs, then the second's, and so on.
    """
    counts = [call.input_count for call in calls] + [len(call.new_shapes) for call in calls]
    parts = [range(part.start, part.stop) for part in consecutive_slices(counts)]
    return itemgetter(*[k for both in zip(parts, parts[len(calls) :]) for own in both for k in own])
