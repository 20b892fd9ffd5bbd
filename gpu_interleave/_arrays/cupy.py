"""CuPy arrays: the CUDA executor, on the arrays' device and its current stream."""

from collections.abc import Sequence

import cupy

from .._cuda.device import on_device
from .._plan.ops import Entry
from .._types import Groups
from . import REPEATS, cupy_repeat, native

NAME = "CuPy"
MUTABLE = True
REPEATS[cupy.ndarray] = cupy_repeat.run

# Scratch that a graph has captured. The pool knows nothing of graphs, and would hand it to another
# array for every replay to overwrite. Nothing tells us when a graph dies, so it is kept for ever.
_captured: list[cupy.ndarray] = []


def _scratch(size: int, like: cupy.ndarray) -> cupy.ndarray:
    buffer = on_device(device(like), cupy.ndarray, size, "u1")
    if cupy.cuda.get_current_stream(device(like)).is_capturing():
        _captured.append(buffer)
    return buffer


MEMORY = native.Memory[cupy.ndarray](
    layout=lambda x: (x.shape, x.strides, x.itemsize),
    address=lambda x: x.data.ptr,
    empty=cupy_repeat.empty,
    scratch=_scratch,
)


def device(x: cupy.ndarray) -> int:
    if x.dtype.hasobject:
        raise TypeError(f"has dtype {x.dtype}, which holds references; use a fixed-size dtype")
    return x.data.device_id  # type: ignore[no-any-return]


def run(entries: Sequence[Entry]) -> Groups:
    index = entries[0].inputs[0].data.device_id
    queue = index, cupy.cuda.get_current_stream(index)
    return on_device(index, native.run, MEMORY, queue, entries)
