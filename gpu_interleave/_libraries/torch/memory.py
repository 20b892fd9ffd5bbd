"""Reaching a tensor's memory."""

from collections.abc import Hashable, Sequence

import torch

from ..._cpu import pages
from ..._layouts import Layout
from ..._plan.ops import Entry
from ..._plan.overlap import Overlap
from ..._plan.primitives import Primitives
from ..._run import by_address, by_formula
from ..._run.prepared import Description, Memory
from ..._types import Shape
from . import kinds
from .primitives import EAGER_PRIMITIVES

# Those that torch can stack, gather and zero, and copies bit for bit.
_FORMULA_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
}
_CPU = torch.device("cpu")


def _layout(description: Description) -> Layout:
    shape, strides, dtype, _ = description
    return Layout(tuple(shape), tuple([n * dtype.itemsize for n in strides]), dtype.itemsize)


def _empty(shape: Shape, like: torch.Tensor, as_bytes: bool) -> torch.Tensor:
    x = like.new_empty(shape, dtype=torch.uint8) if as_bytes else like.new_empty(shape)
    if x.nbytes >= pages.HUGE_BYTES and x.is_cpu:
        pages.ask_for_huge(x.data_ptr(), x.nbytes)
    return x


def _primitives(description: Description) -> Primitives | None:
    _, _, dtype, device = description
    return EAGER_PRIMITIVES if device == _CPU and dtype in _FORMULA_DTYPES else None


MEMORY = Memory[torch.Tensor](
    describe=lambda x: (x.shape, x.stride(), x.dtype, x.device),
    layout=_layout,
    address=torch.Tensor.data_ptr,
    empty=_empty,
    scratch=lambda size, like: like.new_empty(size, dtype=torch.uint8),
    primitives=_primitives,
)


def overlaps_of(entries: Sequence[Entry]) -> list[Overlap]:
    """The overlaps of entries that torch's own operations will write, as far as can be told."""
    tensors = kinds.tensors_of(entries)
    if torch.compiler.is_dynamo_compiling() or torch.jit.is_tracing():
        return by_formula.overlaps_by_identity(entries)
    if all(map(kinds.has_storage, tensors)):
        return by_address.overlaps_of(MEMORY, entries)
    if any(kinds.is_wrapper(x) or not torch._C._has_storage(x) for x in tensors):
        return by_formula.overlaps_by_identity(entries)
    if not all(map(_has_constant_layout, tensors)):
        return by_formula.overlaps_by_identity(entries, _first_element)
    # A tracer's tensors have no addresses, but they know their storage. Imagine each far apart.
    storages = {x.untyped_storage(): None for x in tensors}
    starts = {storage: (1 + index) << 44 for index, storage in enumerate(storages)}

    def address(x: torch.Tensor) -> int:
        return starts[x.untyped_storage()] + x.storage_offset() * x.itemsize  # type: ignore[no-any-return]

    return by_address.overlaps_of(MEMORY, entries, address)


def _has_constant_layout(x: torch.Tensor) -> bool:
    return all(isinstance(n, int) for n in (*x.shape, *x.stride(), x.storage_offset()))


def _first_element(x: torch.Tensor) -> Hashable:
    """A key that is equal for tensors that start alike, though their offsets are symbols."""
    if any(isinstance(length, int) and length == 0 for length in x.shape):
        return id(x)
    return x.untyped_storage(), str(x.storage_offset() * x.itemsize)
