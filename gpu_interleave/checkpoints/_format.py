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

import numpy as np

from .._common.types import DType, Shape
from .._files.arrays import FileArray
from .._files.reporting import errors_about, printable
from .._libraries import host_bytes

LENGTH_BYTES = 8
METADATA = "__metadata__"
# Our limits for a header or an index. They leave room for 200,000 tensors with long names, and any
# input within them is parsed in about a second and 200 MiB.
MOST_JSON_BYTES, _MOST_JSON_VALUES, MOST_AXES = 40 << 20, 2_500_000, 64
_FIELDS = "dtype", "shape", "data_offsets"
_LFS_POINTER = b"version https://git-lfs"
# torch.save writes a ZIP archive, and before torch 1.6 wrote a pickle.
_TORCH_MAGICS = b"PK\x03\x04", b"\x80\x02\x8a\x0a"
TORCH_FILE_CURE = 'convert it by the recipe "From a .bin or .pth file" in docs/checkpoints.md'
MOST_CHARACTERS_SHOWN = 200


class Tensor(NamedTuple):
    name: str
    dtype: str  # This is the format's name, such as "BF16".
    shape: Shape  # In elements, which may be narrower than a byte.
    start: int  # Offsets count from the end of the header.
    end: int

    @property
    def nbytes(self) -> int:
        return self.end - self.start


class Shard(NamedTuple):
    """One safetensors file."""

    whole: FileArray  # The whole file, as bytes.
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
    """Encode a header as the official writer does, padded with spaces to at least `least` bytes."""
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


# --- Dtypes ---------------------------------------------------------------------------------------

_F4_NAME = "float4_e2m1fn_x2"
# Two fp4 values in a byte, the first in its low bits. It is a record, so that arithmetic on it is
# an error.
F4 = np.dtype([(_F4_NAME, np.uint8)])

_NUMPY_NAMES = {
    **{"BOOL": "bool", "C64": "complex64", "BF16": "bfloat16"},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"},
    **{"F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz"},
}
_FORMAT_NAMES = {name: ours for ours, name in _NUMPY_NAMES.items()} | {_F4_NAME: "F4"}


def numpy_dtype(name: str) -> DType:
    """NumPy's dtype for a name that `as_array` gives."""
    return F4 if name == _F4_NAME else host_bytes.numpy_dtype(name)


def as_array(name: str, dtype: str, shape: Shape) -> tuple[str, Shape]:
    """Convert a header's dtype and shape to an array's. The dtype is returned as torch's name."""
    if dtype in _NUMPY_NAMES:
        return _NUMPY_NAMES[dtype], shape
    if dtype == "F4" and shape[-1] % 2 == 0:
        return _F4_NAME, (*shape[:-1], shape[-1] // 2)
    raise TypeError(
        f"{shown(name)} is {shown(dtype)} of shape {shape}, which no array can hold; "
        "keep it as it is, or delete it with del"
    )


def as_entry(name: str, x: Any) -> tuple[str, Shape]:
    """The dtype and shape that a header records for `x`. Raises if it cannot be stored."""
    host_bytes.library_name(name, x)
    is_ours = isinstance(x.dtype, np.dtype) and x.dtype == F4
    dtype, shape = "F4" if is_ours else _FORMAT_NAMES.get(host_bytes.dtype_name(x)), tuple(x.shape)
    if dtype is None:
        raise TypeError(
            f"{name} has dtype {x.dtype}, which safetensors lacks; view or cast it as one of "
            + ", ".join(_FORMAT_NAMES)
        )
    if len(shape) >= MOST_AXES:
        raise ValueError(f"{name} has {len(shape)} axes; reshape it to fewer than {MOST_AXES}")
    if dtype != "F4":
        return dtype, shape
    return dtype, (*shape[:-1], 2 * shape[-1]) if shape else (2,)
