"""Sets of weights. A folder may hold a model several times, in other formats or precisions.

A set is the safetensors files of one stem, with their index; or one file of another format.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._files.errors import errors_about
from .._files.handles import Handles
from ._folders import Folder
from ._format import read_json, shown

# diffusers puts a variant, such as fp16, after "index", and formerly before it.
_INDEX = re.compile(r"(.*)\.safetensors(\.\w+)?\.index(\.\w+)?\.json")
_SHARD_NUMBER = re.compile(r"(\.safetensors)?-\d+-of-\d+")
_OTHER_WEIGHTS = re.compile(
    r"(?<!training_args)\.(bin|pt|pth|ckpt|gguf|onnx|h5|msgpack|npz|ot|tflite)$"
)


class Index(NamedTuple):
    name: str  # in the folder, as are those of its shards
    content: dict[str, Any]
    shards: list[str]  # none, if they were not downloaded

    def with_growth(self, growth: Mapping[str, int]) -> bytes | None:
        """The index's text, once its totals have gained so much; or None, if it is still true."""
        totals = self.content.get("metadata")
        if not isinstance(totals, dict):
            return None
        changed = {}
        for total, gain in growth.items():
            if gain and total in totals:
                if not str(totals[total]).removesuffix(".0").isdecimal():
                    raise ValueError(
                        f"has {total}={shown(repr(totals[total]))}, which is no count; mend it"
                    )
                changed[total] = int(float(totals[total])) + gain
        return json_file(self.content | {"metadata": totals | changed}) if changed else None


@dataclass
class WeightSet:
    shards: list[str] = field(default_factory=list)  # its safetensors files
    indexes: list[Index] = field(default_factory=list)
    other: str | None = None  # or its one file of another format

    @property
    def files(self) -> list[str]:
        return [self.other] if self.other else [*self.shards, *[x.name for x in self.indexes]]

    @property
    def subfolder(self) -> str:
        return os.path.dirname(self.files[0])


def is_shard(name: str) -> bool:
    return name.lower().endswith(".safetensors") and not _is_sidecar(name)


def is_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(name)) and not _is_sidecar(name)


def _is_sidecar(name: str) -> bool:
    """Whether macOS made it, to hold another file's attributes."""
    return os.path.basename(name).startswith("._")


def stem_of(name: str) -> str:
    """What the names of a set's shards and index share, as "unet/model.fp16"."""
    if found := _INDEX.fullmatch(name):
        return "".join(found.groups(""))
    folder, own = os.path.split(name)
    return os.path.join(folder, _SHARD_NUMBER.sub("", os.path.splitext(own)[0]))


def find_sets(folder: Folder) -> list[WeightSet]:
    """Group a folder's weights. An index alone is of a variant that was not downloaded."""
    by_stem: dict[str, WeightSet] = defaultdict(WeightSet)
    shards, indexed_stems = {*filter(is_shard, folder.files)}, dict[str, str]()
    for name in filter(is_index, folder.files):
        index = _read_index(folder, name, shards)
        by_stem[stem_of(name)].indexes.append(index)
        indexed_stems |= dict.fromkeys(index.shards, stem_of(name))
    for name in sorted(shards):
        by_stem[indexed_stems.get(name) or stem_of(name)].shards.append(name)
    others = [x for x in folder.files if _OTHER_WEIGHTS.search(x.lower()) and not _is_sidecar(x)]
    found = [x for x in by_stem.values() if x.shards or any(y.shards for y in x.indexes)]
    return [*found, *[WeightSet(other=name) for name in others]]


def _read_index(folder: Folder, name: str, present: Collection[str]) -> Index:
    with Handles(1) as handles, errors_about(folder.path_of(name)):
        whole = handles.read_bytes(folder.path_of(name))
        content = read_json(whole, 0, whole.nbytes, "the index")
        if not isinstance(content.get("weight_map"), dict):
            raise ValueError("has no weight_map, so it is not an index of shards")
        named = sorted({*map(str, content["weight_map"].values())})
        shards = [os.path.normpath(os.path.join(os.path.dirname(name), x)) for x in named]
        missing = [x for x in shards if x not in present]
        if 0 < len(missing) < len(shards):
            raise ValueError(
                f"names the shard {shown(missing[0])}, which is missing; fetch the whole model"
            )
    return Index(name, content, [] if missing else shards)


def json_file(content: object) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
