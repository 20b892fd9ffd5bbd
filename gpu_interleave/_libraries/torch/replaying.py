"""What a replay needs of torch: a signature, a guard for what that leaves out, and new tensors."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from math import prod
from operator import attrgetter

import torch

from ..._cpu import pages
from ..._layouts import dense_strides
from ..._run.recording import Replayer
from ..._types import Shape
from . import eager, kinds, private
from .memory import MEMORY

_shape_of = attrgetter("shape")


def signature(inputs: Sequence[torch.Tensor], out: Sequence[torch.Tensor]) -> tuple[Hashable, ...]:
    """The shapes, and the modes that the guard does not see. Reading more here would be slow."""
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
    if like.is_cpu and prod(shape) * dtype.itemsize >= pages.HUGE_BYTES:
        return lambda like: MEMORY.empty(shape, like, as_bytes)
    strides = dense_strides(tuple([max(1, length) for length in shape]), 1)  # as torch has them
    return private.allocator(tuple(shape), strides, dtype, like.device)


def profiler_range(name: str) -> AbstractContextManager[object]:
    return torch.profiler.record_function(f"gpu_interleave::{name}")  # type: ignore[no-any-return]


REPLAYER = Replayer(
    MEMORY,
    eager.with_executor,
    _allocator,
    eager.current_stream,
    _guard_for,
    before_writing=torch.autograd.graph.increment_version,
    is_profiling=torch.autograd._profiler_enabled,
    profiler_range=profiler_range,
)
