"""Helpers for running under torch's tracers, above all Dynamo, without importing torch."""

import sys
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def is_dynamo_active() -> bool:
    """Whether Dynamo is tracing this code, or has skipped it but will trace whatever it calls."""
    if not _is_dynamo_loaded():
        return False
    import torch

    if torch.compiler.is_dynamo_compiling():
        return True
    return bool(torch._C._dynamo.eval_frame.get_eval_frame_callback())


def hide_from_dynamo(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Wrap a function so that Dynamo never traces it.

    Code that works on addresses needs this, because Dynamo would turn its NumPy arrays into
    tensors.
    """

    def call(*arguments: *Arguments) -> T:
        if not is_dynamo_active():
            return function(*arguments)
        import torch

        return torch.compiler.disable(function)(*arguments)  # type: ignore[no-any-return]

    return call


def constant_to_dynamo(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Have Dynamo run a function once and keep its result, as `assume_constant_result` does."""

    def call(*arguments: *Arguments) -> T:
        return function(*arguments)

    vars(call)["_dynamo_marked_constant"] = True
    return call


def is_symbol_for(length: object, array: object) -> bool:
    """Whether `length` is a symbolic int from one of torch's tracers, and `array` is torch's."""
    package = type(length).__module__.partition(".")[0]
    if package != "torch":
        return False
    import torch

    if not isinstance(array, (torch.Tensor, torch.fx.Proxy)):
        return False
    if isinstance(length, torch.Tensor):  # Under jit.trace, a shape holds tensors.
        return torch.jit.is_tracing() and length.ndim == 0 and length.dtype == torch.int64  # type: ignore[no-any-return]
    return isinstance(length, (torch.SymInt, torch.fx.Proxy))


def is_proxy(value: object) -> bool:
    """Whether `value` is a proxy from `fx.symbolic_trace`, which has no value to check."""
    return type(value).__module__ == "torch.fx.proxy"


def _is_dynamo_loaded() -> bool:
    """Whether Dynamo has been imported. Importing torch does not load it."""
    return "torch._dynamo" in sys.modules


# Dynamo must not trace the look-up in `sys.modules`. That can fail, since tracing imports modules.
vars(_is_dynamo_loaded)["_dynamo_marked_constant"] = True
