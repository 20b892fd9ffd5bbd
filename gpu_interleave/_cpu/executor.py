"""The executor for host memory. It runs schedules, and shares their blocks among threads."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from .._common import cache, signals
from .._common.layouts import address_of, consecutive_slices, round_up
from .._common.types import HostArray, Runner
from .._moves import schedules
from .._moves.schedules import PlacedSchedule, Schedule
from . import in_place, numpy_loops, threads
from .choose import LoopChoice, choice_for
from .compiled.loops import CompiledLoop
from .grids import CACHE_LINE, Loop

# From this size of call, threads are used.
THREADED_BYTES = 4 << 20
# A result of this size would only flush the cache, so compiled loops use non-temporal stores for
# it.
STREAMING_BYTES = 32 << 20
# The size of one task for a thread. It is small, so that Ctrl-C is answered quickly, and so that
# other threads can take over from a slow one. In a virtual machine, a thread that touches pages
# which are new to the host runs 20 times slower.
TASK_BYTES = 4 << 20
# A smaller loop spends most of its time in Python, where threads only take turns.
SHARED_BYTES = 64 << 10
# The limit on the work areas of all threads together.
WORK_BYTES = 24 << 20

CAN_GATHER = True
device = None

T = TypeVar("T")

# Loops that may run in any order, each with the addresses of its schedule's operands.
_Phase = list[tuple[Loop, list[int]]]


class _Task(NamedTuple):
    loop: Loop
    addresses: list[int]
    first_block: int
    end_block: int


def slab_bytes() -> int:
    return schedules.SCRATCH_BYTES


def takes_one_pass(schedule: Schedule, addresses: Sequence[int]) -> bool:
    return in_place.takes(schedule.phases[0][0])


def alignment(addresses: Sequence[int]) -> Hashable:
    return None  # No CPU loop depends on the alignment.


def bind(groups: Sequence[Sequence[PlacedSchedule]]) -> Callable[[], None]:
    total = entries = 0
    for group in groups:
        entries += len(group)
        for schedule, _ in group:
            total += schedule.nbytes
    phases: list[_Phase] = []
    for group in groups:
        phases += _phases([(_choice(schedule, total), own) for schedule, own in group], entries)
    return partial(_run_phases, phases, total >= THREADED_BYTES)


def _choice(schedule: Schedule, total_bytes: int) -> LoopChoice:
    return choice_for(schedule, total_bytes >= STREAMING_BYTES and schedule.nbytes >= SHARED_BYTES)


def _phases(group: Iterable[tuple[LoopChoice, T]], entries: int) -> list[list[tuple[Loop, T]]]:
    """Choose the loops of schedules that run together, and merge their phases. This may compile."""
    phases: list[list[tuple[Loop, T]]] = []
    for choice, operands in group:
        for number, loops in enumerate(choice.final or choice.choose(entries)):
            if number == len(phases):
                phases.append([])
            for loop in loops:
                phases[number].append((loop, operands))
    return phases


def prepare(group: Sequence[PlacedSchedule], overwrites_inputs: bool, at_once: bool) -> Runner:
    total, count = sum([schedule.nbytes for schedule, _ in group]), len(group)
    slices = consecutive_slices([len(addresses) for _, addresses in group])
    choices = [(_choice(schedule, total), own) for (schedule, _), own in zip(group, slices)]
    for choice, _ in choices if at_once else ():
        choice.settle()
    cache.charge(600 * count)
    if total < THREADED_BYTES and all(choice.is_settled(count) for choice, _ in choices):
        loops = [x for phase in _phases(choices, count) for x in phase]
        runner, is_one_c_call = _small_runner(loops)
        return signals.deferring(runner) if overwrites_inputs and not is_one_c_call else runner

    # These loops may yet be replaced by compiled ones, or are shared among threads.
    run_phases = signals.deferring(_run_phases) if overwrites_inputs else _run_phases

    def run(addresses: list[int], _: object) -> None:
        phases = _phases([(choice, addresses[own]) for choice, own in choices], count)
        run_phases(phases, total >= THREADED_BYTES)

    return run


def _small_runner(loops: Sequence[tuple[Loop, slice]]) -> tuple[Runner, bool]:
    """Make a runner that runs `loops` on the calling thread, each on its slice of the addresses.

    Also return whether it does all its writing in one call of C code, which no signal can
    interrupt.
    """
    work_bytes = max([loop.work_bytes for loop, _ in loops], default=0)
    if joined := numpy_loops.join(loops, work_bytes):
        return joined

    def run(addresses: list[int], _: object) -> None:
        _buffer, work_area = _work_area(work_bytes) if work_bytes else (None, 0)
        for loop, own in loops:
            loop.run(addresses[own], work_area, 0, loop.blocks)

    return run, len(loops) == 1 and isinstance(loops[0][0], CompiledLoop)


def _work_area(nbytes: int) -> tuple[HostArray, int]:
    """Allocate a work area. Return the buffer, which must be kept, and an aligned address."""
    buffer = np.empty(nbytes + CACHE_LINE, np.uint8)
    return buffer, round_up(address_of(buffer), CACHE_LINE)


def _run_phases(phases: Sequence[_Phase], threaded: bool) -> None:
    workers, work_area = threads.count() if threaded else 1, 0
    work_bytes = max([loop.work_bytes for phase in phases for loop, _ in phase], default=0)
    if work_bytes:
        work_bytes = round_up(work_bytes, CACHE_LINE)
        workers = min(workers, max(1, WORK_BYTES // work_bytes))
        _buffer, work_area = _work_area(workers * work_bytes)

    for phase in phases:
        large = []
        for loop, addresses in phase:
            if threaded and loop.nbytes >= SHARED_BYTES:
                large.append((loop, addresses))
            else:
                loop.run(addresses, work_area, 0, loop.blocks)
        if large:
            _share(large, workers, work_area, work_bytes)


def _share(phase: _Phase, workers: int, work_area: int, work_bytes: int) -> None:
    task_bytes = min(TASK_BYTES, sum([loop.nbytes for loop, _ in phase]) // workers)
    tasks = []
    for loop, addresses in phase:
        size = max(1, loop.blocks * task_bytes // loop.nbytes)
        for first in range(0, loop.blocks, size):
            tasks.append(_Task(loop, addresses, first, min(first + size, loop.blocks)))

    def run_task(task: _Task, thread: int) -> None:
        own_area = work_area + thread * work_bytes
        task.loop.run(task.addresses, own_area, task.first_block, task.end_block)

    threads.share(tasks, run_task, min(workers, len(tasks)))
