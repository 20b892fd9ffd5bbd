"""The adapter for CuPy. Our kernels run on the arrays' device, in its current stream."""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from operator import attrgetter
from typing import Any

import cupy

from .._common.types import Results, Shape
from .._cuda.device import on_device
from .._cuda.launch import Queue
from .._moves.ops import Entry
from .._run import by_address
from .._run.by_address import Memory
from .._run.recording import Replayer
from .numpy import layout_of

NAME = "CuPy"

# Scratch that was allocated while a CUDA graph was being captured. CuPy's pool knows nothing of
# graphs. It would give this memory to another array, which every launch of the graph would then
# overwrite. Nothing tells us when a graph is destroyed, so we keep the memory for ever.
_captured: list[cupy.ndarray] = []


def _allocator(
    shape: Shape, like: cupy.ndarray, as_bytes: bool
) -> Callable[[cupy.ndarray], cupy.ndarray]:
    """Return a function that allocates an array like its argument, but with `shape`.

    It wraps raw memory, because `cupy.empty` refuses big-endian items, dates and strings.
    """
    size = prod(shape) * (1 if as_bytes else like.itemsize)
    return lambda like: cupy.ndarray(shape, "u1" if as_bytes else like.dtype, cupy.cuda.alloc(size))


def _scratch(size: int, like: cupy.ndarray) -> cupy.ndarray:
    device = like.data.device_id
    buffer = on_device(device, cupy.ndarray, size, "u1")
    if cupy.cuda.get_current_stream(device).is_capturing():
        _captured.append(buffer)
    return buffer


MEMORY = Memory[cupy.ndarray](
    describe=attrgetter("shape", "strides", "dtype", "data.device_id"),
    layout=layout_of,
    address=attrgetter("data.ptr"),
    empty=lambda shape, like, as_bytes: _allocator(shape, like, as_bytes)(like),
    scratch=_scratch,
    array_ops=lambda _: None,  # CuPy's own operations each take a launch, so they never win.
)


def run(entries: Sequence[Entry]) -> Results:
    return _with_queue(entries[0].inputs[0], by_address.run, entries)


def signature(inputs: Sequence[cupy.ndarray], out: Sequence[cupy.ndarray]) -> tuple[Hashable, ...]:
    parts: list[Any] = []
    for x in (*inputs, *out):
        parts += type(x), x.shape, x.strides, x.dtype, x.data.device_id
    return tuple(parts)


def check(entries: Sequence[Entry]) -> Replayer:
    return _REPLAYER


def _with_queue(first: cupy.ndarray, work: Callable[..., Results], argument: object) -> Results:
    device = first.data.device_id
    queue = Queue(device, cupy.cuda.get_current_stream(device))
    return on_device(device, work, MEMORY, queue, argument)


_REPLAYER = Replayer(
    MEMORY, _with_queue, _allocator, lambda device: cupy.cuda.get_current_stream(device)
)
