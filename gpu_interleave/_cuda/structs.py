"""Python mirrors of the kernels' structs. A test compares their offsets with the compiler's."""

import ctypes
import functools
from ctypes import c_int16 as i16
from ctypes import c_int32 as i32
from ctypes import c_int64 as i64
from ctypes import c_uint8 as u8
from ctypes import c_uint16 as u16
from ctypes import c_uint32 as u32
from typing import Any

from .._common.layouts import ceil_div

# A subclass of `ctypes.Structure`. Its `__name__` is the C++ type's.
Struct = Any

CYCLE_SEGMENTS = 32
GATHER_AXES = 4


def _struct(name: str, /, **fields: Any) -> Struct:
    """A ctypes structure with no `__dict__`, so that a misspelt field is an error."""
    return type(name, (ctypes.Structure,), {"_fields_": [*fields.items()], "__slots__": ()})


Divisor = _struct("Divisor", by=u32, magic=u32, shift=u32)
Segment = _struct("Segment", first=u16, length=u16, next=u16)


def divisor(by: int) -> Any:
    """The magic and shift for which n // by == (n * magic) >> (31 + shift), if n < 2^31."""
    shift = (by - 1).bit_length()
    return Divisor(by=by, magic=ceil_div(1 << (31 + shift), by), shift=shift)


def small_divisor(by: int) -> int:
    """The one field of a `SmallDivisor`."""
    return by | ceil_div(1 << 20, by) << 11


@functools.cache
def strides(rank: int) -> Struct:
    return _struct(f"Strides<{rank}>", step=i64, stride=i64 * rank)


@functools.cache
def flat_job(rank: int, planes: int) -> Struct:
    return _struct(
        f"FlatJob<{rank}, {planes}>",
        base=i64 * (2 + planes),
        first_block=u32,
        items=u32,
        strides=strides(rank) * (2 + planes),
        part_bits=u32,
        fill=u32,
        filled_bytes=u32,
        items_in_block=u32,
        inner_items=Divisor,
        items_in_way=Divisor,
        axis_length=Divisor * rank,
    )


@functools.cache
def cycle_job(rank: int) -> Struct:
    return _struct(
        f"CycleJob<{rank}>",
        base=i64 * 2,
        first_block=u32,
        items=u32,
        strides=strides(rank) * 2,
        inner_items=Divisor,
        axis_length=Divisor * rank,
        modulus=Divisor,
        remainder_factor=i32,
        quotient_factor=i32,
        addend=i32,
        first_view_length=u32,
        segment=Segment * CYCLE_SEGMENTS,
    )


@functools.cache
def tile_view(rank: int) -> Struct:
    return _struct(f"TileView<{rank}>", low=i64, high=i64, stride=i64 * rank)


@functools.cache
def tile_side(rank: int) -> Struct:
    return _struct(
        f"TileSide<{rank}>",
        vectors_in_run=u32,
        runs_along=u32 * rank,
        bytes_per_slice_step=Divisor,
        bytes_per_index=u16 * rank,
        run_bytes=u16,
        selects_view=u8 * rank,
        first_view=u8,
        last_view=u8,
    )


@functools.cache
def tile_job(rank: int, views: int) -> Struct:
    return _struct(
        f"TileJob<{rank}, {views}>",
        base=i64 * views,
        first_block=u32,
        slice_axis=u32,
        view=tile_view(rank) * views,
        slice_step=u32,
        slice_extent=u32,
        staggered_tiles=Divisor,
        tiles_along=Divisor * (rank - 1),
        move_length=u32 * rank,
        tile_length=u32 * rank,
        gather_reciprocal=u32 * (GATHER_AXES - 1),
        gather_carry=i16 * GATHER_AXES,
        shared_stride=u16 * rank,
        slice_count=u8,
        source_unaligned=u8,
        bank_padding=u8,
        source=tile_side(rank),
        target=tile_side(rank),
    )


SQUARE_INDEX_BITS = 15
SquareSide = _struct(
    "SquareSide",
    offset=i64 * SQUARE_INDEX_BITS,
    indices=u32 * SQUARE_INDEX_BITS,
    in_shared=u32 * SQUARE_INDEX_BITS,
    last_indices=u32,
    view_bit=i32,
)
SquareAxis = _struct(
    "SquareAxis", source_stride=i64, target_stride=i64, tiles=Divisor, last_indices=u32
)


@functools.cache
def square_job(rank: int, views: int) -> Struct:
    return _struct(
        f"SquareJob<{rank}, {views}>",
        base=i64 * views,
        first_block=u32,
        first_indices=u32,
        guards=u32,
        fill=u32,
        skew=u32,
        axis=SquareAxis * rank,
        source=SquareSide,
        target=SquareSide,
    )
