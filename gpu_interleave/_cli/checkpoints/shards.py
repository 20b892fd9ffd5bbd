"""The safetensors format: the length of a JSON header, the header, and then each tensor's bytes.

The official package gives no offsets and cannot write in pieces, so the header is read here.
"""

import json
import re
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..._addresses import opaque_dtype
from ..._types import Shape
from ..file_array import FileArray, Runs, errors_about
from ..files import Files

_LENGTH_BYTES, _MOST_HEADER_BYTES = 8, 100_000_000
_METADATA, _FIELDS = "__metadata__", ("dtype", "shape", "data_offsets")
_LFS_POINTER = b"version https://git-lfs"


class Tensor(NamedTuple):
    name: str
    dtype: str  # as the format names it
    shape: Shape  # in elements, which may be narrower than a byte
    start: int  # from the end of the header
    end: int

    @property
    def nbytes(self) -> int:
        return self.end - self.start

    @property
    def bits(self) -> int:
        """Of an element. The first number in a dtype's name says, as in F8_E4M3."""
        digits = re.search(r"\d+", self.dtype)
        return int(digits[0]) if digits else 8


class Shard(NamedTuple):
    whole: FileArray  # as bytes
    data_start: int
    header: dict[str, Any]  # as it was parsed
    tensors: list[Tensor]  # in the order of their data

    def array(self, tensor: Tensor, shape: Shape, itemsize: int) -> FileArray:
        name, start = self.whole.name, self.data_start + tensor.start
        return FileArray.whole(name, self.whole.opened, opaque_dtype(itemsize), shape, start)

    def lay_out(self, shapes: Mapping[str, Shape]) -> list[Tensor]:
        """Its tensors, where they lie once those named have these shapes."""
        placed, end = [], 0
        for tensor in self.tensors:
            shape = shapes.get(tensor.name, tensor.shape)
            start, end = end, end + prod(shape) * tensor.bits // 8
            placed.append(tensor._replace(shape=shape, start=start, end=end))
        return placed

    def header_for(self, tensors: list[Tensor]) -> bytes:
        """With its length. It is this shard's own if that serves, or as the official writer's."""
        if tensors == self.tensors:
            return _read(self.whole, 0, self.data_start)
        header = dict(self.header)
        for name, _, shape, start, end in tensors:
            header[name] = _fields(header[name]) | {"shape": shape, "data_offsets": (start, end)}
        text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        if len(text) > _MOST_HEADER_BYTES:
            raise ValueError(f"{self.whole.name}: its new header would pass the format's limit")
        return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def open_bytes(path: str, files: Files) -> FileArray:
    """All of any file, whatever its name or header says."""
    with errors_about(path):
        opened, size = files.existing(path)
    return FileArray.whole(path, opened, np.dtype(np.uint8), (size,))


def read(path: str, files: Files) -> Shard:
    """Or a refusal that names the cause."""
    whole = open_bytes(path, files)
    size = whole.nbytes
    with errors_about(path):
        first = _read(whole, 0, min(size, len(_LFS_POINTER)))
        if first == _LFS_POINTER:
            raise ValueError("is a Git LFS pointer, not the weights; fetch them with git lfs pull")
        length = int.from_bytes(first[:_LENGTH_BYTES], "little")
        if length > _MOST_HEADER_BYTES:
            raise ValueError(
                f"claims a header of {length} bytes, past the limit of {_MOST_HEADER_BYTES}, "
                "so it is not a safetensors file"
            )
        data_start = _LENGTH_BYTES + length
        if data_start > size:
            raise ValueError(f"is cut short: its {size} bytes end within its header")
        header = _parse(_read(whole, _LENGTH_BYTES, length))
        tensors = [_tensor(name, entry) for name, entry in header.items() if name != _METADATA]
        tensors.sort(key=lambda tensor: (tensor.start, tensor.end))
        _check_places(tensors, size - data_start)
        return Shard(whole, data_start, header, tensors)


def _read(whole: FileArray, start: int, count: int) -> bytes:
    return whole.read_runs(Runs.one(start, count)).tobytes()


def _parse(text: bytes) -> dict[str, Any]:
    try:
        header = json.loads(text.decode())
    except (RecursionError, ValueError) as error:
        raise ValueError(f"is not a safetensors file, as its header is not JSON: {error}") from None
    if not isinstance(header, dict):
        raise ValueError("is not a safetensors file, as its header is not a JSON object")
    return header


def _fields(entry: Any) -> dict[str, Any]:
    """The official reader also takes them as a list."""
    return dict(zip(_FIELDS, entry, strict=True)) if isinstance(entry, list) else dict(entry)


def _tensor(name: str, entry: Any) -> Tensor:
    try:
        dtype, shape, (start, end) = map(_fields(entry).__getitem__, _FIELDS)
        is_valid = isinstance(dtype, str) and all(
            type(n) is int and n >= 0 for n in (*shape, start, end)
        )
    except (KeyError, TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise ValueError(f"{name}: lacks a valid dtype, shape or data_offsets")
    tensor = Tensor(name, dtype, tuple(shape), start, end)
    if prod(shape) * tensor.bits != 8 * tensor.nbytes:
        raise ValueError(
            f"{name}: has {tensor.nbytes} bytes, which is not {dtype} of shape {shape}"
        )
    return tensor


def _check_places(tensors: list[Tensor], data_bytes: int) -> None:
    end = 0
    for tensor in tensors:
        if tensor.start < end:
            raise ValueError(f"{tensor.name}: overlaps the tensor before it")
        if tensor.start > end:
            raise ValueError(f"has a hole of {tensor.start - end} byte(s) before {tensor.name}")
        end = tensor.end
    if end > data_bytes:
        raise ValueError(
            f"is cut short: it lacks the last {end - data_bytes} byte(s) of its tensors"
        )
    if end < data_bytes:
        raise ValueError(f"has {data_bytes - end} byte(s) after its last tensor")
