"""The signals that end the program: the first becomes an exception, so that clean-up can run."""

import contextlib
import signal
from collections.abc import Iterator

from .._startup import leave

_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGUSR1", "SIGUSR2", "SIGXCPU"
# These end a process too, but a profiler or a runtime may have a use for them.
_RARE_NAMES = "SIGVTALRM", "SIGPROF", "SIGPOLL", "SIGPWR", "SIGSTKFLT"


class Ended(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


_first = 0  # the signal that came, if any
_waiting = False


def _handle(number: int, _: object) -> None:
    global _first
    if not _first:
        _first = number
        if not _waiting:
            raise Ended(number)


@contextlib.contextmanager
def caught() -> Iterator[None]:
    """Later signals are ignored; so are those that already were, as under `nohup`."""
    global _first
    _first = 0
    numbers = [number for number in signal.Signals if number.name in _NAMES]
    rare = [getattr(signal, name) for name in _RARE_NAMES if hasattr(signal, name)]
    rare += range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1)
    numbers += [number for number in rare if signal.getsignal(number) is signal.SIG_DFL]
    before = {number: signal.getsignal(number) for number in numbers}
    ours = {n: handler for n, handler in before.items() if handler not in (signal.SIG_IGN, None)}
    try:
        for number in ours:
            signal.signal(number, _handle)
        yield
    finally:
        for number, handler in ours.items():
            signal.signal(number, signal.SIG_IGN if _first and handler is leave else handler)


@contextlib.contextmanager
def put_off() -> Iterator[None]:
    """A signal that comes during the block takes effect after it."""
    global _waiting
    earlier, _waiting = _first, True
    try:
        yield
    finally:
        _waiting = False
    if _first != earlier:
        raise Ended(_first)
