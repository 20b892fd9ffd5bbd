"""A strict stand-in for the Atlas 350's interleave instructions, on NumPy, CuPy or torch arrays.

Names and argument order are the vendor's. Each function writes its destinations, returns None,
and refuses what the card's documentation forbids.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, overload

import numpy as np

from . import _replays
from ._common.arguments import (
    add_prefix,
    numpy_dtype_name,
    read_integer,
    read_valid,
    type_of,
    with_article,
)
from ._common.dynamo import hide_from_dynamo
from ._common.layouts import Layout, address_of, dense_strides
from ._common.types import A, Array
from ._dispatch import adopt_operands, run_unreplayed
from ._libraries import find_library
from ._moves.ops import Entry, Op
from ._moves.overlap import APART
from ._ops import pair
from ._run import by_address
from ._run.by_address import Memory

__all__ = ["DeInterleave", "Interleave", "TDeInterleave", "TInterleave", "Tile", "aligned_empty"]

_ALIGNMENT = 32
_MAX_COUNT = 2**31 - 1
_TILE_DTYPES = (
    *("uint8", "int8", "uint16", "int16", "float16", "bfloat16"),
    *("uint32", "int32", "float32"),
)
_COUNT_DTYPES = (*_TILE_DTYPES, "uint64", "int64")
_INTERLEAVE, _DEINTERLEAVE = pair.Interleave(-1), pair.Deinterleave(-1)


@dataclass(frozen=True, eq=False, init=False)
class Tile:
    """A row-major array and its valid (rows, columns), by default all of them.

    Any axes before the last two are batch axes, so that many tiles are one call.
    """

    data: Any
    valid: tuple[int, int]

    def __init__(self, data: Array, valid: tuple[int, int] | None = None) -> None:
        shape, strides, itemsize = _layout("data", data, _TILE_DTYPES)
        if len(shape) < 2:
            raise ValueError(f"data has shape {shape}; pass a 2-D array, or a batch of them")
        if prod(shape) and shape[-1] > 1 and strides[-1] != itemsize:
            raise ValueError(
                f"data has byte strides {strides}; pass a row-major array, "
                "whose neighbours in a row are adjacent"
            )
        region = read_valid(shape[-2:] if valid is None else valid, None)
        if region[0] > shape[-2] or region[1] > shape[-1]:
            raise ValueError(f"valid={region} is larger than the tile; pass at most {shape[-2:]}")
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "valid", region)


def Interleave(dst0: Array, dst1: Array, src0: Array, src1: Array, count: int) -> None:
    """Weave the first `count` elements of two sources; write the stream's halves.

    Examples
    --------
    >>> a, b, c, d = (aligned_empty(4, "int32") for _ in range(4))
    >>> a[:], b[:] = [1, 2, 3, 4], [5, 6, 7, 8]
    >>> Interleave(c, d, a, b, 4)
    >>> c.tolist(), d.tolist()
    ([1, 5, 2, 6], [3, 7, 4, 8])
    """
    arrays = {"src0": src0, "src1": src1, "dst0": dst0, "dst1": dst1}
    _run_count_form("Interleave", _INTERLEAVE, arrays, "count", count)


@overload
def DeInterleave(dst0: Array, dst1: Array, src0: Array, src1: Array, count: int) -> None: ...
@overload
def DeInterleave(dst0: Array, dst1: Array, src: Array, src_count: int) -> None: ...
def DeInterleave(dst0: Array, dst1: Array, *args: Any, **kwargs: Any) -> None:
    """Write a stream's even positions to `dst0` and its odd ones to `dst1`.

    The stream is `count` elements of `src0` and then of `src1`, or `src_count` elements of `src`.
    """
    given = _bind_arguments(args, kwargs, ("src0", "src1", "count"), ("src", "src_count"))
    label, count = given.popitem()
    arrays = given | {"dst0": dst0, "dst1": dst1}
    _run_count_form("DeInterleave", _DEINTERLEAVE, arrays, label, count)


def TInterleave(dst1: Tile, dst0: Tile, src1: Tile, src0: Tile) -> None:
    """Interleave each valid row of two tiles. The reversed order is the vendor's."""
    _run_tile_form("TInterleave", _INTERLEAVE, {"src0": src0, "src1": src1}, dst0, dst1)


@overload
def TDeInterleave(dst1: Tile, dst0: Tile, src1: Tile, src0: Tile) -> None: ...
@overload
def TDeInterleave(dst1: Tile, dst0: Tile, src: Tile) -> None: ...
def TDeInterleave(dst1: Tile, dst0: Tile, *args: Any, **kwargs: Any) -> None:
    """Undo `TInterleave`. With one source, the destinations have half its valid columns."""
    given = _bind_arguments(args, kwargs, ("src1", "src0"), ("src",))
    _run_tile_form("TDeInterleave", _DEINTERLEAVE, dict(reversed(given.items())), dst0, dst1)


def aligned_empty(shape: int | Sequence[int], dtype: Any, *, like: A | None = None) -> A:
    """An uninitialized 32-byte aligned array: NumPy's, or of the library and device of `like`."""
    lengths = shape if isinstance(shape, Sequence) else (shape,)
    lengths = tuple(read_integer("shape", length, 0) for length in lengths)
    model: Any = np.empty(0) if like is None else like
    memory, for_torch = _memory("like", model), hasattr(model, "new_empty")
    # torch agrees with the vendor.
    if isinstance(dtype, str) and dtype == "float" and not for_torch:
        raise ValueError(
            "dtype='float' is float32 to the vendor, but float64 to NumPy; "
            "pass 'float32' or 'float64'"
        )
    if isinstance(dtype, str):
        dtype = numpy_dtype_name(dtype)
    made: A
    if for_torch:
        import torch

        if not isinstance(dtype, torch.dtype):
            dtype = getattr(torch, dtype if isinstance(dtype, str) else np.dtype(dtype).name)
        made = model.new_empty(lengths, dtype=dtype)  # torch aligns to 64 bytes or more
    else:
        size = prod(lengths) * np.dtype(dtype).itemsize
        raw = memory.scratch(size + _ALIGNMENT, model)
        start = -memory.address(raw) % _ALIGNMENT
        raw = raw[start : start + size]
        if isinstance(raw, np.ndarray):  # Make the aligned start the base of any later views.
            raw = np.frombuffer(raw.data, np.uint8)
        made = raw.view(np.dtype(dtype)).reshape(lengths)
    return made


def _bind_arguments(
    args: Sequence[Any], kwargs: dict[str, Any], *forms: Sequence[str]
) -> dict[str, Any]:
    """Match the arguments to one of the overloads in `forms`, and return them by name."""
    for names in forms:
        if len(args) <= len(names) and set(names[len(args) :]) == set(kwargs):
            return dict(zip(names, (*args, *(kwargs[name] for name in names[len(args) :]))))
    choices = " or ".join(f"({', '.join(names)})" for names in forms)
    raise TypeError(f"after the two destinations, pass {choices}")


@hide_from_dynamo
def _memory(name: str, x: Array) -> Memory[Any]:
    library = find_library(x)
    if library is None:
        raise TypeError(f"{name} is {type_of(x)}; pass a dense NumPy, CuPy or torch array")
    if not hasattr(library, "MEMORY"):
        raise TypeError(
            f"{name} is {with_article(library.NAME)} array; pass a NumPy, CuPy or torch array"
        )
    if library.NAME == "torch":
        from ._libraries.torch.kinds import device_of

        try:
            device_of(x)
        except (TypeError, ValueError) as error:
            raise add_prefix(f"{name} ", error) from None
    return library.MEMORY  # type: ignore[no-any-return]


@hide_from_dynamo
def _layout(name: str, x: Array, dtypes: Sequence[str]) -> Layout:
    memory = _memory(name, x)
    if _dtype_name(x.dtype) not in dtypes:
        raise TypeError(f"{name} has dtype {x.dtype}; the card takes {', '.join(dtypes)}")
    return memory.layout(memory.describe(x))


@functools.lru_cache(64)
def _dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")  # This takes NumPy several microseconds.


def _allocation_start(x: Any) -> int:
    if isinstance(x, np.ndarray):
        while isinstance(x.base, np.ndarray):
            x = x.base
        return address_of(x)
    return int(x.untyped_storage().data_ptr() if hasattr(x, "untyped_storage") else x.data.mem.ptr)


def _bytes_past_boundary(x: Any) -> int:
    """The number of bytes by which `x` is misaligned. It is 0 for an object with no address."""
    try:
        address: int = find_library(x).MEMORY.address(x)  # type: ignore[union-attr]
        # Where NumPy puts an array is luck, so the start of its allocation counts as aligned too.
        return address % _ALIGNMENT and (address - _allocation_start(x)) % _ALIGNMENT
    except (AttributeError, RuntimeError):
        return 0


@hide_from_dynamo
def _run_count_form(function: str, op: Op, arrays: dict[str, Any], label: str, count: int) -> None:
    operands = [*arrays.values()]
    options = label, count, [*map(_bytes_past_boundary, operands)]
    _run(function, op, operands, options, lambda: _used_in_count_form(arrays, *options))


def _used_in_count_form(
    arrays: dict[str, Any], label: str, count: int, misalignments: Sequence[int]
) -> dict[str, Any]:
    """Check the sources and the destinations, and return the elements of each that are used."""
    count = read_integer(label, count, 0, _MAX_COUNT)
    if count % 2:
        raise ValueError(f"{label}={count} is odd; pass an even count")
    used, sources = {}, [*arrays][:-2]
    for (name, x), past in zip(arrays.items(), misalignments):
        shape, strides, itemsize = _layout(name, x, _COUNT_DTYPES)
        needed = count if name in sources else count * len(sources) // 2
        if needed > prod(shape):
            raise ValueError(
                f"{label}={count} needs {needed} elements of {name}, which has {prod(shape)}; "
                "pass a smaller count or a larger array"
            )
        dense = dense_strides(shape, itemsize)
        if prod(shape) and any(n > 1 and a != b for n, a, b in zip(shape, strides, dense)):
            raise ValueError(f"{name} has byte strides {strides}; pass a contiguous array")
        if prod(shape) and past:
            raise ValueError(
                f"{name} starts {past} bytes past a {_ALIGNMENT}-byte boundary of its allocation; "
                f"pass a whole array, or a view that starts a multiple of {_ALIGNMENT} bytes in"
            )
        used[name] = x.reshape(-1)[:needed]
    return used


@hide_from_dynamo
def _run_tile_form(function: str, op: Op, sources: dict[str, Tile], dst0: Tile, dst1: Tile) -> None:
    tiles = {**sources, "dst0": dst0, "dst1": dst1}
    for name, tile in tiles.items():
        if not isinstance(tile, Tile):
            raise TypeError(f"{name} is {type_of(tile)}; wrap it in Tile")
    operands, regions = [x.data for x in tiles.values()], [x.valid for x in tiles.values()]
    _run(function, op, operands, regions, lambda: _used_in_tile_form(tiles))


def _used_in_tile_form(tiles: dict[str, Tile]) -> dict[str, Any]:
    """Check the sources and the destinations, and return the valid region of each."""
    first, *_ = sources = [*tiles][:-2]
    (rows, columns), batch = tiles[first].valid, tuple(tiles[first].data.shape[:-2])
    if columns % 2:
        raise ValueError(f"{first} has valid={(rows, columns)}; pass an even number of columns")
    used = {}
    for name, tile in tiles.items():
        width = columns if name in sources else columns * len(sources) // 2
        if tile.valid != (rows, width):
            raise ValueError(
                f"{name} has valid={tile.valid} but {first} has valid={(rows, columns)}; "
                f"pass valid={(rows, width)}"
            )
        if (axes := tuple(tile.data.shape[:-2])) != batch:
            raise ValueError(
                f"{name} has batch axes {axes} but {first} has {batch}; pass as many tiles in each"
            )
        used[name] = tile.data[..., :rows, :width]
    return used


def _run(
    function: str,
    op: Op,
    operands: Sequence[Any],
    options: Any,
    read_used: Callable[[], dict[str, Any]],
) -> None:
    """Replay one instruction, or check and run it. `operands` are the sources, dst0 and dst1.

    `read_used()` checks the operands, and returns a view of the part of each that is used. A replay
    skips it, so `options` must hold everything that it reads apart from the operands' layouts.
    """
    inputs, out = operands[:-2], operands[-2:]
    key = _replays.key_of(function, options, inputs, out)
    if _replays.replay(_replays.RECORDINGS, key, inputs, out) is not None:
        return
    used = read_used()
    *sources, dst0, dst1 = used.values()
    entry, memory = Entry(op, sources, (dst0, dst1)), _memory("dst0", dst0)
    by_address.look_up(
        memory, adopt_operands([entry])[1]
    )  # This raises if the arrays do not match.
    if by_address.overlaps_of(memory, [entry]) != [APART]:
        places = ", ".join(f"{name} at {memory.address(x):#x}" for name, x in used.items())
        raise ValueError(
            f"a destination overlaps a source ({places}), which the card forbids; "
            "pass separate arrays"
        )
    run_unreplayed(key, options, [entry], inputs, out, function)
