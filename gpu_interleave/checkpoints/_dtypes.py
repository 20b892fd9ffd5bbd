"""The format's names for dtypes, and NumPy's."""

from typing import Any

import numpy as np

from .._libraries import host_bytes
from .._types import DType, Shape
from ._format import MOST_AXES, shown

_F4_NAME = "float4_e2m1fn_x2"
# Two fp4 values in a byte, the first in its low bits. As a record, it takes part in no arithmetic.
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
    """The name of the dtype, as torch has it, and the shape of the array for a header's entry."""
    if dtype in _NUMPY_NAMES:
        return _NUMPY_NAMES[dtype], shape
    if dtype == "F4" and shape[-1] % 2 == 0:
        return _F4_NAME, (*shape[:-1], shape[-1] // 2)
    raise TypeError(
        f"{shown(name)} is {shown(dtype)} of shape {shape}, which no array can hold; "
        "keep it as it is, or delete it with del"
    )


def as_entry(name: str, x: Any) -> tuple[str, Shape]:
    """The dtype and shape in a header for an array; or a refusal."""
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
