"""Runs plans on host memory, and shares their blocks among threads."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._addresses import address_of
from .._integers import round_up
from .._plan import plans
from .._plan.plans import PlacedPlan, Plan
from . import in_place, threads
from .grids import CACHE_LINE, Loop
from .programs import Program, choice_for

# From this size of call, threads are used.
THREADED_BYTES = 4 << 20
# From this size, a result would only flush the cache, so compiled loops store past it.
STREAMING_BYTES = 32 << 20
# One thread's task: short enough to answer Ctrl-C, and for the others to take over from a thread
# that is slow. In a virtual machine, one that draws pages new to the host runs 20 times slower.
TASK_BYTES = 4 << 20
# A smaller loop is mostly Python, which threads would only take turns at.
SHARED_BYTES = 64 << 10
# The work areas of all threads together.
WORK_BYTES = 24 << 20

CAN_PICK = True

# Loops that may run in any order, each with the addresses of its plan's operands.
_Phase = list[tuple[Loop, list[int]]]


class _Prepared(NamedTuple):
    program: Program
    threaded: bool
    work_bytes: int


class _Task(NamedTuple):
    loop: Loop
    addresses: list[int]
    first_block: int
    end_block: int


def slab_bytes() -> int:
    return plans.SCRATCH_BYTES


def takes_one_pass(plan: Plan, addresses: Sequence[int]) -> bool:
    return in_place.takes(plan.phases[0][0])


def alignment(addresses: Sequence[int]) -> Hashable:
    return None  # no loop is made for one


def schedule(groups: Sequence[Sequence[PlacedPlan]]) -> Callable[[], None]:
    total = entries = 0
    for group in groups:
        entries += len(group)
        for plan, _ in group:
            total += plan.nbytes

    phases: list[_Phase] = []
    work_bytes = 0
    for group in groups:
        first_phase = len(phases)
        for plan, addresses in group:
            choice = choice_for(plan, total >= STREAMING_BYTES and plan.nbytes >= SHARED_BYTES)
            for number, loops in enumerate(choice.final or choice.choose(entries), first_phase):
                if number == len(phases):
                    phases.append([])
                for loop in loops:
                    phases[number].append((loop, addresses))
                    if loop.work_bytes > work_bytes:
                        work_bytes = loop.work_bytes
    return partial(_run_phases, phases, total >= THREADED_BYTES, work_bytes)


def prepare(plan: Plan, addresses: Sequence[int]) -> _Prepared:
    program = choice_for(plan, plan.nbytes >= STREAMING_BYTES).settle()
    work_bytes = max([loop.work_bytes for loops in program for loop in loops], default=0)
    return _Prepared(program, plan.nbytes >= THREADED_BYTES, work_bytes)


def bind(prepared: _Prepared, addresses: list[int]) -> tuple[_Prepared, list[int]]:
    return prepared, addresses  # a loop takes them at each run


def run_bound(bound: tuple[_Prepared, list[int]]) -> None:
    (program, threaded, work_bytes), addresses = bound
    if threaded or work_bytes:
        _run_phases([[(x, addresses) for x in loops] for loops in program], threaded, work_bytes)
        return
    for loops in program:
        for loop in loops:
            loop.run(addresses, 0, 0, loop.blocks)


def _run_phases(phases: Sequence[_Phase], threaded: bool, work_bytes: int) -> None:
    workers, work_area = threads.count() if threaded else 1, 0
    if work_bytes:
        work_bytes = round_up(work_bytes, CACHE_LINE)
        workers = min(workers, max(1, WORK_BYTES // work_bytes))
        buffer = np.empty(workers * work_bytes + CACHE_LINE, np.uint8)
        work_area = round_up(address_of(buffer), CACHE_LINE)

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
