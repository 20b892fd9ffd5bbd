"""Reading streams, a portion at a time or whole. Several are read together, as each has data."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from math import inf, prod
from typing import IO, TypeVar

from . import headers, streams
from .arrays import FileArray, already_open
from .errors import errors_about
from .handles import Handles
from .holders import holder_for
from .raw import Raw
from .wav import TAIL_BYTES, Samples

S = TypeVar("S", bound="Stream")

# A live stream is passed on after this long, however little of it has come.
_PATIENCE_SECONDS = 0.05


class Stream:
    """An open stream, and what has come from it but is not yet used."""

    def __init__(self, name: str, handles: Handles) -> None:
        self.name, self.held, self.received, self.has_ended = name, holder_for(0), 0, False
        with errors_about(name):
            self.descriptor = streams.open_stream(name, False, handles)
        handles.callback(lambda: self.held.close())

    def receive(self, most: float) -> None:
        """Read once, from a stream that is ready."""
        with errors_about(self.name):
            count = self.held.write(
                os.read(self.descriptor, int(min(most, streams.TRANSFER_BYTES)))
            )
        self.received += count
        self.has_ended = not count

    def keep_from(self, start: int, capacity: float) -> IO[bytes]:
        """Go on in a new holder. Return the old one, which the caller closes."""
        with errors_about(self.name):
            old, self.held = self.held, holder_for(capacity)
            old.seek(start)
            self.held.write(old.read())
        return old


def spool(limits: Mapping[Stream, float], handles: Handles) -> None:
    """Read each to its end, or to just past its limit, into a file that stands in for it."""
    for stream in limits:
        stream.keep_from(0, inf).close()
    while waiting := [x for x, limit in limits.items() if not x.has_ended and x.received <= limit]:
        for stream in _ready(waiting):
            stream.receive(inf)
    for stream in limits:
        with errors_about(stream.name):
            handles.add_spooled(stream.name, stream.held)


def _ready(waiting: Sequence[S], seconds: float | None = None) -> list[S]:
    ready = streams.wait_for([x.descriptor for x in waiting], False, seconds)
    return [x for x in waiting if x.descriptor in ready]


class RawStream(Stream):
    """An input that the options describe."""

    def __init__(self, name: str, raw: Raw, handles: Handles) -> None:
        with errors_about(name):
            self.dtype, self.shape = raw.dtype_and_shape()
        super().__init__(name, handles)
        self.raw, self.row_bytes = raw, prod(self.shape[1:]) * self.dtype.itemsize
        self.samples: Samples | None = None  # once the header is checked, if it is a WAV file's
        self._tail = b""  # the first bytes after those samples

    def receive(self, most: float) -> None:
        """Read once. What follows a WAV file's samples is read too, but is not held."""
        if not (self.samples and self.samples.end):
            super().receive(most)
        elif self.received < self.samples.end:
            super().receive(min(most, self.samples.end - self.received))
        else:
            with errors_about(self.name):
                data = os.read(self.descriptor, streams.TRANSFER_BYTES)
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
            self.samples = headers.check_header(self.name, self.raw.offset, self._peek)
            if self.samples:
                self.samples.check_items(self.dtype.itemsize)

    def skip_header(self) -> None:
        left = self.raw.offset or 0
        while left and (count := len(self._peek(0, min(left, streams.TRANSFER_BYTES)))):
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
        """The first rows that are held, which last as long as `stack`."""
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
    """Wait for data. Return the whole periods that every stream holds: 0 only if one has ended."""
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
