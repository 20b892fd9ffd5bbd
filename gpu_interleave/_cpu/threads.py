"""Helper threads, whose work always stops before the call returns, even if Ctrl-C ends it."""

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

from .._common.signals import FORK_LOCK

T = TypeVar("T")
_Action = Callable[[], object]

# This is not measured past two cores. On most machines, a few cores are enough to saturate the
# memory.
_DEFAULT_MOST = 8
_STACK_BYTES = 8 << 20


def count() -> int:
    """The number of threads that a large call may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    cap = os.environ.get("GPU_INTERLEAVE_THREADS") or str(_DEFAULT_MOST)
    if not cap.isdecimal() or int(cap) < 1:
        raise ValueError(f"GPU_INTERLEAVE_THREADS={cap!r} is not a count; set it to 1 or more")
    return min(cores, int(cap))


def _start_thread(function: _Action) -> None:
    """Start a thread with a stack that LLVM fits in, whatever size the program has set."""
    # The lock also keeps two callers from saving each other's stack size as the program's.
    with FORK_LOCK:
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
        self.actions: SimpleQueue[_Action] = SimpleQueue()
        self.size = 0

    def hand_over(self, actions: Sequence[_Action]) -> None:
        # If no more threads can start, or Python is exiting, the threads that exist do all the
        # work.
        with contextlib.suppress(RuntimeError):
            while self.size < len(actions):
                _start_thread(self._serve)
                self.size += 1
        for action in actions[: self.size]:
            self.actions.put(action)

    def _serve(self) -> None:
        while True:
            self.actions.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget)


def share(tasks: Sequence[T], do: Callable[[T, int], None], threads: int) -> None:
    """Call `do(task, thread number)` for every task. The caller is thread 0.

    Each thread starts on a range of tasks of its own, so that two do not fault in the same huge
    page. When that is done, it steals tasks from the far ends of the other ranges.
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

    def lead(helpers: Sequence[_Action]) -> None:
        _pool.hand_over(helpers)
        work(0)

    _with_helpers([partial(work, n) for n in range(1, threads)], lead, [q.clear for q in queues])


def run_uninterrupted(function: Callable[[], T]) -> T:
    """Call `function` on a thread of its own, where no signal can raise. Ctrl-C waits for it."""
    begun, results = _thread.allocate_lock(), []
    begun.acquire()

    def action() -> None:
        begun.release()
        results.append(function())

    def lead(helpers: Sequence[_Action]) -> None:
        with contextlib.suppress(RuntimeError):
            _start_thread(helpers[0])
            begun.acquire(timeout=1)  # When memory is short, a thread can die before it begins.

    _with_helpers([action], lead, [])
    return results[0] if results else function()


def _with_helpers(
    actions: Sequence[_Action], lead: Callable[[Sequence[_Action]], None], stops: Sequence[_Action]
) -> None:
    """Call `lead`, which starts the actions on other threads, and then call each of `stops`.

    However this function ends, no action is still running afterwards, and none can start.
    """
    # An action runs only while it holds its gate, which is a lock. At the end we take every gate,
    # and keep it.
    gates: list[Any] = [_thread.RLock() for _ in actions]
    errors: list[BaseException] = []

    def run_if_open(action: _Action, gate: Any) -> None:
        if gate.acquire(False):
            try:
                action()
            except BaseException as error:
                errors.append(error)
            finally:
                gate.release()

    # Actions use raw addresses, so we must wait for them even after Ctrl-C. Python raises a
    # signal's exception only between bytecodes, so the whole ending is made one call into C.
    # `_acquire_restore`, which `Condition` also uses, takes a lock without checking for signals.
    waits = [partial(gate._acquire_restore, (1, _thread.get_ident())) for gate in gates]
    ending = map(operator.methodcaller("__call__"), [*stops, *waits])
    try:
        lead([partial(run_if_open, action, gate) for action, gate in zip(actions, gates)])
    finally:
        deque(ending, 0)
    if errors:
        raise errors[0]
