"""CuPy arrays: by address, on the arrays' device and its current stream."""

from collections.abc import Callable, Sequence
from math import prod
from operator import attrgetter

import cupy

from .._cuda.device import on_device
from .._cuda.launch import Queue
from .._plan.ops import Entry
from .._run import by_address
from .._run.planned import Route
from .._run.prepared import Memory
from .._types import Results, Shape
from .numpy import layout_of

NAME = "CuPy"

# Scratch that a graph has captured. The pool knows nothing of graphs, and would hand it to another
# array for every replay to overwrite. Nothing tells us when a graph dies, so it is kept for ever.
_captured: list[cupy.ndarray] = []


def _empty(shape: Shape, like: cupy.ndarray, as_bytes: bool) -> cupy.ndarray:
    """Wrap new memory as an array. CuPy itself allocates no big-endian items, dates or strings."""
    dtype = cupy.dtype("u1") if as_bytes else like.dtype
    return cupy.ndarray(shape, dtype, cupy.cuda.alloc(prod(shape) * dtype.itemsize))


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
    empty=_empty,
    scratch=_scratch,
    primitives=lambda _: None,  # its own operations are a launch each
)


def run(entries: Sequence[Entry]) -> Results:
    return _with_queue(entries[0].inputs[0], by_address.run, entries)


def check(entries: Sequence[Entry]) -> Route:
    return Route(MEMORY, _with_queue, is_plain=lambda _: True)


def _with_queue(first: cupy.ndarray, work: Callable[..., Results], argument: object) -> Results:
    device = first.data.device_id
    queue = Queue(device, cupy.cuda.get_current_stream(device))
    return on_device(device, work, MEMORY, queue, argument)
