"""Writing shards a tensor at a time, with no plan of what is to come.

A header comes first in its file, but is known last. So room is left for it, and filled up with
spaces. A tensor must start at a multiple of its item size, and the format allows no gaps. So one
whose size is no multiple of 8 waits in a file of its own, and follows the others, widest first:

    | header    | sizes that 8 divides | the rest, of 4 bytes an item | of 2 | of 1 |
"""

import contextlib
import functools
import os
import tempfile
from typing import IO, Any, NamedTuple

from .._files import engine, hidden, replace
from .._files.arrays import BYTE, FileArray, already_open
from .._files.errors import errors_about
from .._files.progress import Advance, unwatched
from .._integers import round_up
from .._types import Shape
from . import _format
from ._format import METADATA, Tensor, bits_of
from ._stored import MOVING, Data, Stored
from ._target import Target, WrittenShard

_WIDEST_ITEM = 8
# The room for a header is so much more than the source's largest takes.
_SPARE_ROOM_BYTES = 64 << 10
# Unused room for the header stays as padding if the data is this many times as large. Otherwise the
# shard is written again without it.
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
        """Return the place of so many more bytes."""
        self.nbytes += nbytes
        return self.data.file.within(self.nbytes - nbytes, BYTE, (nbytes,))


class _Entry(NamedTuple):
    name: str
    stored: Stored


class _Shard(contextlib.ExitStack):
    """One that is being written. Its end closes its files."""

    def __init__(self, name: str, path: str, room: int) -> None:
        super().__init__()
        self.name, self.path, self.room = name, path, room
        self.entries: list[_Entry] = []
        self.nbytes = self.name_bytes = 0
        file = self.enter_context(open(path, "r+b", buffering=0))  # noqa: SIM115
        self._spools = {_WIDEST_ITEM: _Spool(name, file, room)}  # by their tensors' alignment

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

        with hidden.removing([new := hidden.name_beside(self.path)]):
            if is_padded := 0 <= self.room - len(header) <= end // _WORTH_PADDING:
                header = _format.header_bytes(content, least=self.room)
                self._fill(self.path, header, spools[1:], starts)
            else:  # into a new file, since arrays that were read back lie over this one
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

    _spool: _Spool  # of the tensor that has begun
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
        """Start a tensor of about `count` arrays, of so many bytes each."""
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
        self._shard.entries.append(_Entry(name, stored))
        self._shard.nbytes += stored.nbytes
        self._shard.name_bytes += len(name.encode())
        return stored

    def finish(self) -> list[WrittenShard]:
        self._finish_shard()
        return self._written

    def _new_shard(self) -> _Shard:
        with errors_about(self._target.path):
            return _Shard(self._target.path, self._target.new_file(), self._room)

    def _finish_shard(self) -> None:
        with errors_about(self._target.path):
            self._written.append(self._shard.finish(self._metadata))
