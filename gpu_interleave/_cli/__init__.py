"""The `gpu-interleave` program: it runs the parsed command, and turns errors into messages."""

import argparse
import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TextIO

import numpy as np

from .._common.arguments import MAX_WAYS, read_integer
from .._common.signals import ENDING, is_unhandled
from .._common.types import DType
from .._dispatch import entry_of
from .._files import command as file_command
from .._files.arrays import BYTE
from .._files.command import FileCommand
from .._files.reporting import printable
from .._moves.ops import Op
from .._ops.batch import MOVING_FUNCTIONS
from ..checkpoints import _command as checkpoint_command
from ..checkpoints._command import CheckpointCommand
from . import demo, info, parser
from .parser import PROGRAM, inputs

# --- Signals --------------------------------------------------------------------------------------
#
# The first signal that would end the program becomes an exception, so that clean-up code can run.

# We take these signals over even if they have a Python handler. The others are left to any profiler
# or runtime that handles them.
_ALWAYS_OURS = "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGUSR1", "SIGUSR2", "SIGXCPU"


class Ended(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


class Outcome:
    """Tracks whether the exit status is settled. Once it is, further signals are ignored."""

    is_signalled = False
    # The outputs are in place. A failing status would now invite a second conversion.
    is_done = False

    def set_done(self) -> None:
        self.is_done = True

    def _handle(self, number: int, _: object) -> None:
        if not (self.is_signalled or self.is_done):
            self.is_signalled = True
            raise Ended(number)

    @contextlib.contextmanager
    def catching_signals(self, until_exit: bool) -> Iterator[None]:
        """Catch the signals that would end the program, except any that is ignored, as by `nohup`.

        With `until_exit`, a settled outcome also keeps signals ignored while Python shuts down.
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


# --- The program ----------------------------------------------------------------------------------

_CLOSED_PIPE = 141  # This is the status that a shell reports for SIGPIPE.


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. With no `argv`, the process is about to exit."""
    outcome = Outcome()
    try:
        with outcome.catching_signals(until_exit=argv is None), warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            try:
                return _run(sys.argv[1:] if argv is None else argv, outcome)
            finally:
                _flush(sys.stdout)  # Flush now, so that a closed pipe is noticed here.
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
        for line in checkpoint_command.run(_checkpoint_command(args), outcome.set_done):
            print(printable(line))
    else:
        command = _file_command(args)
        if args.command in parser.TAKING_CHECKPOINTS and args.offset is None:
            checkpoint_command.refuse_checkpoint(args.first)
        if command.is_check:
            report = file_command.check(command)
            print(report.text)
            return 0 if report.matches else 1
        file_command.write(command, outcome.set_done)
    return 0


def _say(message: str) -> None:
    if sys.stderr:  # If there is none, `print` would write to standard output, among the data.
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


# --- From parsed arguments to a command -----------------------------------------------------------

_AS_IN_THE_API = {"axis", "valid", "ways", "block", "order", "span"}
_AS_IN_THE_API |= {"pattern", "bits", "bitorder", "crop"}


def _file_command(args: argparse.Namespace) -> FileCommand:
    paths, offsets = inputs(args), args.offset or [None]
    return FileCommand(
        _operation_for(args),
        paths,
        outputs=args.output or args.check,
        is_check=bool(args.check),
        item_type=args.dtype,
        shape=args.shape,
        offsets=offsets if len(offsets) > 1 else offsets * len(paths),
        count=args.count,
        fill=args.fill,
    )


def _checkpoint_command(args: argparse.Namespace) -> CheckpointCommand:
    target = args.output[0] if args.output else None
    leave = args.leave or []
    return CheckpointCommand(
        args.command.replace("-", "_"),
        _operation_for(args),
        args.first,
        target,
        args.tensors,
        leave,
        args.dry_run,
    )


def _operation_for(args: argparse.Namespace) -> Callable[[DType], Op]:
    """Return a function from the inputs' dtype to the operation. Only `repack` uses the dtype."""
    if args.command == "repack":
        return partial(_operation, args)
    # Parse now, so that bad options are refused before any input is read.
    op = _operation(args, BYTE)
    return lambda dtype: op


def _operation(args: argparse.Namespace, dtype: DType) -> Op:
    """Parse the options with the command's public function, using empty arrays for the files."""
    options = {name: value for name, value in vars(args).items() if name in _AS_IN_THE_API}
    arguments: list[Any] = [np.empty(0, dtype)] * len(inputs(args))
    if args.command in ("weave", "unweave"):
        ways = max(len(arguments), len(args.output or args.check))
        read_integer("the number of files", ways, 2, MAX_WAYS)
        arguments = [arguments] if args.command == "weave" else [*arguments, ways]
    if args.command == "repack":
        options |= {"pad": args.pad_to or args.pad, "fill": args.pad_fill}
    if args.count is not None:
        options["valid"] = 1, args.count
    function = next(x for x in MOVING_FUNCTIONS if x.__name__ == args.command.replace("-", "_"))
    op = entry_of(function, arguments, None, options).op
    # The lengths are not passed as keywords, because a factor may well be named `out`.
    fields: dict[str, Any] = {"lengths": tuple(args.lengths.items())} if "lengths" in args else {}
    return replace(op, **fields)
