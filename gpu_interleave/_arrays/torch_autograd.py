"""Reverse-mode gradients. Each function only moves values, so its backward is its inverse."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._plan.ops import Op
from . import Groups
from .formulas import corner

_Run = Callable[[Op, Groups, None], Groups]

_INVERSES = {
    "interleave": "deinterleave",
    "deinterleave": "interleave",
    "weave": "unweave",
    "unweave": "weave",
    "to_interleaved": "to_planar",
    "to_planar": "to_interleaved",
}


def with_gradient(run: _Run, op: Op, arrays: Sequence[Any]) -> Sequence[Any]:
    if not any(x.requires_grad for x in arrays):
        return run(op, [arrays], None)[0]
    return _Reorder.apply(run, op, *arrays)  # type: ignore[no-any-return]


class _Reorder(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, run: _Run, op: Op, *arrays: Any) -> tuple[Any, ...]:
        ctx.call = run, op, len(arrays), arrays[0].shape
        return tuple(run(op, [arrays], None)[0])

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        run, op, inputs, shape = ctx.call
        if op.name != "deinterleave" or inputs == 2:
            return None, None, *run(op._replace(name=_INVERSES[op.name]), [grads], None)[0]
        # One source has no halves: its inverse is a weave of the valid cells.
        if op.valid is None:
            return None, None, *run(Op("weave", op.axis), [grads], None)[0]
        rows, columns = op.valid
        (region,) = run(Op("weave", -1), [[corner(g, rows, columns // 2) for g in grads]], None)[0]
        margins = (0, shape[-1] - columns, 0, shape[-2] - rows)
        return None, None, torch.nn.functional.pad(region, margins)
