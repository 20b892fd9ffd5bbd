"""CuPy arrays: the CUDA executor, on the arrays' device and its current stream."""

from typing import Any

import cupy

from .._plan.ops import Op
from . import Groups, native

NAME = "CuPy"
MUTABLE = True


def _scratch(size: int, like: Any) -> Any:
    with cupy.cuda.Device(device(like)):
        return cupy.ndarray(size, "u1")


MEMORY = native.Memory(
    layout=lambda x: (x.shape, x.strides, x.itemsize),
    address=lambda x: x.data.ptr,
    empty=lambda shape, like: cupy.ndarray(shape, like.dtype),
    scratch=_scratch,
)


def device(x: Any) -> int:
    return x.data.device_id  # type: ignore[no-any-return]


def run(op: Op, inputs: Groups, outs: Groups | None) -> Groups:
    index = device(inputs[0][0])
    with cupy.cuda.Device(index):
        queue = native.Queue(index, cupy.cuda.get_current_stream())
        return native.run(MEMORY, queue, op, inputs, outs)
