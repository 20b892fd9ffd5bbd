"""A model's folder: its files, its indexes of shards, and the folders of its copy."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..file_array import errors_about

_INDEX = re.compile(r"\.safetensors\.index(\.\w+)?\.json$")
_OTHER_WEIGHTS = re.compile(
    r"(?<!training_args)\.(bin|pt|pth|ckpt|gguf|onnx|h5|msgpack|npz|ot|tflite)$"
)


def is_shard(path: str) -> bool:
    return path.lower().endswith(".safetensors")


def is_index(path: str) -> bool:
    return bool(_INDEX.search(path))


def has_other_weights(path: str) -> bool:
    return bool(_OTHER_WEIGHTS.search(path.lower()))


def refuse_checkpoint(path: str) -> None:
    """For a command with no --tensors."""
    if is_shard(path) or (os.path.isdir(path) and any(map(is_shard, list_files(path)))):
        raise ValueError(
            f"{path}: holds safetensors; choose those to convert with --tensors GLOB, "
            "or read a file as raw bytes with --offset BYTES"
        )


def list_files(folder: str) -> list[str]:
    """From the folder on, but not those in hidden folders, such as .git."""

    def fail(error: OSError) -> None:
        raise OSError(f"{error.filename}: {error.strerror}")

    found = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [os.path.relpath(os.path.join(parent, name), folder) for name in names]
    return sorted(found)


def check_output(folder: str) -> None:
    """For one that is not the input."""
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise ValueError(f"{folder}: is not a folder, but the input is; name a folder")
    if any(names for _, _, names in os.walk(folder)):
        raise ValueError(
            f"{folder}: already holds files; name a new or an empty folder, or the input"
        )


@contextlib.contextmanager
def making_folders(paths: Sequence[str]) -> Iterator[None]:
    """Those that are to hold these files. They are removed again if the block fails."""
    missing = set()
    for path in map(os.path.abspath, paths):
        while not os.path.exists(path := os.path.dirname(path)):
            missing.add(path)
    try:
        for folder in sorted(missing):
            with errors_about(folder):
                os.mkdir(folder)
        yield
    except BaseException:
        for folder in sorted(missing, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        raise


def updated_index(path: str, growth: Mapping[str, Mapping[str, int]]) -> bytes | None:
    """None, if it is still true. `growth` has, by each shard's path, what its totals gain."""
    with errors_about(path):
        try:
            index = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"is not JSON: {error}") from None
        if not isinstance(index, dict) or not isinstance(index.get("weight_map"), dict):
            raise ValueError("has no weight_map, so it is not an index of shards")
        totals, changed = index.get("metadata") or {}, False
        for name in sorted({str(name) for name in index["weight_map"].values()}):
            shard = os.path.normpath(os.path.join(os.path.dirname(path), name))
            if shard not in growth:
                raise ValueError(f"names the shard {name}, which is missing; fetch the whole model")
            for total, gain in growth[shard].items():
                if not (gain and total in totals):
                    continue
                if not str(totals[total]).removesuffix(".0").isdecimal():
                    raise ValueError(f"has {total}={totals[total]!r}, which is no count; mend it")
                totals[total], changed = int(totals[total]) + gain, True
    return (json.dumps(index, indent=2) + "\n").encode() if changed else None
