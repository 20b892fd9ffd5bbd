"""An array that lies in a file, and is read or written a window at a time.

Files are not mapped: a map of one that is cut short ends the process with SIGBUS, and the pages
round a strided window would all count as our memory.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from operator import mul
from typing import IO, Any, NamedTuple

import numpy as np

from .._layouts import Layout, dense_strides
from .._types import DType, HostArray, Shape

Opener = Callable[[], contextlib.AbstractContextManager[Any]]
# Is told how many more bytes are done.
Advance = Callable[[int], object]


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


class _OuterAxis(NamedTuple):
    stride: int
    length: int


class Runs(NamedTuple):
    """The bytes of a strided view of a file, as ranges that each take one read or write."""

    start: int
    size: int  # of each
    outer: list[_OuterAxis]  # from run to run, innermost first
    strides: Shape  # of the view, once the runs lie end to end

    @classmethod
    def of(cls, view: Layout, start: int, most_gap: int = 0) -> "Runs":
        """A run takes in gaps of up to so many bytes."""
        size, strides = view.itemsize if view.nbytes else 0, [*view.strides]
        outer: list[_OuterAxis] = []
        for axis in sorted(range(len(strides)), key=view.strides.__getitem__):
            stride, length = strides[axis], view.shape[axis]
            if length <= 1:
                continue
            if size and not outer and stride - size <= most_gap:
                size += stride * (length - 1)
            else:
                strides[axis] = size * prod([x.length for x in outer])
                outer.append(_OuterAxis(stride, length))
        return cls(start, size, outer, tuple(strides))

    @classmethod
    def one(cls, start: int, size: int) -> "Runs":
        return cls(start, size, [], ())

    @property
    def nbytes(self) -> int:
        return self.size * prod([x.length for x in self.outer])

    def seek_each(self, file: Any, raw: HostArray) -> Iterator[memoryview]:
        """Seek to each in turn, and give its place in `raw`."""
        if not self.size:
            return
        starts = np.array([self.start], np.int64)
        for stride, length in self.outer:
            starts = np.add.outer(np.arange(length) * stride, starts).ravel()
        for index, start in enumerate(starts.tolist()):
            file.seek(start)
            yield raw.data[index * self.size : (index + 1) * self.size]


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
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides, self.dtype.itemsize)

    @property
    def is_fortran(self) -> bool:
        return bool(self.shape) and self.strides[0] < self.strides[-1]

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
        """Of a whole array in C order."""
        return self.whole(self.name, self.opened, self.dtype, (1, prod(self.shape)), self.offset)

    @property
    def start(self) -> int:
        """Of this window in the file."""
        return self.offset + sum(map(mul, self.origin, self.strides))

    def read(self) -> HostArray:
        raw = self.read_runs(self._runs())
        return np.ndarray(self.shape, self.dtype, raw, order="F" if self.is_fortran else "C")

    def write(self, x: HostArray) -> None:
        """`x` is C-contiguous, as the whole array is."""
        self.write_runs(self._runs(), np.ndarray(x.nbytes, np.uint8, x))

    def read_runs(self, runs: Runs) -> HostArray:
        """Their bytes, end to end."""
        raw = np.empty(runs.nbytes, np.uint8)
        with errors_about(self.name), self.opened() as file:
            for run in runs.seek_each(file, raw):
                while run:
                    if not (count := file.readinto(run)):
                        raise ValueError("was cut short while it was being read; run again")
                    run = run[count:]
        return raw

    def write_runs(self, runs: Runs, raw: HostArray) -> None:
        with errors_about(self.name), self.opened() as file:
            for run in runs.seek_each(file, raw):
                while run:
                    run = run[file.write(run) :]

    def _runs(self) -> Runs:
        return Runs.of(self.layout, self.start)
