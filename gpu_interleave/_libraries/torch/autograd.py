"""Reverse-mode gradients. An operation only moves values, so its backward is its inverse."""

from collections.abc import Callable, Sequence

import torch
from torch.autograd.function import FunctionCtx

from ..._plan.masks import filled_corner
from ..._plan.ops import Entry, Op
from ..._plan.primitives import corner
from ..._run import profile
from ..._types import Results

Run = Callable[[Sequence[Entry]], Results]


class Reorder(torch.autograd.Function):  # type: ignore[misc]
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
        # An inverse that knows no mask gets the valid cells alone, and its results are padded.
        unmasked = filled if inverse.valid is None else None
        if unmasked:
            grads = tuple([corner(x, *unmasked) for x in grads])
        (results,) = profile.run_in_range(ctx.run, [Entry(inverse, grads)], f"{op.name}_backward")
        if unmasked:
            margins = 0, shapes[0][-1] - op.valid[1], 0, shapes[0][-2] - op.valid[0]
            results = [torch.nn.functional.pad(x, margins) for x in results]
        return None, None, None, *results
