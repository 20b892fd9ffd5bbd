"""Streams: `-`, pipes, devices, and names for descriptors such as /dev/stdout."""

import contextlib
import os
import re
import select
import stat
import sys
import time
from collections.abc import Mapping, Sequence
from math import inf, prod
from typing import IO, TypeVar

from .arrays import FileArray, Handles, already_open
from .engine import temporary_file
from .formats import Raw, check_header
from .reporting import errors_about
from .wav import TAIL_BYTES, Samples

STANDARD = "-"
# The size of one read or write. We also ask for pipes of this capacity.
TRANSFER_BYTES = 1 << 20
_MOST_LINKS = 40
_DESCRIPTORS = re.compile(r"/dev/fd|/proc/(?P<process>\d+)(/task/\d+)?/fd")

# A file's device and inode.
Identity = tuple[int, int]


def is_input_stream(path: str) -> bool:
    """Whether `path` can be read only once, from the start."""
    return path == STANDARD or _is_special(path)


def is_output_stream(path: str) -> bool:
    """Whether `path` must be written directly. Renaming onto /dev/stdout would destroy its file."""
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
    elif link and link[0] == os.getpid():  # Opening it again would lose its position in the file.
        descriptor = link[1]
    else:
        # A reader must not block until a pipe has a writer, because the writer may be opening
        # another pipe first.
        flags = os.O_WRONLY | os.O_APPEND if writing else os.O_RDONLY | os.O_NONBLOCK
        descriptor = os.open(path, flags)
        stack.callback(os.close, descriptor)
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # It may not be a pipe, or may not be allowed to grow.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, TRANSFER_BYTES)
    return descriptor


def wait_for(descriptors: Sequence[int], writing: bool, seconds: float | None = None) -> list[int]:
    """Wait until some of the descriptors are ready, and return those."""
    if sys.platform == "win32":  # Windows can wait only for sockets.
        return list(descriptors)
    poll = select.poll()  # `select.select` takes no descriptor above 1023.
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


# --- Reading streams ------------------------------------------------------------------------------
#
# Several streams are always read together, each as it has data, since one program may be writing
# them all.

S = TypeVar("S", bound="Stream")

# After waiting this long for a full chunk, we pass on whatever has arrived.
_PATIENCE_SECONDS = 0.05


class Stream:
    """An open input stream. `held` is a temporary file with the data that is not used yet."""

    def __init__(self, name: str, handles: Handles) -> None:
        self.name, self.held, self.received, self.has_ended = name, temporary_file(0), 0, False
        with errors_about(name):
            self.descriptor = open_stream(name, False, handles)
        handles.callback(lambda: self.held.close())

    def receive(self, most: float) -> None:
        """Read once, from a stream that is ready."""
        with errors_about(self.name):
            count = self.held.write(os.read(self.descriptor, int(min(most, TRANSFER_BYTES))))
        self.received += count
        self.has_ended = not count

    def keep_from(self, start: int, capacity: float) -> IO[bytes]:
        """Move the held data from `start` on to a new temporary file.

        The caller closes the old one.
        """
        with errors_about(self.name):
            old, self.held = self.held, temporary_file(capacity)
            old.seek(start)
            self.held.write(old.read())
        return old


def spool(limits: Mapping[Stream, float], handles: Handles) -> None:
    """Read each stream into a temporary file, until it ends or passes its limit in bytes."""
    for stream in limits:
        stream.keep_from(0, inf).close()
    while waiting := [x for x, limit in limits.items() if not x.has_ended and x.received <= limit]:
        for stream in _ready(waiting):
            stream.receive(inf)
    for stream in limits:
        with errors_about(stream.name):
            handles.add_spooled(stream.name, stream.held)


def _ready(waiting: Sequence[S], seconds: float | None = None) -> list[S]:
    ready = wait_for([x.descriptor for x in waiting], False, seconds)
    return [x for x in waiting if x.descriptor in ready]


class RawStream(Stream):
    """A stream of raw data, which `--dtype`, `--shape` and `--offset` describe."""

    def __init__(self, name: str, raw: Raw, handles: Handles) -> None:
        with errors_about(name):
            self.dtype, self.shape = raw.dtype_and_shape()
        super().__init__(name, handles)
        self.raw, self.row_bytes = raw, prod(self.shape[1:]) * self.dtype.itemsize
        self.samples: Samples | None = None  # `check_header` sets this for a WAV file.
        self._tail = b""  # The first bytes after the WAV file's samples.

    def receive(self, most: float) -> None:
        """Read once. What follows a WAV file's samples is read too, but is not held."""
        if not (self.samples and self.samples.end):
            super().receive(most)
        elif self.received < self.samples.end:
            super().receive(min(most, self.samples.end - self.received))
        else:
            with errors_about(self.name):
                data = os.read(self.descriptor, TRANSFER_BYTES)
                self._tail, self.has_ended = (self._tail + data)[:TAIL_BYTES], not data
                if self.has_ended or len(self._tail) == TAIL_BYTES:
                    self.samples.check_tail(self._tail)

    @property
    def most_bytes(self) -> float:
        if -1 in self.shape:
            return inf
        return (self.raw.offset or 0) + prod(self.shape) * self.dtype.itemsize

    def check_header(self) -> None:
        with errors_about(self.name):
            self.samples = check_header(self.name, self.raw.offset, self._peek)
            if self.samples:
                self.samples.check_items(self.dtype.itemsize)

    def skip_header(self) -> None:
        left = self.raw.offset or 0
        while left and (count := len(self._peek(0, min(left, TRANSFER_BYTES)))):
            self.keep_from(count, 0).close()
            left -= count

    def check_ending(self, period_bytes: int) -> None:
        """Refuse a stream that has ended within a period. Part of a frame is dropped first."""
        if self.samples:
            spare = self.received - self.samples.end_of_frames(self.name, self.received)
            self.held.truncate(self.held.seek(max(0, self.held.tell() - spare)))
            self.samples, self.received = None, self.received - spare
        total = self.received - (self.raw.offset or 0)
        with errors_about(self.name):
            if total <= 0:
                self.raw.fit(0)
            if spare := total % period_bytes:
                raise ValueError(
                    f"ends in the middle of a round, {spare} byte(s) into one of {period_bytes}, "
                    f"after {total} in all; pass whole rounds"
                )

    def take_rows(self, rows: int, capacity: int, stack: contextlib.ExitStack) -> FileArray:
        """Remove and return the first `rows` that are held. They last as long as `stack`."""
        file = stack.enter_context(self.keep_from(rows * self.row_bytes, capacity))
        return FileArray.dense(self.name, already_open(file), self.dtype, (rows, *self.shape[1:]))

    def _peek(self, start: int, count: int) -> bytes:
        while (missing := start + count - self.held.tell()) > 0 and not self.has_ended:
            _ready([self])
            self.receive(missing)
        self.held.seek(start)
        found = self.held.read(count)
        self.held.seek(0, os.SEEK_END)
        return found


def gather(period_bytes: Mapping[RawStream, int], most_periods: int) -> int:
    """Wait for data, and return the number of whole periods that all streams hold: 0 at the end."""
    deadline = time.monotonic() + _PATIENCE_SECONDS

    def missing(stream: RawStream, periods: int) -> int:
        return 0 if stream.has_ended else periods * period_bytes[stream] - stream.held.tell()

    while waiting := [x for x in period_bytes if missing(x, most_periods) > 0]:
        must_wait = any(missing(x, 1) > 0 for x in waiting)
        seconds = deadline - time.monotonic()
        if not must_wait and seconds <= 0:
            break
        for stream in _ready(waiting, None if must_wait else seconds):
            stream.receive(missing(stream, most_periods))
    for stream, size in period_bytes.items():
        if stream.has_ended:
            stream.check_ending(size)
    return min([stream.held.tell() // size for stream, size in period_bytes.items()])
