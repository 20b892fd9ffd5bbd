"""Arrays that lie in files, which are read and written a few contiguous runs at a time.

The files are not mapped. If a mapped file is truncated, the process dies with SIGBUS, and all pages
around a strided window would count as our memory.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np

from .._common.layouts import Layout, dense_strides
from .._common.types import DType, HostArray, Shape
from .reporting import errors_about, unless_unsupported

# --- Runs, each of which takes one read or one write ----------------------------------------------


class RunAxis(NamedTuple):
    stride: int
    length: int


class FileRuns(NamedTuple):
    """A strided set of equal ranges in a file. In memory they are kept end to end."""

    start: int
    size: int  # The number of bytes in each run.
    outer: tuple[RunAxis, ...] = ()  # The axes that lead from run to run, innermost first.

    @classmethod
    def of_units(cls, start: int, unit: int, shape: Shape, strides: Shape) -> "FileRuns":
        """A run for each unit of a view. `find_regions` makes them longer."""
        axes = [RunAxis(stride, n) for stride, n in zip(strides, shape) if stride and n > 1]
        return cls(start, unit, tuple(sorted(axes)))

    @property
    def nbytes(self) -> int:
        return self.size * prod([axis.length for axis in self.outer])

    def in_memory(self, strides: Shape) -> Shape:
        """Convert a view's strides in the file to its strides in memory, where runs are packed."""
        packed, covered = {}, self.size
        for stride, length in self.outer:
            packed[stride], covered = covered, covered * length
        return tuple([packed.get(stride, stride) for stride in strides])

    def places(self, memory: memoryview) -> Iterator[tuple[int, memoryview]]:
        """Yield each run's start in the file, and its share of `memory`."""
        starts = [self.start]
        for stride, length in self.outer:
            starts = np.add.outer(np.arange(length) * stride, starts).ravel().tolist()
        for index, start in enumerate(starts):
            yield start, memory[index * self.size : (index + 1) * self.size]


@dataclass
class Region:
    """The runs that hold some views of one file."""

    runs: FileRuns
    views: list[int]  # The numbers of those views.
    used_bytes: int  # The bytes that the views use. The rest are gaps.

    @property
    def has_gaps(self) -> bool:
        return self.used_bytes < self.runs.nbytes


def find_regions(views: Sequence[FileRuns], most_gap: int) -> list[Region]:
    """Cover the views with a few long runs, which may span gaps of up to `most_gap` bytes.

    Views that are interleaved in the file share a region, or else it would be read once for each.
    Here are two such views, `a` and `b`, with no gap allowed:

        a b a b . . . . a b a b . . . .
        --- ---         --- ---             neighbours join
        -------         -------             the runs take in their innermost axis
    """
    regions = [Region(runs, [number], runs.nbytes) for number, runs in enumerate(views)]
    has_grown = True
    while has_grown:
        regions, has_grown = _join_neighbours(regions, most_gap), False
        for region in regions:
            start, size, outer = region.runs
            if outer and outer[0].stride - size <= most_gap:
                size += outer[0].stride * (outer[0].length - 1)
                region.runs, has_grown = FileRuns(start, size, outer[1:]), True
    return regions


def _join_neighbours(regions: Iterable[Region], most_gap: int) -> list[Region]:
    joined: list[Region] = []
    for region in sorted(regions, key=lambda x: (x.runs.outer, x.runs.start)):
        start, size, outer = region.runs
        last = joined[-1] if joined and joined[-1].runs.outer == outer else None
        if last and start - (last.runs.start + last.runs.size) <= most_gap:
            last.runs = last.runs._replace(size=max(last.runs.size, start + size - last.runs.start))
            last.views += region.views
            last.used_bytes += region.used_bytes
        else:
            joined.append(region)
    return joined


# --- Arrays ---------------------------------------------------------------------------------------

# A function whose result, in a `with` statement, gives a binary file that can seek.
Opener = Callable[[], contextlib.AbstractContextManager[Any]]

BYTE = np.dtype(np.uint8)


def already_open(file: object) -> Opener:
    return lambda: contextlib.nullcontext(file)


@dataclass(frozen=True, eq=False)
class FileArray:
    name: str  # The name that messages show.
    opened: Opener
    dtype: DType
    shape: Shape
    strides: Shape
    start: int  # The offset of its first item in the file.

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
        """A C-contiguous array in the same file, which starts `offset` bytes into this one."""
        return self.dense(self.name, self.opened, dtype, shape, self.start + offset)

    def as_one_row(self) -> "FileArray":
        """View a C-contiguous array as a tile of one row."""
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
        units = FileRuns.of_units(self.start, self.dtype.itemsize, self.shape, self.strides)
        runs = find_regions([units], most_gap=0)[0].runs
        memory = np.empty(runs.nbytes, BYTE)
        self.read_runs(runs, memory.data)
        return np.ndarray(self.shape, self.dtype, memory, 0, runs.in_memory(self.strides))

    def read_bytes(self, offset: int, count: int) -> bytearray:
        data = bytearray(count)
        self.read_runs(FileRuns(self.start + offset, count), memoryview(data))
        return data

    def write_bytes(self, offset: int, data: bytes | memoryview) -> None:
        self.write_runs(FileRuns(self.start + offset, len(data)), memoryview(data))

    def read_runs(self, runs: FileRuns, memory: memoryview) -> None:
        with errors_about(self.name), self.opened() as file:
            for start, unread in runs.places(memory):
                file.seek(start)
                while unread:
                    if not (count := file.readinto(unread)):
                        raise ValueError("was cut short while it was being read; run again")
                    unread = unread[count:]

    def write_runs(self, runs: FileRuns, memory: memoryview) -> None:
        with errors_about(self.name), self.opened() as file:
            for start, unwritten in runs.places(memory):
                file.seek(start)
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]


# --- Open files -----------------------------------------------------------------------------------

# With more files than this, each is opened again for every use, to stay below the limit on open
# files.
_MOST_HELD = 32


class Handles(contextlib.ExitStack):
    """Opens the files of one command, of which there are about `count`, and closes them on exit."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._holds_files = count <= _MOST_HELD
        self._spooled: dict[str, IO[bytes]] = {}

    def opener(self, path: str, mode: str) -> Opener:
        if self._holds_files:
            return already_open(self.enter_context(open(path, mode, buffering=0)))
        first = os.stat(path)

        @contextlib.contextmanager
        def reopened() -> Iterator[Any]:
            with open(path, mode, buffering=0) as file:
                if not os.path.samestat(first, os.fstat(file.fileno())):
                    raise ValueError("was replaced during the run; run again")
                yield file

        return reopened

    def add_spooled(self, name: str, file: IO[bytes]) -> None:
        """Read the stream of this name from `file`, from now on."""
        file.flush()
        self._spooled[name] = file

    def path_of(self, name: str) -> str:
        """The path by which another library can open an input."""
        return f"/dev/fd/{self._spooled[name].fileno()}" if name in self._spooled else name

    def read_bytes(self, path: str) -> FileArray:
        """Open all of a file as bytes, whatever its name or its header says."""
        if file := self._spooled.get(path):
            return FileArray.dense(path, already_open(file), BYTE, (file.seek(0, os.SEEK_END),))
        with errors_about(path):
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise ValueError("is not a regular file; name one")
            return FileArray.dense(path, self.opener(path, "rb"), BYTE, (status.st_size,))

    def write_bytes(self, name: str, path: str, size: int) -> FileArray:
        """Open the empty file at `path`, and extend it to `size` zeros. Messages call it `name`."""
        with errors_about(name):
            opened = self.opener(path, "r+b")
            with opened() as file:
                extend(file, 0, size)
        return FileArray.dense(name, opened, BYTE, (size,))


def extend(file: IO[bytes], old_size: int, size: int) -> None:
    """Extend a file with zeros, and allocate them, so that a full disk shows before the work."""
    file.truncate(size)
    if size > old_size and hasattr(os, "posix_fallocate"):
        with unless_unsupported():
            os.posix_fallocate(file.fileno(), old_size, size - old_size)
