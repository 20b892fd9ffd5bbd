"""Arrays in .npy and raw files, as memory maps."""

import contextlib
import os
import stat
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap

from .._types import DType, HostArray, Shape


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Put the file's name in front of any error about it."""
    try:
        yield
    except OSError as error:
        raise OSError(f"{path}: {error.strerror or error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def read(path: str, dtype: DType | None, shape: Shape | None) -> HostArray:
    """`dtype` and `shape` describe a raw file."""
    with naming(path):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("is not a regular file; a directory or pipe cannot be memory-mapped")
        if not status.st_size:
            raise ValueError("is empty")
        return (
            _npy(path, status.st_size) if is_npy(path) else _raw(path, status.st_size, dtype, shape)
        )


def create(path: str, npy: bool, dtype: DType, shape: Shape) -> HostArray:
    """A new file of zeros, with its disk space reserved."""
    array: HostArray
    if npy:
        array = open_memmap(path, "w+", dtype, shape)
    elif prod(shape) * dtype.itemsize:
        array = np.memmap(path, dtype, "w+", shape=shape)
    else:
        return np.empty(shape, dtype)
    # A full disk would otherwise show as SIGBUS in the middle of a write to the map.
    if hasattr(os, "posix_fallocate"):
        with open(path, "r+b") as file:
            os.posix_fallocate(file.fileno(), 0, os.path.getsize(path))
    return array


def _npy(path: str, size: int) -> HostArray:
    try:
        with np.errstate(over="raise"):
            array: np.memmap[Any, Any] = open_memmap(path, "r")
    except OSError:
        raise
    except Exception as error:  # a damaged header fails in many ways
        if isinstance(error, ArithmeticError) or "mmap length" in str(error):
            raise ValueError(
                f"is truncated: its header claims more than its {size} bytes"
            ) from None
        raise ValueError(f"is not a readable .npy file: {error}") from None
    if extra := size - array.offset - array.nbytes:
        raise ValueError(f"holds {extra} bytes more than its header claims; save one array in it")
    return array


def _raw(path: str, size: int, dtype: DType | None, shape: Shape | None) -> HostArray:
    if dtype is None:
        raise ValueError("is raw bytes, as its name does not end in .npy; pass --dtype")
    count, spare = divmod(size, dtype.itemsize)
    if spare:
        raise ValueError(
            f"its {size} bytes are not a multiple of {dtype.itemsize}, the size of --dtype {dtype}"
        )
    shape = shape or (-1,)
    if shape.count(-1) > 1 or min(shape) < -1 or 0 in shape:
        raise ValueError(f"--shape {shape} must be positive lengths and at most one -1")
    known = abs(prod(shape))
    if count % known if -1 in shape else count != known:
        raise ValueError(f"its {size} bytes, {count} of {dtype}, do not make --shape {shape}")
    return np.memmap(path, dtype, "r", shape=tuple(count // known if n < 0 else n for n in shape))
