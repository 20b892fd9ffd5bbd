"""Probing a packer: calling it on made-up arrays to see where each element goes.

Ideally each element would hold its own index. But an element may have as little as one bit, so the
indices go through in several calls, a few bits at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .._common.layouts import ceil_div, opaque_dtype, replace_axis
from .._common.types import DType, HostArray, Shape
from .._libraries import host_bytes
from .._ops.rearrange import Bits, rearrange, repack

# If only the low 6 bits of each byte may be set, every kind of float is finite.
_FINITE_BITS = 6
# A pattern is verified on about this many random elements, in 1 to 8 calls.
_CHECKED_ELEMENTS, _LEAST_CHECKS, _MOST_CHECKS = 1 << 16, 1, 8


class Order(NamedTuple):
    """What a packer does to one example. Shapes and indices are in elements."""

    sources: HostArray  # For each element of the result, its index in the input.
    shape: Shape
    result_shape: Shape | None  # None if the result's rows are not whole elements.
    in_byte: tuple[int, int]  # The number of elements in a byte of the input, and of the result.


def check_examples(examples: Sequence[Any], bits: Bits | None) -> None:
    if not examples:
        raise TypeError("there is no example; pass one or more arrays that the function takes")
    libraries = [host_bytes.library_name(f"examples[{k}]", x) for k, x in enumerate(examples)]
    first = examples[0]
    for k, x in enumerate(examples):
        if libraries[k] != libraries[0] or x.dtype != first.dtype:
            raise TypeError(
                f"examples[{k}] is {libraries[k]}'s {x.dtype}, but the first is {libraries[0]}'s "
                f"{first.dtype}; pass examples of one library and dtype"
            )
        if x.ndim != first.ndim or not (x.ndim and x.nbytes):
            raise ValueError(
                f"examples[{k}] has shape {tuple(x.shape)}; pass examples that are not empty, "
                "with one or more axes, and as many in each"
            )
    dtype = first.dtype if isinstance(first.dtype, np.dtype) else opaque_dtype(first.itemsize)
    repack(np.empty(0, dtype), bits=bits)  # This raises if `bits` is invalid.


class Packer:
    """Probes `function` on arrays of `shape`, with the library, dtype and device of `example`."""

    def __init__(
        self, function: Callable[[Any], Any], example: Any, shape: Shape, bits: Bits | None
    ) -> None:
        self._function, self._example, self._bits = function, example, bits
        self.shape, self._nbytes = shape, prod(shape) * example.itemsize
        item_bits, name = 8 * example.itemsize, host_bytes.dtype_name(example)
        widths = bits if isinstance(bits, (tuple, list)) else (bits or item_bits,) * 2
        self._input_bits, self._output_bits = map(int, widths)
        self._is_float = ("float" in name or "complex" in name) and self._input_bits >= item_bits
        self._is_float = self._is_float and not name.endswith("_x2")  # fp4 has no infinity or NaN.
        self._is_bool = name == "bool" and self._input_bits == item_bits
        # The low bits of an element that we may set.
        self._used_bits = 1 if self._is_bool else min(self._input_bits, self._output_bits)
        *outer, last = shape
        if last * item_bits % self._input_bits:
            # This raises the error.
            repack(np.empty(last, opaque_dtype(example.itemsize)), bits=bits)
        self._element_shape = *outer, last * item_bits // self._input_bits
        self.element_count = prod(self._element_shape)
        self._index_dtype = np.int32 if self.element_count < 1 << 30 else np.int64
        self._random = np.random.default_rng(0)
        self._result_bytes: int | None = None
        self._result_shape: Shape | None = None

    def with_shape(self, shape: Shape) -> "Packer":
        return Packer(self._function, self._example, shape, self._bits)

    def is_accepted(self) -> bool:
        """Whether the function takes an array of this shape without raising."""
        zeros = host_bytes.from_host(np.zeros(self._nbytes, np.uint8), self._example, self.shape)
        try:
            self._function(zeros)
        except Exception:
            return False
        return True

    @cached_property
    def order(self) -> Order:
        """Find where the function puts each element. Raises if it does more than reorder them."""
        count = self.element_count
        raw, result = self._sample
        given, moved = _low_bytes(raw, self._input_bits), _low_bytes(result, self._output_bits)
        sources: HostArray = np.zeros(len(moved), self._index_dtype)
        is_constant = np.ones(len(moved), bool)
        for shift, digits in self._index_digits():
            found = self._low_bytes_after(digits)
            is_constant &= found == moved
            sources |= found.astype(sources.dtype) << shift

        is_moved = (sources >= 0) & (sources < count) & (moved == given.take(sources, mode="clip"))
        if not (is_moved | is_constant).all():
            raise self._values_change(int(np.argmin(is_moved | is_constant)))
        is_kept = np.zeros(count, bool)
        is_kept[sources if is_moved.all() else sources[is_moved]] = True
        if len(sources) != count or not is_kept.all():
            raise ValueError(
                f"elements are dropped, repeated or padded: of the {count} in an example of shape "
                f"{self.shape}, {np.count_nonzero(is_kept)} reach a result of "
                f"{len(sources)}. If the function pads, use two examples that fill their tiles and "
                "differ along every axis that is padded. Then add pad=True, and compare the result "
                "with the function's, which may pad further than its tile"
            )
        in_byte = max(1, 8 // self._input_bits), max(1, 8 // self._output_bits)
        return Order(sources, self._element_shape, self._result_shape, in_byte)

    @cached_property
    def _sample(self) -> tuple[HostArray, HostArray]:
        """The bytes of a random input, and of the function's result for it."""
        raw = self._random_input()
        return raw, self._call(raw).copy()

    def _index_digits(self) -> Iterator[tuple[int, HostArray]]:
        """Yield (shift, input), where each element of the input holds a few bits of its index."""
        digit_bits = min(self._used_bits, _FINITE_BITS if self._is_float else 8)
        indices: HostArray = np.arange(self.element_count, dtype=self._index_dtype)
        for shift in range(0, max(1, (self.element_count - 1).bit_length()), digit_bits):
            digits = (indices >> shift).astype(np.uint8) & (1 << digit_bits) - 1
            yield shift, _from_low_bytes(digits, self._input_bits)

    def padded_shapes(self) -> Iterator[Shape]:
        """Yield the shapes to which the function may have padded one axis, from its result."""
        count = 8 * len(self._sample[1]) // self._output_bits
        for axis, length in enumerate(self._element_shape):
            padded, rest = divmod(count * length, self.element_count)
            if padded > length and not rest:
                yield replace_axis(self._element_shape, axis, padded)

    def has_order_of(self, found: dict[str, Any]) -> bool:
        """Whether every element goes where `repack` puts it. Random data could miss a few."""
        return all(
            np.array_equal(self._repacked(raw, found), self._call(raw))
            for _, raw in self._index_digits()
        )

    def try_repack(self, found: dict[str, Any]) -> None:
        """Raise if `repack` refuses the keywords `found` for this shape."""
        self._repacked(np.zeros(self._nbytes, np.uint8), found)

    def verify(self, found: dict[str, Any]) -> None:
        """Compare every byte for zeros, all bits set, random data and extreme values."""
        checks = min(max(_CHECKED_ELEMENTS // self.element_count, _LEAST_CHECKS), _MOST_CHECKS)
        for byte in (0, 0xFF, *[None] * checks):
            self._compare(self._random_input(byte), found)
        for raw in self._extreme_inputs():
            self._compare(raw, found)

    def agrees(self, found: dict[str, Any]) -> bool:
        """Whether `repack` takes these keywords, and gives the function's bytes for random data."""
        try:
            raw, result = self._sample
            return np.array_equal(self._repacked(raw, found), result)
        except ValueError:
            return False

    def _compare(self, raw: HostArray, found: dict[str, Any]) -> None:
        theirs, ours = self._call(raw), self._repacked(raw, found)
        differs = theirs != ours
        # Some copies change a NaN's payload, which we allow.
        if self._float_dtype and differs.any():
            with np.errstate(invalid="ignore"):
                are_nans = [np.isnan(x.view(self._float_dtype)) for x in (theirs, ours)]
            differs &= ~np.repeat(are_nans[0] & are_nans[1], self._float_dtype.itemsize)
        if differs.any():
            raise self._values_change(int(np.argmax(differs)) * 8 // self._output_bits)

    @cached_property
    def _float_dtype(self) -> DType | None:
        """NumPy's dtype for the floats in an element, if elements are moved as whole floats."""
        if not (self._is_float and self._input_bits == self._output_bits):
            return None
        name, dtype = host_bytes.dtype_name(self._example), self._example.dtype
        real_name = f"float{4 * self._example.itemsize}" if "complex" in name else name
        order = dtype.byteorder if isinstance(dtype, np.dtype) else "="
        return host_bytes.numpy_dtype(real_name).newbyteorder(order)

    def _extreme_inputs(self) -> Iterator[HostArray]:
        """Yield inputs that between them hold the values which arithmetic is likeliest to change.

        Those are -0.0, infinities and NaNs for floats, and the least and greatest signed integers.
        Random data already has every value of elements that are narrower than a byte.
        """
        if self._float_dtype:
            with np.errstate(all="ignore"):
                values = np.array([-0.0, np.inf, -np.inf, np.nan, 1]).astype(self._float_dtype)
            cycle = values.tobytes()
        elif self._used_bits >= 8 and not self._is_float:
            sign, size = 1 << self._used_bits - 1, self._input_bits // 8
            cycle = b"".join([n.to_bytes(size, "little") for n in (sign, sign - 1, 1)])
            cycle += cycle[::-1] if self._used_bits == self._input_bits else b""  # big-endian
        else:
            return
        calls = ceil_div(len(cycle), self._nbytes)
        repeated = cycle * ceil_div(calls * self._nbytes, len(cycle))
        yield from np.frombuffer(repeated, np.uint8, calls * self._nbytes).reshape(calls, -1)

    def _repacked(self, raw: HostArray, found: dict[str, Any]) -> HostArray:
        x = raw.view(opaque_dtype(self._example.itemsize)).reshape(self.shape)
        return host_bytes.to_host(repack(x, **found))

    def _random_input(self, byte: int | None = None) -> HostArray:
        """The bytes of a valid input: random, or as close to all `byte` as is valid."""
        size = self._nbytes
        raw = np.frombuffer(
            self._random.bytes(size) if byte is None else bytes([byte]) * size, "u1"
        )
        if self._used_bits < self._input_bits:
            period = max(8, self._input_bits)
            mask = sum(
                [(1 << self._used_bits) - 1 << at for at in range(0, period, self._input_bits)]
            )
            raw = raw & np.frombuffer(
                mask.to_bytes(period // 8, "little") * (8 * size // period), "u1"
            )
        if self._is_float:  # Avoid the top bytes of infinities and NaNs in every kind of float.
            raw = np.where((raw & 0x7C == 0x7C) | (raw == 0x80), raw ^ 0x40, raw)
        return raw

    def _call(self, raw: HostArray) -> HostArray:
        """Call the function on an input with the bytes `raw`, and return its result's bytes."""
        result = self._function(host_bytes.from_host(raw, self._example, self.shape))
        result = np.asarray(result) if isinstance(result, np.generic) else result
        host_bytes.library_name("the function's result", result)
        if not host_bytes.is_contiguous(result):
            result = rearrange(result, "... -> ...")
        if self._result_bytes not in (None, result.nbytes):
            raise ValueError(
                "elements are dropped, repeated or padded, and how many depends on their values"
            )
        if 8 * result.nbytes % self._output_bits:
            raise ValueError(
                f"elements are dropped, repeated or padded: the result's {result.nbytes} bytes are "
                f"not whole elements of {self._output_bits} bits"
            )
        *outer, last = result.shape or (1,)
        row, spare = divmod(8 * last * result.itemsize, self._output_bits)
        self._result_bytes, self._result_shape = result.nbytes, None if spare else (*outer, row)
        return host_bytes.to_host(result)

    def _low_bytes_after(self, raw: HostArray) -> HostArray:
        return _low_bytes(self._call(raw), self._output_bits).copy()

    def _values_change(self, element: int) -> ValueError:
        return ValueError(
            f"values change, or decide where they go: element {element} of the result for shape "
            f"{self.shape} is not always one element of the input. Leave any "
            f"arithmetic out of the function, and see that bits={self._bits} is what it moves"
        )


def _low_bytes(raw: HostArray, bits: int) -> HostArray:
    """One byte for each element: its lowest byte, or the whole element if that is narrower."""
    return repack(raw, bits=(bits, 8)) if bits < 8 else raw[:: bits // 8]


def _from_low_bytes(low_bytes: HostArray, bits: int) -> HostArray:
    if bits < 8:
        return repack(low_bytes, bits=(8, bits))
    raw = np.zeros(len(low_bytes) * bits // 8, np.uint8)
    raw[:: bits // 8] = low_bytes
    return raw
