"""Moves in plain NumPy: a list of assignments, worked out once and replayed for every block.

Python between assignments holds the GIL, so it must be brief for threads to gain anything.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import mul, setitem
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from .._plan.moves import Move, Ref, dense_strides, windows
from .._plan.plans import CACHED_PLANS
from .._types import DType, HostArray, Shape
from .._views import EVERYTHING, opaque

# Each way makes a pass over the woven side, so a block should stay in cache; but threads hand
# over the GIL between passes. On two EPYC cores, 2 MiB is 1.1 to 1.7 times as fast as 512 KiB.
BLOCK_BYTES = 2 << 20
# NumPy spends about 10 ns starting each row. Rows of fewer bytes are first packed together.
_SHORT_ROW = 128
# The columns of a transposed source to read at a time. Measured: 1.2 to 2.9 times as fast as all.
_STRIP = 128


def _zero(target: HostArray, _: object, source: HostArray) -> None:
    target[...] = np.zeros((), target.dtype)


def _assign_high_byte(target: HostArray, _: object, source: HostArray) -> None:
    np.multiply(source, np.uint16(256), out=target)


def _merge(target: HostArray, _: object, source: HostArray) -> None:
    np.bitwise_or(target, source, out=target)


class Step(NamedTuple):
    """write(target, ..., source)"""

    shape: Shape
    target: Ref
    target_dtype: DType
    source: Ref
    source_dtype: DType
    write: Callable[..., None] = setitem


Flat = tuple[Any, ...]


def copies(move: Move) -> Iterator[Move]:
    """The strided copies that a move is made of, each from its plane to its woven view."""
    for part, woven in enumerate(move.woven):
        for way, plane in enumerate(move.planes):
            here = Ref(plane.operand, plane.offset + part * plane.step, plane.strides)
            there = Ref(woven.operand, woven.offset + way * woven.step, woven.strides)
            source, target = (here, there) if move.weaving else (there, here)
            yield Move(True, move.shape, move.unit, (source,), (target,))


def assign(move: Move, addresses: Sequence[int]) -> None:
    """Any move, by strided assignment."""
    _replay_at(_steps(move, False, False), addresses)


def blocked(move: Move, addresses: Sequence[int], work: NDArray[np.uint8]) -> None:
    """Any move, a cache-sized block at a time. `work` holds two blocks, if the move `packs`."""
    packing, work_address = packs(move), work.ctypes.data
    block_bytes = len(work) // 2 if packing else BLOCK_BYTES
    group = move.unit * move.ways * len(move.woven)
    if move.unit >= 64 or group > block_bytes:  # no cache line is visited twice
        # NumPy keeps the GIL for up to 500 elements, however wide they are.
        assign(move.bytewise() if move.unit >= 1024 else move, addresses)
        return
    # With each view as an operand of its own, blocks differ only in their addresses.
    refs, count = move.planes + move.woven, len(move.planes)
    own = tuple(Ref(index, 0, ref.strides, ref.step) for index, ref in enumerate(refs))
    starts = [(addresses[ref.operand] + ref.offset, ref.strides) for ref in refs]
    # With many ways, blocks grow so that each assignment is still worth its overhead.
    limit = block_bytes * max(1, move.ways // 64)
    for window in _tiles(move, limit // group):
        corner = [stretch.start for stretch in window]
        shape = tuple([stretch.stop - stretch.start for stretch in window])
        places = [start + sum(map(mul, corner, strides)) for start, strides in starts]
        block = Move(move.weaving, shape, move.unit, own[:count], own[count:])
        _replay_at(_steps(block, packing, True), [*places, work_address])


def _tiles(move: Move, cells: int) -> Iterator[tuple[slice, ...]]:
    """Blocks of whole rows; or of narrow strips, if a row of the source runs across its memory."""
    *outer, length = move.shape
    sources = move.planes if move.weaving else move.woven
    crossing = any(
        0 < abs(stride) < 64 <= abs(ref.strides[-1]) for ref in sources for stride in ref.strides
    )
    if not crossing or length <= _STRIP:
        yield from windows(move.shape, cells)
        return
    for box in windows(tuple(outer), cells // _STRIP):
        for at in range(0, length, _STRIP):
            yield (*box, slice(at, min(at + _STRIP, length)))


def replay(steps: Sequence[Flat], buffers: Sequence[Any], starts: Sequence[int]) -> None:
    """Each operand lies in its buffer, so many bytes from the start."""
    for shape, to, at, strides, dtype, of, offset, source_strides, source_dtype, write in steps:
        source = ndarray(shape, source_dtype, buffers[of], starts[of] + offset, source_strides)
        write(ndarray(shape, dtype, buffers[to], starts[to] + at, strides), ..., source)


def flat(steps: Iterable[Step]) -> list[Flat]:
    """Plain tuples unpack several times as fast."""
    return [(s[0], *s.target[:3], s.target_dtype, *s.source[:3], *s[4:]) for s in steps]


def _replay_at(steps: Sequence[Flat], addresses: Sequence[int]) -> None:
    replay(steps, [EVERYTHING] * len(addresses), [address - 1 for address in addresses])


def strided(move: Move) -> list[Step]:
    dtype = opaque(move.unit)
    if not move.planes:
        return [Step(move.shape, ref, dtype, ref, dtype, _zero) for ref in move.woven]
    return [Step(move.shape, copy.woven[0], dtype, copy.planes[0], dtype) for copy in copies(move)]


@functools.lru_cache(CACHED_PLANS // 8)
def _steps(move: Move, packing: bool, widening: bool) -> list[Flat]:
    """The work area is the operand after the views."""
    if packing:
        return flat(_packed(move, move.ways + len(move.woven)))
    return flat(_widened(move) if widening and _narrow(move) else strided(move))


def _narrow(move: Move) -> bool:
    return move.ways <= 8 and move.unit <= 8 and move.firsts == tuple(range(move.ways))


def packs(move: Move) -> bool:
    """Whether `blocked` needs a work area for this move."""
    return len(move.shape) > 1 and move.shape[-1] * move.unit < _SHORT_ROW and _narrow(move)


def _packed(move: Move, work: int) -> list[Step]:
    """Short rows: copy them whole to or from the work area, where they form one long row."""
    ways, parts, unit = move.ways, len(move.woven), move.unit
    outer, run = move.shape[:-1], move.shape[-1] * unit
    strides = dense_strides((*outer, parts), run)
    size = move.nbytes // ways

    def copy(length: int, inner: Ref, home: Ref, shape: Shape) -> Move:
        return Move(True, shape, length, (home,), (inner,)).simplified()

    gather, planes = [], []
    for way, ref in enumerate(move.planes):
        home = Ref(ref.operand, ref.offset, (*ref.strides[:-1], ref.step))
        step = copy(run, Ref(work, way * size, strides), home, (*outer, parts))
        if step.unit == size:  # already one long row
            planes.append(Ref(ref.operand, ref.offset, (unit,)))
        else:
            planes.append(Ref(work, way * size, (unit,)))
            gather.append(step)
    scatter = [
        copy(
            run * ways,
            Ref(work, move.nbytes + part * run * ways, tuple(s * ways for s in strides[:-1])),
            Ref(ref.operand, ref.offset, ref.strides[:-1]),
            outer,
        )
        for part, ref in enumerate(move.woven)
    ]
    woven = Ref(work, move.nbytes, (ways * unit,), unit)
    before, after = (gather, scatter) if move.weaving else (scatter, gather)
    return [
        *(step for copied in before for step in strided(copied)),
        *_widened(Move(move.weaving, (size // unit,), unit, tuple(planes), (woven,))),
        *(step for copied in after for step in strided(copied.inverse())),
    ]


def _widened(move: Move) -> list[Step]:
    """Long rows. NumPy vectorizes casts between integer widths, but not strided assignment."""
    steps = strided(move)
    if move.ways * move.unit not in (2, 4, 8) or sys.byteorder != "little":
        return steps
    wide = opaque(move.ways * move.unit)
    if move.weaving and wide.itemsize == 2 == move.ways:
        # Two vector passes are 1.7 times as fast as storing every other byte.
        return [
            step._replace(target=low.target, target_dtype=wide, write=write)
            for low, high in zip(steps[::2], steps[1::2])
            for step, write in ((high, _assign_high_byte), (low, _merge))
        ]
    if move.weaving:
        # The first way fills whole groups, and the others are written over its zeros.
        steps[:: move.ways] = [step._replace(target_dtype=wide) for step in steps[:: move.ways]]
        return steps
    # A wide integer that starts at a way's unit narrows to that unit. It would run past the end
    # of a row, so the last column goes by itself.
    *outer, length = move.shape
    last = move.cut([*(slice(0, n) for n in outer), slice(length - 1, length)])
    most = [step._replace(shape=(*outer, length - 1), source_dtype=wide) for step in steps]
    return most + strided(last)
