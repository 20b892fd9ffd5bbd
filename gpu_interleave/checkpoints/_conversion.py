"""One shard's conversion: checked when it is made, and written later."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from .._addresses import address_of, opaque_dtype
from .._cpu import executor
from .._files import engine
from .._files.arrays import BYTE, FileArray
from .._files.errors import errors_about
from .._files.progress import Advance
from .._layouts import Layout
from .._plan import plans
from .._plan.ops import Op
from .._types import DType, Shape
from . import _format
from ._format import Shard, Tensor, bits_of, shown


class Change:
    """What an operation does to the tensors of one dtype and shape."""

    def __init__(self, operation_for: Callable[[DType], Op], dtype: str, elements: Shape) -> None:
        bits = bits_of(dtype)
        itemsize, shape, in_item = max(1, bits // 8), elements, 1
        self.op = operation_for(opaque_dtype(itemsize))
        if bits % 8:
            if not (self.op.element_bits == bits == 4 and shape[-1] % 2 == 0):
                raise ValueError(
                    f"is {shown(dtype)} of shape {shape}, whose elements are not whole bytes; "
                    "only repack --bits 4 takes F4, in rows of even length, and nothing takes F6"
                )
            shape, in_item = (*shape[:-1], shape[-1] // 2), 2
        (new_shape,) = self.op.shapes([shape])
        # In items, which are whole bytes.
        self.old = Layout.dense(shape, itemsize)
        if self.op.gives_bytes:
            dtype, itemsize, in_item = "U8", 1, 1
        self.new = Layout.dense(new_shape, itemsize)
        # As the header has them.
        self.new_dtype = dtype
        self.new_elements = new_shape and (*new_shape[:-1], new_shape[-1] * in_item)

    @property
    def is_pure_transpose(self) -> bool:
        return self.op.is_pure_transpose(len(self.old.shape))

    @cached_property
    def plan(self) -> plans.Plan:
        """The plan for a tensor that lies in memory."""
        return plans.plan_new(self.op, [self.old])


class _Pair(NamedTuple):
    old: Tensor
    new: Tensor
    change: Change | None


def _lay_out(tensors: Sequence[Tensor], changes: Mapping[str, Change]) -> list[_Pair]:
    """Place the new tensors end to end, in this order."""
    pairs, end = [], 0
    for old in tensors:
        dtype, shape, size = old.dtype, old.shape, old.nbytes
        if change := changes.get(old.name):
            dtype, shape, size = change.new_dtype, change.new_elements, change.new.nbytes
        pairs.append(_Pair(old, Tensor(old.name, dtype, shape, end, end + size), change))
        end += size
    return pairs


def _is_aligned(tensor: Tensor) -> bool:
    return tensor.start % max(1, bits_of(tensor.dtype) // 8) == 0


class Conversion:
    def __init__(
        self, shard: Shard, chosen: Collection[str], change_of: Callable[[str, Shape], Change]
    ) -> None:
        self.shard, changes = shard, dict[str, Change]()
        with errors_about(shard.whole.name):
            for name, dtype, shape, _, _ in shard.tensors:
                if name in chosen:
                    try:
                        changes[name] = change_of(dtype, shape)
                    except ValueError as error:
                        raise ValueError(f"{shown(name)}: {error}") from None
            self.pairs = _lay_out(shard.tensors, changes)
            # A new size may push later tensors off their alignment. Widest first, none can be.
            if any(_is_aligned(old) and not _is_aligned(new) for old, new, _ in self.pairs):
                widest_first = sorted(self.pairs, key=lambda pair: -bits_of(pair.new.dtype))
                self.pairs = _lay_out([pair.old for pair in widest_first], changes)
            self._header = self._new_header()
        self.nbytes = len(self._header) + sum([pair.new.nbytes for pair in self.pairs])

    def _new_header(self) -> bytes:
        if moved := [new for old, new, _ in self.pairs if new != old]:
            return _format.header_bytes(_format.with_entries(self.shard.header, moved))
        return bytes(self.shard.whole.read_bytes(0, self.shard.data_start))

    def growth(self) -> dict[str, int]:
        """What the totals of an index gain."""
        return {
            "total_size": sum([new.nbytes - old.nbytes for old, new, _ in self.pairs]),
            "total_parameters": sum([prod(y.shape) - prod(x.shape) for x, y, _ in self.pairs]),
        }

    def write(self, target: FileArray, advance: Advance) -> None:
        """Fill a file of `nbytes` zeros."""
        target.write_bytes(0, self._header)
        advance(len(self._header))
        for pairs in self._neighbours():
            first, last = pairs[0], pairs[-1]
            old, new = (
                whole.within(data_start + head.start, BYTE, (tail.end - head.start,))
                for whole, data_start, head, tail in (
                    (self.shard.whole, self.shard.data_start, first.old, last.old),
                    (target, len(self._header), first.new, last.new),
                )
            )
            if len(pairs) > 1:
                _convert_in_memory(pairs, old, new)
                advance(new.nbytes)
            elif change := first.change:
                inputs, outputs = [_as_items(old, change.old)], [_as_items(new, change.new)]
                engine.run(change.op, inputs, outputs, advance)
            else:
                engine.copy(old, new, advance)

    def _neighbours(self) -> Iterator[list[_Pair]]:
        """Yield large tensors alone, and small ones in as many as one read and write can take."""
        pairs, size = list[_Pair](), 0
        for pair in self.pairs:
            own_size = max(pair.old.nbytes, pair.new.nbytes)
            if pairs and (
                size + own_size > engine.COPY_BYTES or pair.old.start != pairs[-1].old.end
            ):
                yield pairs
                pairs, size = [], 0
            pairs.append(pair)
            size += own_size
        if pairs:
            yield pairs


def _as_items(x: FileArray, layout: Layout) -> FileArray:
    return x.within(0, opaque_dtype(layout.itemsize), layout.shape)


def _convert_in_memory(pairs: list[_Pair], source: FileArray, target: FileArray) -> None:
    before, after = source.read(), np.empty(target.nbytes, BYTE)
    old_base, new_base = pairs[0].old.start, pairs[0].new.start
    placed = []
    for old, new, change in pairs:
        read_at, write_at = old.start - old_base, new.start - new_base
        if change:
            addresses = [address_of(before) + read_at, address_of(after) + write_at]
            placed.append((change.plan, addresses))
        else:
            after[write_at : new.end - new_base] = before[read_at : old.end - old_base]
    executor.schedule([placed])()
    target.write_bytes(0, after.data)
