"""Moves in plain NumPy."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._plan.memory import opaque, view
from .._plan.moves import Move, Ref, dense_strides

Array = NDArray[Any]

# Each way makes a pass over the woven side, so a block of both sides should stay in a 1 MiB L2.
BLOCK_BYTES = 256 << 10
# NumPy spends about 10 ns starting each row. Shorter rows than this are first packed together.
_SHORT_ROW = 128


def copies(move: Move) -> Iterator[tuple[Ref, Ref]]:
    """The (target, source) of each strided copy that a move is made of."""
    for part, woven in enumerate(move.woven):
        for way, plane in enumerate(move.planes):
            here = Ref(plane.operand, plane.offset + part * plane.step, plane.strides)
            there = Ref(woven.operand, woven.offset + way * woven.step, woven.strides)
            yield (there, here) if move.weaving else (here, there)


def assign(move: Move, addresses: Sequence[int]) -> None:
    """Any move, by strided assignment."""
    dtype = opaque(move.unit)
    if not move.planes:
        for ref in move.woven:
            _view(ref, addresses, move.shape, dtype)[...] = np.zeros((), dtype)
    for target, source in copies(move):
        values = _view(source, addresses, move.shape, dtype)
        _view(target, addresses, move.shape, dtype)[...] = values


def blocked(move: Move, addresses: Sequence[int], work: int) -> None:
    """Any move, a cache-sized block at a time. `work` is the address of 2 * BLOCK_BYTES."""
    ways, unit = move.ways, move.unit
    if not (move.planes and move.dense and ways <= 8 and unit <= 8):
        # With many ways, blocks grow so that each assignment is still worth its overhead.
        for block in move.pieces(BLOCK_BYTES * max(1, ways // 4)):
            assign(block, addresses)
        return
    places = [*addresses, work]
    for block in move.pieces(BLOCK_BYTES):
        if block.unit != unit:
            assign(block, addresses)
        elif len(block.shape) > 1 and block.shape[-1] < _SHORT_ROW:
            _packed(block, places)
        else:
            _rows(block, places)


def _view(ref: Ref, addresses: Sequence[int], shape: tuple[int, ...], dtype: Any) -> Array:
    return view(addresses[ref.operand] + ref.offset, shape, ref.strides, dtype)


def _packed(move: Move, places: Sequence[int]) -> None:
    """Short rows: copy them whole to or from the work area, where they form one long row."""
    ways, parts, unit, work = move.ways, len(move.woven), move.unit, len(places) - 1
    outer, run = move.shape[:-1], move.shape[-1] * unit
    strides = dense_strides((*outer, parts), run)
    size = move.nbytes // ways

    def copy(length: int, inner: Ref, home: Ref, shape: tuple[int, ...]) -> Move:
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
            Ref(work, BLOCK_BYTES + part * run * ways, tuple(s * ways for s in strides[:-1])),
            Ref(ref.operand, ref.offset, ref.strides[:-1]),
            outer,
        )
        for part, ref in enumerate(move.woven)
    ]
    woven = Ref(work, BLOCK_BYTES, (ways * unit,), unit)
    before, after = (gather, scatter) if move.weaving else (scatter, gather)
    for step in before:
        assign(step, places)
    _rows(Move(move.weaving, (size // unit,), unit, tuple(planes), (woven,)), places)
    for step in after:
        assign(step.inverse(), places)


def _rows(move: Move, places: Sequence[int]) -> None:
    """Long rows. NumPy vectorizes casts between integer widths, but not strided assignment."""
    ways, unit, shape = move.ways, move.unit, move.shape
    if ways not in (2, 4) or ways * unit not in (2, 4, 8) or sys.byteorder != "little":
        assign(move, places)
        return
    narrow, wide = opaque(unit), opaque(ways * unit)
    pairs = list(copies(move))
    for part in range(len(move.woven)):
        mine = pairs[part * ways : (part + 1) * ways]
        if move.weaving:
            woven = _view(mine[0][0], places, shape, wide)
            planes = [_view(source, places, shape, narrow) for _, source in mine]
            if wide.itemsize == 2:
                np.multiply(planes[1], np.uint16(256), out=woven)
                np.bitwise_or(woven, planes[0], out=woven)
                continue
            woven[...] = planes[0]
            for (target, _), plane in zip(mine[1:], planes[1:]):
                _view(target, places, shape, narrow)[...] = plane
            continue
        # A wide integer that starts at a way's unit narrows to that unit. It would run past the
        # end of a row, so the last column goes by itself.
        for target, source in mine:
            plane = _view(target, places, shape, narrow)
            plane[..., :-1] = _view(source, places, (*shape[:-1], shape[-1] - 1), wide)
            plane[..., -1] = _view(source, places, shape, narrow)[..., -1]
