"""The `bits` option, under which the last axis is a row of packed elements.

The factors that lie inside a byte have lengths that are powers of two, so they can be split into
factors of length 2, which are *index bits*. Take `"m k -> k m"` with nibbles. A byte of `x` holds
two values of `k`, and a byte of the result holds two values of `m`. So the lowest index bit of `k`
*leaves* the byte, and that of `m` *enters* it.

Two source bytes that differ only in the entering bit hold exactly the elements of two target bytes,
which is an `Exchange`. All other factors move whole bytes. If the width of the elements changes,
more index bits leave than enter, or fewer.
"""

from collections.abc import Sequence
from math import gcd
from operator import index
from typing import Any, NamedTuple

from ..._common.types import Array, Shape
from ..._moves.array_ops import ArrayOps, along
from ..._moves.kinds import BYTE_INDEX_BITS, Exchange
from .factors import Factors, name_factor


class InByteBits(NamedTuple):
    """The factors of length 2 that lie inside a byte of the source and the target, lowest first."""

    source: Shape = ()
    target: Shape = ()

    @property
    def entering(self) -> Shape:
        return tuple([index_bit for index_bit in self.target if index_bit not in self.source])

    @property
    def leaving(self) -> Shape:
        return tuple([index_bit for index_bit in self.source if index_bit not in self.target])


class PackedRow(NamedTuple):
    """How the last axis of one side holds its elements."""

    bits: int
    itemsize: int
    bitorder: str

    @property
    def in_byte(self) -> int:
        """The number of elements in a byte, or 1 if they are wider than that."""
        return max(1, 8 // self.bits)

    @property
    def element_bytes(self) -> int:
        """The size of an element in bytes, or 1 if it is narrower than that."""
        return max(1, self.bits // 8)

    @property
    def least_elements(self) -> int:
        """The smallest number of elements that fills a whole number of items."""
        return 8 * self.itemsize // gcd(8 * self.itemsize, self.bits)

    @property
    def least_items(self) -> int:
        """The number of items that `least_elements` elements fill."""
        return self.bits // gcd(8 * self.itemsize, self.bits)

    @property
    def weights(self) -> Sequence[int]:
        """The place value of each element in a byte, such as [1, 16] for nibbles.

        The fallback multiplies and divides by these, because ONNX would export shifts as signed.
        """
        weights = [1 << shift for shift in range(0, 8, self.bits)]
        return weights if self.bitorder == "little" else weights[::-1]

    def count_elements(self, shape: Shape) -> Shape:
        """Convert an input's `shape` from items to elements."""
        if not shape:
            raise ValueError(f"bits={self.bits} needs a last axis, but x is 0-d; reshape it to 1-d")
        if self.least_items == 1:
            return *shape[:-1], shape[-1] * self.least_elements
        if shape[-1] % self.least_items != 0:
            raise ValueError(
                f"x has rows of {index(shape[-1]) * self.itemsize} byte(s), which are not whole "
                f"elements of {self.bits} bits; make its last axis a multiple of {self.least_items}"
            )
        return *shape[:-1], shape[-1] // self.least_items * self.least_elements

    def count_items(self, shape: Shape) -> Shape:
        """Convert a result's `shape` from elements to items."""
        if not shape or shape[-1] % self.least_elements != 0:
            cure = ", or view x as a narrower dtype" if self.itemsize > 1 else ""
            raise ValueError(
                f"the result has shape {tuple([index(n) for n in shape])} in elements of "
                f"bits={self.bits}, so its last axis does not fill items of {self.itemsize} "
                f"byte(s); make that axis a multiple of {self.least_elements}{cure}"
            )
        return *shape[:-1], shape[-1] // self.least_elements * self.least_items


class Packing(NamedTuple):
    """How the input and the result are packed."""

    source: PackedRow
    target: PackedRow

    @property
    def kept_bits(self) -> int:
        """The number of low bits of each element that reach the result."""
        return min(self.source.bits, self.target.bits)

    def check_factors(self, factors: Factors, pattern: str) -> None:
        """Refuse a factor that would end in the middle of a byte."""
        sides = ("x", self.source, factors.inputs), ("the result", self.target, factors.outputs)
        for side, row, groups in sides:
            room = row.in_byte
            for factor in reversed(groups[-1]):
                length = factors.lengths[factor]
                if length % room == 0:
                    break
                if room % length != 0:
                    name = name_factor(pattern, factor, len(factors.lengths))
                    raise ValueError(
                        f"{name}={index(length)} splits a byte of {side}, which has room there for "
                        f"{room} elements of bits={row.bits}; make {name} a multiple or a divisor "
                        f"of {room}, or put such a factor last"
                    )
                room //= length

    def split_index_bits(self, factors: Factors) -> tuple[Factors, InByteBits]:
        """Split the index bits that lie inside a byte off their factors, as factors of length 2.

        The factors must have passed `check_factors`, and none may have length 0.
        """
        source: list[int] = []
        target: list[int] = []
        for index_bits, row in ((source, self.source), (target, self.target)):
            while 2 ** len(index_bits) < row.in_byte:
                group = (factors.inputs if index_bits is source else factors.outputs)[-1]
                index_bit = [k for k in group if factors.lengths[k] > 1 and k not in index_bits][-1]
                if factors.lengths[index_bit] > 2:
                    factors, index_bit = factors.split(index_bit, 2), len(factors.lengths)
                index_bits.append(index_bit)
        return factors, InByteBits(tuple(source), tuple(target))

    def exchange(self, index_bits: InByteBits, are_elements_adjacent: bool) -> Exchange | None:
        """The exchange that the call needs, or None if it only moves whole bytes.

        `are_elements_adjacent` says that no gap lies between the bytes of a wide source element.
        """
        # The lowest index bits of a byte select a bit within one element. Count those on each side.
        source_own, target_own = (BYTE_INDEX_BITS - len(side) for side in index_bits)
        own = [index_bit if index_bit < source_own else None for index_bit in range(target_own)]
        places = {
            k: source_own + place for place, k in enumerate(index_bits.source + index_bits.entering)
        }
        sources = (*own, *[places[k] for k in index_bits.target + index_bits.leaving])
        # The "big" bit order counts a byte's elements from the other end, which inverts their index
        # bits.
        inverted = 0
        for row, side in zip(self, index_bits):
            if row.bitorder == "big":
                inverted ^= sum([1 << places[k] for k in side])
        if not inverted and sources == tuple(range(BYTE_INDEX_BITS)):
            return None
        is_wide = are_elements_adjacent and self.target.bits < 8
        return Exchange(sources, inverted, self.source.element_bytes if is_wide else 1)

    # The remaining methods serve the fallback. It holds each unpacked element in one byte, or if
    # that is wider, in an extra last axis of bytes.

    @property
    def element_shape(self) -> Shape:
        """The extra last axis of an unpacked array, if its elements need one."""
        return (self.target.element_bytes,) if self.target.bits > 8 else ()

    def unpack(self, xp: ArrayOps, x: Array) -> Array:
        """Unpack `x` into one element per index, converted to the result's width."""
        shape, mask = self.source.count_elements(tuple(x.shape)), (1 << self.kept_bits) - 1
        row: Any = xp.to_bytes(x)
        if self.source.bits < 8:
            row = xp.stack(
                [(row // weight) & mask for weight in self.source.weights], row.ndim, shape
            )
        kept, wanted = max(1, self.kept_bits // 8), self.target.element_bytes
        row = along(
            xp.reshape(row, (*shape, self.source.element_bytes)), len(shape), slice(0, kept)
        )
        if self.target.bits < 8 <= self.source.bits:
            row = row & mask
        if wanted > kept:
            row = xp.extend(row, len(shape), wanted, 0)
        return xp.reshape(row, (*shape, *self.element_shape))

    def pack(self, xp: ArrayOps, elements: Array, items: Shape) -> Array:
        """Pack `elements` into a new uint8 array. Its shape is `items`, plus an axis of bytes."""
        row: Any = elements
        if self.target.bits < 8:
            by_byte = xp.reshape(elements, (*items, self.target.itemsize, self.target.in_byte))
            for place, weight in enumerate(self.target.weights):
                element: Any = along(by_byte, len(items) + 1, place)
                row = row | (element * weight) if place else element * weight
        return xp.copy(row, (*items, self.target.itemsize))
