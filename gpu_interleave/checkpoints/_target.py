"""Where an edit goes: one file, or a folder with shards, an index and the source's other files."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from .._files import hidden, replace
from .._files.errors import errors_about
from .._files.progress import Advance
from .._files.rights import copy_rights
from ._folders import matches_file, some
from ._format import Tensor
from ._sets import is_shard, json_file, refuse_lone_shard
from ._source import CONFIG, Source

# diffusers puts these after "index" in the name of an index.
_VARIANT = re.compile(r"\.(b?fp?\d+|(non_)?ema)$")


class WrittenShard(NamedTuple):
    path: str  # until the number of shards is known
    tensors: list[Tensor]


@dataclass
class Target:
    source: Source
    path: str  # as it was given
    temporary: str  # the file or the folder that will take its place
    is_folder: bool
    copied: Sequence[str] = ()  # of the source's files

    @property
    def copied_bytes(self) -> int:
        return sum([os.path.getsize(self.source.folder.path_of(name)) for name in self.copied])

    def new_file(self) -> str:
        """Make an empty file for a shard, and return its path."""
        if not self.is_folder:
            return self.temporary
        return self._create(hidden.name_beside(os.path.join(self.temporary, "shard")))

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
                    copy_rights(weights, shard.path)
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
            copy_rights(like, path)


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
                stacklevel=6,  # past the generators and their context managers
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
    """The files of weights beside the source's that are not copied."""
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
