"""An array that lies in a file, and is read or written some runs at a time.

Files are not mapped: a map of one that is cut short ends the process with SIGBUS, and the pages
round a strided window would all count as our memory.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from .._layouts import Layout, dense_strides
from .._types import DType, HostArray, Shape
from .errors import errors_about
from .runs import Runs, find_regions

# It gives a binary file that can seek, for the length of a block.
Opener = Callable[[], contextlib.AbstractContextManager[Any]]

BYTE = np.dtype(np.uint8)


def already_open(file: object) -> Opener:
    return lambda: contextlib.nullcontext(file)


@dataclass(frozen=True, eq=False)
class FileArray:
    name: str  # for messages
    opened: Opener
    dtype: DType
    shape: Shape
    strides: Shape
    start: int  # of its first item in the file

    @classmethod
    def dense(
        cls, name: str, opened: Opener, dtype: DType, shape: Shape, start: int = 0
    ) -> "FileArray":
        return cls(name, opened, dtype, shape, dense_strides(shape, dtype.itemsize), start)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides, self.dtype.itemsize)

    @property
    def is_fortran(self) -> bool:
        return bool(self.shape) and self.strides[0] < self.strides[-1]

    def within(self, offset: int, dtype: DType, shape: Shape) -> "FileArray":
        """Another array, in C order, that starts so many bytes into this one."""
        return self.dense(self.name, self.opened, dtype, shape, self.start + offset)

    def as_one_row(self) -> "FileArray":
        """The same items, which are in C order, as a tile of one row."""
        return self.within(0, self.dtype, (1, prod(self.shape)))

    def crop(self, window: Sequence[slice]) -> "FileArray":
        """The part that indexing gives, with a slice for each leading axis."""
        ranges = [range(length)[cut] for length, cut in zip(self.shape, window)]
        skipped = sum([taken.start * stride for taken, stride in zip(ranges, self.strides)])
        shape = *map(len, ranges), *self.shape[len(ranges) :]
        return replace(self, shape=shape, start=self.start + skipped)

    def corner(self, valid: tuple[int, int] | None) -> "FileArray":
        """The first `valid` rows and columns of each tile; or with None, the whole array."""
        if valid is None:
            return self
        return self.crop([*[slice(None)] * (len(self.shape) - 2), *map(slice, valid)])

    def read(self) -> HostArray:
        if not self.nbytes:
            return np.empty(self.shape, self.dtype)
        units = Runs.of_units(self.start, self.dtype.itemsize, self.shape, self.strides)
        runs = find_regions([units], most_gap=0)[0].runs
        memory = np.empty(runs.nbytes, BYTE)
        self.read_runs(runs, memory.data)
        return np.ndarray(self.shape, self.dtype, memory, 0, runs.in_memory(self.strides))

    def read_bytes(self, offset: int, count: int) -> bytearray:
        data = bytearray(count)
        self.read_runs(Runs(self.start + offset, count), memoryview(data))
        return data

    def write_bytes(self, offset: int, data: bytes | memoryview) -> None:
        self.write_runs(Runs(self.start + offset, len(data)), memoryview(data))

    def read_runs(self, runs: Runs, memory: memoryview) -> None:
        with errors_about(self.name), self.opened() as file:
            for start, unread in runs.places(memory):
                file.seek(start)
                while unread:
                    if not (count := file.readinto(unread)):
                        raise ValueError("was cut short while it was being read; run again")
                    unread = unread[count:]

    def write_runs(self, runs: Runs, memory: memoryview) -> None:
        with errors_about(self.name), self.opened() as file:
            for start, unwritten in runs.places(memory):
                file.seek(start)
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
