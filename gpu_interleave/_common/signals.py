"""Keeping signals and `fork` from interrupting work that must not be left half done."""

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum of every answer, slowly
import contextlib
import ctypes
import os
import signal
import threading
from collections.abc import Callable, Iterator
from itertools import compress
from types import FrameType
from typing import TypeVarTuple

Arguments = TypeVarTuple("Arguments")

_ALL = sorted(_signal.valid_signals())
_ENDING_NAMES = (
    *("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGUSR1", "SIGUSR2", "SIGXCPU"),
    *("SIGVTALRM", "SIGPROF", "SIGPOLL", "SIGPWR", "SIGSTKFLT"),
)
# The signals that end a process unless they are handled. Those of a crash are not among them.
ENDING: list[int] = [
    *[getattr(signal, name) for name in _ENDING_NAMES if hasattr(signal, name)],
    *range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1),
]
# Python's table of handlers knows nothing of those that C code installs, as `faulthandler` does.
_system_handler = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(
    ("PyOS_getsig", ctypes.pythonapi)
)
_sigaction = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *_: 0
_Action = ctypes.c_uint64 * 32  # This is large enough for any system's `struct sigaction`.


def is_unhandled(number: int) -> bool:
    """Whether a signal has its default action, with no handler in Python or in C."""
    return _system_handler(number) == signal.SIG_DFL and signal.getsignal(number) is not None


def _set_python_handler(number: int, handler: object) -> None:
    """Replace a signal's Python handler, but keep the handler that the operating system calls.

    The system's handler may be C code that calls Python's in turn, and `signal.signal` alone would
    remove it.
    """
    action = _Action()
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


@contextlib.contextmanager
def deferred(also_unhandled: bool = False) -> Iterator[None]:
    """Run Python's signal handlers after the block, so that none raises within it.

    With `also_unhandled`, signals that have no handler and would end the process wait too. Python
    runs handlers only on the main thread, so on any other thread this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handled = compress(_ALL, map(callable, map(_signal.getsignal, _ALL)))
    handlers = {number: _signal.getsignal(number) for number in handled}
    unhandled = (
        [x for x in ENDING if x not in handlers and is_unhandled(x)] if also_unhandled else []
    )
    waiting: list[tuple[int, FrameType | None]] = []
    deferring_process: int | None = os.getpid()

    def deliver(number: int, frame: FrameType | None) -> None:
        if number in handlers:
            handlers[number](number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def note(number: int, frame: FrameType | None) -> None:
        # This handler can outlive the block: in a forked child, or if a signal interrupts the code
        # that restores the old handlers. It then passes each signal on at once.
        if deferring_process == os.getpid():
            waiting.append((number, frame))
        else:
            deliver(number, frame)

    try:
        for number in handlers:
            _set_python_handler(number, note)
        for number in unhandled:
            signal.signal(number, note)
        yield
    finally:
        deferring_process = None
        try:
            for number, handler in handlers.items():
                _set_python_handler(number, handler)
            for number in unhandled:
                signal.signal(number, signal.SIG_DFL)
        finally:
            if waiting:
                # It carries on even if a handler raises.
                with contextlib.ExitStack() as deliveries:
                    for number, frame in reversed(waiting):
                        deliveries.callback(deliver, number, frame)


def deferring(work: Callable[[*Arguments], None]) -> Callable[[*Arguments], None]:
    """Wrap a function so that it runs with signals deferred."""

    def run(*arguments: *Arguments) -> None:
        with deferred():
            work(*arguments)

    return run


# --- Locks that `fork` waits for ------------------------------------------------------------------


def lock_for_forks() -> "threading.RLock":
    """Make a lock that `fork` acquires, so that no child inherits a thread's unfinished work."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire,
            after_in_parent=lock.release,
            after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
        )
    return lock


# This lock is held while an adapter is imported, and while LLVM compiles.
FORK_LOCK = lock_for_forks()
