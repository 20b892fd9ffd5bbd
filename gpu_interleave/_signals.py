"""Putting signals off, for work that must not be left half done."""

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
_Action = ctypes.c_uint64 * 32  # room for any system's `struct sigaction`


def is_unhandled(number: int) -> bool:
    """Whether a signal has its default action, with no handler in Python or in C."""
    return _system_handler(number) == signal.SIG_DFL and signal.getsignal(number) is not None


def _set_python_handler(number: int, handler: object) -> None:
    """Swap one Python handler for another, but keep the system's action.

    That may be a C handler which calls Python's in turn. `signal.signal` alone would remove it.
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

    With `also_unhandled`, signals that would end the process wait too. Handlers run only on the
    main thread, so on any other there is nothing to put off.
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
        # This outlives the block in a forked child, or if a signal cuts the restoring short.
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
                with contextlib.ExitStack() as deliveries:  # which goes on if a handler raises
                    for number, frame in reversed(waiting):
                        deliveries.callback(deliver, number, frame)


def deferring(work: Callable[[*Arguments], None]) -> Callable[[*Arguments], None]:
    """Wrap a function so that it runs with signals deferred."""

    def run(*arguments: *Arguments) -> None:
        with deferred():
            work(*arguments)

    return run
