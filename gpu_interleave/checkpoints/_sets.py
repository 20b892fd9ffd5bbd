"""Sets of weights. A folder may hold a model several times, in other formats or precisions.

A set is the files of one stem and one format, with their index.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._files.errors import errors_about
from .._files.handles import Handles
from ._folders import Folder
from ._format import read_json, shown

# diffusers puts a variant, such as fp16, after "index", and formerly before it.
_INDEX = re.compile(r"(.*)\.safetensors(\.\w+)?\.index(\.\w+)?\.json")
_SHARD_NUMBER = re.compile(r"(\.safetensors)?-\d+-of-(?P<count>\d+)")
# Weights in another format, with the files that belong to them: shards, an index, external data.
_OTHER_FORMAT = re.compile(
    r"(?P<stem>.*?)(-\d+-of-\d+)?\.(?P<format>bin|pt|pth|npz|ckpt|gguf|onnx|h5|msgpack|ot|tflite)"
    r"([._]data[\w-]*|\.index|\.meta|(\.\w+)?\.index(\.\w+)?\.json)?",
    re.IGNORECASE,
)
# These formats also hold other things, such as mel_filters.npz. A file of one counts as weights if
# its name says so, or if it is large.
_GENERAL_FORMATS = "bin", "pt", "pth", "npz"
_NAME_OF_WEIGHTS = re.compile(
    r"(?!tokenizer).*(model|weight|consolidated|checkpoint|adapter|lora|optimizer)", re.IGNORECASE
)
_LARGE_BYTES = 32 << 20


class Index(NamedTuple):
    name: str  # in the folder, as are those of its shards
    content: dict[str, Any]
    shards: list[str]  # none, if they were not downloaded

    def check_holds(self, path: str, held: Collection[str]) -> None:
        """Refuse an index that names a tensor which is not among those that its shards hold."""
        for name in self.content["weight_map"].keys() - held if self.shards else ():
            raise ValueError(
                f"{path}: names the tensor {shown(name)}, which no shard holds; fetch the model "
                "again, or mend the index"
            )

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
    others: list[str] = field(default_factory=list)  # or its files of another format

    @property
    def files(self) -> list[str]:
        return self.others or [*self.shards, *[x.name for x in self.indexes]]

    @property
    def subfolder(self) -> str:
        return os.path.dirname(self.files[0])

    def check_numbers(self, path: str) -> None:
        """Refuse shards with no index, if their names say that some are missing."""
        counts = [*map(shard_count, self.shards)]
        if not any(x.shards for x in self.indexes) and len(counts) < max(counts, default=0):
            raise ValueError(
                f"{path}: has only {len(counts)} of {max(counts)} shards; fetch the whole model"
            )


def shard_count(name: str) -> int:
    """The number of shards in a file's set, by its name: 2 for "model-00001-of-00002"."""
    found = _SHARD_NUMBER.search(os.path.basename(name))
    return int(found["count"]) if found else 1


def refuse_lone_shard(path: str) -> None:
    """Refuse one shard of several, where the result would pass for a whole model."""
    if (count := shard_count(path)) > 1:
        raise ValueError(
            f"{path}: is only one of {count} shards, so the model would be only partly converted; "
            "name its folder, or write to a new file"
        )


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
    found = [x for x in by_stem.values() if x.shards or any(y.shards for y in x.indexes)]
    return [*found, *_sets_in_other_formats(folder)]


def _sets_in_other_formats(folder: Folder) -> Iterator[WeightSet]:
    grouped: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in folder.files:
        if (found := _OTHER_FORMAT.fullmatch(name)) and not _is_sidecar(name):
            grouped[found["stem"], found["format"].lower()].append(name)
    for (stem, suffix), names in grouped.items():
        paths = filter(os.path.exists, map(folder.path_of, names))
        if (
            suffix not in _GENERAL_FORMATS
            or _NAME_OF_WEIGHTS.match(os.path.basename(stem))
            or sum(map(os.path.getsize, paths)) >= _LARGE_BYTES
        ):
            yield WeightSet(others=names)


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
