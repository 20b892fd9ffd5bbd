"""`--tensors`: one operation on the chosen tensors of a file or a folder.

All is read and checked first, and only then are the files written.
"""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._files import headers, progress, replace, streams
from .._files.errors import errors_about
from .._files.handles import Handles
from .._files.npy import is_npy
from .._files.rights import copy_rights
from .._plan.ops import Op
from .._types import DType
from . import _choice, _sets
from ._conversion import Change, Conversion
from ._folders import Folder, as_flags, glob_for, some
from ._format import read_shard


@dataclass(frozen=True)
class CheckpointJob:
    name: str  # of the operation, for a profiler
    operation_for: Callable[[DType], Op]  # given a dtype as wide as a tensor's
    source: str
    target: str | None  # which a dry run may lack
    tensors: Sequence[str]  # globs, as is `leave`
    leave: Sequence[str]
    is_dry_run: bool


def refuse_checkpoint(path: str) -> None:
    """Refuse safetensors as the input of a command that chooses no tensors."""
    names = Folder.listing(path).files if os.path.isdir(path) else [path]
    if any(map(_sets.is_shard, names)):
        raise ValueError(
            f"{path}: holds safetensors; choose those to convert with --tensors GLOB, "
            "or read a file as raw bytes with --offset BYTES"
        )


def run(job: CheckpointJob, when_done: Callable[[], object]) -> Iterator[str]:
    """Do the job, and yield the lines of its report. A dry run lists before it refuses."""
    if is_folder := os.path.isdir(job.source):
        folder = Folder.listing(job.source)
    else:
        folder = Folder(os.path.dirname(job.source), [os.path.basename(job.source)], [])
    with Handles(len(folder.files)) as handles:
        model = _Model(job, folder, is_folder, handles)
        if job.is_dry_run:
            yield from model.list_changes()
            yield from [f"Would leave out {name}" for name in model.left_out]
        model.check()
        if not job.is_dry_run:
            model.write(when_done)
            yield from [
                f"Left out {name}, as no tensor in its set changes" for name in model.left_out
            ]
    moved = sum(map(len, model.choice.chosen.values()))
    total = sum([len(shard.tensors) for shard in model.shards.values()])
    yield f"{'Would move' if job.is_dry_run else 'Moved'} {moved} of {total} tensors."


class _Model:
    """A job's source, with what is to become of each file. A lone file is a folder of one."""

    def __init__(
        self, job: CheckpointJob, folder: Folder, is_folder: bool, handles: Handles
    ) -> None:
        self.job, self.folder, self.is_folder, self.handles = job, folder, is_folder, handles
        self.versions = replace.versions_of(map(folder.path_of, folder.files))
        self.sets = sets = _sets.find_sets(folder) if is_folder else [_sets.WeightSet(folder.files)]
        self.shards = {
            name: read_shard(handles.read_bytes(folder.path_of(name)))
            for weights in sets
            for name in weights.shards
        }
        with errors_about(job.source):
            if not self.shards:
                raise ValueError("holds no .safetensors file")
            self.choice = _choice.choose(self.shards, folder.files, sets, job.tensors, job.leave)
        self.left_out = [x for y in _choice.unchanged_sets(sets, self.choice) for x in y.files]

        change_of = functools.cache(functools.partial(Change, functools.cache(job.operation_for)))
        self.conversions = {
            name: Conversion(self.shards[name], chosen, change_of)
            for name, chosen in self.choice.chosen.items()
        }
        if not (is_folder or self.conversions):  # all is left, but the output is still wanted
            self.conversions = {x: Conversion(y, (), change_of) for x, y in self.shards.items()}
        self.indexes: dict[str, bytes] = {}  # the new text of those that change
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
        source, target = self.job.source, self.job.target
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
        with errors_about(self.job.source):
            only_transposed = all(change.is_pure_transpose for change in changes)
            _choice.check_siblings(self.shards, self.choice, only_transposed)
        target = self.job.target
        if target and not self.is_folder:
            _check_file_name(target)
            if self._is_in_place:
                _sets.refuse_lone_shard(self.job.source)
            if not self.job.is_dry_run or os.path.isdir(os.path.dirname(target) or os.curdir):
                replace.targets([target], through_links=False)
        elif self._is_in_place:
            self._check_in_place()
        elif target:
            replace.check_new_folder(target)

    def _check_whole(self) -> None:
        """Refuse a set of weights that changes, if it is only a part of a model."""
        for name in self.choice.chosen:
            self.shards[name].refuse_if_of_one_rank()
        for weights in self.sets if self.is_folder else ():
            if self.choice.chosen.keys() & weights.shards:
                weights.check_numbers(self.job.source)
                for index in weights.indexes:
                    held = {x.name for name in index.shards for x in self.shards[name].tensors}
                    index.check_holds(self.folder.path_of(index.name), held)

    def _check_in_place(self) -> None:
        source = self.job.source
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
        target, folder = self.job.target, self.folder
        assert target is not None
        if self.is_folder and not self._is_in_place:
            self._write_copy(target, when_done)
            return
        paths = [*map(folder.path_of, self._changed)] if self.is_folder else [target]
        # A new file is no more open to others than its source.
        mode = os.stat(self.job.source).st_mode & 0o666 | 0o600
        with (
            replace.replacing(paths, when_done, self.versions, mode) as temporaries,
            self.handles,  # closed first, since Windows will not replace an open file
            progress.working(self.job.name, self._changed_bytes) as advance,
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
            progress.working(self.job.name, total) as advance,
        ):
            folder.make_subfolders(copy)
            for name in self._changed:
                shown, new = os.path.join(target, name), os.path.join(copy, name)
                with errors_about(shown):
                    replace.create(new)
                self._write_changed(name, shown, new, advance)
                copy_rights(folder.path_of(name), new)
            for name in copied:
                folder.copy_file(name, copy, advance)

    @property
    def _changed_bytes(self) -> int:
        return sum([x.nbytes for x in self.conversions.values()])

    def _write_changed(self, name: str, shown: str, path: str, advance: progress.Advance) -> None:
        with Handles(1) as handles:
            if conversion := self.conversions.get(name):
                conversion.write(handles.write_bytes(shown, path, conversion.nbytes), advance)
            else:
                text = self.indexes[name]
                handles.write_bytes(shown, path, len(text)).write_bytes(0, text)


def _check_file_name(path: str) -> None:
    is_other_format = is_npy(path) or (headers.container_by_name(path) and not _sets.is_shard(path))
    if is_other_format or streams.is_output_stream(path):
        raise ValueError(f"{path}: cannot take the output of --tensors; name a .safetensors file")
