"""The `gpu-interleave` command."""

import signal
import sys
from collections.abc import Sequence

from . import convert, demo, info
from .parser import PROGRAM, parse


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    # Leaving by an exception lets half-written outputs be removed.
    for name in {"SIGTERM", "SIGHUP"} & set(signal.Signals.__members__):
        if signal.getsignal(signal.Signals[name]) == signal.SIG_DFL:
            signal.signal(signal.Signals[name], lambda number, _: sys.exit(128 + number))
    try:
        if args.command == "demo":
            return demo.run()
        if args.command == "info":
            info.run()
        else:
            convert.run(args)
    except KeyboardInterrupt:
        print(f"{PROGRAM}: interrupted", file=sys.stderr)
        return 130
    except (MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        print(f"{PROGRAM}: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    return 0
