"""A model's folder: listing it, finding its sets of weights, and choosing the set to read."""

import glob
import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .._files import engine, replace
from .._files.arrays import Handles
from .._files.reporting import Advance, errors_about
from ._format import MOST_CHARACTERS_SHOWN, TORCH_FILE_CURE, read_json, read_shard, shown


class Folder(NamedTuple):
    """What a folder holds, at any depth. Names are paths from the folder on, and are sorted."""

    path: str
    files: list[str]
    subfolders: list[str]

    @classmethod
    def listing(cls, path: str) -> "Folder":
        """List a folder, following links. Hidden folders are left out, as is a file named .git."""
        entries = sorted(_walk(path, "", above=()))
        files, subfolders = ([x for x, kind in entries if kind == k] for k in (False, True))
        return cls(path, files, subfolders)

    def path_of(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.path, name))

    def make_subfolders(self, copy: str) -> None:
        """Create this folder's subfolders in the folder `copy`, with the same permissions."""
        for name in self.subfolders:
            with errors_about(name):
                os.mkdir(os.path.join(copy, name), 0o700)
                replace.copy_folder_rights(self.path_of(name), os.path.join(copy, name))

    def copy_file(self, name: str, copy: str, advance: Advance) -> None:
        """Copy one file into a copy of this folder, with the same rights."""
        new = os.path.join(copy, name)
        with Handles(2) as handles:
            source = handles.read_bytes(self.path_of(name))
            with errors_about(name):
                replace.create(new)
                engine.copy(source, handles.write_bytes(name, new, source.nbytes), advance)
                replace.copy_rights(source.name, new)


def _walk(root: str, within: str, above: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """Yield each name, and whether it is a folder.

    `above` has the parents' real paths, to find loops.
    """
    path = os.path.join(root, within)
    with errors_about(os.path.normpath(path)):
        real = os.path.realpath(path)
        if any(os.path.commonpath([real, passed]) == real for passed in above):
            raise ValueError(f"is a link back to {real}, which makes a loop; remove the link")
        entries = list(os.scandir(path))
    for entry in entries:
        name = os.path.join(within, entry.name)
        with errors_about(entry.path):
            is_folder = entry.is_dir()
        if replace.is_old_output(entry.name):
            raise ValueError(
                f"{os.path.normpath(entry.path)}: is an old file from a run that was killed with "
                "only some files converted; put it back, or remove it if all were"
            )
        is_hidden = entry.name.startswith(".") if is_folder else entry.name == ".git"
        if not (is_hidden or replace.is_leftover(entry.name)):
            yield name, is_folder
            yield from _walk(root, name, (*above, real)) if is_folder else ()


def matches_file(pattern: str, name: str) -> bool:
    """Whether a glob names a file, by its path in the folder or by its own name."""
    return any(fnmatchcase(x, pattern.removeprefix("./")) for x in (name, os.path.basename(name)))


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + more


def glob_for(name: str) -> str:
    """A glob that matches `name`, and is short and printable enough to show."""
    escaped = glob.escape(name[:MOST_CHARACTERS_SHOWN]) + "*" * (len(name) > MOST_CHARACTERS_SHOWN)
    return "".join([x if x.isprintable() else "?" for x in escaped])


def as_flags(flag: str, globs: Iterable[str]) -> str:
    """Write `flag` with each glob, ready to paste. One that starts with "-" is attached by "="."""
    return " ".join([flag + ("=" if x.startswith("-") else " ") + shlex.quote(x) for x in globs])


# --- Sets of weights ------------------------------------------------------------------------------
#
# A folder may hold the same model several times, in different formats or precisions. A *set* is the
# files that have one stem and one format, together with their index.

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
    name: str  # Its path within the folder, as with the names of its shards.
    content: dict[str, Any]
    shards: list[str]  # This is empty if they were not downloaded.

    def check_holds(self, path: str, held: Collection[str]) -> None:
        """Refuse an index that names a tensor which is not among those that its shards hold."""
        for name in self.content["weight_map"].keys() - held if self.shards else ():
            raise ValueError(
                f"{path}: names the tensor {shown(name)}, which no shard holds; fetch the model "
                "again, or mend the index"
            )

    def with_growth(self, growth: Mapping[str, int]) -> bytes | None:
        """The index's text with `growth` added to its totals, or None if they do not change."""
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
    shards: list[str] = field(default_factory=list)  # Its safetensors files.
    indexes: list[Index] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # Its files, if it has another format.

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
    """Whether it is a file in which macOS keeps another file's attributes."""
    return os.path.basename(name).startswith("._")


def stem_of(name: str) -> str:
    """What the names of a set's shards and index share, as "unet/model.fp16"."""
    if found := _INDEX.fullmatch(name):
        return "".join(found.groups(""))
    folder, own = os.path.split(name)
    return os.path.join(folder, _SHARD_NUMBER.sub("", os.path.splitext(own)[0]))


def find_sets(folder: Folder) -> list[WeightSet]:
    """Group a folder's files into sets of weights. An index with no shards present is ignored."""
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


# --- Choosing the set that a path means -----------------------------------------------------------

CONFIG = "config.json"


@dataclass(frozen=True)
class Source:
    """The weights that a path stands for, and the other files around them."""

    path: str  # The path as the caller gave it.
    folder: Folder  # For a single file, this lists only the config beside it.
    shards: list[str]  # The shards to read, by their names in the folder.
    index: Index | None  # The index of those shards, if they have one.
    own_files: list[str]  # All the files of that set of weights, whether they are read or not.
    other_sets: list[WeightSet]  # The other sets in the same folder.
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
        # Each rank's file has a stem of its own, and that has a clearer error.
        with Handles(1) as handles:
            read_shard(
                handles.read_bytes(folder.path_of(found[0].shards[0]))
            ).refuse_if_of_one_rank()
        raise ValueError(f"{path}: holds several sets of weights; name one of {listed}")
    others = f"; it has {listed}" if sets else ""
    if any(name.endswith((".bin", ".pt", ".pth")) for x in sets for name in x.others):
        others += f"; {TORCH_FILE_CURE}"
    raise ValueError(f"{path}: holds no .safetensors file of its own{others}")
