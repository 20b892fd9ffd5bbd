"""One shard's conversion: checked when it is made, and written later."""

from collections.abc import Callable, Collection
from math import prod
from typing import NamedTuple

import numpy as np

from ..._ops.patterns.operation import Rearrange
from ..._types import Shape
from .. import results
from ..file_array import Advance, FileArray, Runs, errors_about
from ..results import Operation
from .shards import Shard, Tensor

# Small enough to be written while it is still in the cache.
_COPY_BYTES = 1 << 20


class Change(NamedTuple):
    """Of a chosen tensor. Its shapes are in items, which are whole bytes."""

    op: Operation
    itemsize: int
    shape: Shape
    new_shape: Shape
    new_elements: Shape  # as the header has it


class Conversion:
    def __init__(
        self, shard: Shard, chosen: Collection[str], op_for: Callable[[int], Operation]
    ) -> None:
        """`op_for` gives the operation for items of a size."""
        self.shard, self.changes = shard, {}
        for tensor in shard.tensors:
            if tensor.name in chosen:
                with errors_about(f"{shard.whole.name}: {tensor.name}"):
                    self.changes[tensor.name] = _change(tensor, op_for)
        self.tensors = shard.lay_out({name: x.new_elements for name, x in self.changes.items()})
        self.header = shard.header_for(self.tensors)
        self.nbytes = len(self.header) + sum([x.nbytes for x in self.tensors])

    def growth(self) -> dict[str, int]:
        """Of the totals that an index keeps."""
        pairs = [*zip(self.tensors, self.shard.tensors)]
        return {
            "total_size": sum([new.nbytes - old.nbytes for new, old in pairs]),
            "total_parameters": sum([prod(new.shape) - prod(old.shape) for new, old in pairs]),
        }

    def write(self, whole: FileArray, advance: Advance) -> None:
        """Into a file of `nbytes`."""
        source, target = self.shard, Shard(whole, len(self.header), {}, self.tensors)
        write_bytes(self.header, whole, advance)
        for old, new in zip(source.tensors, target.tensors):
            if change := self.changes.get(old.name):
                inputs = [source.array(old, change.shape, change.itemsize)]
                outputs = [target.array(new, change.new_shape, change.itemsize)]
                results.write(change.op, inputs, outputs, None, advance)
            else:
                size = (old.nbytes,)
                copy(source.array(old, size, 1), target.array(new, size, 1), advance)


def _change(tensor: Tensor, op_for: Callable[[int], Operation]) -> Change:
    itemsize, shape = max(1, tensor.bits // 8), tensor.shape
    op, in_item = op_for(itemsize), 1
    if tensor.bits % 8:
        if not (isinstance(op, Rearrange) and op.bits == tensor.bits == 4 and shape[-1] % 2 == 0):
            raise ValueError(
                f"is {tensor.dtype} of shape {shape}, whose elements are not whole bytes; "
                "only repack --bits 4 takes F4, in rows of even length, and nothing takes F6"
            )
        shape, in_item = (*shape[:-1], shape[-1] // 2), 2
    (new_shape,) = op.shapes([shape])
    return Change(
        op, itemsize, shape, new_shape, new_shape and (*new_shape[:-1], new_shape[-1] * in_item)
    )


def copy(source: FileArray, target: FileArray, advance: Advance) -> None:
    """Both are one row of bytes."""
    for done in range(0, source.nbytes, _COPY_BYTES):
        size = min(_COPY_BYTES, source.nbytes - done)
        raw = source.read_runs(Runs.one(source.start + done, size))
        target.write_runs(Runs.one(target.start + done, size), raw)
        advance(size)


def write_bytes(data: bytes, target: FileArray, advance: Advance) -> None:
    """At its start."""
    target.write_runs(Runs.one(target.start, len(data)), np.frombuffer(data, np.uint8))
    advance(len(data))
