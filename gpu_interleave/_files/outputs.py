"""A command's outputs: files, streams and /dev/null. Each grows in chunks along its first axis."""

import contextlib
import os
import select
from collections.abc import Sequence
from math import prod
from typing import IO

from .._common.types import DType, Shape
from . import replace, streams
from .arrays import FileArray, Handles, already_open, extend
from .engine import temporary_zeros
from .formats import container_by_name, is_npy, npy_header
from .reporting import errors_about


def check_names(paths: Sequence[str]) -> list[str]:
    """Check the names of the outputs, and return those that are files rather than streams."""
    files = [path for path in paths if not streams.is_output_stream(path)]
    for path in files:
        if container := container_by_name(path):
            raise ValueError(
                f"{path}: would be taken for {container.kind}, but would hold raw data; "
                "name it .raw or .npy, and convert that"
            )
    replace.targets(files)
    # Two hard links may both be replaced, since each gets a new file.
    names = {streams.identity(x, True): x for x in files if os.path.exists(x)}
    for path in paths:
        if path in files or streams.is_null(path):
            continue
        with errors_about(path):
            if paths.count(path) > 1:
                raise ValueError("is named twice as an output; give each output its own name")
            if (identity := streams.identity(path, True)) in names:
                raise ValueError(f"is also {names[identity]}; give each output a file of its own")
            names[identity] = path
    return files


class OutputFile:
    """A file that is written at `path`, and will be known by `name`."""

    def __init__(self, name: str, path: str, dtype: DType, handles: Handles) -> None:
        self._name, self._dtype = name, dtype
        self._rows = self._size = 0
        with errors_about(name):
            self._opened = handles.opener(path, "r+b")

    def next_chunk(self, shape: Shape) -> FileArray:
        """Append zeros of `shape` to the file, and return them as an array to write to."""
        self._rows += shape[0] if shape else 0
        with errors_about(self._name), self._opened() as file:
            if is_npy(self._name):
                file.seek(0)
                file.write(header := npy_header(self._dtype, shape and (self._rows, *shape[1:])))
                self._size = self._size or len(header)
            start, self._size = self._size, self._size + prod(shape) * self._dtype.itemsize
            extend(file, start, self._size)
        return FileArray.dense(self._name, self._opened, self._dtype, shape, start)


class OutputStream:
    def __init__(self, name: str, dtype: DType, handles: Handles) -> None:
        self.name, self._dtype = name, dtype
        self.held: IO[bytes] = temporary_zeros(0)
        handles.callback(lambda: self.held.close())
        with errors_about(name):
            self.descriptor = streams.open_stream(name, True, handles)

    def next_chunk(self, shape: Shape) -> FileArray:
        """Return temporary zeros, which `send` will send. A .npy stream has only one chunk."""
        header = npy_header(self._dtype, shape) if is_npy(self.name) else b""
        with errors_about(self.name):
            self.held = temporary_zeros(len(header) + prod(shape) * self._dtype.itemsize)
            self.held.seek(0)
            self.held.write(header)
        return FileArray.dense(self.name, already_open(self.held), self._dtype, shape, len(header))


class Discarded:
    """An output to /dev/null. The object also acts as its own open file."""

    def __init__(self, name: str, dtype: DType) -> None:
        self._name, self._dtype = name, dtype

    def next_chunk(self, shape: Shape) -> FileArray:
        return FileArray.dense(self._name, already_open(self), self._dtype, shape)

    def seek(self, position: int) -> int:
        return position

    def write(self, data: memoryview) -> int:
        return len(data)

    readinto = write  # The engine reads an output's gaps only to write them back.


Output = OutputFile | OutputStream | Discarded


def open_output(name: str, temporary: str | None, dtype: DType, handles: Handles) -> Output:
    """Open a stream; or for a file, the temporary one that will replace it."""
    if temporary:
        return OutputFile(name, temporary, dtype, handles)
    return Discarded(name, dtype) if streams.is_null(name) else OutputStream(name, dtype, handles)


def send(outputs: Sequence[OutputStream]) -> None:
    """Send each output's chunk. They go side by side, as one reader may want a little of each."""
    sent = dict.fromkeys(outputs, 0)
    while sent:
        # A pipe that is ready takes PIPE_BUF bytes without waiting.
        most = select.PIPE_BUF if len(sent) > 1 else streams.TRANSFER_BYTES
        ready = streams.wait_for([x.descriptor for x in sent], True)
        for output in [x for x in sent if x.descriptor in ready]:
            with errors_about(output.name), contextlib.suppress(BlockingIOError):
                output.held.seek(sent[output])
                if data := output.held.read(most):
                    sent[output] += os.write(output.descriptor, data)
                else:
                    output.held.close()
                    del sent[output]
