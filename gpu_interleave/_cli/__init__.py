"""The `gpu-interleave` command."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence

from .._startup import PROGRAM
from . import convert, demo, info, parser, signals
from .checkpoints import checkpoint, folders

_CLOSED_PIPE = 141  # as a shell reports SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with signals.caught(), warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            try:
                return _run(argv)
            finally:
                if sys.stdout:
                    sys.stdout.flush()  # so that a closed pipe is noticed here
    except signals.Ended as ended:
        if ended.number == signal.SIGINT:
            print(f"{PROGRAM}: interrupted", file=sys.stderr)
        return 128 + ended.number
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python's last flush would complain
        return _CLOSED_PIPE
    except (MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        _say("error", str(error) or "out of memory")
        return 1


def _run(argv: Sequence[str] | None) -> int:
    args = parser.parse(argv)
    if args.command == "demo":
        return demo.run()
    if args.command == "info":
        info.run()
        return 0
    if args.tensors:
        return checkpoint.run(args)
    if parser.takes_checkpoints(args) and args.offset is None:
        folders.refuse_checkpoint(args.first)
    return convert.run(args)


def _say(kind: str, message: object) -> None:
    if sys.stderr:  # with none, `print` would write among the data
        print(f"{PROGRAM}: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)
