"""torch's own operations, with which the fallback runs on tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._common.types import Shape
from ..._moves.array_ops import ArrayOps, along
from . import kinds

_MOVED_AS_BYTES = {torch.float4_e2m1fn_x2, torch.bool}
# These are split into bytes by shifts, because some exporters cannot view another dtype.
_SHIFTABLE = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
# This is False in torch 2.11.
VMAP_VIEWS_DTYPES = torch._C._dispatch_has_kernel_for_dispatch_key(
    "aten::view.dtype", "FuncTorchBatched"
)


class TorchOps(ArrayOps):
    """Array operations under torch's own names, as vmap has no rules for some of the standard's."""

    def permute(self, x: torch.Tensor, axes: Shape) -> torch.Tensor:
        return x.permute(axes)

    def copy(self, x: torch.Tensor, shape: Shape) -> torch.Tensor:
        return self.finish(x.clone(memory_format=torch.contiguous_format), shape)

    def stack(self, arrays: Sequence[torch.Tensor], axis: int, shape: Shape) -> torch.Tensor:
        return self.finish(_without_autocast(torch.stack, arrays, axis), shape)

    def concat(self, arrays: Sequence[torch.Tensor], axis: int, shape: Shape) -> torch.Tensor:
        return self.finish(_without_autocast(torch.cat, arrays, axis), shape)

    def take(
        self, x: torch.Tensor, indices: Sequence[int], axis: int, shape: Shape
    ) -> torch.Tensor:
        # Under vmap, `index_select` passes 16-bit floats through float32, which changes NaNs.
        return self.finish(along(x, axis, torch.tensor(indices, device=x.device)), shape)

    def finish(self, new: torch.Tensor, shape: Shape) -> torch.Tensor:
        return new.contiguous().reshape(shape)

    def zeros(self, like: torch.Tensor, shape: Shape) -> torch.Tensor:
        return like.new_zeros(shape)

    def full(self, like: torch.Tensor, shape: Shape, byte: int) -> torch.Tensor:
        return torch.full(shape, byte, dtype=torch.uint8, device=like.device)

    def cast(self, x: torch.Tensor, dtype: Any) -> torch.Tensor:
        return x.to(dtype)

    def to_bytes(self, x: torch.Tensor) -> torch.Tensor:
        if x.dtype in _SHIFTABLE:
            return super().to_bytes(x)
        return x.resolve_conj().resolve_neg().unsqueeze(-1).view(torch.uint8)

    def from_bytes(self, new: torch.Tensor, dtype: Any) -> torch.Tensor:
        if dtype in _SHIFTABLE:
            return super().from_bytes(new, dtype)
        return self.copy(new.view(dtype), tuple(new.shape[:-1]))

    def as_bits(self, x: torch.Tensor) -> torch.Tensor:
        """View fp4 and bool as uint8. torch cannot stack fp4, and may normalize a bool's byte."""
        if x.dtype in _MOVED_AS_BYTES and (x.dtype != torch.bool or _can_view_bool(x)):
            return x.view(torch.uint8)
        return x

    def from_bits(self, new: torch.Tensor, dtype: Any) -> torch.Tensor:
        return new.view(dtype)

    def slices_are_views(self, x: torch.Tensor) -> bool:
        return not kinds.is_wrapper(x)

    def assign(self, target: torch.Tensor, result: torch.Tensor) -> None:
        target, result = self.as_bits(target), self.as_bits(result)
        if result.shape == target.shape:
            target.copy_(result)
        elif self.slices_are_views(target):
            super().assign(target, result)
        else:
            (rows, columns), shape = result.shape[-2:], tuple(target.shape)
            top = [result, target[..., :rows, columns:]]
            result = self.concat(top, result.ndim - 1, (*shape[:-2], rows, shape[-1]))
            target.copy_(self.concat([result, target[..., rows:, :]], result.ndim - 2, shape))


class EagerOps(TorchOps):
    """The array operations for small calls on ordinary tensors. No result is a view."""

    def finish(self, new: torch.Tensor, shape: Shape) -> torch.Tensor:
        new = new.contiguous()
        return new if new.shape == shape else _reshape_as_no_view(new, shape)


# What torch itself uses to reshape a temporary, as in `matmul`.
_reshape_as_no_view = torch.ops.aten._unsafe_view.default

ARRAY_OPS, EAGER_ARRAY_OPS = TorchOps(torch), EagerOps(torch)


def _can_view_bool(x: torch.Tensor) -> bool:
    """Whether `x` has a view as uint8. Exporters, wrappers and other devices may have none."""
    if not VMAP_VIEWS_DTYPES and torch._C._are_functorch_transforms_active():
        return False
    return (x.is_cpu or x.is_cuda) and not (kinds.must_be_portable() or kinds.is_wrapper(x))


def _without_autocast(
    join: Callable[..., torch.Tensor], arrays: Sequence[torch.Tensor], axis: int
) -> torch.Tensor:
    """Join arrays with autocast off, since it would promote them."""
    kind = "cpu" if arrays[0].is_cpu else arrays[0].device.type
    if (kind == "cpu" or torch.amp.is_autocast_available(kind)) and torch.is_autocast_enabled(kind):
        with torch.autocast(kind, enabled=False):
            return join(list(arrays), axis)
    return join(list(arrays), axis)


def behind_barrier(results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copy `results` in such a way that a compiler must finish computing all of them first.

    Inductor fuses a permuted read of a tensor with a later write to it, which corrupts the data
    (pytorch/pytorch#197829). It fuses nothing with what reads an indexed write, so all results
    pass through one such write. Those of one dtype come back as views of one tensor.
    """
    settled = list(results)
    for dtype in {x.dtype: None for x in results}:
        chosen = [index for index, x in enumerate(results) if x.dtype == dtype]
        rows = [ARRAY_OPS.as_bits(results[k]).reshape(1, results[k].numel()) for k in chosen]
        joined = _without_autocast(torch.cat, rows, 1)
        first_row = torch.zeros(1, dtype=torch.int64, device=joined.device)
        written = torch.empty_like(joined).index_put((first_row,), joined)
        for k, row in zip(chosen, written.split([row.shape[1] for row in rows], 1)):
            bits = row.reshape(results[k].shape)
            settled[k] = bits if bits.dtype == dtype else bits.view(dtype)
    return settled
