"""Names that stand for a stream: `-`, a pipe, a device, or a descriptor such as /dev/stdout."""

import contextlib
import os
import re
import select
import stat
import sys
from collections.abc import Sequence

STANDARD = "-"
# Of one read or write, and so also the size that a pipe is asked to have.
TRANSFER_BYTES = 1 << 20
_MOST_LINKS = 40
_DESCRIPTORS = re.compile(r"/dev/fd|/proc/(?P<process>\d+)(/task/\d+)?/fd")

# A file's device and inode.
Identity = tuple[int, int]


def is_input_stream(path: str) -> bool:
    """Whether it can be read only once, from the start."""
    return path == STANDARD or _is_special(path)


def is_output_stream(path: str) -> bool:
    """Whether it must be written as it is. A rename would destroy the file behind /dev/stdout."""
    return path == STANDARD or _is_special(path) or _descriptor_link(path) is not None


def is_null(path: str) -> bool:
    with contextlib.suppress(OSError):
        status, null = os.stat(path), os.stat(os.devnull)
        return path != STANDARD and stat.S_ISCHR(status.st_mode) and status.st_rdev == null.st_rdev
    return False


def identity(path: str, writing: bool) -> Identity:
    status = os.fstat(_standard_descriptor(writing)) if path == STANDARD else os.stat(path)
    return status.st_dev, status.st_ino


def open_stream(path: str, writing: bool, stack: contextlib.ExitStack) -> int:
    """Return a descriptor that lasts as long as `stack`."""
    link = _descriptor_link(path)
    if path == STANDARD:
        descriptor = _standard_descriptor(writing)
    elif link and link[0] == os.getpid():  # opening it again would lose its place in the file
        descriptor = link[1]
    else:
        # A reader does not wait here for a pipe's writer, who may be opening another one first.
        flags = os.O_WRONLY | os.O_APPEND if writing else os.O_RDONLY | os.O_NONBLOCK
        descriptor = os.open(path, flags)
        stack.callback(os.close, descriptor)
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # it is no pipe, or may not grow
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, TRANSFER_BYTES)
    return descriptor


def wait_for(descriptors: Sequence[int], writing: bool, seconds: float | None = None) -> list[int]:
    """Wait until some of the descriptors are ready, and return those."""
    if sys.platform == "win32":  # where only sockets can be waited for
        return list(descriptors)
    poll = select.poll()  # `select.select` takes no descriptor past 1023
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLOUT if writing else select.POLLIN)
    return [ready for ready, _ in poll.poll(None if seconds is None else 1000 * seconds)]


def _standard_descriptor(writing: bool) -> int:
    stream = sys.stdout if writing else sys.stdin
    if stream is None:
        name, cure = ("output", "it somewhere") if writing else ("input", "the data in")
        raise ValueError(f"standard {name} is closed; pipe {cure}")
    return stream.fileno()


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _descriptor_link(path: str) -> tuple[int, int] | None:
    """The process and the descriptor that `path` leads to, through any symbolic links."""
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and (found := _DESCRIPTORS.fullmatch(os.path.realpath(folder))):
            return int(found["process"] or os.getpid()), int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None
