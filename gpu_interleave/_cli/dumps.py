"""The files that `--check` compares a result with: opening them, and refusing those that misfit."""

from collections.abc import Sequence
from math import inf, prod

from .._types import DType, Shape
from . import stream_inputs, streams
from .cells import have_one_byte_order
from .file_array import FileArray, errors_about
from .files import Files, Raw, is_npy
from .patterns import in_c_order

# The rows and columns that a result fills, in each tile; None for all.
Region = tuple[int, int] | None


def open_dumps(
    paths: Sequence[str],
    files: Files,
    raw: Raw,
    shapes: Sequence[Shape],
    region: Region,
    flat: bool,
) -> list[FileArray]:
    """For results of `raw.dtype` and these shapes. With `flat`, each is one row, for `--count`."""
    assert raw.dtype is not None
    limits = {}
    for path, shape in zip(paths, shapes):
        if streams.is_input_stream(path):
            limit = (raw.offset or 0) + prod(shape) * raw.dtype.itemsize
            limits[stream_inputs.Stream(path, files)] = inf if is_npy(path) else limit
    stream_inputs.spool(limits, files)
    dumps = []
    for path, shape in zip(paths, shapes):
        if is_npy(path):
            dumps.append(_open_npy(path, files, raw.dtype, shape, region, flat))
        else:
            forms = [shape, region] if flat and region else [shape]
            dumps.append(_open_raw(path, files, raw.dtype, forms, raw.offset))
    return dumps


def _open_npy(
    path: str, files: Files, dtype: DType, shape: Shape, region: Region, flat: bool
) -> FileArray:
    stored = files.read(path, Raw(None, None, None))
    if stored.dtype.itemsize != dtype.itemsize or not have_one_byte_order(stored.dtype, dtype):
        raise TypeError(f"{path}: holds {stored.dtype}, but the result is {dtype}; convert it")
    x = in_c_order(stored, files).as_one_row() if flat else stored
    # As with `out`, tiles may have any shape that holds the region.
    has_the_tiles = region and x.shape[:-2] == shape[:-2] and len(x.shape) == len(shape)
    if x.shape != shape and not (has_the_tiles and x.corner_of(region).shape[-2:] == region):
        raise ValueError(f"{path}: has shape {stored.shape}, but the result has shape {shape}")
    return x


def _open_raw(
    path: str, files: Files, dtype: DType, shapes: Sequence[Shape], offset: int | None
) -> FileArray:
    """Its size tells which of `shapes` it has, and whether it has the inputs' header too."""
    with errors_about(path):
        opened, size = files.existing(path)
    for shape in shapes:
        wanted = prod(shape) * dtype.itemsize
        if size in (wanted, wanted + (offset or 0)):
            if not wanted:
                return FileArray.whole(path, opened, dtype, shape)
            return files.read(
                path, Raw(dtype, shape, offset if size > wanted or not offset else None)
            )
    wanted = prod(shapes[0]) * dtype.itemsize
    has = "more" if size > wanted and streams.is_input_stream(path) else size
    raise ValueError(
        f"{path}: has {has} bytes, but the result has {wanted}, as {dtype} of shape {shapes[0]}; "
        "pass a dump of whole tiles, or a .npy file"
    )
