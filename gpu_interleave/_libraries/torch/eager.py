"""Ordinary tensors: by address, on the CPU or on torch's current CUDA stream."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ..._arguments import warn
from ..._cpu import executor
from ..._cuda import probe
from ..._cuda.device import on_device
from ..._cuda.launch import Queue
from ..._plan.ops import Entry
from ..._run import by_address, by_formula, checks
from ..._run.prepared import look_up
from ..._types import Results
from . import autograd, kinds, private, refusals
from .memory import MEMORY, overlaps_of
from .primitives import PRIMITIVES


def run(entries: Sequence[Entry], run_backward: autograd.Run) -> Results:
    """Run entries under autograd. Gradients, which may be of any kind, go to `run_backward`."""
    writing, needs_grad = [], False
    for entry in entries:
        if entry.out:
            writing.append(entry)
        for x in entry.inputs:
            needs_grad = needs_grad or x.requires_grad
    if writing:
        refusals.check_autograd_allows_out(writing)
    if needs_grad or kinds.is_forward_mode_on():
        refusals.check_derivatives(entries)
    if kinds.is_forward_mode_on():
        return run_by_torch(entries)
    if not (needs_grad and torch.is_grad_enabled()):
        results = move(entries)
    else:
        results = _run_with_gradients(entries, run_backward)
    for entry in writing:
        torch.autograd.graph.increment_version(entry.out)
    return results


def _run_with_gradients(entries: Sequence[Entry], run_backward: autograd.Run) -> Results:
    """Give each entry its own node, so that a backward pass through one leaves the others."""
    results, writing = [], []
    for entry, call in zip(entries, look_up(MEMORY, entries)):
        if entry.out:
            results.append(entry.out)
            writing.append(entry)
        elif call.primitives and call.formula_seconds < call.planning_seconds:
            # torch differentiates a formula for free; a node of ours costs more than a small one.
            results.append(by_formula.compute(call.primitives, entry.op, entry.inputs))
        else:
            results.append(autograd.Reorder.apply(move, run_backward, entry.op, *entry.inputs))
    if writing:
        move(writing)
    return results


def move(entries: Sequence[Entry]) -> Results:
    """The bytes alone, with no autograd."""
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
    checks.check_entries(entries, refusals.device_of)
    return by_formula.run(PRIMITIVES, entries, overlaps_of)


@functools.cache
def _has_kernels(device: int) -> bool:
    if torch.version.hip:  # ROCm calls itself CUDA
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
