"""Living with Dynamo, the tracer of `torch.compile`, without importing torch."""

import sys
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def is_torch_compiling() -> bool:
    if not _has_torch():
        return False
    import torch

    return torch.compiler.is_dynamo_compiling()  # type: ignore[no-any-return]


def hide_from_dynamo(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """For work on addresses. Dynamo would follow it, and take its NumPy arrays for tensors."""

    def call(*arguments: *Arguments) -> T:
        if not is_torch_compiling():
            return function(*arguments)
        import torch

        return torch.compiler.disable(function)(*arguments)  # type: ignore[no-any-return]

    return call


def _has_torch() -> bool:
    # Not while another thread is still importing it.
    return hasattr(sys.modules.get("torch"), "compiler")


# As `torch.compiler.assume_constant_result` does. A trace into `sys.modules` can fail, since
# tracing itself imports modules.
vars(_has_torch)["_dynamo_marked_constant"] = True
