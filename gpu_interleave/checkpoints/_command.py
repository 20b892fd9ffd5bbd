"""The `--tensors` command, which applies one operation to chosen tensors of a file or a folder.

Every header is read and checked before any file is written.
"""

import functools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._common.layouts import Layout, address_of, opaque_dtype
from .._common.types import DType, Shape
from .._cpu import executor
from .._files import engine, replace, streams
from .._files.arrays import BYTE, FileArray, Handles
from .._files.formats import container_by_name, is_npy
from .._files.reporting import Advance, errors_about, showing_progress
from .._moves import schedules
from .._moves.ops import Op
from . import _choice, _format
from ._folders import (
    Folder,
    WeightSet,
    as_flags,
    find_sets,
    glob_for,
    is_shard,
    refuse_lone_shard,
    some,
)
from ._format import Shard, Tensor, bits_of, read_shard, shown

# --- Converting one shard -------------------------------------------------------------------------


class Change:
    """What an operation does to the tensors of one dtype and shape."""

    def __init__(self, operation_for: Callable[[DType], Op], dtype: str, elements: Shape) -> None:
        bits = bits_of(dtype)
        itemsize, shape, in_item = max(1, bits // 8), elements, 1
        self.op = operation_for(opaque_dtype(itemsize))
        if bits % 8:
            if not (self.op.element_bits == bits == 4 and shape[-1] % 2 == 0):
                raise ValueError(
                    f"is {shown(dtype)} of shape {shape}, whose elements are not whole bytes; "
                    "only repack --bits 4 takes F4, in rows of even length, and nothing takes F6"
                )
            shape, in_item = (*shape[:-1], shape[-1] // 2), 2
        (new_shape,) = self.op.shapes([shape])
        # The layouts count items, which are whole bytes.
        self.old = Layout.dense(shape, itemsize)
        if self.op.gives_bytes:
            dtype, itemsize, in_item = "U8", 1, 1
        self.new = Layout.dense(new_shape, itemsize)
        # The header's dtype and shape count elements, which may be nibbles.
        self.new_dtype = dtype
        self.new_elements = new_shape and (*new_shape[:-1], new_shape[-1] * in_item)

    @property
    def is_pure_transpose(self) -> bool:
        return self.op.is_pure_transpose(len(self.old.shape))

    @cached_property
    def schedule(self) -> schedules.Schedule:
        """The schedule for a tensor that has been read into memory."""
        return schedules.schedule_new(self.op, [self.old])


class _OldAndNew(NamedTuple):
    old: Tensor
    new: Tensor
    change: Change | None


def _lay_out(tensors: Sequence[Tensor], changes: Mapping[str, Change]) -> list[_OldAndNew]:
    """Place the new tensors end to end, in this order."""
    pairs, end = [], 0
    for old in tensors:
        dtype, shape, size = old.dtype, old.shape, old.nbytes
        if change := changes.get(old.name):
            dtype, shape, size = change.new_dtype, change.new_elements, change.new.nbytes
        pairs.append(_OldAndNew(old, Tensor(old.name, dtype, shape, end, end + size), change))
        end += size
    return pairs


def _is_aligned(tensor: Tensor) -> bool:
    return tensor.start % max(1, bits_of(tensor.dtype) // 8) == 0


class Conversion:
    """The conversion of one shard. It is checked when it is made, and written later."""

    def __init__(
        self, shard: Shard, chosen: Collection[str], change_of: Callable[[str, Shape], Change]
    ) -> None:
        self.shard, changes = shard, dict[str, Change]()
        with errors_about(shard.whole.name):
            for name, dtype, shape, _, _ in shard.tensors:
                if name in chosen:
                    try:
                        changes[name] = change_of(dtype, shape)
                    except ValueError as error:
                        raise ValueError(f"{shown(name)}: {error}") from None
            self.pairs = _lay_out(shard.tensors, changes)
            # A new size may misalign the tensors after it. Storing the widest items first always
            # keeps them aligned.
            if any(_is_aligned(old) and not _is_aligned(new) for old, new, _ in self.pairs):
                widest_first = sorted(self.pairs, key=lambda pair: -bits_of(pair.new.dtype))
                self.pairs = _lay_out([pair.old for pair in widest_first], changes)
            self._header = self._new_header()
        self.nbytes = len(self._header) + sum([pair.new.nbytes for pair in self.pairs])

    def _new_header(self) -> bytes:
        if moved := [new for old, new, _ in self.pairs if new != old]:
            return _format.header_bytes(_format.with_entries(self.shard.header, moved))
        return bytes(self.shard.whole.read_bytes(0, self.shard.data_start))

    def growth(self) -> dict[str, int]:
        """How much this conversion adds to each of the totals in an index."""
        return {
            "total_size": sum([new.nbytes - old.nbytes for old, new, _ in self.pairs]),
            "total_parameters": sum([prod(y.shape) - prod(x.shape) for x, y, _ in self.pairs]),
        }

    def write(self, target: FileArray, advance: Advance) -> None:
        """Write the converted shard to `target`, which must start as `nbytes` zeros."""
        target.write_bytes(0, self._header)
        advance(len(self._header))
        for pairs in self._neighbours():
            first, last = pairs[0], pairs[-1]
            old, new = (
                whole.within(data_start + head.start, BYTE, (tail.end - head.start,))
                for whole, data_start, head, tail in (
                    (self.shard.whole, self.shard.data_start, first.old, last.old),
                    (target, len(self._header), first.new, last.new),
                )
            )
            if len(pairs) > 1:
                _convert_in_memory(pairs, old, new)
                advance(new.nbytes)
            elif change := first.change:
                inputs, outputs = [_as_items(old, change.old)], [_as_items(new, change.new)]
                engine.run(change.op, inputs, outputs, advance)
            else:
                engine.copy(old, new, advance)

    def _neighbours(self) -> Iterator[list[_OldAndNew]]:
        """Group adjacent small tensors, so that each group takes one read and one write."""
        pairs, size = list[_OldAndNew](), 0
        for pair in self.pairs:
            own_size = max(pair.old.nbytes, pair.new.nbytes)
            if pairs and (
                size + own_size > engine.COPY_BYTES or pair.old.start != pairs[-1].old.end
            ):
                yield pairs
                pairs, size = [], 0
            pairs.append(pair)
            size += own_size
        if pairs:
            yield pairs


def _as_items(x: FileArray, layout: Layout) -> FileArray:
    return x.within(0, opaque_dtype(layout.itemsize), layout.shape)


def _convert_in_memory(pairs: list[_OldAndNew], source: FileArray, target: FileArray) -> None:
    before, after = source.read(), np.empty(target.nbytes, BYTE)
    old_base, new_base = pairs[0].old.start, pairs[0].new.start
    placed = []
    for old, new, change in pairs:
        read_at, write_at = old.start - old_base, new.start - new_base
        if change:
            addresses = [address_of(before) + read_at, address_of(after) + write_at]
            placed.append((change.schedule, addresses))
        else:
            after[write_at : new.end - new_base] = before[read_at : old.end - old_base]
    executor.bind([placed])()
    target.write_bytes(0, after.data)


# --- The command ----------------------------------------------------------------------------------


@dataclass(frozen=True)
class CheckpointCommand:
    name: str  # The operation's name, for a profiler.
    operation_for: Callable[[DType], Op]  # It takes a dtype as wide as a tensor's items.
    source: str
    target: str | None  # A dry run needs no target.
    tensors: Sequence[str]  # These are globs, and so are those in `leave`.
    leave: Sequence[str]
    is_dry_run: bool


def refuse_checkpoint(path: str) -> None:
    """Refuse safetensors as the input of a command that chooses no tensors."""
    names = Folder.listing(path).files if os.path.isdir(path) else [path]
    if any(map(is_shard, names)):
        raise ValueError(
            f"{path}: holds safetensors; choose those to convert with --tensors GLOB, "
            "or read a file as raw bytes with --offset BYTES"
        )


def run(command: CheckpointCommand, when_done: Callable[[], object]) -> Iterator[str]:
    """Run the command, and yield its report's lines. A dry run lists changes before any error."""
    if is_folder := os.path.isdir(command.source):
        folder = Folder.listing(command.source)
    else:
        folder = Folder(os.path.dirname(command.source), [os.path.basename(command.source)], [])
    with Handles(len(folder.files)) as handles:
        model = _SourceModel(command, folder, is_folder, handles)
        if command.is_dry_run:
            yield from model.list_changes()
            yield from [f"Would leave out {name}" for name in model.left_out]
        model.check()
        if not command.is_dry_run:
            model.write(when_done)
            yield from [
                f"Left out {name}, as no tensor in its set changes" for name in model.left_out
            ]
    moved = sum(map(len, model.choice.chosen.values()))
    total = sum([len(shard.tensors) for shard in model.shards.values()])
    yield f"{'Would move' if command.is_dry_run else 'Moved'} {moved} of {total} tensors."


class _SourceModel:
    """A command's source, and what will happen to each file. A single file counts as a folder."""

    def __init__(
        self, command: CheckpointCommand, folder: Folder, is_folder: bool, handles: Handles
    ) -> None:
        self.command, self.folder, self.is_folder, self.handles = (
            command,
            folder,
            is_folder,
            handles,
        )
        self.versions = replace.versions_of(map(folder.path_of, folder.files))
        self.sets = sets = find_sets(folder) if is_folder else [WeightSet(folder.files)]
        self.shards = {
            name: read_shard(handles.read_bytes(folder.path_of(name)))
            for weights in sets
            for name in weights.shards
        }
        with errors_about(command.source):
            if not self.shards:
                raise ValueError("holds no .safetensors file")
            self.choice = _choice.choose(
                self.shards, folder.files, sets, command.tensors, command.leave
            )
        self.left_out = [x for y in _choice.unchanged_sets(sets, self.choice) for x in y.files]

        change_of = functools.cache(
            functools.partial(Change, functools.cache(command.operation_for))
        )
        self.conversions = {
            name: Conversion(self.shards[name], chosen, change_of)
            for name, chosen in self.choice.chosen.items()
        }
        if not (is_folder or self.conversions):  # Nothing changes, but the output is still wanted.
            self.conversions = {x: Conversion(y, (), change_of) for x, y in self.shards.items()}
        self.indexes: dict[str, bytes] = {}  # The new text of each index that changes.
        for index in [x for weights in sets for x in weights.indexes]:
            growth: Counter[str] = Counter()
            for name in self.conversions.keys() & index.shards:
                growth.update(self.conversions[name].growth())
            with errors_about(folder.path_of(index.name)):
                if text := index.with_growth(growth):
                    self.indexes[index.name] = text

    @property
    def _changed(self) -> list[str]:
        return [*self.conversions, *self.indexes]

    @property
    def _is_in_place(self) -> bool:
        source, target = self.command.source, self.command.target
        return bool(target and os.path.exists(target) and os.path.samefile(source, target))

    def list_changes(self) -> Iterator[str]:
        for conversion in self.conversions.values():
            for old, new, change in conversion.pairs:
                dtype = f"{new.dtype} " if new.dtype != old.dtype else ""
                if change:
                    yield f"{old.name}: {old.dtype} {[*old.shape]} -> {dtype}{[*new.shape]}"

    def check(self) -> None:
        """Refuse what would give a wrong model, or write where nothing should be written."""
        self._check_whole()
        changes = {x.change for y in self.conversions.values() for x in y.pairs if x.change}
        with errors_about(self.command.source):
            only_transposed = all(change.is_pure_transpose for change in changes)
            _choice.check_siblings(self.shards, self.choice, only_transposed)
        target = self.command.target
        if target and not self.is_folder:
            _check_file_name(target)
            if self._is_in_place:
                refuse_lone_shard(self.command.source)
            if not self.command.is_dry_run or os.path.isdir(os.path.dirname(target) or os.curdir):
                replace.targets([target], through_links=False)
        elif self._is_in_place:
            self._check_in_place()
        elif target:
            replace.check_new_folder(target)

    def _check_whole(self) -> None:
        """Refuse to convert a set of weights that is only part of a model."""
        for name in self.choice.chosen:
            self.shards[name].refuse_if_of_one_rank()
        for weights in self.sets if self.is_folder else ():
            if self.choice.chosen.keys() & weights.shards:
                weights.check_numbers(self.command.source)
                for index in weights.indexes:
                    held = {x.name for name in index.shards for x in self.shards[name].tensors}
                    index.check_holds(self.folder.path_of(index.name), held)

    def _check_in_place(self) -> None:
        source = self.command.source
        paths = [*map(self.folder.path_of, self._changed)]
        for path, place in zip(paths, replace.targets(paths, through_links=False)):
            if not Path(place).is_relative_to(os.path.realpath(source)):
                raise ValueError(
                    f"{path}: lies outside {source}, through a link, and may be another model's; "
                    "write to a new folder, or name it with --leave"
                )
        if self.left_out:
            flags = as_flags("--leave", map(glob_for, self.left_out))
            raise ValueError(
                f"{source}: holds weights that would not be converted, which a loader may prefer: "
                f"{some(self.left_out)}; remove them, write to a new folder, or add {flags}"
            )

    def write(self, when_done: Callable[[], object]) -> None:
        target, folder = self.command.target, self.folder
        assert target is not None
        if self.is_folder and not self._is_in_place:
            self._write_copy(target, when_done)
            return
        paths = [*map(folder.path_of, self._changed)] if self.is_folder else [target]
        # A new file is no more open to others than its source.
        mode = os.stat(self.command.source).st_mode & 0o666 | 0o600
        with (
            replace.replacing(paths, when_done, self.versions, mode) as temporaries,
            self.handles,  # The files are closed first, since Windows cannot replace an open file.
            showing_progress(self.command.name, self._changed_bytes) as advance,
        ):
            for name, path, temporary in zip(self._changed, paths, temporaries):
                self._write_changed(name, path, temporary, advance)

    def _write_copy(self, target: str, when_done: Callable[[], object]) -> None:
        folder = self.folder
        copied = sorted({*folder.files} - {*self._changed, *self.left_out})
        total = self._changed_bytes
        for path in map(folder.path_of, copied):
            with errors_about(path):
                total += os.path.getsize(path)
        with (
            replace.new_folder(target, folder.path, when_done) as copy,
            showing_progress(self.command.name, total) as advance,
        ):
            folder.make_subfolders(copy)
            for name in self._changed:
                shown, new = os.path.join(target, name), os.path.join(copy, name)
                with errors_about(shown):
                    replace.create(new)
                self._write_changed(name, shown, new, advance)
                replace.copy_rights(folder.path_of(name), new)
            for name in copied:
                folder.copy_file(name, copy, advance)

    @property
    def _changed_bytes(self) -> int:
        return sum([x.nbytes for x in self.conversions.values()])

    def _write_changed(self, name: str, shown: str, path: str, advance: Advance) -> None:
        with Handles(1) as handles:
            if conversion := self.conversions.get(name):
                conversion.write(handles.write_bytes(shown, path, conversion.nbytes), advance)
            else:
                text = self.indexes[name]
                handles.write_bytes(shown, path, len(text)).write_bytes(0, text)


def _check_file_name(path: str) -> None:
    is_other_format = is_npy(path) or (container_by_name(path) and not is_shard(path))
    if is_other_format or streams.is_output_stream(path):
        raise ValueError(f"{path}: cannot take the output of --tensors; name a .safetensors file")
