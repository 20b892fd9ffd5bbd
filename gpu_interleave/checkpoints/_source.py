"""What a path that is given as a model means."""

import os
from dataclasses import dataclass

from .._files.handles import Handles
from ._folders import Folder, some
from ._format import TORCH_FILE_CURE, read_shard
from ._sets import Index, WeightSet, find_sets, is_index, stem_of

CONFIG = "config.json"


@dataclass(frozen=True)
class Source:
    path: str  # as it was given
    folder: Folder  # for a lone file, only that and its config
    shards: list[str]  # to be read, by their names in the folder
    index: Index | None  # that names those
    own_files: list[str]  # of the same set of weights, read or not
    other_sets: list[WeightSet]  # beside that one
    is_one_file: bool = False

    @classmethod
    def find(cls, path: str) -> "Source":
        parent, name = os.path.dirname(path) or os.curdir, os.path.basename(path)
        if not (os.path.isdir(path) or is_index(name)):
            config = [CONFIG] if os.path.isfile(os.path.join(parent, CONFIG)) else []
            return cls(path, Folder(parent, config, []), [name], None, [name], [], is_one_file=True)
        os.stat(path)
        folder = Folder.listing(path if os.path.isdir(path) else parent)
        sets = find_sets(folder)
        beside = [x for x in sets if not x.subfolder]
        if os.path.isdir(path):
            own = _default_set(folder, sets)
            lone = [x for x in own.shards if stem_of(x) == os.path.splitext(x)[0] == "model"]
            index = None if lone else next((x for x in own.indexes if x.shards), None)
        else:
            named = [(x, y) for x in beside for y in x.indexes if y.name == name and y.shards]
            if not named:
                raise ValueError(f"{path}: names no shard that is there; fetch the whole model")
            (own, index), lone = named[0], []
        if not lone:
            own.check_numbers(path)
        shards = lone or (index.shards if index else own.shards)
        return cls(path, folder, shards, index, own.files, [x for x in beside if x is not own])

    @classmethod
    def empty(cls, name: str) -> "Source":
        """The source of a model that is made from nothing. Messages call it `name`."""
        return cls(name, Folder(os.curdir, [], []), [], None, [], [], is_one_file=True)

    @property
    def first_shard(self) -> str | None:
        """The path of the file whose rights new shards get. An empty source has none."""
        return self.folder.path_of(self.shards[0]) if self.shards else None

    @property
    def stem(self) -> str:
        if not self.shards:
            return "model"
        return stem_of(self.index.name if self.index else self.shards[0])


def _default_set(folder: Folder, sets: list[WeightSet]) -> WeightSet:
    path = folder.path
    candidates = [x for x in sets if not (x.subfolder or x.others)]
    named_model = [x for x in candidates if "model" in map(stem_of, x.files)]
    if len(found := named_model or candidates) == 1:
        return found[0]
    listed = some([(x.indexes[0].name if x.indexes else x.files[0]) for x in sets], most=50)
    if found:
        with Handles(1) as handles:  # each rank's file has a stem of its own
            read_shard(
                handles.read_bytes(folder.path_of(found[0].shards[0]))
            ).refuse_if_of_one_rank()
        raise ValueError(f"{path}: holds several sets of weights; name one of {listed}")
    others = f"; it has {listed}" if sets else ""
    if any(name.endswith((".bin", ".pt", ".pth")) for x in sets for name in x.others):
        others += f"; {TORCH_FILE_CURE}"
    raise ValueError(f"{path}: holds no .safetensors file of its own{others}")
