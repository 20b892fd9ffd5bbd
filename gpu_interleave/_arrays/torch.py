"""torch tensors: by address where that is safe, else through torch's own operations."""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.autograd import forward_ad

from .._arguments import warn
from .._cpu import pages
from .._cuda import probe
from .._cuda.device import on_device
from .._plan.ops import Entry, Op
from .._plan.plans import Overlap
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

    def takes_slabs(self, x: torch.Tensor) -> bool:
        """torch assigns through a slice, and a subclass's slice may be a copy."""
        return type(x) in (torch.Tensor, torch.nn.Parameter)

    def assign(self, target: torch.Tensor, result: torch.Tensor) -> None:
        if self.takes_slabs(target):
            return super().assign(target, result)
        if result.shape != target.shape:
            rows, columns = result.shape[-2:]
            result = torch.cat([result, target[..., :rows, columns:]], -1)
            result = torch.cat([result, target[..., rows:, :]], -2)
        target.copy_(result)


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


def run(entries: Sequence[Entry]) -> Groups:
    tensors = [x for _, inputs, out in entries for x in (*inputs, *out)]
    outs = [x for entry in entries for x in entry.out]
    tracked = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if outs:
        _check_out(tensors, outs, tracked)
    addressable = not torch.compiler.is_compiling() and _addressable(tensors)
    if not addressable and any(hasattr(x, "device_mesh") for x in tensors):
        from . import torch_sharded

        return torch_sharded.run(entries, run, _overlaps)
    if not (addressable and _plain(tensors)):
        kind = tensors[0].device.type
        # Autocast would promote what is stacked.
        cast = kind != "meta" and torch.is_autocast_enabled(kind)
        with torch.autocast(kind, enabled=False) if cast else contextlib.nullcontext():
            formulas = _Formulas(torch)
            if outs:
                return portable.write(formulas, entries, _overlaps(entries))
            return [formulas.apply(op, arrays) for op, arrays, _ in entries]
    if tracked:
        # One node for each entry, so that a backward pass through one leaves the others alone.
        return [with_gradient(op, arrays) for op, arrays, _ in entries]
    if tensors[0].is_cuda:
        place = tensors[0].device
        queue = place.index, _stream(torch.cuda.current_stream(place).cuda_stream, place.index)
        results = on_device(place.index, native.run, MEMORY, queue, entries)
    else:
        results = native.run(MEMORY, None, entries)
    if outs:
        torch.autograd.graph.increment_version(outs)
    return results


def _overlaps(entries: Sequence[Entry]) -> list[Overlap]:
    tensors = [x for _, inputs, out in entries for x in (*inputs, *out)]
    if not torch.compiler.is_compiling() and _addressable(tensors):
        return MEMORY.survey(entries)[0]
    return portable.overlaps_by_identity(entries)


def _check_out(
    tensors: Sequence[torch.Tensor], outs: Sequence[torch.Tensor], tracked: bool
) -> None:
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
    if not torch.is_inference_mode_enabled() and any(x.is_inference() for x in outs):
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
    warn(message, RuntimeWarning)


@functools.lru_cache(256)
def _stream(handle: int, device: int) -> object:
    import cupy

    return on_device(device, cupy.cuda.Stream.from_external, _ForeignStream(handle))
