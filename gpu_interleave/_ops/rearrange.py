"""`rearrange` and `repack`, and the validation of their arguments. `patterns/` does the work."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Number
from typing import Any, Literal

import numpy as np

from .._common.arguments import is_sequence, read_integer, read_length, type_of
from .._common.dynamo import is_proxy
from .._common.types import A
from .._dispatch import as_array, call
from .._moves.array_ops import itemsize
from .patterns.operation import Rearrange, Repack

_Order = Literal["little", "big"]
BitOrder = _Order | tuple[_Order, _Order]
Bits = int | tuple[int, int]
# A list of numbers, or of such lists, is one array. Only a list of other things is a list of
# arrays.
_Values = Sequence[complex | np.generic | Sequence[Any]]
_VALUE_TYPES = Number, np.generic, str, list, tuple, range


def rearrange(
    x: A | Sequence[A] | _Values, /, pattern: str, *, out: A | None = None, **lengths: int
) -> A:
    """Move `x` as `einops.rearrange` describes: into a new C-contiguous array, or into `out`.

    Parameters
    ----------
    x : array, or a list or tuple of arrays
        A list is the pattern's first axis. Its arrays are read where they lie.
    pattern : str
        Any that einops takes, such as ``"b h w c -> b c h w"``.
    out : array, optional
        ``out=x`` works in place; so does ``out=x.reshape(...)``, where the shape changes.
    lengths : int
        Of those factors that the shape does not tell.

    Notes
    -----
    It moves whole items. One of torch's ``float4_e2m1fn_x2`` is a pair of values, which stays
    together; to move each value, as a transpose must, use `repack` with ``bits=4``.

    Examples
    --------
    >>> rearrange(range(12), "(h two d) -> (h d two)", two=2, d=3)
    array([ 0,  3,  1,  4,  2,  5,  6,  9,  7, 10,  8, 11])
    >>> rearrange([np.array([1, 2, 3]), np.array([4, 5, 6])], "c n -> n c").tolist()
    [[1, 4], [2, 5], [3, 6]]
    """
    arrays, is_list = _arrays_in(x)
    result: A = call(_read_pattern, arrays, out, is_list, pattern, lengths)
    return result


def repack(
    x: A | Sequence[A] | _Values,
    /,
    pattern: str = "... -> ...",
    *,
    bits: Bits | None = None,
    bitorder: BitOrder = "little",
    pad: bool | Sequence[int] = False,
    fill: int = 0,
    crop: Sequence[int] | None = None,
    out: A | None = None,
    **lengths: int,
) -> A:
    """Unpack `x`, pad it, `rearrange` it, crop it and pack it, with none of those arrays made.

    Parameters
    ----------
    x : array, or a list or tuple of arrays
    pattern : str
        As for `rearrange`. With `bits`, it counts elements, as do its lengths and `crop`.
    bits : {1, 2, 4, 8, 16}, or a pair of those and 32, optional
        The last axis is a row of elements this wide, read from its bytes in memory order. The
        result has the dtype of `x`, and is packed along its own last axis. A pair is for the
        input and the result, which is then uint8: ``(4, 8)`` unpacks, and ``(8, 4)`` packs.
    bitorder : {"little", "big"}, or a pair of them for the input and the result
        The end of a byte that holds its first element. "little" is the low bits.
    pad : bool or shape
        Lengthen each axis of `x` to a multiple of the lengths given for it; or to their product,
        if all are given. Or lengthen it to a shape, in elements, where -1 keeps an axis.
    fill : int
        The bits of a padded element: 0, -1 for all ones, or any that fit, in up to a byte.
    crop : shape, optional
        Cut the result to this, at the end of each axis. It undoes padding.
    out : array, optional
        As for `rearrange`. With a pair of `bits`, of any dtype whose rows hold the result's bytes.
    lengths : int
        Of those factors that the shape does not tell.

    Examples
    --------
    >>> hex(repack(np.int32([0x75316420]), "(n a b) -> (n b a)", bits=4, a=2, b=4)[0])
    '0x76543210'
    >>> repack(range(1, 6), "(m i) -> m i", i=3, pad=True).tolist()
    [[1, 2, 3], [4, 5, 0]]
    >>> repack(np.uint8([0x21, 0xF3]), bits=(4, 8)).tolist()
    [1, 2, 3, 15]
    """
    arrays, is_list = _arrays_in(x)
    options = is_list, pattern, lengths, bits, bitorder, pad, fill, crop
    result: A = call(_read_repack, arrays, out, *options)
    return result


def _read_repack(
    arrays: Sequence[Any],
    is_list: bool,
    pattern: str,
    lengths: dict[str, int],
    bits: Bits | None,
    bitorder: BitOrder,
    pad: bool | Sequence[int],
    fill: int,
    crop: Sequence[int] | None,
) -> Rearrange:
    plain = _read_pattern(arrays, is_list, pattern, lengths, Repack)
    first, fill = arrays[0], read_integer("fill", fill)
    padding = bool(pad) if isinstance(pad, (bool, np.bool_)) else _read_pad(pad, first)
    if fill and padding is False:
        raise ValueError(f"fill={fill} has nothing to fill; pass pad=True, or leave fill off")
    example = as_array(plain, first) if bits is not None or fill > 0 else None
    size = 0 if example is None else itemsize(example)
    widths = None if bits is None else _read_bits(bits, example, size)
    return replace(
        plain,
        bits=widths,
        itemsize=size,
        bitorder=_read_bitorder(bitorder),
        pad=padding,
        fill=_fill_byte(fill, widths[1] if isinstance(widths, tuple) else widths or 8 * size),
        crop=None if crop is None else _read_shape("crop", crop, 0, first),
    )


def _arrays_in(x: Any) -> tuple[Sequence[Any], bool]:
    """Return the input arrays, and whether `x` is a list of arrays rather than a single array."""
    if isinstance(x, (list, tuple)) and len(x) > 0 and not isinstance(x[0], _VALUE_TYPES):
        return list(x), True
    return (x,), False


def _read_pattern(
    arrays: Sequence[Any],
    is_list: bool,
    pattern: str,
    lengths: dict[str, int],
    kind: type[Rearrange] = Rearrange,
) -> Rearrange:
    """Validate the pattern and its lengths, and return an operation with no other options set."""
    if not isinstance(pattern, str):
        raise TypeError(f"pattern is {type_of(pattern)}; pass a string, such as 'h w -> w h'")
    given = tuple([(name, read_length(name, n, 0, arrays[0])) for name, n in lengths.items()])
    return kind(pattern, given, is_list)


def _read_bits(bits: Any, x: Any, size: int) -> Bits:
    """Validate `bits` for the array `x`, whose items have `size` bytes."""
    if isinstance(bits, (tuple, list)):
        return _read_two_widths(bits, x, size)
    width = read_integer("bits", bits)
    if width not in (1, 2, 4, 8, 16):
        raise ValueError(
            f"bits={width} is not supported; pass 1, 2, 4, 8 or 16, or a pair such as (32, 4)"
        )
    if not is_proxy(size) and (size == 0 or 8 * size % width):
        raise ValueError(
            f"bits={width} does not divide the items of x, which have {8 * size}; "
            "view x as a wider dtype"
        )
    return width


def _read_two_widths(bits: Sequence[Any], x: Any, size: int) -> tuple[int, int]:
    widths = [read_integer(f"bits[{k}]", width) for k, width in enumerate(bits)]
    if len(widths) != 2 or any(width not in (1, 2, 4, 8, 16, 32) for width in widths):
        raise ValueError(
            f"bits={tuple(widths)} is not supported; pass a width for the input and one for the "
            "result, each of 1, 2, 4, 8, 16 or 32"
        )
    if not is_proxy(size) and size == 0:
        raise ValueError("the items of x have no bits; view x as a wider dtype")
    if widths[0] > 8 and isinstance(x.dtype, np.dtype) and x.dtype != x.dtype.newbyteorder("<"):
        raise ValueError(
            f"bits={tuple(widths)} reads little-endian elements, but x has dtype {x.dtype}; "
            "convert it with x.astype(x.dtype.newbyteorder('<'))"
        )
    return widths[0], widths[1]


def _read_bitorder(bitorder: Any) -> tuple[str, str]:
    both = tuple(bitorder) if isinstance(bitorder, (tuple, list)) else (bitorder, bitorder)
    if len(both) != 2 or any(not isinstance(x, str) or x not in ("little", "big") for x in both):
        raise ValueError(
            f"bitorder={bitorder!r} is unknown; pass 'little' or 'big', or a pair of them for "
            "the input and the result"
        )
    return str(both[0]), str(both[1])


def _fill_byte(fill: int, element_bits: int) -> int:
    """Validate `fill`, and repeat it to make a byte. For nibbles, 0x8 gives 0x88."""
    if fill in (0, -1):
        return fill % 256
    if is_proxy(element_bits):  # The dtype is not known yet, so the operation checks it later.
        element_bits = 8
    if fill < 0 or not 0 < element_bits <= 8 or fill >> element_bits:
        narrow = f", or a value up to {(1 << element_bits) - 1}" if 0 < element_bits <= 8 else ""
        raise ValueError(f"fill={fill} does not fit an element; pass 0, or -1 for all ones{narrow}")
    return fill * 255 // ((1 << element_bits) - 1)


def _read_pad(pad: Any, array: object) -> tuple[int, ...]:
    if not (is_proxy(pad) or is_sequence(pad)):
        raise TypeError(f"pad={pad!r} is {type_of(pad)}; pass True, False or a shape")
    return _read_shape("pad", pad, -1, array)


def _read_shape(name: str, shape: Any, low: int, array: object) -> tuple[int, ...]:
    if is_proxy(shape):
        return shape  # type: ignore[no-any-return]
    if not is_sequence(shape):
        raise TypeError(f"{name}={shape!r} is {type_of(shape)}; pass a shape")
    return tuple([read_length(f"{name}[{k}]", n, low, array) for k, n in enumerate(shape)])
