"""A new output file, .npy or raw, that grows by portions of its first axis."""

import contextlib
import os
from collections.abc import Iterator
from math import prod

from numpy.lib import format as npy

from .._types import DType, Shape
from .file_array import FileArray, errors_about
from .files import Files, is_npy


class OutputFile:
    def __init__(self, name: str, path: str, dtype: DType, files: Files) -> None:
        """It is written at `path`, and will be known by `name`."""
        self._name, self._path, self._dtype = name, path, dtype
        self._rows = self._size = 0
        with errors_about(name):
            self._opened = files.opener(path, "r+b")

    @contextlib.contextmanager
    def portion(self, shape: Shape) -> Iterator[FileArray]:
        """The next one. It starts as zeros."""
        size = prod(shape) * self._dtype.itemsize
        self._rows += shape[0]
        with errors_about(self._name), self._opened() as file:
            if is_npy(self._name) and not self._size:
                self._size = npy.open_memmap(self._path, "w+", self._dtype, shape).offset
            elif is_npy(self._name):  # whose header has room for any length of the first axis
                header = {"descr": npy.dtype_to_descr(self._dtype), "fortran_order": False}
                file.seek(0)
                npy.write_array_header_1_0(file, header | {"shape": (self._rows, *shape[1:])})
            start, self._size = self._size, self._size + size
            file.truncate(self._size)
            if size and hasattr(os, "posix_fallocate"):  # a full disk shows before the work does
                os.posix_fallocate(file.fileno(), start, size)
        yield FileArray.whole(self._name, self._opened, self._dtype, shape, start)
