"""Living with Dynamo, the tracer of `torch.compile`, without importing torch."""

import sys
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def is_dynamo_active() -> bool:
    """Whether it is tracing this code, or has skipped it and waits to trace whatever it calls."""
    if not _is_dynamo_loaded():
        return False
    import torch

    if torch.compiler.is_dynamo_compiling():
        return True
    return bool(torch._C._dynamo.eval_frame.get_eval_frame_callback())


def hide_from_dynamo(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """For work on addresses. Dynamo would follow it, and take its NumPy arrays for tensors."""

    def call(*arguments: *Arguments) -> T:
        if not is_dynamo_active():
            return function(*arguments)
        import torch

        return torch.compiler.disable(function)(*arguments)  # type: ignore[no-any-return]

    return call


def constant_to_dynamo(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """As `torch.compiler.assume_constant_result`: Dynamo runs it once, and keeps the result."""

    def call(*arguments: *Arguments) -> T:
        return function(*arguments)

    vars(call)["_dynamo_marked_constant"] = True
    return call


def _is_dynamo_loaded() -> bool:
    """Importing torch does not load it."""
    return "torch._dynamo" in sys.modules


# A trace into `sys.modules` can fail, since tracing itself imports modules.
vars(_is_dynamo_loaded)["_dynamo_marked_constant"] = True
