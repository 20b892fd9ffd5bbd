"""The signals that end the program: the first becomes an exception, so that clean-up can run."""

import contextlib
import signal
from collections.abc import Iterator

from .._signals import ENDING, is_unhandled

# The others that end a process are left to any profiler or runtime that has a use for them.
_ALWAYS_OURS = "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGUSR1", "SIGUSR2", "SIGXCPU"


class Ended(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


class Outcome:
    """Whether anything can still change how the program ends."""

    is_signalled = False
    is_done = False  # the outputs are in place, so a failure would invite a second conversion

    def set_done(self) -> None:
        self.is_done = True

    def _handle(self, number: int, _: object) -> None:
        if not (self.is_signalled or self.is_done):
            self.is_signalled = True
            raise Ended(number)

    @contextlib.contextmanager
    def catching_signals(self, until_exit: bool) -> Iterator[None]:
        """Catch the signals that end a job, but not one that is ignored, as under `nohup`.

        With `until_exit`, an outcome that is settled stays so while Python shuts down.
        """
        always = [number for number in signal.Signals if number.name in _ALWAYS_OURS]
        before = {
            number: signal.getsignal(number)
            for number in ENDING
            if is_unhandled(number) or (number in always and callable(signal.getsignal(number)))
        }
        try:
            for number in before:
                signal.signal(number, self._handle)
            yield
        finally:
            is_settled = until_exit and (self.is_signalled or self.is_done)
            for number, handler in before.items():
                signal.signal(number, signal.SIG_IGN if is_settled else handler)
