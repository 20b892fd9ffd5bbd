"""A model that is being read."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType
from typing import Any

from .._files.arrays import BYTE
from .._files.errors import errors_about
from .._files.handles import Handles
from ._format import METADATA, read_json, read_shard, shown
from ._source import CONFIG, Source
from ._stored import Data, Stored


class TensorKeyError(KeyError):
    """A missing name. The search for the nearest is slow, so it waits until it is shown."""

    names: Collection[str] = ()

    def __str__(self) -> str:
        nearest = difflib.get_close_matches(str(self.args[0]), self.names, cutoff=0)
        return f"{self.args[0]!r} is not in the model; the nearest names are {nearest}"


class Model(Mapping[str, Any]):
    """What `read` gives: a read-only NumPy array, or a new torch tensor, for each name."""

    # Whether a file may hold one rank's pieces, which is how they are merged.
    _TAKES_ONE_RANK = True

    def __init__(self, source: Source, handles: Handles, torch_device: Any) -> None:
        self._source, self._is_open = source, True
        self._torch_device = torch_device  # None for NumPy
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
