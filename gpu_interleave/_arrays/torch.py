"""torch tensors: by address where that is safe, else through torch's own operations."""

import functools
import sys
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.autograd import forward_ad

from .._cpu import pages
from .._cuda import probe
from .._cuda.device import on_device
from .._plan.ops import Op
from .._types import Groups, Layout, Shape
from . import native, portable
from .formulas import Formulas
from .torch_autograd import with_gradient

NAME = "torch"
MUTABLE = True


def _layout(x: torch.Tensor) -> Layout:
    size = x.element_size()
    return tuple(x.shape), tuple([stride * size for stride in x.stride()]), size


def _empty(shape: Shape, like: torch.Tensor) -> torch.Tensor:
    x = like.new_empty(shape)
    if x.nbytes >= pages.HUGE_BYTES and x.is_cpu:
        pages.ask_for_huge(x.data_ptr(), x.nbytes)
    return x


MEMORY = native.Memory[torch.Tensor](
    layout=_layout,
    address=lambda x: x.data_ptr(),
    empty=_empty,
    scratch=lambda size, like: like.new_empty(size, dtype=torch.uint8),
)


class _Formulas(Formulas):
    def apply(self, op: Op, arrays: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        dtype = arrays[0].dtype
        if dtype != torch.float4_e2m1fn_x2:  # which torch cannot stack
            return super().apply(op, arrays)
        results: list[torch.Tensor] = super().apply(op, [x.view(torch.uint8) for x in arrays])
        return [x.view(dtype) for x in results]

    # vmap has no rules for the standard's names of these two.
    def concat(self, arrays: Sequence[torch.Tensor], axis: int) -> torch.Tensor:
        return torch.cat(list(arrays), axis)

    def swapped(self, x: torch.Tensor, axis: int) -> torch.Tensor:
        return x.transpose(axis, axis + 1)

    def copy(self, x: torch.Tensor) -> torch.Tensor:
        return x.clone(memory_format=torch.contiguous_format)

    def dense(self, x: torch.Tensor) -> torch.Tensor:
        return x.contiguous()


class _ForeignStream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def device(x: torch.Tensor) -> object:
    if x.layout != torch.strided or x.is_nested:
        raise TypeError(f"is sparse or nested (layout {x.layout}); convert it to a dense tensor")
    if x.is_quantized:
        raise TypeError(f"is quantized ({x.dtype}), and its scales would not move; pass int_repr()")
    return x.device


def run(op: Op, inputs: Groups, outs: Groups | None) -> Groups:
    tensors = [x for group in (*inputs, *(outs or ())) for x in group]
    tracked = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if outs is not None:
        _check_out(tensors, outs, tracked)
    addressable = not torch.compiler.is_compiling() and _addressable(tensors)
    if not (addressable and _plain(tensors)):
        formulas = _Formulas(torch)
        if outs is None:
            return [formulas.apply(op, arrays) for arrays in inputs]
        if addressable:
            overlaps = MEMORY.survey(op, inputs, outs)[0]
        else:
            overlaps = portable.overlaps_by_identity(op, inputs, outs)
        return portable.write(formulas, op, inputs, outs, overlaps)
    if tracked:
        # One node for each entry, so that a backward pass through one leaves the others alone.
        return [with_gradient(op, arrays) for arrays in inputs]
    if tensors[0].is_cuda:
        place = tensors[0].device
        queue = place.index, _stream(torch.cuda.current_stream(place).cuda_stream, place.index)
        results = on_device(place.index, native.run, MEMORY, queue, op, inputs, outs)
    else:
        results = native.run(MEMORY, None, op, inputs, outs)
    if outs is not None:
        torch.autograd.graph.increment_version([x for out in outs for x in out])
    return results


def _check_out(tensors: Sequence[torch.Tensor], outs: Groups, tracked: bool) -> None:
    if tracked:
        raise RuntimeError(
            "out= does not support autograd, but a tensor requires grad; "
            "leave out= off, or call under torch.no_grad()"
        )
    if torch.compiler.is_compiling():
        return
    if forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(x).tangent is not None for x in tensors
    ):
        raise RuntimeError("out= does not support forward-mode autograd; leave out= off")
    if not torch.is_inference_mode_enabled() and any(x.is_inference() for o in outs for x in o):
        raise RuntimeError("out is an inference tensor; call under torch.inference_mode()")


def _addressable(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether the tensors have storage, and no transform or tracer needs to see operations."""
    return not (
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    ) and all(
        (x.is_cpu or x.is_cuda)
        and type(x).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and torch._C._has_storage(x)
        and not x._is_zerotensor()
        for x in tensors
    )


def _plain(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether the bytes in storage are all there is to move, and our executors can reach them."""
    if forward_ad._current_level >= 0 or any(x.is_conj() or x.is_neg() for x in tensors):
        return False
    return not tensors[0].is_cuda or _has_kernels(tensors[0].device.index)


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
    level = 1  # of the first caller outside this package
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("gpu_interleave."):
        level += 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


@functools.lru_cache(256)
def _stream(handle: int, device: int) -> object:
    import cupy

    return on_device(device, cupy.cuda.Stream.from_external, _ForeignStream(handle))
