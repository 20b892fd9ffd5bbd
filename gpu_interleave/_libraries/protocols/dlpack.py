"""Reading a DLPack capsule. CuPy's reader ignores the flags that say whether it may be written."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from ..._layouts import dense_strides
from ..._types import DType, Shape

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13  # DLPack's kinds of device
NO_STREAM = -1  # asks the producer not to order any stream after its own

_READ_ONLY, _COPIED = 1, 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class _Tensor(ctypes.Structure):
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
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    capsule: object  # left unconsumed, so the memory lasts as long as it does
    address: int
    shape: Shape
    strides: Shape  # in bytes
    dtype: DType
    read_only: bool
    copied: bool


def export(x: Any, stream: int) -> Exported:
    """Ask `x` for its memory, ready for work on `stream`."""
    try:
        capsule = x.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0, which has no flags
        capsule = x.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(pointer)
        major, minor = versioned.version
        if major != 1:  # another may lay out everything after `deleter` differently
            raise TypeError(
                f"is given in DLPack {major}.{minor}, though version 1 was asked for; "
                "convert it to a CuPy array or a tensor with its own library"
            )
        tensor, flags = versioned.tensor, versioned.flags
    else:
        tensor, flags = _Tensor.from_address(pointer), 0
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


def _dtype(tensor: _Tensor) -> DType:
    kind = _KINDS.get(tensor.type_code)
    name = "bool" if kind == "bool" else f"{kind}{tensor.bits}"
    # NumPy knows bfloat16 once ml_dtypes is imported, which CuPy does if it can.
    if tensor.lanes != 1 or name not in np.sctypeDict:
        raise TypeError(
            f"has DLPack type {tensor.type_code} of {tensor.lanes} x {tensor.bits} bits, which "
            "CuPy cannot hold; view it as unsigned integers"
        )
    return np.dtype(name)
