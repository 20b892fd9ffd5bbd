"""Copying the raw bytes of NumPy, CuPy and torch arrays to the host, and back."""

import functools
import sys
from typing import Any

import numpy as np

from .._common.arguments import add_prefix, type_of
from .._common.types import DType, HostArray, Shape
from .._cuda.device import on_device
from . import find_library


def library_name(name: str, x: Any) -> str:
    """Return "NumPy", "CuPy" or "torch". Refuse anything whose values are not just its bytes."""
    library = find_library(x)
    if library is None or library.NAME not in ("NumPy", "CuPy", "torch"):
        raise TypeError(f"{name} is {type_of(x)}; pass a dense NumPy, CuPy or torch array")
    if library.NAME == "torch":
        from .torch import kinds
        from .torch.kinds import device_of

        if type(x) not in kinds.PLAIN_TYPES or x.is_meta:
            kind = type_of(x) + (" on the meta device" if x.is_meta else "")
            raise TypeError(f"{name} is {kind}; pass a plain tensor that holds its own values")
        try:
            device_of(x)
        except (TypeError, ValueError) as error:
            raise add_prefix(f"{name} ", error) from None
    return library.NAME


def dtype_name(x: Any) -> str:
    """The name of the dtype of `x`, such as "float16", without a library or a byte order."""
    return str(x.dtype.name if isinstance(x.dtype, np.dtype) else x.dtype).removeprefix("torch.")


@functools.cache
def numpy_dtype(name: str) -> DType:
    """NumPy's dtype for a name that `dtype_name` gives."""
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401  (which tells NumPy of these, and can take half a second)
    return np.dtype(name)


def is_contiguous(x: Any) -> bool:
    return bool(x.flags.c_contiguous if hasattr(x, "flags") else x.is_contiguous())


def to_host(x: Any) -> HostArray:
    """The bytes of a C-contiguous array, as a 1-D NumPy array. For host memory it is a view."""
    if hasattr(x, "detach"):
        x = x.detach().resolve_conj().resolve_neg().reshape(-1).cpu()
        return x.as_strided(x.shape, (1,)).view(sys.modules["torch"].uint8).numpy()  # type: ignore[no-any-return]
    if not isinstance(x, np.ndarray):
        # CuPy copies on the stream of the current device, which must therefore be the array's.
        x = on_device(x.data.device_id, sys.modules["cupy"].asnumpy, x)
    return np.asarray(x).reshape(-1).view(np.uint8)


def from_host(raw: HostArray, like: Any, shape: Shape) -> Any:
    """A new array of these bytes, with the library, dtype and device of `like`."""
    if hasattr(like, "detach"):
        tensor = sys.modules["torch"].from_numpy(raw.copy())
        return tensor.view(like.dtype).reshape(shape).to(like.device)
    host = raw.copy().view(like.dtype).reshape(shape)
    if isinstance(like, np.ndarray):
        return host
    return on_device(like.data.device_id, sys.modules["cupy"].asarray, host)
