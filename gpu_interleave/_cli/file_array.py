"""An array that lies in a file, and is read or written a window at a time.

Files are not mapped: a map of one that is cut short ends the process with SIGBUS, and the pages
round a strided window would all count as our memory.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from operator import mul
from typing import IO, Any

import numpy as np

from .._layouts import dense_strides
from .._types import DType, HostArray, Shape

Opener = Callable[[], contextlib.AbstractContextManager[Any]]


@contextlib.contextmanager
def errors_about(path: str) -> Iterator[None]:
    """Put the file's name in front of any error about it."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OSError(_name_once(path, error.strerror or str(error))) from None
    except ValueError as error:
        raise ValueError(_name_once(path, str(error))) from None


def _name_once(path: str, message: str) -> str:
    return f"{path}: {message.removeprefix(f'{path}: ')}"


@dataclass(frozen=True)
class FileArray:
    name: str
    opened: Opener
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int  # of the whole array
    origin: Shape  # of this window in it

    @classmethod
    def whole(
        cls, name: str, opened: Opener, dtype: DType, shape: Shape, offset: int = 0
    ) -> "FileArray":
        strides = dense_strides(shape, dtype.itemsize)
        return cls(name, opened, dtype, shape, strides, offset, (0,) * len(shape))

    @classmethod
    def in_open_file(
        cls, name: str, file: IO[bytes], dtype: DType, shape: Shape, offset: int = 0
    ) -> "FileArray":
        return cls.whole(name, lambda: contextlib.nullcontext(file), dtype, shape, offset)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_fortran(self) -> bool:
        return self.strides[0] < self.strides[-1]

    def crop(self, window: Sequence[slice]) -> "FileArray":
        """As indexing with a slice for each leading axis."""
        window = [*window, *[slice(None)] * (len(self.shape) - len(window))]
        ranges = [range(at, at + n)[s] for at, n, s in zip(self.origin, self.shape, window)]
        return replace(self, shape=tuple(map(len, ranges)), origin=tuple([x.start for x in ranges]))

    def along(self, axis: int, start: int, stop: int | None) -> "FileArray":
        window = [slice(None)] * len(self.shape)
        window[axis] = slice(start, stop)
        return self.crop(window)

    def corner_of(self, valid: tuple[int, int] | None) -> "FileArray":
        """So many rows and columns of each tile."""
        return self.along(-2, 0, valid[0]).along(-1, 0, valid[1]) if valid else self

    def as_one_row(self) -> "FileArray":
        """Of a whole array."""
        if self.shape and self.is_fortran:
            raise ValueError(f"{self.name}: is in Fortran order, but --count needs C order")
        return self.whole(self.name, self.opened, self.dtype, (1, prod(self.shape)), self.offset)

    def read(self) -> HostArray:
        raw = np.empty(self.nbytes, np.uint8)
        with errors_about(self.name), self.opened() as file:
            for run in self._runs(file, raw):
                while run:
                    if not (count := file.readinto(run)):
                        raise ValueError("was cut short while it was being read; run again")
                    run = run[count:]
        return np.ndarray(self.shape, self.dtype, raw, order="F" if self.is_fortran else "C")

    def write(self, x: HostArray) -> None:
        """`x` is C-contiguous, as the whole array is."""
        with errors_about(self.name), self.opened() as file:
            for run in self._runs(file, np.ndarray(x.nbytes, np.uint8, x)):
                while run:
                    run = run[file.write(run) :]

    def _runs(self, file: Any, raw: HostArray) -> Iterator[memoryview]:
        """Seek to each run of adjacent bytes in turn, and give its place in `raw`."""
        if not raw.size:
            return
        size = self.dtype.itemsize
        starts = np.array([self.offset + sum(map(mul, self.origin, self.strides))])
        for stride, length in sorted(zip(self.strides, self.shape)):
            if stride == size and len(starts) == 1:
                size *= length
            else:
                starts = np.add.outer(np.arange(length) * stride, starts).ravel()
        for index, start in enumerate(starts.tolist()):
            file.seek(start)
            yield raw.data[index * size : (index + 1) * size]
