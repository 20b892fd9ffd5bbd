"""The safetensors format: the length of a JSON header, the header, and then each tensor's bytes.

The official package gives no offsets and cannot write in pieces, so the header is handled here.
"""

import functools
import json
import re
from collections.abc import Iterable
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

from .._files.arrays import FileArray
from .._files.errors import errors_about, printable
from .._types import Shape

LENGTH_BYTES = 8
METADATA = "__metadata__"
# Our limits, for a header and for an index. 200,000 tensors with long names are within them, and
# junk within them is parsed in a second and 200 MiB.
MOST_JSON_BYTES, _MOST_JSON_VALUES, MOST_AXES = 40 << 20, 2_500_000, 64
_FIELDS = "dtype", "shape", "data_offsets"
_LFS_POINTER = b"version https://git-lfs"
# torch.save writes a ZIP archive, and before torch 1.6 wrote a pickle.
_TORCH_MAGICS = b"PK\x03\x04", b"\x80\x02\x8a\x0a"
TORCH_FILE_CURE = 'convert it by the recipe "From a .bin or .pth file" in docs/checkpoints.md'
MOST_CHARACTERS_SHOWN = 200


class Tensor(NamedTuple):
    name: str
    dtype: str  # as the format names it
    shape: Shape  # in elements, which may be narrower than a byte
    start: int  # from the end of the header
    end: int

    @property
    def nbytes(self) -> int:
        return self.end - self.start


class Shard(NamedTuple):
    """One safetensors file."""

    whole: FileArray  # as bytes
    data_start: int
    header: dict[str, Any]  # as it was parsed
    tensors: list[Tensor]  # in the order of their data

    def refuse_if_of_one_rank(self) -> None:
        """Refuse a file from torch's distributed writer, whose tensors are pieces of whole ones."""
        metadata = self.header.get(METADATA)
        if isinstance(metadata, dict) and "DCP_SHARDING_INFO" in metadata:
            raise ValueError(
                f"{self.whole.name}: has DCP_SHARDING_INFO, so it holds one rank's pieces of its "
                "tensors; merge the ranks first, reading each file by itself"
            )


@functools.lru_cache
def bits_of(dtype: str) -> int:
    """The width of an element, which is the first number in a dtype's name, as in F8_E4M3."""
    digits = re.search(r"\d{1,3}", dtype)
    return int(digits[0]) if digits else 8


def shown(name: str) -> str:
    """A name from a file, short and printable enough for a message."""
    return printable(name[:MOST_CHARACTERS_SHOWN]) + "..." * (len(name) > MOST_CHARACTERS_SHOWN)


def read_shard(whole: FileArray) -> Shard:
    """Read a file's header, or refuse it with the cause."""
    size = whole.nbytes
    with errors_about(whole.name):
        first = whole.read_bytes(0, min(size, len(_LFS_POINTER)))
        if first == _LFS_POINTER:
            raise ValueError("is a Git LFS pointer, not the weights; fetch them with git lfs pull")
        if first.startswith(_TORCH_MAGICS):
            raise ValueError(
                "is a ZIP archive or a pickle, as torch.save writes, and not a safetensors file; "
                + TORCH_FILE_CURE
            )
        length = int.from_bytes(first[:LENGTH_BYTES], "little")
        if length > MOST_JSON_BYTES:
            raise ValueError(
                f"claims a header of {length} bytes, past the limit of {MOST_JSON_BYTES}; "
                "it is not a safetensors file, or must be saved in more shards"
            )
        data_start = LENGTH_BYTES + length
        if data_start > size:
            raise ValueError(f"is cut short: its {size} bytes end within its header")
        header = read_json(whole, LENGTH_BYTES, length, "its header")
        tensors = [_tensor(name, entry) for name, entry in header.items() if name != METADATA]
        tensors.sort(key=attrgetter("start", "end"))
        _check_places(tensors, size - data_start)
        return Shard(whole, data_start, header, tensors)


def read_json(file: FileArray, start: int, size: int, what: str) -> dict[str, Any]:
    """Parse a JSON object, unless it is past our limits. `what` names it in a refusal."""
    if size > MOST_JSON_BYTES:
        raise ValueError(f"{what} has {size} bytes, past the limit of {MOST_JSON_BYTES}")
    text = file.read_bytes(start, size)
    if sum(map(text.count, b",[{")) > _MOST_JSON_VALUES:
        raise ValueError(f"{what} has too many values, past the limit of {_MOST_JSON_VALUES}")
    try:
        parsed = json.loads(text.decode("utf-8-sig"))
    except (RecursionError, ValueError) as error:
        raise ValueError(f"{what} is not JSON: {shown(str(error))}") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"{what} is not a JSON object")
    return parsed


def with_entries(header: dict[str, Any], tensors: Iterable[Tensor]) -> dict[str, Any]:
    """A copy of a header that describes these tensors. Its order and other fields are kept."""
    new = dict(header)
    for name, dtype, shape, start, end in tensors:
        entry = {"dtype": dtype, "shape": shape, "data_offsets": (start, end)}
        new[name] = _fields(header[name]) | entry if name in header else entry
    return new


def to_json(header: dict[str, Any]) -> bytes:
    return json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()


def header_bytes(header: dict[str, Any], least: int = 0) -> bytes:
    """Encode a header as the official writer does, padded to at least so many bytes."""
    text = to_json(header).ljust(least - LENGTH_BYTES)
    text += b" " * (-len(text) % 8)
    if len(text) > MOST_JSON_BYTES:
        raise ValueError(f"its new header would pass the limit of {MOST_JSON_BYTES} bytes")
    return len(text).to_bytes(LENGTH_BYTES, "little") + text


def _fields(entry: Any) -> Any:
    """An entry's fields by name. The official reader also takes them as a list."""
    return dict(zip(_FIELDS, entry, strict=True)) if isinstance(entry, list) else entry


def _tensor(name: str, entry: Any) -> Tensor:
    try:
        fields = _fields(entry)
        dtype, shape, (start, end) = fields["dtype"], fields["shape"], fields["data_offsets"]
        numbers = *shape, start, end
        is_valid = type(dtype) is str and type(shape) is list and {*map(type, numbers)} == {int}
    except (KeyError, TypeError, ValueError):
        is_valid = False
    if not is_valid or min(numbers) < 0 or max(numbers) >> 64:
        raise ValueError(f"{shown(name)}: lacks a valid dtype, shape or data_offsets")
    if len(shape) > MOST_AXES:
        raise ValueError(f"{shown(name)}: has {len(shape)} axes, past the limit of {MOST_AXES}")
    if prod(shape) * bits_of(dtype) != 8 * (end - start):
        described = shown(f"{dtype} of shape {shape}")
        raise ValueError(f"{shown(name)}: has {end - start} bytes, which is not {described}")
    return Tensor(name, dtype, tuple(shape), start, end)


def _check_places(tensors: list[Tensor], data_bytes: int) -> None:
    end = 0
    for tensor in tensors:
        if tensor.start < end:
            raise ValueError(f"{shown(tensor.name)}: overlaps the tensor before it")
        if tensor.start > end:
            hole = tensor.start - end
            raise ValueError(f"has a hole of {hole} byte(s) before {shown(tensor.name)}")
        end = tensor.end
    if end > data_bytes:
        raise ValueError(
            f"is cut short: it lacks the last {end - data_bytes} byte(s) of its tensors"
        )
    if end < data_bytes:
        raise ValueError(f"has {data_bytes - end} byte(s) after its last tensor")
