"""Telling ordinary tensors, and ordinary moments, from those that need torch's own operations.

torch's dispatcher has a key for every layout, device, wrapper, mode and tracer. We list the keys
that leave memory as it seems, so whatever torch adds later takes the safe way.
"""

from collections.abc import Sequence

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from ..._layouts import byte_bounds
from ..._plan.ops import Entry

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
    """The bytes from its first element to the end of its last."""
    nbytes: int = x.nbytes
    if not nbytes or x.is_contiguous():
        return nbytes
    return byte_bounds(x.shape, x.stride(), 1)[1] * x.itemsize  # type: ignore[no-any-return]


def outruns_storage(x: torch.Tensor, reach: int) -> bool:
    """Whether it reaches past the end of its storage. FSDP frees storage by resizing it to 0."""
    return reach > 0 and x.storage_offset() * x.itemsize + reach > x.untyped_storage().nbytes()


def is_wrapper(x: torch.Tensor) -> bool:
    """Whether it is a subclass with operations of its own, other than a tracer's stand-ins."""
    own_operations = type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return own_operations and not isinstance(x, (FakeTensor, FunctionalTensor))


def must_be_portable() -> bool:
    """Whether what is being traced is to run where this package is not."""
    # torch 2.11 says so under torch.compile too. Only its flag, which 2.16 lacks, tells them apart.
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
    """A dual tensor has no dispatch key, and says that it needs no gradient."""
    return forward_ad._current_level >= 0  # type: ignore[no-any-return]


def can_use_operator(tensors: Sequence[torch.Tensor]) -> bool:
    if must_be_portable():
        return False
    # The operator has no rule for a transform such as vmap, for a wrapper, or for a lazy bit.
    if torch._C._are_functorch_transforms_active() or is_forward_mode_on():
        return False
    return not any(is_wrapper(x) or _has_lazy_bit(x) for x in tensors)


def _has_lazy_bit(x: torch.Tensor) -> bool:
    """Whether `is_conj` or `is_neg` holds. torch.compile cannot trace those two."""
    keys, names = torch._C._dispatch_keys(x), torch._C.DispatchKey
    return keys.has(names.Conjugate) or keys.has(names.Negative)  # type: ignore[no-any-return]


def has_storage(x: torch.Tensor) -> bool:
    """Whether it has memory of its own, perhaps under a lazy conjugation or negation."""
    return not torch._C._dispatch_keys(x).raw_repr() & _KEYS_WITHOUT_STORAGE
