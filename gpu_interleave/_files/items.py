"""Converting one item of a file to and from text, for `--fill` and for the report of `--check`."""

import sys
from typing import Literal, NamedTuple

import numpy as np

from .._common.types import DType

ByteOrder = Literal["big", "little"]


class ItemType(NamedTuple):
    dtype: DType
    # For types that .npy has no name for, `dtype` is just opaque bytes. The next two fields keep
    # what `--dtype` said about them.
    kind: Literal["bfloat", "int", "uint", None] = None
    order: ByteOrder | None = None

    @property
    def byte_order(self) -> ByteOrder:
        return self.order or byte_order(self.dtype) or sys.byteorder

    def from_bits(self, bits: int) -> bytes:
        """The item that `--fill` names. A negative number is in two's complement."""
        size = self.dtype.itemsize
        try:
            return bits.to_bytes(size, self.byte_order, signed=bits < 0)
        except OverflowError:
            raise ValueError(
                f"--fill {bits:#x} does not fit a cell of {size} byte(s); pass the bits of one "
                f"cell, as in 0x{'a5' * min(size, 8)}"
            ) from None

    def bits(self, item: bytes) -> str:
        return f"0x{int.from_bytes(item, self.byte_order):0{2 * len(item)}x}"

    def describe(self, item: bytes) -> str:
        """Show an item as "1.5 (0x3e00)"; or by its bits alone, if they stand for no number."""
        number: object
        if self.kind == "bfloat":  # A bfloat16 is the upper half of a float32.
            number = np.uint32(int.from_bytes(item, self.byte_order) << 16).view(np.float32)
        elif self.kind:
            number = int.from_bytes(item, self.byte_order, signed=self.kind == "int")
        elif self.dtype.kind in "biufc" or self.dtype.names:
            number = np.frombuffer(item, self.dtype)[0]
        else:
            return self.bits(item)
        return f"{number!s} ({self.bits(item)})"


def byte_order(dtype: DType) -> ByteOrder | None:
    """The byte order of a number. Single bytes, opaque bytes and records have none."""
    orders: dict[str, ByteOrder] = {"<": "little", ">": "big", "=": sys.byteorder}
    return orders.get(dtype.byteorder)


def have_one_byte_order(a: DType, b: DType) -> bool:
    """Whether two dtypes of one size have the same byte order, wherever both have one."""
    if not (a.names or b.names):
        return (byte_order(a) or sys.byteorder) == (byte_order(b) or sys.byteorder)
    pairs = zip(_order_of_each_byte(a), _order_of_each_byte(b))
    return all(first == second for first, second in pairs if first and second)


def _order_of_each_byte(dtype: DType) -> list[ByteOrder | None]:
    if dtype.subdtype:
        return _order_of_each_byte(dtype.base) * int(np.prod(dtype.shape))
    orders = [byte_order(dtype)] * dtype.itemsize
    for field, offset, *_ in (dtype.fields or {}).values():
        orders[offset : offset + field.itemsize] = _order_of_each_byte(field)
    return orders
