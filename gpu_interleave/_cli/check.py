"""`--check`: compare a result, bit for bit, with the files that a device wrote."""

import os
import sys
from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from .._addresses import opaque_dtype
from .._types import DType, HostArray, Shape
from . import streams
from .file_array import FileArray, errors_about
from .files import STREAM, Files, Raw, is_npy

Region = tuple[int, int] | None


def dump(
    path: str, files: Files, dtype: DType, shape: Shape, offset: int | None, region: Region
) -> FileArray:
    """A file to compare with a result of this dtype and shape."""
    if is_npy(path):
        x = files.read(path, Raw(None, None, None))
        if x.dtype.itemsize != dtype.itemsize or _big_endian(x.dtype) != _big_endian(dtype):
            raise TypeError(f"{path}: holds {x.dtype}, but the result is {dtype}; convert it")
        # As with `out`, tiles may have any shape that holds the region.
        held = region and x.shape[:-2] == shape[:-2] and len(x.shape) == len(shape)
        if x.shape != shape and not (held and x.corner_of(region).shape[-2:] == region):
            raise ValueError(f"{path}: has shape {x.shape}, but the result has shape {shape}")
        return x
    if path == STREAM:
        return streams.Input(Raw(dtype, shape, None)).read_whole(files)
    with errors_about(path):
        wanted, size = prod(shape) * dtype.itemsize, os.path.getsize(path)
    # Its size tells whether it has the inputs' header too.
    offset = offset if size == wanted + (offset or 0) else None
    if size != wanted and offset is None and not os.path.isdir(path):
        raise ValueError(
            f"{path}: has {size} bytes, but the result has {wanted}, as {dtype} of shape {shape}; "
            "pass a dump of whole tiles, or a .npy file"
        )
    return files.read(path, Raw(dtype, shape, offset))


def compare(
    pieces: Iterable[tuple[FileArray, HostArray]], dumps: Sequence[FileArray], region: Region
) -> tuple[str, int]:
    """The verdict, and the exit status."""
    wrong, first = 0, None
    order = {x.opened: index for index, x in enumerate(dumps)}
    for window, result in pieces:
        kind = opaque_dtype(result.itemsize)
        # Masked cells are read too, since going round them would take a system call for each row.
        lengths = [*window.shape]
        for axis, end in zip((-2, -1), region or ()):
            lengths[axis] = min(lengths[axis], max(0, end - window.origin[axis]))
        expected, found = (
            x[tuple(map(slice, lengths))].view(kind) for x in (result, window.read())
        )
        if count := np.count_nonzero(differs := expected != found):
            wrong += int(count)
            at = np.unravel_index(differs.argmax(), differs.shape)
            cell = [int(index) + start for index, start in zip(at, window.origin)]
            bits = [_bits(x[at].tobytes(), result.dtype) for x in (expected, found)]
            here = order[window.opened], cell, bits
            first = min(first or here, here)
    total = sum([prod(x.corner_of(region).shape) for x in dumps])
    if first is None:
        return f"All {total} cells match.", 0
    index, cell, bits = first
    *tile, row, column = [0] * (len(cell) < 2) + cell
    place = f"tile {','.join(map(str, tile))}, " * bool(tile) + f"row {row}, column {column}"
    where = f"The first is in {dumps[index].name} at {place}"
    return f"{wrong} of {total} cells differ. {where}: expected {bits[0]}, found {bits[1]}.", 1


def _big_endian(dtype: DType) -> bool:
    return dtype.byteorder == ">" or (dtype.byteorder != "<" and sys.byteorder == "big")


def _bits(cell: bytes, dtype: DType) -> str:
    return f"0x{(cell if _big_endian(dtype) else cell[::-1]).hex()}"
