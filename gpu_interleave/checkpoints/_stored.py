"""Where a tensor's bytes lie, and arrays over them."""

import mmap
import sys
import weakref
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .. import _nvtx
from .._files.arrays import BYTE, FileArray
from .._files.errors import errors_about
from .._forks import lock_for_forks
from .._libraries import host_bytes
from .._types import HostArray, Shape
from ._dtypes import as_array, numpy_dtype
from ._format import bits_of

# It is held while a finished shard's data moves, and while any array is made over data.
MOVING = lock_for_forks()
# A private map also works on direct-I/O FUSE mounts, where a shared one fails.
_READ_ONLY = (
    {"access": mmap.ACCESS_READ}
    if sys.platform == "win32"
    else {"flags": mmap.MAP_PRIVATE, "prot": mmap.PROT_READ}
)


class Data:
    """The data of some tensors, from `file.start` on. It is mapped while any array needs that."""

    def __init__(self, file: FileArray) -> None:
        self.move_to(file)

    def move_to(self, file: FileArray) -> None:
        """Say that the bytes now lie here. Arrays over the old place keep it."""
        self.file = file
        self._map: weakref.ref[mmap.mmap] | None = None

    def mapped(self, end: int) -> mmap.mmap:
        """A map of the file that reaches so far."""
        with errors_about(self.file.name):
            found = self._map() if self._map else None
            if found is None or len(found) < end:
                with self.file.opened() as file:
                    found = mmap.mmap(file.fileno(), 0, **_READ_ONLY)
                self._map = weakref.ref(found)
            if min(len(found), found.size()) < end:
                raise ValueError("was cut short while it was being read; run again")
        return found


class Stored(NamedTuple):
    dtype: str  # as the format names it
    shape: Shape  # in elements
    data: Data
    offset: int

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * bits_of(self.dtype) // 8

    @property
    def as_bytes(self) -> FileArray:
        return self.data.file.within(self.offset, BYTE, (self.nbytes,))

    def array(self, name: str) -> HostArray:
        """A read-only array over the file."""
        dtype, shape = as_array(name, self.dtype, self.shape)
        with _nvtx.named_range("checkpoints.read", self.nbytes):
            return self._mapped().view(numpy_dtype(dtype)).reshape(shape)

    def tensor(self, name: str, device: Any) -> Any:
        """A new torch tensor on `device`."""
        import torch

        dtype, shape = as_array(name, self.dtype, self.shape)
        with _nvtx.named_range("checkpoints.read", self.nbytes):
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
            if self.nbytes:
                np.copyto(host_bytes.to_host(tensor), self._mapped())
            return tensor.to(device)

    def _mapped(self) -> HostArray:
        if not (size := self.nbytes):
            return np.frombuffer(b"", BYTE)
        with MOVING:
            start = self.data.file.start + self.offset
            # `frombuffer` locks the map, so that nothing can close it under the array.
            return np.frombuffer(self.data.mapped(start + size), BYTE, size, start)
