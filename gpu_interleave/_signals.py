"""Putting signals off, for work that must not be left half done."""

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum of every answer, slowly
import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from itertools import compress
from types import FrameType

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


@contextlib.contextmanager
def deferred(also_unhandled: bool = False) -> Iterator[None]:
    """Run Python's signal handlers after the block, so that none raises within it.

    With `also_unhandled`, signals that would end the process wait too. Handlers run only on the
    main thread, so on any other there is nothing to put off.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [*compress(_ALL, map(callable, map(_signal.getsignal, _ALL)))]
    if also_unhandled:
        numbers += [number for number in ENDING if signal.getsignal(number) == signal.SIG_DFL]
    handlers = {number: _signal.getsignal(number) for number in numbers}
    waiting: dict[int, FrameType | None] = {}
    deferring_process: int | None = os.getpid()

    def deliver(number: int, frame: FrameType | None) -> None:
        if callable(handlers[number]):
            handlers[number](number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def note(number: int, frame: FrameType | None) -> None:
        # This outlives the block in a forked child, or if a signal cuts the restoring short.
        if deferring_process == os.getpid():
            waiting[number] = frame
        else:
            deliver(number, frame)

    try:
        for number in handlers:
            _signal.signal(number, note)
        yield
    finally:
        deferring_process = None
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        for number, frame in waiting.items():
            deliver(number, frame)
