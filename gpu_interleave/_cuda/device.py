"""Making a device current, without giving another one a context."""

import ctypes
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def on_device(device: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call `work` with `device` current: CuPy allocates and loads kernels there alone.

    Making a device current gives it a context, of hundreds of MB. So if the thread's own device
    has none, as device 0 often has not, the thread stays on `device`.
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
    """The NVIDIA driver's library, for what CuPy does not ask it. OSError if there is none."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@functools.cache
def _runtime() -> ModuleType:
    from cupy.cuda import runtime

    return runtime  # type: ignore[no-any-return]
