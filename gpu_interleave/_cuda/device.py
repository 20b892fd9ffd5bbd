"""Making a GPU the current device, without creating a CUDA context on any other."""

import ctypes
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def on_device(device: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call `work` with `device` current, since CuPy allocates and loads kernels only there.

    Making a device current creates a context on it, which takes hundreds of MB. So we switch back
    afterwards only if the previous device already has one. Device 0 often has none.
    """
    runtime = _runtime()
    previous = runtime.getDevice()
    if previous == device:
        return work(*arguments)
    runtime.setDevice(device)
    try:
        return work(*arguments)
    finally:
        if has_context(previous):
            runtime.setDevice(previous)


def has_context(device: int) -> bool:
    flags, active = ctypes.c_uint(), ctypes.c_int()
    driver().cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)


@functools.cache
def driver() -> ctypes.CDLL:
    """The NVIDIA driver's library, for calls that CuPy lacks. Raises OSError if there is none."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@functools.cache
def _runtime() -> ModuleType:
    from cupy.cuda import runtime

    return runtime  # type: ignore[no-any-return]
