"""Device arrays known only by a protocol, as CuPy arrays; and the streams that they are used on."""

from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from .._arguments import type_of
from .._cuda.device import on_device
from .._plan.moves import dense_strides, extent

_LEGACY_STREAM = 1  # as the protocol names stream 0


def adopt(x: Any, written: bool) -> cupy.ndarray:
    """Not by `cupy.asarray`, which makes the host wait for the array's stream."""
    face = getattr(x, "__cuda_array_interface__", None)
    if face is None:
        return cupy.from_dlpack(x)  # which orders the streams itself
    address, read_only = face["data"]
    if face.get("mask") is not None:
        raise TypeError(
            f"is {type_of(x)} with a mask; pass its data and its mask as separate arrays"
        )
    if written and read_only:
        raise ValueError(f"is {type_of(x)} that is read-only; pass a writable array")
    shape, dtype = tuple(face["shape"]), np.dtype(face["typestr"])
    if 0 in shape:
        return cupy.ndarray(shape, dtype)
    strides = tuple(face.get("strides") or dense_strides(shape, dtype.itemsize))
    low, high = extent(shape, strides, dtype.itemsize)
    device = runtime.pointerGetAttributes(address).device
    memory = cupy.cuda.UnownedMemory(address + low, high - low, x, device)
    array = cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, -low), strides)
    order(x, array, ours_first=False)
    return array


def order(x: Any, array: cupy.ndarray, ours_first: bool) -> None:
    """Make the current stream and the one that `x` names wait, one for the other's work so far."""
    device = array.data.device_id
    theirs = getattr(x, "__cuda_array_interface__", {}).get("stream")
    ours = cupy.cuda.get_current_stream(device).ptr or _LEGACY_STREAM
    if theirs and theirs != ours:
        on_device(device, _wait, *((ours, theirs) if ours_first else (theirs, ours)))


def _wait(first: int, second: int) -> None:
    event = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
    try:
        runtime.eventRecord(event, first)
        runtime.streamWaitEvent(second, event)
    finally:
        runtime.eventDestroy(event)
