"""`bits`: a last axis that is a row of elements narrower than its items.

The factors that lie inside a byte have lengths that are powers of two, so they split into binary
*digits*. Under `"m k -> k m"` with nibbles, a byte of `x` holds the lowest digit of `k`, and a byte
of the result that of `m`. So one digit *leaves* the byte and one *enters* it: two source bytes that
differ in the entering digit hold just the elements of two target bytes. That is an `Exchange`, and
all other factors move whole bytes.
"""

from collections.abc import Sequence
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


class Packing(NamedTuple):
    bits: int
    itemsize: int
    bitorder: tuple[str, str]  # of the input and of the result

    @property
    def in_item(self) -> int:
        """The elements in one."""
        return 8 * self.itemsize // self.bits

    @property
    def in_byte(self) -> int:
        return max(1, 8 // self.bits)

    @property
    def element_shape(self) -> Shape:
        """The last axes of an unpacked array, which are no factors."""
        return (self.bits // 8,) if self.bits > 8 else ()

    def count_elements(self, shape: Shape) -> Shape:
        if not shape:
            raise ValueError(f"bits={self.bits} needs a last axis, but x is 0-d; reshape it to 1-d")
        return *shape[:-1], shape[-1] * self.in_item

    def count_items(self, shape: Shape) -> Shape:
        """Of a result that has so many elements."""
        if not shape or shape[-1] % self.in_item != 0:
            raise ValueError(
                f"the result has shape {tuple([index(n) for n in shape])} in elements of "
                f"bits={self.bits}, so its last axis does not fill items of {self.itemsize} "
                f"byte(s); make that axis a multiple of {self.in_item}, "
                "or view x as a narrower dtype"
            )
        return *shape[:-1], shape[-1] // self.in_item

    def check_factors(self, factors: Factors, pattern: str) -> None:
        """Refuse a factor that would end in the middle of a byte."""
        for side, group in (("x", factors.inputs[-1]), ("the result", factors.outputs[-1])):
            room = self.in_byte
            for factor in reversed(group):
                length = factors.lengths[factor]
                if length % room == 0:
                    break
                if room % length != 0:
                    name = name_factor(pattern, factor, len(factors.lengths))
                    raise ValueError(
                        f"{name}={index(length)} splits a byte of {side}, which has room there for "
                        f"{room} elements of bits={self.bits}; make {name} a multiple or a divisor "
                        f"of {room}, or put such a factor last"
                    )
                room //= length

    def split_digits(self, factors: Factors) -> tuple[Factors, Digits]:
        """For factors that have been checked, none of which is empty."""
        source: list[int] = []
        target: list[int] = []
        for digits in (source, target):
            while 2 ** len(digits) < self.in_byte:
                group = (factors.inputs if digits is source else factors.outputs)[-1]
                digit = [k for k in group if factors.lengths[k] > 1 and k not in digits][-1]
                if factors.lengths[digit] > 2:
                    factors, digit = factors.split(digit, 2), len(factors.lengths)
                digits.append(digit)
        return factors, Digits(tuple(source), tuple(target))

    def exchange(self, digits: Digits) -> Exchange | None:
        """None, if every byte stays as it is."""
        own = BYTE_DIGITS - len(digits.source)  # the digits that number an element's own bits
        places = {k: own + place for place, k in enumerate(digits.source + digits.entering)}
        sources = (*range(own), *[places[k] for k in digits.target + digits.leaving])
        # Counting a byte's elements from its other end inverts each of their digits.
        inverted = 0
        for order, side in zip(self.bitorder, digits):
            if order == "big":
                inverted ^= sum([1 << places[k] for k in side])
        changes = inverted or sources != tuple(range(BYTE_DIGITS))
        return Exchange(sources, inverted) if changes else None

    # For formulas, which keep an element in a byte, or in two.

    def unpack(self, xp: Primitives, x: Array) -> Array:
        shape = (*self.count_elements(tuple(x.shape)), *self.element_shape)
        row: Any = xp.to_bytes(x)
        if self.bits >= 8:
            return xp.reshape(row, shape)
        mask = (1 << self.bits) - 1
        elements = [(row // weight) & mask for weight in self._weights(self.bitorder[0])]
        return xp.stack(elements, row.ndim, shape)

    def pack(self, xp: Primitives, elements: Array, items: Shape, dtype: Any) -> Array:
        """Into a new array of shape `items`."""
        row: Any = elements
        if self.bits < 8:
            by_byte = xp.reshape(elements, (*items, self.itemsize, self.in_byte))
            for place, weight in enumerate(self._weights(self.bitorder[1])):
                element: Any = along(by_byte, len(items) + 1, place)
                row = row | (element * weight) if place else element * weight
        return xp.from_bytes(xp.copy(row, (*items, self.itemsize)), dtype)

    def _weights(self, order: str) -> Sequence[int]:
        """Of each element in a byte. Not shifts, which torch exports to ONNX as signed."""
        weights = [1 << shift for shift in range(0, 8, self.bits)]
        return weights if order == "little" else weights[::-1]
