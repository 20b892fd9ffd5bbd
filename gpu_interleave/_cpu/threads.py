"""Helper threads that never outlive the call they work for, whenever and however it ends."""

import _thread
import contextlib
import operator
import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, TypeVar

from .._forks import FORK_LOCK

T = TypeVar("T")
_Job = Callable[[], object]

# Not measured past two cores. A few cores' loads in flight fill the memory bus of most machines.
_DEFAULT_MOST = 8
_STACK_BYTES = 8 << 20


def count() -> int:
    """The threads that a large call may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    cap = os.environ.get("GPU_INTERLEAVE_THREADS") or str(_DEFAULT_MOST)
    if not cap.isdecimal() or int(cap) < 1:
        raise ValueError(f"GPU_INTERLEAVE_THREADS={cap!r} is not a count; set it to 1 or more")
    return min(cores, int(cap))


def _start_thread(function: _Job) -> None:
    """Start a thread with a stack that LLVM fits in, whatever size the program has set."""
    with FORK_LOCK:  # which also keeps two callers from taking each other's size for the program's
        theirs = _thread.stack_size(_STACK_BYTES)
        try:
            _thread.start_new_thread(function, ())
        finally:
            _thread.stack_size(theirs)


class _Pool:
    """Our worker threads. `concurrent.futures` takes locks that Ctrl-C can leave held."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.size = 0

    def hand_over(self, jobs: Sequence[_Job]) -> None:
        # If no more threads can start, or Python is exiting, those that are running do it all.
        with contextlib.suppress(RuntimeError):
            while self.size < len(jobs):
                _start_thread(self._serve)
                self.size += 1
        for job in jobs[: self.size]:
            self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            self.jobs.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget)


def share(tasks: Sequence[T], do: Callable[[T, int], None], threads: int) -> None:
    """Call `do(task, thread number)` for every task. The caller is thread 0.

    Each thread has a range of its own, so that two do not fault in the same huge page. When that
    is done, it takes from the far ends of the others.
    """
    if threads == 1:
        for task in tasks:
            do(task, 0)
        return
    cuts = [len(tasks) * number // threads for number in range(threads + 1)]
    queues = [deque(tasks[start:stop]) for start, stop in pairwise(cuts)]

    def work(number: int) -> None:
        for take in (queues[number].popleft, *(queue.pop for queue in queues)):
            while True:
                try:
                    task = take()
                except IndexError:
                    break
                do(task, number)

    def lead(helpers: Sequence[_Job]) -> None:
        _pool.hand_over(helpers)
        work(0)

    _with_helpers([partial(work, n) for n in range(1, threads)], lead, [q.clear for q in queues])


def run_uninterrupted(function: Callable[[], T]) -> T:
    """Call `function` on a thread of its own, where no signal can raise. Ctrl-C waits for it."""
    begun, results = _thread.allocate_lock(), []
    begun.acquire()

    def job() -> None:
        begun.release()
        results.append(function())

    def lead(helpers: Sequence[_Job]) -> None:
        with contextlib.suppress(RuntimeError):
            _start_thread(helpers[0])
            begun.acquire(timeout=1)  # short of memory, a thread can die before it begins

    _with_helpers([job], lead, [])
    return results[0] if results else function()


def _with_helpers(
    jobs: Sequence[_Job], lead: Callable[[Sequence[_Job]], None], stops: Sequence[_Job]
) -> None:
    """Let `lead` start the jobs, then run the `stops`. On return no job runs, or will begin."""
    # A job runs while it holds its gate. The ending takes every gate, and keeps it.
    gates: list[Any] = [_thread.RLock() for _ in jobs]
    errors: list[BaseException] = []

    def run_if_open(job: _Job, gate: Any) -> None:
        if gate.acquire(False):
            try:
                job()
            except BaseException as error:
                errors.append(error)
            finally:
                gate.release()

    # Jobs hold raw addresses. Python raises a signal's exception between bytecodes, so the whole
    # ending is one call into C. This way to take a lock, which `Condition` uses, ignores signals.
    waits = [partial(gate._acquire_restore, (1, _thread.get_ident())) for gate in gates]
    ending = map(operator.methodcaller("__call__"), [*stops, *waits])
    try:
        lead([partial(run_if_open, job, gate) for job, gate in zip(jobs, gates)])
    finally:
        deque(ending, 0)
    if errors:
        raise errors[0]
