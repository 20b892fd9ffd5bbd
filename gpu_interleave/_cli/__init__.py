"""The `gpu-interleave` command: arguments become a job, and errors become messages."""

import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import TextIO

from .._files import job as file_job
from .._files.errors import printable
from ..checkpoints import _job as checkpoint_job
from . import demo, info, jobs, parser
from .parser import PROGRAM
from .signals import Ended, Outcome

_CLOSED_PIPE = 141  # as a shell reports SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. With no `argv`, it is the whole program."""
    outcome = Outcome()
    try:
        with outcome.catching_signals(until_exit=argv is None), warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            try:
                return _run(sys.argv[1:] if argv is None else argv, outcome)
            finally:
                _flush(sys.stdout)  # so that a closed pipe is noticed here
    except Ended as ended:
        if ended.number == signal.SIGINT:
            _say("interrupted")
        return 128 + ended.number
    except BrokenPipeError:
        return 0 if outcome.is_done else _CLOSED_PIPE
    except (MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        if outcome.is_done:
            _say(f"warning: the outputs are complete, but the report was not printed: {error}")
            return 0
        _say(f"error: {str(error) or 'out of memory'}")
        return 1


def _run(argv: Sequence[str], outcome: Outcome) -> int:
    args = parser.parse(argv)
    if args.command == "demo":
        return demo.run()
    if args.command == "info":
        info.run()
    elif args.tensors:
        for line in checkpoint_job.run(jobs.checkpoint_job(args), outcome.set_done):
            print(printable(line))
    else:
        job = jobs.file_job(args)
        if args.command in parser.TAKING_CHECKPOINTS and args.offset is None:
            checkpoint_job.refuse_checkpoint(args.first)
        if job.is_check:
            report = file_job.check(job)
            print(report.text)
            return 0 if report.matches else 1
        file_job.write(job, outcome.set_done)
    return 0


def _say(message: str) -> None:
    if sys.stderr:  # with none, `print` would write among the data
        with contextlib.suppress(OSError):
            try:
                print(f"{PROGRAM}: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
            finally:
                _flush(sys.stderr)


def _flush(stream: TextIO | None) -> None:
    try:
        if stream:
            stream.flush()
    except OSError:
        # Python's own last flush would fail too, and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # type: ignore[union-attr]
        raise
