"""Where results go: a new file, a stream, or nowhere. Each grows by portions of its first axis."""

import contextlib
import io
import os
import select
from collections.abc import Sequence
from math import prod
from typing import IO, Any

import numpy as np

from .._types import DType, HostArray, Shape
from . import headers, replace, streams
from .file_array import FileArray, Runs, errors_about
from .files import Files, is_npy
from .stream_inputs import holder_for


def check_names(paths: Sequence[str]) -> list[str]:
    """Refuse two outputs that are one file. Returns those that are to be replaced."""
    files = [path for path in paths if not streams.is_output_stream(path)]
    for path in files:
        if container := headers.container_by_name(path):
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
    def __init__(
        self, name: str, path: str, dtype: DType, files: Files, is_raw: bool = False
    ) -> None:
        """It is written at `path`, and will be known by `name`; which may make it a .npy file."""
        self._name, self._dtype, self._is_npy = name, dtype, is_npy(name) and not is_raw
        self._rows = self._size = 0
        with errors_about(name):
            self._opened = files.opener(path, "r+b")

    def next_portion(self, shape: Shape) -> FileArray:
        """It starts as zeros."""
        size = prod(shape) * self._dtype.itemsize
        self._rows += shape[0] if shape else 0
        with errors_about(self._name), self._opened() as file:
            if self._is_npy:  # whose header has room for any length of the first axis
                file.seek(0)
                file.write(header := _npy_header(self._dtype, shape and (self._rows, *shape[1:])))
                self._size = self._size or len(header)
            start, self._size = self._size, self._size + size
            file.truncate(self._size)
            if size and hasattr(os, "posix_fallocate"):  # a full disk shows before the work does
                os.posix_fallocate(file.fileno(), start, size)
        return FileArray.whole(self._name, self._opened, self._dtype, shape, start)


class OutputStream:
    def __init__(self, name: str, dtype: DType, files: Files) -> None:
        self.name, self._dtype = name, dtype
        self.held: IO[bytes] = holder_for(0)
        files.callback(lambda: self.held.close())
        with errors_about(name):
            self.descriptor = streams.open_stream(name, True, files)

    def next_portion(self, shape: Shape) -> FileArray:
        """It starts as zeros, and is held until `send`. A .npy stream can have only one."""
        size = prod(shape) * self._dtype.itemsize
        with errors_about(self.name):
            self.held = holder_for(size)
            start = self.held.write(_npy_header(self._dtype, shape)) if is_npy(self.name) else 0
            if size:
                self.held.seek(start + size - 1)
                self.held.write(b"\0")
        return FileArray.in_open_file(self.name, self.held, self._dtype, shape, start)


class Discarded:
    """/dev/null."""

    def __init__(self, name: str, dtype: DType) -> None:
        self._name, self._dtype = name, dtype

    def next_portion(self, shape: Shape) -> FileArray:
        return _Unwritten.whole(self._name, contextlib.nullcontext, self._dtype, shape)


class _Unwritten(FileArray):
    def read_runs(self, runs: Runs) -> HostArray:
        return np.zeros(runs.nbytes, np.uint8)

    def write_runs(self, runs: Runs, raw: HostArray) -> None:
        pass


def send(outputs: Sequence[OutputStream]) -> None:
    """What each holds. Several go together, since one reader may want a little of each in turn."""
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


class _InUtf8(list[Any]):
    """A record's fields, which come out in UTF-8 from a writer that encodes in Latin-1."""

    def __repr__(self) -> str:
        return super().__repr__().encode("utf-8").decode("latin-1")


def _npy_header(dtype: DType, shape: Shape) -> bytes:
    file, descr = io.BytesIO(), np.lib.format.dtype_to_descr(dtype)
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    try:
        np.lib.format.write_array_header_1_0(file, header)
    except UnicodeEncodeError:
        # Such field names need format 3.0, which is 2.0 in UTF-8 and has no writer of its own.
        # Escaping them could make the header longer than `np.load` takes.
        np.lib.format.write_array_header_2_0(file, header | {"descr": _InUtf8(descr)})
        file.seek(0)
        file.write(np.lib.format.magic(3, 0))
    return file.getvalue()
