"""Opening the dumps, and refusing those that do not fit the result."""

from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple

from ..._types import DType, Shape
from .. import npy, stream_inputs, streams
from ..arrays import FileArray
from ..handles import Handles
from ..holders import in_c_order
from ..items import have_one_byte_order
from ..raw import Raw, read_raw


class Expected(NamedTuple):
    """What the dumps are to hold."""

    dtype: DType
    shapes: Sequence[Shape]
    corner: tuple[int, int] | None  # the rows and columns that are filled, in each tile
    is_flat: bool  # whether each is one row, as with `--count`
    offset: int | None  # the size of the inputs' header, which a raw dump may have too


def open_dumps(paths: Sequence[str], expected: Expected, handles: Handles) -> list[FileArray]:
    limits = {}
    for path, shape in zip(paths, expected.shapes):
        if streams.is_input_stream(path):
            limit = (expected.offset or 0) + prod(shape) * expected.dtype.itemsize
            limits[stream_inputs.Stream(path, handles)] = inf if npy.is_npy(path) else limit
    stream_inputs.spool(limits, handles)
    return [
        (_open_npy if npy.is_npy(path) else _open_raw)(path, shape, expected, handles)
        for path, shape in zip(paths, expected.shapes)
    ]


def _open_npy(path: str, shape: Shape, expected: Expected, handles: Handles) -> FileArray:
    stored, dtype, corner = npy.read(path, handles), expected.dtype, expected.corner
    if stored.dtype.itemsize != dtype.itemsize or not have_one_byte_order(stored.dtype, dtype):
        raise TypeError(f"{path}: holds {stored.dtype}, but the result is {dtype}; convert it")
    x = in_c_order(stored, handles).as_one_row() if expected.is_flat else stored
    # As with `out`, tiles may have any shape that holds the region.
    has_the_tiles = corner and x.shape[:-2] == shape[:-2] and len(x.shape) == len(shape)
    if x.shape != shape and not (has_the_tiles and x.corner(corner).shape[-2:] == corner):
        raise ValueError(f"{path}: has shape {stored.shape}, but the result has shape {shape}")
    return x


def _open_raw(path: str, shape: Shape, expected: Expected, handles: Handles) -> FileArray:
    """Tell by its size whether it has only the counted items, and whether it has a header."""
    whole, dtype, offset = handles.read_bytes(path), expected.dtype, expected.offset
    size = whole.nbytes
    for form in [shape, expected.corner] if expected.is_flat and expected.corner else [shape]:
        wanted = prod(form) * dtype.itemsize
        if size in (wanted, wanted + (offset or 0)):
            skipped = None if offset and size == wanted else offset
            if not wanted:
                return whole.within(0, dtype, form)
            return read_raw(whole, Raw(dtype, form, skipped))[0]
    wanted = prod(shape) * dtype.itemsize
    has = "more" if size > wanted and streams.is_input_stream(path) else size
    raise ValueError(
        f"{path}: has {has} bytes, but the result has {wanted}, as {dtype} of shape {shape}; "
        "pass a dump of whole tiles, or a .npy file"
    )
