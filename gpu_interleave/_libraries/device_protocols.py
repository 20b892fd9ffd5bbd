"""Viewing device arrays as CuPy arrays, through DLPack or `__cuda_array_interface__`.

This also orders our stream with the stream of the array's owner.
"""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.lib.format import descr_to_dtype

from .._common.arguments import type_of
from .._common.layouts import byte_bounds, dense_strides
from .._common.types import DType, Shape
from .._cuda.device import on_device

# --- DLPack ---------------------------------------------------------------------------------------
#
# We read the capsule ourselves, because CuPy's reader ignores the flags that say whether the memory
# may be written.

CUDA, MANAGED = 2, 13  # These are DLPack's device types.
NO_STREAM = -1  # This asks the producer not to synchronize with any stream.

_READ_ONLY, _COPIED = 1, 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_kind", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    capsule: object  # We never consume it, so the memory stays valid for as long as it exists.
    address: int
    shape: Shape
    strides: Shape  # in bytes
    dtype: DType
    read_only: bool
    copied: bool


def export_capsule(x: Any, stream: int) -> Exported:
    """Ask `x` for its memory, ready for work on `stream`."""
    try:
        capsule = x.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # The producer is older than DLPack 1.0, and so has no flags.
        capsule = x.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(pointer)
        major, minor = versioned.version
        if major != 1:  # Another major version may lay out the fields after `deleter` differently.
            raise TypeError(
                f"is given in DLPack {major}.{minor}, though version 1 was asked for; "
                "convert it to a CuPy array or a tensor with its own library"
            )
        tensor, flags = versioned.tensor, versioned.flags
    else:
        tensor, flags = _DLTensor.from_address(pointer), 0
    dtype, shape = _dtype(tensor), tuple(tensor.shape[: tensor.ndim])
    strides = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape, 1)
    return Exported(
        capsule,
        tensor.data + tensor.byte_offset,
        shape,
        tuple(stride * dtype.itemsize for stride in strides),
        dtype,
        read_only=bool(flags & _READ_ONLY),
        copied=bool(flags & _COPIED),
    )


def _dtype(tensor: _DLTensor) -> DType:
    kind = _KINDS.get(tensor.type_code)
    name = "bool" if kind == "bool" else f"{kind}{tensor.bits}"
    # NumPy knows bfloat16 once ml_dtypes is imported, which CuPy does if it can.
    if tensor.lanes != 1 or name not in np.sctypeDict:
        raise TypeError(
            f"has DLPack type {tensor.type_code} of {tensor.lanes} x {tensor.bits} bits, which "
            "CuPy cannot hold; view it as unsigned integers"
        )
    return np.dtype(name)


# --- Views and streams ----------------------------------------------------------------------------

_LEGACY_STREAM = 1  # Both protocols use this number for stream 0.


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
    if kind not in (CUDA, MANAGED):
        raise TypeError(f"is on DLPack device {(kind, device)}; pass a CUDA or a host array")
    if kind == MANAGED:  # For managed memory, DLPack always says device 0.
        unordered = export_capsule(x, NO_STREAM)
        device = _device_of(unordered.address, unordered.shape)
    ours = _current_stream(device)
    # The producer would make our stream wait for its own, which a capture does not survive.
    stream = NO_STREAM if _is_capturing(ours, device) else ours
    # The producer assumes that the stream belongs to the current device, and torch checks that.
    given = on_device(device, export_capsule, x, stream)
    if written and given.read_only:
        raise _read_only(x)
    # Not every producer flags a copy, but two that are alive at once have different addresses.
    if written and 0 not in given.shape:  # noqa: SIM102
        if given.copied or on_device(device, export_capsule, x, stream).address != given.address:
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
    """Make the owners of these arrays wait for the work that we have queued."""
    for x in arrays:
        _order_streams(x, device, ours_first=True)
    # DLPack names no stream that could wait for ours, so the host waits.
    by_dlpack = any(not hasattr(x, "__cuda_array_interface__") for x in arrays)
    if by_dlpack and not _is_capturing(_current_stream(device), device):
        on_device(device, cupy.cuda.get_current_stream(device).synchronize)


def _order_streams(x: Any, device: int, ours_first: bool) -> None:
    """Make the stream that `x` names wait for ours, if `ours_first`; or else ours wait for it."""
    theirs = getattr(x, "__cuda_array_interface__", {}).get("stream")
    ours = _current_stream(device)
    if not theirs or theirs == ours:
        return
    # A stream that is being captured cannot wait for one that is not. Whoever launches the graph
    # must order them instead.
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
