"""Standard input and output. Each portion of a stream is held as a small file of its own."""

import contextlib
import io
import os
import select
import sys
import tempfile
import time
from collections.abc import Iterator
from math import prod
from typing import IO

from .._types import DType, Shape
from . import pieces
from .file_array import FileArray, errors_about
from .files import HEAD_BYTES, STREAM, Raw

_CHUNK_BYTES = 1 << 20
# A live stream is passed on after this long, however little of it has come.
_PATIENCE_SECONDS = 0.05


def _holder(size: int) -> IO[bytes]:
    """What is too large for memory waits on disk, in a file with no name."""
    return io.BytesIO() if size <= 2 * pieces.PIECE_BYTES else tempfile.TemporaryFile()


def _descriptor(stream: IO[str]) -> int:
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # it is no pipe, or may not grow
            fcntl.fcntl(stream.fileno(), fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
    return stream.fileno()


def _as_array(file: IO[bytes], dtype: DType, shape: Shape) -> FileArray:
    return FileArray.whole(STREAM, lambda: contextlib.nullcontext(file), dtype, shape)


class Input:
    name = STREAM

    def __init__(self, raw: Raw) -> None:
        with errors_about(STREAM):
            self.dtype, self.shape = raw.checked()
            if sys.stdin is None:
                raise ValueError("standard input is closed; pipe the data in")
        self._raw, self._descriptor = raw, _descriptor(sys.stdin)

    def read_whole(self, stack: contextlib.ExitStack) -> FileArray:
        with errors_about(STREAM):
            file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            file.write(self._start())
            while chunk := self._read(_CHUNK_BYTES):
                file.write(chunk)
                if -1 not in self.shape and file.tell() > prod(self.shape) * self.dtype.itemsize:
                    raise ValueError(f"holds more than {self.dtype} of shape {self.shape} does")
            return _as_array(file, *self._raw.fitted(file.tell()))

    def portions(self, period: int) -> Iterator[FileArray]:
        """Each is a multiple of `period` long on axis 0, and lasts until the next is asked for."""
        row = prod(self.shape[1:]) * self.dtype.itemsize
        size, total = period * row, 0
        most = max(1, pieces.PIECE_BYTES // size) * size
        with errors_about(STREAM):
            rest, ended = self._start(), False
        while not ended:
            with errors_about(STREAM):
                file = _holder(most)
            with file:
                with errors_about(STREAM):
                    file.write(rest)
                    ended = self._gather(file, size, most)
                    whole = file.tell() // size * size
                    total += whole
                    if ended and (spare := file.tell() - whole):
                        raise ValueError(
                            f"ends in the middle of a round, {spare} byte(s) into one of {size}, "
                            f"after {total + spare} in all; pass whole rounds"
                        )
                    if ended and not total:
                        self._raw.fitted(0)
                    file.seek(whole)
                    rest = file.read()
                if whole:
                    yield _as_array(file, self.dtype, (whole // row, *self.shape[1:]))

    def _gather(self, file: IO[bytes], least: int, most: int) -> bool:
        """Gives whether the stream has ended."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (size := file.tell()) < most:
            if size >= least and not self._ready(deadline - time.monotonic()):
                break
            if not file.write(self._read(min(most - size, _CHUNK_BYTES))):
                return True
        return False

    def _start(self) -> bytes:
        """Skip the header, and give the first few bytes after it."""
        left, head = self._raw.offset or 0, b""
        while left and (chunk := self._read(min(left, _CHUNK_BYTES))):
            left -= len(chunk)
        while len(head) < HEAD_BYTES and (chunk := self._read(HEAD_BYTES - len(head))):
            head += chunk
        self._raw.check_head(head)
        return head

    def _ready(self, seconds: float | None) -> bool:
        if seconds is not None and seconds <= 0:
            return False
        return os.name != "posix" or bool(select.select([self._descriptor], [], [], seconds)[0])

    def _read(self, size: int) -> bytes:
        self._ready(None)  # for a pipe that was left non-blocking
        return os.read(self._descriptor, size)


class Output:
    def __init__(self, dtype: DType) -> None:
        if sys.stdout is None:
            raise ValueError(f"{STREAM}: standard output is closed; pipe it somewhere")
        self._dtype, self._descriptor = dtype, _descriptor(sys.stdout)

    @contextlib.contextmanager
    def portion(self, shape: Shape) -> Iterator[FileArray]:
        """The next one along axis 0. It starts as zeros, and is sent when the block ends."""
        size = prod(shape) * self._dtype.itemsize
        with errors_about(STREAM):
            file = _holder(size)
        with file:
            with errors_about(STREAM):
                file.seek(max(0, size - 1))
                file.write(bytes(size > 0))
            yield _as_array(file, self._dtype, shape)
            with errors_about(STREAM):
                file.seek(0)
                while chunk := file.read(_CHUNK_BYTES):
                    self._write(memoryview(chunk))

    def _write(self, data: memoryview) -> None:
        """A pipe may take only some of it: after Ctrl-Z, or if it was left non-blocking."""
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
