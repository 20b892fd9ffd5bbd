"""Running calls on ordinary tensors by address: on the CPU, or in torch's current CUDA stream."""

import ctypes
import functools
import mmap
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from math import prod
from operator import attrgetter
from typing import NamedTuple

import torch
from torch.autograd.function import FunctionCtx

from ..._common.arguments import warn
from ..._common.layouts import Layout, dense_strides
from ..._common.types import Results, Shape
from ..._cpu import executor
from ..._cuda import probe
from ..._cuda.device import on_device
from ..._cuda.launch import Queue
from ..._moves.array_ops import ArrayOps, corner
from ..._moves.ops import Entry, Op, filled_corner
from ..._moves.overlap import Overlap
from ..._run import by_address, checks, fallback, profile
from ..._run.by_address import Description, Memory
from ..._run.recording import Replayer
from . import kinds, private
from .array_ops import ARRAY_OPS, EAGER_ARRAY_OPS
from .kinds import device_of

# NumPy asks for huge pages from this size on. torch never does.
HUGE_PAGES_BYTES = 4 << 20


def ask_for_huge_pages(address: int, size: int) -> None:
    """Ask the system for huge pages. Faulting in small ones takes longer than filling them does."""
    if sys.platform == "linux":
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)


# --- A tensor's memory ----------------------------------------------------------------------------

# The dtypes that torch can stack, gather and zero, and that it copies bit for bit.
_FALLBACK_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
}
_CPU = torch.device("cpu")


def _layout(description: Description) -> Layout:
    shape, strides, dtype, _ = description
    return Layout(tuple(shape), tuple([n * dtype.itemsize for n in strides]), dtype.itemsize)


def _empty(shape: Shape, like: torch.Tensor, as_bytes: bool) -> torch.Tensor:
    x = like.new_empty(shape, dtype=torch.uint8) if as_bytes else like.new_empty(shape)
    if x.nbytes >= HUGE_PAGES_BYTES and x.is_cpu:
        ask_for_huge_pages(x.data_ptr(), x.nbytes)
    return x


def _array_ops(description: Description) -> ArrayOps | None:
    _, _, dtype, device = description
    return EAGER_ARRAY_OPS if device == _CPU and dtype in _FALLBACK_DTYPES else None


MEMORY = Memory[torch.Tensor](
    describe=lambda x: (x.shape, x.stride(), x.dtype, x.device),
    layout=_layout,
    address=torch.Tensor.data_ptr,
    empty=_empty,
    scratch=lambda size, like: like.new_empty(size, dtype=torch.uint8),
    array_ops=_array_ops,
)


def overlaps_of(entries: Sequence[Entry]) -> list[Overlap]:
    """Find the overlaps of entries that will run by the fallback, as far as they can be known."""
    tensors = kinds.tensors_of(entries)
    if torch.compiler.is_dynamo_compiling() or torch.jit.is_tracing():
        return fallback.overlaps_by_identity(entries)
    if all(map(kinds.has_storage, tensors)):
        return by_address.overlaps_of(MEMORY, entries)
    if any(kinds.is_wrapper(x) or not torch._C._has_storage(x) for x in tensors):
        return fallback.overlaps_by_identity(entries)
    if not all(map(_has_constant_layout, tensors)):
        return fallback.overlaps_by_identity(entries, _first_element)
    # A tracer's tensors have no addresses, but they do know their storage. So make up addresses,
    # with the storages far apart.
    storages = {x.untyped_storage(): None for x in tensors}
    starts = {storage: (1 + index) << 44 for index, storage in enumerate(storages)}

    def address(x: torch.Tensor) -> int:
        return starts[x.untyped_storage()] + x.storage_offset() * x.itemsize  # type: ignore[no-any-return]

    return by_address.overlaps_of(MEMORY, entries, address)


def _has_constant_layout(x: torch.Tensor) -> bool:
    return all(isinstance(n, int) for n in (*x.shape, *x.stride(), x.storage_offset()))


def _first_element(x: torch.Tensor) -> Hashable:
    """A key that is equal for tensors with the same first element, even if offsets are symbolic."""
    if any(isinstance(length, int) and length == 0 for length in x.shape):
        return id(x)
    return x.untyped_storage(), str(x.storage_offset() * x.itemsize)


# --- Gradients ------------------------------------------------------------------------------------

Run = Callable[[Sequence[Entry]], Results]


class Reorder(torch.autograd.Function):  # type: ignore[misc]
    """A call's autograd node. An operation only moves values, so its backward is its inverse."""

    @staticmethod
    def forward(
        ctx: FunctionCtx, run_forward: Run, run_backward: Run, op: Op, *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.run, ctx.op, ctx.shapes = run_backward, op, [tuple(x.shape) for x in inputs]
        return tuple(run_forward([Entry(op, inputs)])[0])

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        op, shapes = ctx.op, ctx.shapes
        inverse, filled = op.inverse(shapes), filled_corner(op, len(shapes))
        # If the inverse has no `valid`, give it only the valid cells, and pad its results with
        # zeros.
        unmasked = filled if inverse.valid is None else None
        if unmasked:
            grads = tuple([corner(x, *unmasked) for x in grads])
        (results,) = profile.run_in_range(ctx.run, [Entry(inverse, grads)], f"{op.name}_backward")
        if unmasked:
            margins = 0, shapes[0][-1] - op.valid[1], 0, shapes[0][-2] - op.valid[0]
            results = [torch.nn.functional.pad(x, margins) for x in results]
        return None, None, None, *results


# --- Running entries ------------------------------------------------------------------------------


def run(entries: Sequence[Entry], run_backward: Run) -> Results:
    """Run entries, and record them for autograd if it needs that.

    The backward pass goes through `run_backward`, since its gradients need not be ordinary tensors.
    """
    writing, needs_grad = [], False
    for entry in entries:
        if entry.out:
            writing.append(entry)
        for x in entry.inputs:
            needs_grad = needs_grad or x.requires_grad
    if writing:
        kinds.check_autograd_allows_out(writing)
    if needs_grad or kinds.is_forward_mode_on():
        kinds.check_derivatives(entries)
    if kinds.is_forward_mode_on():
        return run_by_torch(entries)
    if not (needs_grad and torch.is_grad_enabled()):
        results = move(entries)
    else:
        results = _run_with_gradients(entries, run_backward)
    for entry in writing:
        torch.autograd.graph.increment_version(entry.out)
    return results


def _run_with_gradients(entries: Sequence[Entry], run_backward: Run) -> Results:
    """Give each entry its own node, so that a backward pass through one leaves the others."""
    results, writing = [], []
    for entry, call in zip(entries, by_address.look_up(MEMORY, entries)):
        if entry.out:
            results.append(entry.out)
            writing.append(entry)
        elif call.array_ops and call.fallback_seconds < call.scheduling_seconds:
            # torch can differentiate the fallback by itself. For a small call that is quicker than
            # an autograd node of our own.
            results.append(fallback.compute(call.array_ops, entry.op, entry.inputs))
        else:
            results.append(Reorder.apply(move, run_backward, entry.op, *entry.inputs))
    if writing:
        move(writing)
    return results


def move(entries: Sequence[Entry]) -> Results:
    """Move the data, without telling autograd."""
    first = entries[0].inputs[0]
    if not has_executor(first):
        return run_by_torch(entries)
    return with_executor(first, by_address.run, entries)


def has_executor(x: torch.Tensor) -> bool:
    return x.is_cpu or _has_kernels(x.device.index)


def with_executor(first: torch.Tensor, work: Callable[..., Results], argument: object) -> Results:
    if first.is_cpu:
        return work(MEMORY, executor, argument)
    device = first.device.index
    return on_device(device, work, MEMORY, Queue(device, current_stream(device)), argument)


def current_stream(device: int) -> object:
    """torch's current stream on a GPU, as CuPy takes it."""
    return _cupy_stream(private.current_stream_handle(device), device)


def run_by_torch(entries: Sequence[Entry]) -> Results:
    checks.check_entries(entries, device_of)
    return fallback.run(ARRAY_OPS, entries, overlaps_of)


@functools.cache
def _has_kernels(device: int) -> bool:
    if torch.version.hip:  # torch calls ROCm devices "cuda" too.
        return False
    extra = f"its [cuda{(torch.version.cuda or '13')[:2]}] extra, which matches torch's CUDA"
    try:
        probe.load_kernel(probe.usable_cupy(extra), device, extra)
    except RuntimeError as error:
        _warn_once(f"CUDA tensors use torch's own, slower operations, because {error}")
        return False
    return True


@functools.cache
def _warn_once(message: str) -> None:
    warn(message, RuntimeWarning)


class _ForeignStream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@functools.lru_cache(256)
def _cupy_stream(handle: int, device: int) -> object:
    import cupy

    return on_device(device, cupy.cuda.Stream.from_external, _ForeignStream(handle))


# --- Replays --------------------------------------------------------------------------------------

_shape_of = attrgetter("shape")


def signature(inputs: Sequence[torch.Tensor], out: Sequence[torch.Tensor]) -> tuple[Hashable, ...]:
    """The shapes, and the thread's modes that the guard does not see.

    Reading a tensor's attributes from Python is slow, so the guard compares all the others.
    """
    return (
        torch.is_grad_enabled(),
        kinds.is_forward_mode_on(),
        kinds.is_dispatcher_watched(),
        *map(_shape_of, (*inputs, *out)),
    )


def _guard_for(examples: Sequence[torch.Tensor]) -> Callable[..., bool]:
    are_alike, reaches = private.checker_for(examples), [*map(kinds.reach_of, examples)]
    return lambda *xs: are_alike(*xs) and not any(map(kinds.outruns_storage, xs, reaches))


def _allocator(
    shape: Shape, like: torch.Tensor, as_bytes: bool
) -> Callable[[torch.Tensor], torch.Tensor]:
    dtype = torch.uint8 if as_bytes else like.dtype
    if like.is_cpu and prod(shape) * dtype.itemsize >= HUGE_PAGES_BYTES:
        return lambda like: MEMORY.empty(shape, like, as_bytes)
    # torch gives an empty axis the stride of length 1.
    strides = dense_strides(tuple([max(1, length) for length in shape]), 1)
    return private.allocator(tuple(shape), strides, dtype, like.device)


def profiler_range(name: str) -> AbstractContextManager[object]:
    return torch.profiler.record_function(f"gpu_interleave::{name}")  # type: ignore[no-any-return]


REPLAYER = Replayer(
    MEMORY,
    with_executor,
    _allocator,
    current_stream,
    _guard_for,
    before_writing=torch.autograd.graph.increment_version,
    is_profiling=torch.autograd._profiler_enabled,
    profiler_range=profiler_range,
)
