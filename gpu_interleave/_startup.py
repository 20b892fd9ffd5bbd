"""In the command, Ctrl-C is quiet from the first import on. In any other program, nothing changes.

Python imports the package, and so NumPy, before any of the command's own code can run.
"""

import os
import signal
import sys

PROGRAM = "gpu-interleave"


def _is_the_command() -> bool:
    if sys.argv[:1] == ["-m"]:  # while the module is being looked for
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "gpu_interleave"
    return bool(sys.argv) and os.path.basename(sys.argv[0]).removesuffix(".exe") == PROGRAM


def leave(*_: object) -> None:
    os.write(2, f"{PROGRAM}: interrupted\n".encode())
    os._exit(130)


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, leave)
