"""Writing a model's shards one tensor at a time, without knowing which tensors will follow.

A header comes first in its file, but it is known last. So we leave room for it, and fill what it
does not need with spaces. A tensor must start at a multiple of its item size, and the format allows
no gaps. So a tensor whose size is not a multiple of 8 waits in a temporary file, and is appended
after the others, with the widest items first:

    | header    | sizes that 8 divides | the rest, of 4 bytes an item | of 2 | of 1 |
"""

import contextlib
import functools
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple

from .._common.layouts import round_up
from .._common.types import Shape
from .._files import engine, replace
from .._files.arrays import BYTE, FileArray, already_open
from .._files.reporting import Advance, errors_about, unwatched
from . import _format
from ._folders import CONFIG, Source, is_shard, json_file, matches_file, refuse_lone_shard, some
from ._format import METADATA, Tensor, bits_of
from ._reading import MOVING, Data, Stored

# --- The target: one file, or a folder with shards, an index and the source's other files ---------

# diffusers puts these after "index" in the name of an index.
_VARIANT = re.compile(r"\.(b?fp?\d+|(non_)?ema)$")


class WrittenShard(NamedTuple):
    path: str  # A temporary path, since the final name depends on the number of shards.
    tensors: list[Tensor]


@dataclass
class Target:
    source: Source
    path: str  # The path as the caller gave it.
    temporary: str  # The hidden file or folder that will be renamed to `path`.
    is_folder: bool
    copied: Sequence[str] = ()  # The source's files that are copied as they are.

    @property
    def copied_bytes(self) -> int:
        return sum([os.path.getsize(self.source.folder.path_of(name)) for name in self.copied])

    def new_file(self) -> str:
        """Make an empty file for a shard, and return its path."""
        if not self.is_folder:
            return self.temporary
        return self._create(replace.hidden_name_beside(os.path.join(self.temporary, "shard")))

    def _create(self, path: str) -> str:
        """Make a file that is private until it gets the source's rights, if there is a source."""
        replace.create(path, 0o600 if self.source.shards else 0o666)
        return path

    def check_config(self, config: dict[str, Any] | None) -> None:
        if config is not None and not self.is_folder:
            raise ValueError(
                f"{self.path}: is one file, which has no place for the config that was changed; "
                "name a folder as the target"
            )

    def finish(
        self, shards: Sequence[WrittenShard], config: dict[str, Any] | None, advance: Advance
    ) -> None:
        """Name the shards, and add the other files. `config` is None if it is unchanged."""
        if not self.is_folder:
            return
        folder, stem, count = self.source.folder, self.source.stem, len(shards)
        numbered = [f"{stem}-{k:05d}-of-{count:05d}.safetensors" for k in range(1, count + 1)]
        names = numbered if count > 1 else [f"{stem}.safetensors"]
        weights = self.source.first_shard
        with errors_about(self.path):
            for name, shard in zip(names, shards):
                if weights:
                    replace.copy_rights(weights, shard.path)
                os.rename(shard.path, os.path.join(self.temporary, name))
            if count > 1:
                self._write(self._index_name, self._index(names, shards), like=weights)
            if config is not None:
                self._write(
                    CONFIG, config, folder.path_of(CONFIG) if CONFIG in folder.files else weights
                )
        folder.make_subfolders(self.temporary)
        for name in self.copied:
            if config is None or name != CONFIG:
                folder.copy_file(name, self.temporary, advance)

    @property
    def _index_name(self) -> str:
        stem = self.source.stem
        variant = found[0] if (found := _VARIANT.search(stem)) else ""
        usual = f"{stem.removesuffix(variant)}.safetensors.index{variant}.json"
        return self.source.index.name if self.source.index else usual

    def _index(self, names: Sequence[str], shards: Sequence[WrittenShard]) -> dict[str, Any]:
        old = self.source.index.content if self.source.index else {}
        totals = dict(old["metadata"]) if isinstance(old.get("metadata"), dict) else {}
        tensors = [tensor for shard in shards for tensor in shard.tensors]
        totals["total_size"] = sum([x.nbytes for x in tensors])
        if "total_parameters" in totals:
            totals["total_parameters"] = sum([prod(x.shape) for x in tensors])
        weight_map = {x.name: name for name, shard in zip(names, shards) for x in shard.tensors}
        return old | {"metadata": totals, "weight_map": dict(sorted(weight_map.items()))}

    def _write(self, name: str, content: dict[str, Any], like: str | None) -> None:
        path = self._create(os.path.join(self.temporary, name))
        Path(path).write_bytes(json_file(content))
        if like:
            replace.copy_rights(like, path)


@contextlib.contextmanager
def open_target(source: Source, path: str, leave: Sequence[str]) -> Iterator[Target]:
    """Check the target. What the block writes appears there when it ends, unless it fails."""
    if source.shards:
        _refuse_the_source(source, path)
    left_out = _left_out(source, leave)
    if is_shard(path) and not os.path.isdir(path):
        if not source.is_one_file:
            raise ValueError(f"{path}: is one file, but the source is not; name a folder")
        # It is no more open to others than the source is.
        mode = os.stat(source.path).st_mode & 0o666 | 0o600 if source.shards else 0o666
        with replace.replacing([path], model_mode=mode) as (temporary,):
            yield Target(source, path, temporary, is_folder=False)
        return
    if source.is_one_file and source.shards:
        refuse_lone_shard(source.path)
    copied = sorted({*source.folder.files} - {*source.own_files, *left_out})
    with replace.new_folder(path, None if source.is_one_file else source.folder.path) as temporary:
        if left_out:
            warnings.warn(
                f"{path}: other weights are left out, as they would not be converted and a loader "
                f"may prefer them: {some(left_out, most=50)}; to copy them, name them in leave=",
                stacklevel=6,  # This skips the generators and their context managers.
            )
        yield Target(source, path, temporary, is_folder=True, copied=copied)


def _refuse_the_source(source: Source, path: str) -> None:
    folder = source.folder
    if source.is_one_file:
        is_source = os.path.exists(path) and os.path.samefile(source.path, path)
    else:
        roots = map(os.path.realpath, [folder.path, *map(folder.path_of, folder.subfolders)])
        is_source = any(Path(os.path.realpath(path)).is_relative_to(root) for root in roots)
    if is_source:
        raise ValueError(f"{path}: is the source, or lies inside it; name a target elsewhere")


def _left_out(source: Source, leave: Sequence[str]) -> list[str]:
    """The other weights in the source's folder, which are not copied unless `leave` names them."""
    files = source.folder.files
    for glob in leave:
        if not any(matches_file(glob, name) for name in files):
            raise ValueError(f"leave={glob!r} matches none of the source's files: {some(files)}")
    unread = [x for x in source.own_files if is_shard(x) and x not in source.shards]
    return unread + [
        name
        for weights in source.other_sets
        if not any(matches_file(glob, name) for glob in leave for name in weights.files)
        for name in weights.files
    ]


# --- The shards -----------------------------------------------------------------------------------

_WIDEST_ITEM = 8
# The room for a header is 1.5 times the size of the source's largest header, plus this.
_SPARE_ROOM_BYTES = 64 << 10
# Unused header space stays as padding if it is under 1/256 of the data. Otherwise the shard is
# rewritten without it.
_WORTH_PADDING = 256
# A new shard starts well before a header could pass the limits on reading one.
_MOST_TENSORS, _MOST_NAME_BYTES = 120_000, 16 << 20


class _Spool:
    """An open file that tensors are added to."""

    def __init__(self, name: str, file: IO[bytes], start: int) -> None:
        self.data, self.nbytes = (
            Data(FileArray.dense(name, already_open(file), BYTE, (0,), start)),
            0,
        )

    def grow(self, nbytes: int) -> FileArray:
        """Reserve `nbytes` more at the end, and return them as an array to write to."""
        self.nbytes += nbytes
        return self.data.file.within(self.nbytes - nbytes, BYTE, (nbytes,))


class _NamedTensor(NamedTuple):
    name: str
    stored: Stored


class _OpenShard(contextlib.ExitStack):
    """A shard that is being written. Its files are closed on exit."""

    def __init__(self, name: str, path: str, room: int) -> None:
        super().__init__()
        self.name, self.path, self.room = name, path, room
        self.entries: list[_NamedTensor] = []
        self.nbytes = self.name_bytes = 0
        file = self.enter_context(open(path, "r+b", buffering=0))  # noqa: SIM115
        # There is a spool for each alignment of tensors.
        self._spools = {_WIDEST_ITEM: _Spool(name, file, room)}

    def spool(self, alignment: int) -> _Spool:
        if alignment not in self._spools:
            folder = os.path.dirname(self.path)
            file = self.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))  # noqa: SIM115
            self._spools[alignment] = _Spool(self.name, file, 0)
        return self._spools[alignment]

    def finish(self, metadata: dict[str, Any]) -> WrittenShard:
        spools = [self._spools[alignment] for alignment in sorted(self._spools, reverse=True)]
        starts, end = {}, 0
        for spool in spools:
            starts[spool.data], end = end, end + spool.nbytes
        tensors = []
        for name, stored in self.entries:
            start = starts[stored.data] + stored.offset
            tensors.append(Tensor(name, stored.dtype, stored.shape, start, start + stored.nbytes))
        content = _format.with_entries({METADATA: metadata} if metadata else {}, tensors)
        header = _format.header_bytes(content)

        with replace.removing([new := replace.hidden_name_beside(self.path)]):
            if is_padded := 0 <= self.room - len(header) <= end // _WORTH_PADDING:
                header = _format.header_bytes(content, least=self.room)
                self._fill(self.path, header, spools[1:], starts)
            else:  # Use a new file, since arrays that were read back still map this one.
                replace.create(new, os.stat(self.path).st_mode & 0o777)
                self._fill(new, header, spools, starts)
            reopen = functools.partial(open, self.path, "rb")
            with MOVING:
                self.close()
                if not is_padded:
                    os.replace(new, self.path)
                for data, start in starts.items():
                    data.move_to(
                        FileArray.dense(self.name, reopen, BYTE, (0,), len(header) + start)
                    )
        return WrittenShard(self.path, tensors)

    def _fill(
        self, path: str, header: bytes, spools: list[_Spool], starts: dict[Data, int]
    ) -> None:
        with open(path, "r+b", buffering=0) as file:
            whole = FileArray.dense(self.name, already_open(file), BYTE, (0,))
            whole.write_bytes(0, header)
            for spool in spools:
                size = (spool.nbytes,)
                place = whole.within(len(header) + starts[spool.data], BYTE, size)
                engine.copy(spool.data.file.within(0, BYTE, size), place, unwatched)


class ShardWriter(contextlib.ExitStack):
    """Takes each tensor as `begin`, any number of appends, and `end`."""

    _spool: _Spool  # The spool of the tensor that is being written.
    _offset: int

    def __init__(
        self,
        target: Target,
        metadata: dict[str, Any],
        source_header_bytes: int,
        most_bytes: int,
        advance: Advance,
    ) -> None:
        super().__init__()
        self._target, self._metadata, self._advance = target, metadata, advance
        room = min(source_header_bytes * 3 // 2 + _SPARE_ROOM_BYTES, _format.MOST_JSON_BYTES)
        self._room, self._most_bytes = round_up(room, _WIDEST_ITEM), most_bytes
        self._written: list[WrittenShard] = []
        self._shard = self._new_shard()
        self.callback(lambda: self._shard.close())

    def begin(self, dtype: str, nbytes: int, count: int = 1) -> None:
        """Start a tensor that is expected to consist of `count` arrays of `nbytes` each."""
        shard = self._shard
        is_full = (
            (shard.nbytes > 0 and shard.nbytes + nbytes * max(1, count) > self._most_bytes)
            or len(shard.entries) >= _MOST_TENSORS
            or shard.name_bytes >= _MOST_NAME_BYTES
        )
        if is_full and self._target.is_folder:
            self._finish_shard()
            self._shard = self._new_shard()
        with errors_about(self._target.path):
            is_aligned = nbytes % _WIDEST_ITEM == 0
            self._spool = self._shard.spool(
                _WIDEST_ITEM if is_aligned else max(1, bits_of(dtype) // 8)
            )
        self._offset = self._spool.nbytes

    def append(self, raw: memoryview) -> None:
        self._spool.grow(len(raw)).write_bytes(0, raw)
        self._advance(len(raw))

    def append_file(self, source: FileArray) -> None:
        engine.copy(source, self._spool.grow(source.nbytes), self._advance)

    def end(self, name: str, dtype: str, shape: Shape) -> Stored:
        stored = Stored(dtype, shape, self._spool.data, self._offset)
        self._shard.entries.append(_NamedTensor(name, stored))
        self._shard.nbytes += stored.nbytes
        self._shard.name_bytes += len(name.encode())
        return stored

    def finish(self) -> list[WrittenShard]:
        self._finish_shard()
        return self._written

    def _new_shard(self) -> _OpenShard:
        with errors_about(self._target.path):
            return _OpenShard(self._target.path, self._target.new_file(), self._room)

    def _finish_shard(self) -> None:
        with errors_about(self._target.path):
            self._written.append(self._shard.finish(self._metadata))
