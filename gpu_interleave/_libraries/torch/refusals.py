"""The tensors, and the uses of `out`, that are refused."""

from collections.abc import Sequence

import torch
from torch.autograd import forward_ad

from ..._arguments import type_of
from ..._plan.ops import Entry
from ..._run.checks import entry_error, operand_error
from . import kinds


def device_of(x: torch.Tensor) -> object:
    if x.layout != torch.strided or x.is_nested:
        raise TypeError(f"is sparse or nested (layout {x.layout}); convert it to a dense tensor")
    if x.is_quantized:
        raise TypeError(f"is quantized ({x.dtype}), and its scales would not move; pass int_repr()")
    has_storage = not torch.compiler.is_compiling() and kinds.has_storage(x)
    if has_storage and kinds.outruns_storage(x, kinds.reach_of(x)):
        raise ValueError(
            f"has shape {tuple(x.shape)}, but its storage was freed or shrunk to "
            f"{x.untyped_storage().nbytes()} bytes, as FSDP does between uses; gather it first "
            "(unshard, or summon_full_params), or pass the sharded parameter"
        )
    return x.device


def check_scales(entries: Sequence[Entry]) -> None:
    """Refuse quantized tensors whose values would part from their scales."""
    for entry in entries:
        for index, x in enumerate([*entry.inputs, *entry.out]):
            if type(x) in kinds.PLAIN_TYPES:
                continue
            if (scales := _scales_that_would_move(x, entry)) is not None:
                error = TypeError(
                    f"is {type_of(x)}, which is quantized, and its scales ({scales}) would not "
                    "move with its values; reorder the data and the scales together, as plain "
                    "tensors in one batch, or reorder before quantizing"
                )
                raise operand_error(entry, index, error)


def _scales_that_would_move(x: torch.Tensor, entry: Entry) -> str | None:
    """The names of the attributes that hold them."""
    # bitsandbytes keeps scales beside plain data: one for each block of values, or for each row.
    if getattr(x, "quant_state", None) is not None:
        return "quant_state"
    if getattr(x, "SCB", None) is not None:
        return None if _keeps_rows(x, entry) else "SCB"
    # torchao and its like wrap data of another dtype, and scales. One for all need not move.
    if kinds.is_wrapper(x) and hasattr(type(x), "__tensor_flatten__"):  # Dynamo hides it on `x`
        inner = {name: getattr(x, name) for name in type(x).__tensor_flatten__(x)[0]}
        names = [name for name, part in inner.items() if isinstance(part, torch.Tensor)]
        if any(inner[name].dtype != x.dtype for name in names):
            many = [name for name in names if inner[name].numel() > 1]
            if len(many) > 1:
                return ", ".join([name for name in many if "scale" in name] or many[1:])
    return None


def _keeps_rows(x: torch.Tensor, entry: Entry) -> bool:
    """Whether `x` is the only input, and each of its rows stays the same row of every output."""
    if len(entry.inputs) > 1 or x is not entry.inputs[0]:
        return False
    cuts = entry.op.chunking([tuple(x.shape)]).cuts
    kept = [cut.input_axis for cut in cuts if cut.is_anywhere and cut.output_axis == cut.input_axis]
    return all(axis in kept for axis in range(x.ndim - 1))


def check_derivatives(entries: Sequence[Entry]) -> None:
    """Refuse an operation that has none, if autograd would want it."""
    for entry in entries:
        if entry.op.is_linear:
            continue
        backward = torch.is_grad_enabled() and any(x.requires_grad for x in entry.inputs)
        if backward or (kinds.is_forward_mode_on() and any(map(_has_tangent, entry.inputs))):
            try:
                entry.op.on_tangents()
            except ValueError as error:
                raise entry_error(entry, error) from None


def check_autograd_allows_out(entries: Sequence[Entry]) -> None:
    """Refuse `out` where autograd would record the call, as torch's own functions do."""
    tensors = kinds.tensors_of(entries)
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        raise RuntimeError(
            "out= does not support autograd, but a tensor requires grad; "
            "leave out= off, or call under torch.no_grad()"
        )
    if torch.compiler.is_compiling():
        return
    if kinds.is_forward_mode_on() and any(map(_has_tangent, tensors)):
        raise RuntimeError("out= does not support forward-mode autograd; leave out= off")
    if not torch.is_inference_mode_enabled():
        for entry in entries:
            if any(x.is_inference() for x in entry.out):
                raise RuntimeError("out is an inference tensor; call under torch.inference_mode()")


def _has_tangent(x: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(x).tangent is not None
