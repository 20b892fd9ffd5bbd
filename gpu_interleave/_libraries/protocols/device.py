"""Device arrays known only by a protocol, as CuPy arrays; and the streams that they are used on."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.lib.format import descr_to_dtype

from ..._arguments import type_of
from ..._cuda.device import on_device
from ..._layouts import byte_bounds, dense_strides
from ..._types import DType, Shape
from . import dlpack

_LEGACY_STREAM = 1  # as both protocols name stream 0


def adopt(x: Any, written: bool) -> cupy.ndarray:
    """View `x` as a CuPy array. `cupy.asarray` would make the host wait for its stream."""
    if hasattr(x, "__cuda_array_interface__"):
        return _from_interface(x, written)
    return _from_dlpack(x, written)


def _from_interface(x: Any, written: bool) -> cupy.ndarray:
    interface = x.__cuda_array_interface__
    address, read_only = interface["data"]
    if interface.get("mask") is not None:
        raise TypeError(
            f"is {type_of(x)} with a mask; pass its data and its mask as separate arrays"
        )
    if written and read_only:
        raise _read_only(x)
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.kind == "V" and any(name for name, *_ in interface.get("descr") or ()):
        dtype = descr_to_dtype(interface["descr"])
    strides = tuple(interface.get("strides") or dense_strides(shape, dtype.itemsize))
    device = _device_of(address, shape)
    _order_streams(x, device, ours_first=False)
    return _view(x, device, address, shape, strides, dtype)


def _from_dlpack(x: Any, written: bool) -> cupy.ndarray:
    kind, device = x.__dlpack_device__()
    if kind not in (dlpack.CUDA, dlpack.MANAGED):
        raise TypeError(f"is on DLPack device {(kind, device)}; pass a CUDA or a host array")
    if kind == dlpack.MANAGED:  # for which DLPack says device 0, whichever it is
        unordered = dlpack.export(x, dlpack.NO_STREAM)
        device = _device_of(unordered.address, unordered.shape)
    ours = _current_stream(device)
    # The producer would make our stream wait for its own, which a capture does not survive.
    stream = dlpack.NO_STREAM if _is_capturing(ours, device) else ours
    # A producer takes the stream to be one of the current device, and torch insists on it.
    given = on_device(device, dlpack.export, x, stream)
    if written and given.read_only:
        raise _read_only(x)
    # Not every producer flags a copy, but two that are alive at once have different addresses.
    if written and 0 not in given.shape:  # noqa: SIM102
        if given.copied or on_device(device, dlpack.export, x, stream).address != given.address:
            raise ValueError(f"is {type_of(x)}, which gives only copies of its data; pass an array")
    return _view(given.capsule, device, given.address, given.shape, given.strides, given.dtype)


def _device_of(address: int, shape: Shape) -> int:
    return int(runtime.getDevice() if 0 in shape else runtime.pointerGetAttributes(address).device)


def _read_only(x: object) -> ValueError:
    return ValueError(f"is {type_of(x)} that is read-only; pass a writable array")


def _view(
    owner: object, device: int, address: int, shape: Shape, strides: Shape, dtype: DType
) -> cupy.ndarray:
    low, high = (0, 0) if 0 in shape else byte_bounds(shape, strides, dtype.itemsize)
    memory = cupy.cuda.UnownedMemory(address + low, high - low, owner, device)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, -low), strides)


def hand_back(arrays: Sequence[Any], device: int) -> None:
    """Order the owners' next use of these arrays after the work that we have queued."""
    for x in arrays:
        _order_streams(x, device, ours_first=True)
    # DLPack names no stream that could wait for ours, so the host waits.
    by_dlpack = any(not hasattr(x, "__cuda_array_interface__") for x in arrays)
    if by_dlpack and not _is_capturing(_current_stream(device), device):
        on_device(device, cupy.cuda.get_current_stream(device).synchronize)


def _order_streams(x: Any, device: int, ours_first: bool) -> None:
    """Make the current stream and the one that `x` names wait, one for the other's work so far."""
    theirs = getattr(x, "__cuda_array_interface__", {}).get("stream")
    ours = _current_stream(device)
    if not theirs or theirs == ours:
        return
    # No event may cross the edge of a capture. Whoever launches the graph orders it then.
    if _is_capturing(ours, device) and not _is_capturing(theirs, device):
        return
    if ours == _LEGACY_STREAM and _is_capturing(theirs, device):
        raise ValueError(
            f"is on stream {theirs:#x}, which is being captured, and the default stream cannot "
            "join a capture; make that stream CuPy's current one"
        )
    first, second = (ours, theirs) if ours_first else (theirs, ours)
    on_device(device, _wait, first, second)


def _current_stream(device: int) -> int:
    return cupy.cuda.get_current_stream(device).ptr or _LEGACY_STREAM


def _is_capturing(stream: int, device: int) -> bool:
    # The legacy stream is never captured, and to ask during another's capture is an error.
    return stream != _LEGACY_STREAM and on_device(device, runtime.streamIsCapturing, stream)


def _wait(first: int, second: int) -> None:
    event = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
    try:
        runtime.eventRecord(event, first)
        runtime.streamWaitEvent(second, event)
    finally:
        runtime.eventDestroy(event)
