"""Quick calls that are private to torch. The code that Inductor generates uses the same ones.

When this module changes, run the tests on the oldest and the newest torch (CONTRIBUTING.md).
"""

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

import torch

from ..._common.types import Shape

_guards: Any = torch._C._dynamo.guards


def current_stream_handle(device: int) -> int:
    """The same as `torch.cuda.current_stream(device).cuda_stream`, with no object made."""
    return torch._C._cuda_getCurrentRawStream(device)  # type: ignore[no-any-return]


def checker_for(examples: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Return a test of whether other tensors are like `examples`, in the same thread state.

    It compares types, dtypes, devices, shapes, strides, `requires_grad` and dispatch keys, which
    show lazy bits, wrappers and inference mode. It holds no tensor. It does not see `no_grad`, a
    storage that has shrunk, or in some versions a dispatch mode.
    """
    # torch's guard refuses a tensor that is passed twice, as in `out=x`. So we pass each tensor
    # once, and test ourselves that the repeats are in the same positions.
    firsts: dict[int, int] = {}
    origins = [firsts.setdefault(id(x), k) for k, x in enumerate(examples)]
    distinct = [*firsts.values()]
    check: Callable[..., bool] = _guards.TensorGuards(
        *[examples[k] for k in distinct], dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    if len(distinct) == len(examples):
        return check
    return lambda *xs: (
        all(map(is_, xs, map(xs.__getitem__, origins))) and check(*map(xs.__getitem__, distinct))
    )


def allocator(
    shape: Shape, strides: Shape, dtype: torch.dtype, device: torch.device
) -> Callable[[torch.Tensor], torch.Tensor]:
    """A function from any tensor on `device` to a new one. It skips torch's dispatcher."""
    if device.type == "cpu":
        return lambda _: _guards._empty_strided_cpu(shape, strides, dtype)
    index = device.index

    def on_gpu(like: torch.Tensor) -> torch.Tensor:
        # The quick call allocates only on the current device.
        if torch._C._cuda_getDevice() == index:
            return _guards._empty_strided_cuda(shape, strides, dtype)
        return like.new_empty(shape, dtype=dtype)

    return on_gpu
