"""Converting lists, buffers and other objects that have no adapter to NumPy or CuPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._common.arguments import type_of, warn
from .._common.types import HostArray
from . import is_masked, is_sparse

_NUMBERS = (int, float, complex, np.generic)
_HOST = 1, 3  # These are DLPack's device types for ordinary and for pinned host memory.


def adopt(x: Any, written: bool) -> Any:
    """View `x` as a NumPy or CuPy array. `written` says that it is an output.

    An error's message starts with a verb, and the caller puts the argument's name before it.
    """
    if is_masked(type(x)):
        raise TypeError(f"is {type_of(x)}; pass its data and its mask as separate arrays")
    if is_sparse(type(x)):
        raise TypeError(f"is a sparse {type(x).__name__}; convert it to a dense array")
    if hasattr(x, "__cuda_array_interface__") or (
        hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] not in _HOST
    ):
        from . import device_protocols

        return device_protocols.adopt(x, written)
    if isinstance(x, (list, tuple, range, *_NUMBERS)):
        if written:
            raise TypeError(f"is {type_of(x)}, which cannot be written; pass an array")
        return _from_list(x) if isinstance(x, (list, tuple)) else np.asarray(x)
    array = _host_view(x)
    # Some objects hand out a new copy each time, and what is written to it would be lost.
    if written and array.size and _host_view(x).ctypes.data != array.ctypes.data:
        raise ValueError(f"is {type_of(x)}, which gives only copies of its data; pass an array")
    return array


def _host_view(x: Any) -> HostArray:
    if hasattr(x, "__array_interface__") or hasattr(x, "__array__"):
        return np.asarray(x)
    if hasattr(x, "__dlpack__"):
        return np.from_dlpack(x)
    try:
        return np.asarray(memoryview(x))
    except TypeError:
        raise TypeError(f"is {type_of(x)}; pass an array, or a list of numbers") from None


def _from_list(x: Sequence[Any]) -> HostArray:
    arrays = _arrays_in(x)
    dtypes = sorted({str(array.dtype).removeprefix("torch.") for array in arrays})
    if len(dtypes) > 1:
        raise TypeError(
            f"is a list of arrays of dtypes {' and '.join(dtypes)}, and nothing is promoted; "
            "to work on each by itself, use gpu_interleave.batch"
        )
    foreign = [array for array in arrays if not isinstance(array, np.ndarray)]
    if not foreign:
        return np.asarray(x)
    cure = "to work on each array where it is, use gpu_interleave.batch"
    try:
        stacked = np.asarray(x)
    except (RuntimeError, TypeError):
        raise TypeError(
            f"is a list that holds {type_of(foreign[0])} of dtype {dtypes[0]}, which NumPy cannot "
            f"stack; stack it with its own library, or {cure}"
        ) from None
    warn(
        f"a list that holds {type_of(foreign[0])} is stacked into one NumPy array; {cure}",
        UserWarning,
    )
    return stacked


def _arrays_in(x: Sequence[Any]) -> list[Any]:
    if {*map(type, x)} <= {int, float, complex, bool}:
        return []
    nested = [array for y in x if isinstance(y, (list, tuple)) for array in _arrays_in(y)]
    return nested + [y for y in x if hasattr(y, "dtype") and not isinstance(y, np.generic)]
