"""What is in an input file, .npy or raw; and the refusal of what would be misread."""

import contextlib
import os
import stat
import warnings
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib.format import open_memmap

from .._types import DType, Shape
from . import headers
from .file_array import FileArray, Opener, errors_about

# With more files than this, each is opened for every piece, so no limit on open files is reached.
_HELD_FILES = 32


class Raw(NamedTuple):
    """What the options say of raw inputs."""

    dtype: DType | None
    shape: Shape | None
    offset: int | None

    def dtype_and_shape(self) -> tuple[DType, Shape]:
        """The shape may still hold a -1."""
        if self.dtype is None:
            raise ValueError("is raw bytes, as its name does not end in .npy; pass --dtype")
        shape = self.shape or (-1,)
        if shape.count(-1) > 1 or min(shape) < -1 or 0 in shape:
            raise ValueError(f"--shape {shape} must be positive lengths and at most one -1")
        return self.dtype, shape

    def fit(self, size: int) -> tuple[DType, Shape]:
        """The dtype and the whole shape of so many bytes of data."""
        dtype, shape = self.dtype_and_shape()
        its = (
            f"its {size} bytes after --offset {self.offset}" if self.offset else f"its {size} bytes"
        )
        if size <= 0:
            raise ValueError(
                f"has nothing after --offset {self.offset}" if self.offset else "is empty"
            )
        count, spare = divmod(size, dtype.itemsize)
        if spare:
            raise ValueError(
                f"{its} are not a multiple of {dtype.itemsize}, the size of --dtype {dtype}"
            )
        known = abs(prod(shape))
        if count % known if -1 in shape else count != known:
            raise ValueError(f"{its}, {count} of {dtype}, do not make --shape {shape}")
        return dtype, tuple([count // known if n < 0 else n for n in shape])


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


class Files(contextlib.ExitStack):
    """Opens the files of one command, and closes them at its end."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._holding = count <= _HELD_FILES
        self._spooled: dict[str, IO[bytes]] = {}
        self.headers: dict[str, headers.Header | None] = {}  # of the raw inputs, once they are read

    def opener(self, path: str, mode: str) -> Opener:
        if self._holding:
            held = self.enter_context(open(path, mode, buffering=0))  # noqa: SIM115
            return lambda: contextlib.nullcontext(held)
        first = os.stat(path)

        @contextlib.contextmanager
        def reopened() -> Iterator[Any]:
            with open(path, mode, buffering=0) as file:
                if not os.path.samestat(first, os.fstat(file.fileno())):
                    raise ValueError("was replaced during the run; run again")
                yield file

        return reopened

    def add_spooled(self, name: str, file: IO[bytes]) -> None:
        """From now on, the stream of this name is read from `file`."""
        file.flush()
        self._spooled[name] = file

    def existing(self, path: str) -> tuple[Opener, int]:
        """And its size."""
        if file := self._spooled.get(path):
            return lambda: contextlib.nullcontext(file), file.seek(0, os.SEEK_END)
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("is not a regular file; name one, or pass - to read standard input")
        return self.opener(path, "rb"), status.st_size

    def read(self, path: str, raw: Raw) -> FileArray:
        with errors_about(path):
            opened, size = self.existing(path)
            if is_npy(path) and size:
                spooled = self._spooled.get(path)
                return _npy(path, f"/dev/fd/{spooled.fileno()}" if spooled else path, opened, size)
            if not size:
                raise ValueError("is empty")
            with opened() as file:

                def peek(start: int, count: int) -> bytes:
                    file.seek(start)
                    return bytes(file.read(count))

                header = self.headers[path] = headers.check_header(path, raw.offset, peek)
            if header and header.pad_byte == size - 1:
                size -= 1
            headers.warn_of_ending(path, header, size)
            offset = raw.offset or 0
            return FileArray.whole(path, opened, *raw.fit(size - offset), offset)


def _npy(name: str, path: str, opened: Opener, size: int) -> FileArray:
    try:
        with np.errstate(over="raise"), warnings.catch_warnings(record=True) as noted:
            array: np.memmap[Any, Any] = open_memmap(path, "r")  # only for its header
    except OSError:
        raise
    except Exception as error:  # a damaged header fails in many ways
        if isinstance(error, ArithmeticError) or "mmap length" in str(error):
            raise ValueError(
                f"is truncated: its header claims more than its {size} bytes"
            ) from None
        raise ValueError(f"is not a readable .npy file: {error}") from None
    for note in noted:
        warnings.warn(f"{name}: {note.message}", stacklevel=1)
    if extra := size - array.offset - array.nbytes:
        raise ValueError(f"holds {extra} bytes more than its header claims; save one array in it")
    stored = FileArray.whole(name, opened, array.dtype, array.shape, array.offset)
    return stored if array.flags.c_contiguous else replace(stored, strides=array.strides)
