"""Classifying tensors: which can be run by address, which need the fallback, and which we refuse.

A tensor is *ordinary* if its values are simply the bytes at its address. torch's dispatcher has a
key for every layout, device, wrapper, mode and tracer. We list the keys that are known to be
ordinary, so anything that torch adds later takes the fallback.
"""

from collections.abc import Sequence

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from ..._common.arguments import type_of
from ..._common.layouts import byte_bounds
from ..._moves.ops import Entry
from ..._run.checks import entry_error, operand_error

PLAIN_TYPES = torch.Tensor, torch.nn.Parameter


def _all_keys_but(*names: str) -> int:
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.Undefined)
    for name in names:
        keys = keys.add(torch._C._parse_dispatch_key(name))
    return ~keys.raw_repr()  # type: ignore[no-any-return]


_UNUSUAL_THREAD_KEYS = _all_keys_but("BackendSelect", "ADInplaceOrView")
_ORDINARY_KEYS = (
    *("CPU", "AutogradCPU", "AutocastCPU", "CUDA", "AutogradCUDA", "AutocastCUDA"),
    "ADInplaceOrView",
)
_UNUSUAL_TENSOR_KEYS = _all_keys_but(*_ORDINARY_KEYS)
_KEYS_WITHOUT_STORAGE = _all_keys_but(*_ORDINARY_KEYS, "Conjugate", "Negative")


def is_dispatcher_watched() -> bool:
    """Whether a tracer, a transform or a dispatch mode is active on this thread."""
    return torch._C._dispatch_tls_local_include_set().raw_repr() & _UNUSUAL_THREAD_KEYS != 0  # type: ignore[no-any-return]


def tensors_of(entries: Sequence[Entry]) -> list[torch.Tensor]:
    return [x for entry in entries for x in (*entry.inputs, *entry.out)]


def are_ordinary(entries: Sequence[Entry]) -> bool:
    for entry in entries:
        for x in (*entry.inputs, *entry.out):
            if (
                type(x) not in PLAIN_TYPES
                or not has_ordinary_memory(x)
                or outruns_storage(x, reach_of(x))
            ):
                return False
    return True


def has_ordinary_memory(x: torch.Tensor) -> bool:
    """Whether its values are simply the bytes at its address, on a CPU or a CUDA device."""
    return not torch._C._dispatch_keys(x).raw_repr() & _UNUSUAL_TENSOR_KEYS


def reach_of(x: torch.Tensor) -> int:
    """The number of bytes from the start of the first element of `x` to the end of its last."""
    nbytes: int = x.nbytes
    if not nbytes or x.is_contiguous():
        return nbytes
    return byte_bounds(x.shape, x.stride(), 1)[1] * x.itemsize  # type: ignore[no-any-return]


def outruns_storage(x: torch.Tensor, reach: int) -> bool:
    """Whether `x` reaches past the end of its storage, which FSDP frees by resizing it to 0."""
    return reach > 0 and x.storage_offset() * x.itemsize + reach > x.untyped_storage().nbytes()


def is_wrapper(x: torch.Tensor) -> bool:
    """Whether `x` is of a subclass with its own `__torch_dispatch__`, other than a tracer's."""
    own_operations = type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return own_operations and not isinstance(x, (FakeTensor, FunctionalTensor))


def must_be_portable() -> bool:
    """Whether what is being traced is to run where this package is not."""
    # In torch 2.11, `is_exporting()` is also true under torch.compile. Only the flag, which 2.16
    # lacks, tells the two apart.
    exporting = torch.compiler.is_exporting() and getattr(
        torch.compiler, "_is_exporting_flag", True
    )
    return exporting or is_for_another_runtime()


def is_for_another_runtime() -> bool:
    """Whether what is being traced is for ONNX or TorchScript."""
    return torch.onnx.is_in_onnx_export() or torch.jit.is_tracing()  # type: ignore[no-any-return]


def is_making_a_graph() -> bool:
    """Whether `make_fx` is at work, whose graph a compiler may be given later."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return get_proxy_mode() is not None


def is_forward_mode_on() -> bool:
    """Whether forward-mode autograd is on. A dual tensor itself shows no sign of that."""
    return forward_ad._current_level >= 0  # type: ignore[no-any-return]


def must_torch_see(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether autograd, a tracer or a transform has to see the work on these tensors."""
    if is_dispatcher_watched() or is_forward_mode_on():
        return True
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def can_use_operator(tensors: Sequence[torch.Tensor]) -> bool:
    if must_be_portable():
        return False
    # Our operator has no rule for a transform such as vmap, for a wrapper subclass, or for a lazy
    # conjugation or negation.
    if torch._C._are_functorch_transforms_active() or is_forward_mode_on():
        return False
    return not any(is_wrapper(x) or _has_lazy_bit(x) for x in tensors)


def _has_lazy_bit(x: torch.Tensor) -> bool:
    """Whether `is_conj` or `is_neg` holds. torch.compile cannot trace those two."""
    keys, names = torch._C._dispatch_keys(x), torch._C.DispatchKey
    return keys.has(names.Conjugate) or keys.has(names.Negative)  # type: ignore[no-any-return]


def has_storage(x: torch.Tensor) -> bool:
    """Whether `x` has real memory behind it, even if it is lazily conjugated or negated."""
    return not torch._C._dispatch_keys(x).raw_repr() & _KEYS_WITHOUT_STORAGE


# --- The tensors, and the uses of `out`, that are refused -----------------------------------------


def device_of(x: torch.Tensor) -> object:
    """Return the device of `x`. Raises if `x` is of a kind that we cannot move."""
    if x.layout != torch.strided or x.is_nested:
        raise TypeError(f"is sparse or nested (layout {x.layout}); convert it to a dense tensor")
    if x.is_quantized:
        raise TypeError(f"is quantized ({x.dtype}), and its scales would not move; pass int_repr()")
    is_real = not torch.compiler.is_compiling() and has_storage(x)
    if is_real and outruns_storage(x, reach_of(x)):
        raise ValueError(
            f"has shape {tuple(x.shape)}, but its storage was freed or shrunk to "
            f"{x.untyped_storage().nbytes()} bytes, as FSDP does between uses; gather it first "
            "(unshard, or summon_full_params), or pass the sharded parameter"
        )
    return x.device


def check_scales(entries: Sequence[Entry]) -> None:
    """Refuse quantized tensors whose values would move away from their scales."""
    for entry in entries:
        for index, x in enumerate([*entry.inputs, *entry.out]):
            if type(x) in PLAIN_TYPES:
                continue
            if (scales := _scales_that_would_move(x, entry)) is not None:
                error = TypeError(
                    f"is {type_of(x)}, which is quantized, and its scales ({scales}) would not "
                    "move with its values; reorder the data and the scales together, as plain "
                    "tensors in one batch, or reorder before quantizing"
                )
                raise operand_error(entry, index, error)


def _scales_that_would_move(x: torch.Tensor, entry: Entry) -> str | None:
    """If `x` has scales that would have to move, return the names of their attributes."""
    # bitsandbytes keeps scales beside plain data: one for each block of values, or for each row.
    if getattr(x, "quant_state", None) is not None:
        return "quant_state"
    if getattr(x, "SCB", None) is not None:
        return None if _keeps_rows(x, entry) else "SCB"
    # torchao and similar libraries wrap data of another dtype together with its scales. A single
    # scale for the whole tensor need not move.
    # Dynamo hides this on the instance.
    if is_wrapper(x) and hasattr(type(x), "__tensor_flatten__"):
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
    """Refuse an operation that has no derivative, if autograd would need one."""
    for entry in entries:
        if entry.op.is_linear:
            continue
        backward = torch.is_grad_enabled() and any(x.requires_grad for x in entry.inputs)
        if backward or (is_forward_mode_on() and any(map(_has_tangent, entry.inputs))):
            try:
                entry.op.on_tangents()
            except ValueError as error:
                raise entry_error(entry, error) from None


def check_autograd_allows_out(entries: Sequence[Entry]) -> None:
    """Refuse `out` where autograd would record the call, as torch's own functions do."""
    tensors = tensors_of(entries)
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        raise RuntimeError(
            "out= does not support autograd, but a tensor requires grad; "
            "leave out= off, or call under torch.no_grad()"
        )
    if torch.compiler.is_compiling():
        return
    if is_forward_mode_on() and any(map(_has_tangent, tensors)):
        raise RuntimeError("out= does not support forward-mode autograd; leave out= off")
    if not torch.is_inference_mode_enabled():
        for entry in entries:
            if any(x.is_inference() for x in entry.out):
                raise RuntimeError("out is an inference tensor; call under torch.inference_mode()")


def _has_tangent(x: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(x).tangent is not None
