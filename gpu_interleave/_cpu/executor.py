"""Runs plans on host memory: chooses their loops, and shares their blocks among threads."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np

from .._plan.moves import Move
from .._plan.plans import CACHED_PLANS, Bound, Plan
from .._views import address
from . import lines, numpy_loops, sweeps, threads
from .compiled import compiler, loops
from .sweeps import Loop, Sizes, Sweep

# A plan is compiled once it has written this much, so a few small calls load no LLVM.
COMPILED_BYTES = 1 << 20
# Towards that, what Python's share of a call counts for.
_CALL_BYTES = 8 << 10
# From this size of call, threads are used.
LARGE_BYTES = 4 << 20
# From this size, a result would only flush the cache, so compiled loops store past it.
STREAMING_BYTES = 32 << 20
# One thread's task: short enough to answer Ctrl-C, and for the others to take over from a thread
# that is slow. In a virtual machine, one that draws pages new to the host runs 20 times slower.
TASK_BYTES = 4 << 20
# Less than this is mostly Python, which threads would only take turns at.
SHARED_BYTES = 64 << 10
# The work areas of all threads together.
WORK_BYTES = 24 << 20

_Task = tuple[Loop, list[int], int, int]  # addresses, and the blocks from and up to


class Program:
    """A plan's loops, phase by phase."""

    def __init__(self, plan: Plan, compiled: bool, streaming: bool) -> None:
        self.phases: list[list[Loop]] = []
        self.plan, self.compiled = plan, False
        if compiled:
            with contextlib.suppress(compiler.UnavailableError):
                cut = _sweeps(plan, loops.SIZES)
                self.phases = [[loops.CompiledLoop(x, streaming) for x in own] for own in cut]
                self.compiled = True
        if not self.compiled:
            cut = _sweeps(plan, numpy_loops.SIZES)
            self.phases = [[*map(numpy_loops.NumPyLoop, own)] for own in cut]
        self.loops = [loop for phase in self.phases for loop in phase]
        self.work = max([loop.work for loop in self.loops], default=0)

    def run(self, addresses: Sequence[int]) -> None:
        """All of it, on this thread."""
        start = address(_buffer := np.empty(self.work, np.uint8)) if self.work else 0
        for loop in self.loops:
            loop.run(addresses, start, 0, loop.blocks)


class _Account:
    """The program of small calls, and what they have yet to write before it is compiled."""

    program: Program

    def __init__(self, plan: Plan) -> None:
        self.plan, self.owed = plan, COMPILED_BYTES

    def charged(self) -> Program:
        if self.owed > 0:
            owed = self.owed - self.plan.nbytes - _CALL_BYTES
            compiled = owed <= 0 and compiler.enabled()
            if compiled or self.owed == COMPILED_BYTES:
                self.program = Program(self.plan, compiled, False)
            self.owed = owed
        return self.program


_account = functools.lru_cache(CACHED_PLANS)(_Account)
_large = functools.lru_cache(CACHED_PLANS)(Program)


def forget() -> None:
    """Choose every plan's loops anew."""
    _account.cache_clear()
    _large.cache_clear()


def run_one(plan: Plan, addresses: list[int]) -> Program | None:
    """`run` for a call that is one plan, with less Python. Gives the program if it is for good."""
    if plan.nbytes >= LARGE_BYTES:
        run([[(plan, addresses)]])
        return None
    account = _account(plan)
    program = account.charged()
    program.run(addresses)
    return program if account.owed <= 0 else None


def run(waves: Sequence[Sequence[Bound]]) -> None:
    total = sum([plan.nbytes for wave in waves for plan, _ in wave])
    workers = threads.count() if total >= LARGE_BYTES else 0
    compiled = workers > 0 and compiler.enabled()
    # Everything that can fail comes before the first write.
    stages, work = [], 0
    for wave in waves:
        own = []
        for plan, addresses in wave:
            if workers and plan.nbytes >= SHARED_BYTES:
                streaming = total >= STREAMING_BYTES and not _rereads(plan)
                program = _large(plan, compiled, streaming)
            else:
                program = _account(plan).charged()
            if program.work > work:
                work = program.work
            own.append((program.phases, addresses))
        stages.append(own)
    start = 0
    if work:
        work = -(-work // 64) * 64
        workers = min(workers, max(1, WORK_BYTES // work))
        start = address(_buffer := np.empty(max(1, workers) * work + 64, np.uint8))
        start += -start % 64

    for own in stages:
        for phase in zip_longest(*[phases for phases, _ in own], fillvalue=()):
            shared = []
            for phase_loops, (_, addresses) in zip(phase, own):
                for loop in phase_loops:
                    if workers and loop.nbytes >= SHARED_BYTES:
                        shared.append((loop, addresses))
                    else:
                        loop.run(addresses, start, 0, loop.blocks)
            if shared:
                _share(shared, workers, start, work)


def _rereads(plan: Plan) -> bool:
    """Whether it writes what it has just read, or reads what it has written: both are cached."""
    return bool(plan.scratch) or any(move.line for phase in plan.phases for move in phase)


def _share(bound: Sequence[tuple[Loop, list[int]]], workers: int, start: int, work: int) -> None:
    limit = min(TASK_BYTES, sum([loop.nbytes for loop, _ in bound]) // workers)
    tasks = []
    for loop, addresses in bound:
        size = max(1, loop.blocks * limit // loop.nbytes)
        firsts = range(0, loop.blocks, size)
        tasks += [(loop, addresses, first, min(first + size, loop.blocks)) for first in firsts]

    def do(task: _Task, thread: int) -> None:
        loop, addresses, first, last = task
        loop.run(addresses, start + thread * work, first, last)

    threads.share(tasks, do, min(workers, len(tasks)))


def _sweeps(plan: Plan, sizes: Sizes) -> list[list[Sweep]]:
    def of(move: Move) -> Iterable[Sweep]:
        return lines.in_place(move, sizes) if move.line else sweeps.apart(move, sizes)

    return [[sweep for move in phase for sweep in of(move)] for phase in plan.phases]
