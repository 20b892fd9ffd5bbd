"""NumPy's format. NumPy reads and writes the header, and the data is left to us."""

import io
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap

from .._types import DType, Shape
from .arrays import FileArray
from .errors import errors_about
from .handles import Handles


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def read(path: str, handles: Handles) -> FileArray:
    whole = handles.read_bytes(path)
    with errors_about(path):
        if not whole.nbytes:
            raise ValueError("is empty")
        with warnings.catch_warnings(record=True) as noted:
            array = _map(handles.path_of(path), whole.nbytes)
        if extra := whole.nbytes - array.offset - array.nbytes:
            raise ValueError(
                f"holds {extra} bytes more than its header claims; save one array in it"
            )
    for note in noted:
        warnings.warn(f"{path}: {note.message}", stacklevel=1)
    stored = whole.within(array.offset, array.dtype, array.shape)
    return stored if array.flags.c_contiguous else replace(stored, strides=array.strides)


def _map(path: str, size: int) -> np.memmap[Any, Any]:
    try:
        with np.errstate(over="raise"):
            return open_memmap(path, "r")
    except OSError:
        raise
    except Exception as error:  # a damaged header fails in many ways
        if isinstance(error, ArithmeticError) or "mmap length" in str(error):
            raise ValueError(
                f"is truncated: its header claims more than its {size} bytes"
            ) from None
        raise ValueError(f"is not a readable .npy file: {error}") from None


def header(dtype: DType, shape: Shape) -> bytes:
    """What `np.save` writes before such an array. Its size is the same for any first length."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of a format too new for NumPy 1.16
        np.save(file, np.zeros(shape and (0, *shape[1:]), dtype))
    if not shape:
        return file.getvalue()[: file.tell() - dtype.itemsize]
    # NumPy leaves spaces for the digits of the first length, so that a file can grow.
    before, field, after = file.getvalue().rpartition(b"'shape': (")
    digits = str(shape[0]).encode()
    return before + field + digits + after[1 : -len(digits)] + b"\n"
