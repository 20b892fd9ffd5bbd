"""`bits`: a last axis that is a row of elements of another width than its items.

The factors that lie inside a byte have lengths that are powers of two, so they split into binary
*digits*. Under `"m k -> k m"` with nibbles, a byte of `x` holds the lowest digit of `k`, and a byte
of the result that of `m`. So one digit *leaves* the byte and one *enters* it: two source bytes that
differ in the entering digit hold just the elements of two target bytes. That is an `Exchange`, and
all other factors move whole bytes. Where the widths differ, more digits leave than enter, or fewer.
"""

from collections.abc import Sequence
from math import gcd
from operator import index
from typing import Any, NamedTuple

from ..._plan.exchanges import BYTE_DIGITS, Exchange
from ..._plan.primitives import Primitives, along
from ..._types import Array, Shape
from .factors import Factors
from .reading import name_factor


class Digits(NamedTuple):
    """The factors, each of length 2, that lie inside a byte on each side; innermost first."""

    source: Shape = ()
    target: Shape = ()

    @property
    def entering(self) -> Shape:
        return tuple([digit for digit in self.target if digit not in self.source])

    @property
    def leaving(self) -> Shape:
        return tuple([digit for digit in self.source if digit not in self.target])


class Row(NamedTuple):
    """How the last axis of one side holds its elements."""

    bits: int
    itemsize: int
    bitorder: str

    @property
    def in_byte(self) -> int:
        """The elements in a byte, or 1 for wider ones."""
        return max(1, 8 // self.bits)

    @property
    def element_bytes(self) -> int:
        """The bytes that an element reaches."""
        return max(1, self.bits // 8)

    @property
    def least_elements(self) -> int:
        """The fewest elements that are whole items."""
        return 8 * self.itemsize // gcd(8 * self.itemsize, self.bits)

    @property
    def least_items(self) -> int:
        """The items that those fill."""
        return self.bits // gcd(8 * self.itemsize, self.bits)

    @property
    def weights(self) -> Sequence[int]:
        """The worth of each element of a byte. Not shifts, which ONNX would get as signed."""
        weights = [1 << shift for shift in range(0, 8, self.bits)]
        return weights if self.bitorder == "little" else weights[::-1]

    def count_elements(self, shape: Shape) -> Shape:
        """The shape in elements of an input that has so many items."""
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
        """The shape in items of a result that has so many elements."""
        if not shape or shape[-1] % self.least_elements != 0:
            cure = ", or view x as a narrower dtype" if self.itemsize > 1 else ""
            raise ValueError(
                f"the result has shape {tuple([index(n) for n in shape])} in elements of "
                f"bits={self.bits}, so its last axis does not fill items of {self.itemsize} "
                f"byte(s); make that axis a multiple of {self.least_elements}{cure}"
            )
        return *shape[:-1], shape[-1] // self.least_elements * self.least_items


class Packing(NamedTuple):
    source: Row
    target: Row

    @property
    def kept_bits(self) -> int:
        """The low bits of an element that reach the result."""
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

    def split_digits(self, factors: Factors) -> tuple[Factors, Digits]:
        """Split off the digits inside a byte. The factors have been checked, and none is empty."""
        source: list[int] = []
        target: list[int] = []
        for digits, row in ((source, self.source), (target, self.target)):
            while 2 ** len(digits) < row.in_byte:
                group = (factors.inputs if digits is source else factors.outputs)[-1]
                digit = [k for k in group if factors.lengths[k] > 1 and k not in digits][-1]
                if factors.lengths[digit] > 2:
                    factors, digit = factors.split(digit, 2), len(factors.lengths)
                digits.append(digit)
        return factors, Digits(tuple(source), tuple(target))

    def exchange(self, digits: Digits, are_elements_adjacent: bool) -> Exchange | None:
        """What happens to the bits of bytes; or None, if every byte stays as it is.

        `are_elements_adjacent` says that no gap lies between the bytes of a wide source element.
        """
        # The digits that number an element's own bits in a byte, on each side.
        source_own, target_own = (BYTE_DIGITS - len(side) for side in digits)
        own = [digit if digit < source_own else None for digit in range(target_own)]
        places = {k: source_own + place for place, k in enumerate(digits.source + digits.entering)}
        sources = (*own, *[places[k] for k in digits.target + digits.leaving])
        # Counting a byte's elements from its other end inverts each of their digits.
        inverted = 0
        for row, side in zip(self, digits):
            if row.bitorder == "big":
                inverted ^= sum([1 << places[k] for k in side])
        if not inverted and sources == tuple(range(BYTE_DIGITS)):
            return None
        is_wide = are_elements_adjacent and self.target.bits < 8
        return Exchange(sources, inverted, self.source.element_bytes if is_wide else 1)

    # For formulas, which keep an element in a byte, or along a last axis of bytes.

    @property
    def element_shape(self) -> Shape:
        """The last axes of an unpacked array, which are no factors."""
        return (self.target.element_bytes,) if self.target.bits > 8 else ()

    def unpack(self, xp: Primitives, x: Array) -> Array:
        """The elements of `x`, already of the result's width."""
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

    def pack(self, xp: Primitives, elements: Array, items: Shape) -> Array:
        """The bytes of a result of shape `items`, in a new array with a last axis for an item's."""
        row: Any = elements
        if self.target.bits < 8:
            by_byte = xp.reshape(elements, (*items, self.target.itemsize, self.target.in_byte))
            for place, weight in enumerate(self.target.weights):
                element: Any = along(by_byte, len(items) + 1, place)
                row = row | (element * weight) if place else element * weight
        return xp.copy(row, (*items, self.target.itemsize))
