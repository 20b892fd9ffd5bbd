"""Reverse-mode gradients. An operation only moves values, so its backward is its inverse."""

from collections.abc import Sequence

import torch
from torch.autograd.function import FunctionCtx

from .._dispatch import call
from .._plan.ops import Entry, Op
from . import library_of
from .formulas import corner


def with_gradient(op: Op, arrays: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    return _Reorder.apply(op, *arrays)  # type: ignore[no-any-return]


class _Reorder(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: FunctionCtx, op: Op, *arrays: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.op, ctx.inputs, ctx.shape = op, len(arrays), arrays[0].shape
        return tuple(library_of(arrays[0]).run([Entry(op, arrays)])[0])

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        op, name = ctx.op, f"{ctx.op.name}_backward"
        inverse = op.inverse(ctx.inputs)
        if inverse.valid == op.valid:
            return None, *call(inverse, grads, name=name)
        # This inverse knows no mask, so it gets the valid cells alone.
        regions = call(inverse, [corner(x, *op.filled(ctx.inputs)) for x in grads], name=name)
        margins = 0, ctx.shape[-1] - op.valid[1], 0, ctx.shape[-2] - op.valid[0]
        return None, *(torch.nn.functional.pad(x, margins) for x in regions)
