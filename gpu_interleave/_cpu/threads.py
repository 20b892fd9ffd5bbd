"""A pool of worker threads that starts on first use and survives `fork`."""

import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")

# Not measured past two cores. A few cores' loads in flight fill the memory bus of most machines.
_DEFAULT_MOST = 8


def count() -> int:
    """The threads that a large call may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    cap = os.environ.get("GPU_INTERLEAVE_THREADS") or str(_DEFAULT_MOST)
    if not cap.isdecimal() or int(cap) < 1:
        raise ValueError(f"GPU_INTERLEAVE_THREADS={cap!r} is not a count; set it to 1 or more")
    return min(cores, int(cap))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gpu_interleave")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share(tasks: Sequence[T], do: Callable[[T, int], None], threads: int) -> None:
    """Call `do(task, thread number)` for every task. The caller is thread 0.

    Each thread has a stretch of its own, so that two do not fault in the same huge page. When that
    is done, it takes from the far ends of the others.
    """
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

    helpers: list[Future[None]] = []
    try:
        try:
            for number in range(1, threads):
                helpers.append(_pool().submit(work, number))
        except RuntimeError:
            pass  # no more threads can start, or Python is exiting: those running do it all
        work(0)
    finally:
        # Tasks hold raw addresses, so none may outlive the call, even after Ctrl-C.
        for queue in queues:
            queue.clear()
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
