"""A model that is being read."""

import difflib
import mmap
import sys
import weakref
from collections.abc import Collection, Iterator, Mapping
from math import prod
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from .._common import nvtx
from .._common.signals import lock_for_forks
from .._common.types import HostArray, Shape
from .._files.arrays import BYTE, FileArray, Handles
from .._files.reporting import errors_about
from .._libraries import host_bytes
from ._folders import CONFIG, Source
from ._format import METADATA, as_array, bits_of, numpy_dtype, read_json, read_shard, shown

# --- Where a tensor's bytes lie -------------------------------------------------------------------

# This lock is held while a finished shard's data moves to its final file, and while any array is
# made over a file.
MOVING = lock_for_forks()
# A private map also works on direct-I/O FUSE mounts, where a shared one fails.
_READ_ONLY = (
    {"access": mmap.ACCESS_READ}
    if sys.platform == "win32"
    else {"flags": mmap.MAP_PRIVATE, "prot": mmap.PROT_READ}
)


class Data:
    """Tensor data in a file, from `file.start` on. It stays mapped while any array refers to it."""

    def __init__(self, file: FileArray) -> None:
        self.move_to(file)

    def move_to(self, file: FileArray) -> None:
        """Record that the data is now in `file`. Existing arrays keep their old map."""
        self.file = file
        self._map: weakref.ref[mmap.mmap] | None = None

    def mapped(self, end: int) -> mmap.mmap:
        """Return a map of the file that covers at least its first `end` bytes."""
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
    dtype: str  # This is the format's name, such as "BF16".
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
        with nvtx.named_range("checkpoints.read", self.nbytes):
            return self._mapped().view(numpy_dtype(dtype)).reshape(shape)

    def tensor(self, name: str, device: Any) -> Any:
        """A new torch tensor on `device`."""
        import torch

        dtype, shape = as_array(name, self.dtype, self.shape)
        with nvtx.named_range("checkpoints.read", self.nbytes):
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


# --- The model ------------------------------------------------------------------------------------


class TensorKeyError(KeyError):
    """The error for a missing tensor. It finds the nearest names only if shown, as that is slow."""

    names: Collection[str] = ()

    def __str__(self) -> str:
        nearest = difflib.get_close_matches(str(self.args[0]), self.names, cutoff=0)
        return f"{self.args[0]!r} is not in the model; the nearest names are {nearest}"


class Model(Mapping[str, Any]):
    """What `read` gives: a read-only NumPy array, or a new torch tensor, for each name."""

    # Whether a single file may hold just one rank's pieces. Reading must allow that, so that ranks
    # can be merged.
    _TAKES_ONE_RANK = True

    def __init__(self, source: Source, handles: Handles, torch_device: Any) -> None:
        self._source, self._is_open = source, True
        self._torch_device = torch_device  # This is None for NumPy.
        self._config: dict[str, Any] | None = None
        self._tensors: dict[str, Stored] = {}
        self._metadata: dict[str, Any] = {}
        self._largest_header = 0
        for file in source.shards:
            shard = read_shard(handles.read_bytes(source.folder.path_of(file)))
            if not (source.is_one_file and self._TAKES_ONE_RANK):
                shard.refuse_if_of_one_rank()
            data = Data(shard.whole.within(shard.data_start, BYTE, (0,)))
            for name, dtype, shape, start, _ in shard.tensors:
                if name in self._tensors:
                    raise ValueError(
                        f"{shard.whole.name}: holds {shown(name)}, and so does "
                        f"{self._tensors[name].data.file.name}; keep it in one shard"
                    )
                self._tensors[name] = Stored(dtype, shape, data, start)
            if isinstance(metadata := shard.header.get(METADATA), dict):
                self._metadata = metadata | self._metadata
            self._largest_header = max(self._largest_header, shard.data_start)
        if source.index:
            source.index.check_holds(source.folder.path_of(source.index.name), self._tensors)

    @property
    def config(self) -> dict[str, Any]:
        """The dict in the config.json beside the weights; or an empty one, if there is none."""
        if self._config is None:
            self._config = self._stored_config()
        return self._config

    @config.setter
    def config(self, config: dict[str, Any]) -> None:
        self._config = dict(config)

    @property
    def metadata(self) -> Mapping[str, str]:
        """The `__metadata__` of the shards, which cannot be changed here."""
        return MappingProxyType(self._metadata)

    def __getitem__(self, name: str) -> Any:
        self._check_open()
        stored, device = self._find(name), self._torch_device
        return stored.array(name) if device is None else stored.tensor(name, device)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter([*self._tensors])

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors from {self._source.path!r}>"

    def _stored_config(self) -> dict[str, Any]:
        if CONFIG not in self._source.folder.files:
            return {}
        with Handles(1) as handles, errors_about(path := self._source.folder.path_of(CONFIG)):
            whole = handles.read_bytes(path)
            return read_json(whole, 0, whole.nbytes, "the config")

    def _find(self, name: str) -> Stored:
        if name not in self._tensors:
            missing = TensorKeyError(name)
            missing.names = self._tensors
            raise missing
        return self._tensors[name]

    def _check_open(self) -> None:
        if not self._is_open:
            raise ValueError(
                f"{self._source.path}: its with block has ended; use the model inside it"
            )

    def _close(self) -> None:
        self._is_open = False
