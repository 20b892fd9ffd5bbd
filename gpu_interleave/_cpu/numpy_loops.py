"""Moves in plain NumPy: a list of assignments, worked out once and replayed for every block.

Python between assignments holds the GIL, so it must be brief for threads to gain anything.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from math import prod
from operator import mul, setitem
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._plan.moves import Move, Ref, dense_strides
from .._plan.staging import rounded
from .._types import DType, HostArray, Shape
from .._views import EVERYTHING, opaque
from .sweeps import Sizes, Sweep, straightened

# Each way makes a pass over the woven side, so a block should stay in cache; but threads hand
# over the GIL between passes. On two EPYC cores, 2 MiB is 1.1 to 1.7 times as fast as 512 KiB.
SIZES = Sizes(block=2 << 20, straight=2 << 20, slab=1 << 20, line=4 << 20, chunk=64 << 10)
# NumPy spends about 10 ns starting each row. Rows of fewer bytes are first packed together.
_SHORT_ROW = 128
# With fewer units in a way than this, the plainest steps are quickest.
CLEVER_UNITS = 4096


def _zero(target: HostArray, _: object, source: HostArray) -> None:
    target[...] = np.zeros((), target.dtype)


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


class NumPyLoop:
    def __init__(self, sweep: Sweep) -> None:
        (moves, script, self.work), self.blocks, self.nbytes = sweep.steps, *sweep[-2:]
        self._counts = [*zip(dense_strides(sweep.counts, 1), sweep.counts)]
        self._frames = sweep.frames
        area = Ref(len(sweep.frames) - 1, rounded(self.work), ())
        made = [_steps(move, None if script is not None else area) for move in moves]
        self.work = max([self.work, *(area.offset + size for _, size in made if size)])
        rows = [(k, 0, 0) for k in range(len(moves))] if script is None else script.tolist()
        # One block has no frames to move, so its steps name the operands themselves.
        operands = range(len(sweep.frames)) if sweep.counts else [x.operand for x in sweep.frames]
        # Plain tuples unpack several times as fast; and the address space starts at 1.
        self._steps = [
            (
                step.shape,
                *(operands[step.target.operand], step.target.offset + to - 1, step.target.strides),
                *(operands[step.source.operand], step.source.offset + of - 1, step.source.strides),
                *(step.target_dtype, step.source_dtype, step.write),
            )
            for index, of, to, *_ in rows
            for step in made[index][0]
        ]

    def run(self, addresses: Sequence[int], work: int, first: int, last: int) -> None:
        if not self._counts:
            return self._replay([*addresses, work] if self.work else addresses)
        operands = [*addresses, work]
        for block in range(first, last):
            corner = [block // inner % count for inner, count in self._counts]
            self._replay([operands[k] + sum(map(mul, corner, x)) for k, _, x, _ in self._frames])

    def _replay(self, starts: Sequence[int]) -> None:
        for shape, to, at, strides, of, offset, pitches, dtype, kind, write in self._steps:
            source = ndarray(shape, kind, EVERYTHING, starts[of] + offset, pitches)
            write(ndarray(shape, dtype, EVERYTHING, starts[to] + at, strides), ..., source)


def _steps(move: Move, area: Ref | None) -> tuple[list[Step], int]:
    """The steps of a move, and how many bytes they use of the work area, if they may."""
    move = straightened(move)
    if move.unit >= 1024:  # NumPy keeps the GIL for up to 500 elements, however wide they are
        return _strided(move.bytewise()), 0
    narrow = 2 <= move.ways <= 8 and move.unit <= 8 and prod(move.shape) >= CLEVER_UNITS
    if not narrow or move.firsts != tuple(range(move.ways)):
        return _strided(move), 0
    if area and len(move.shape) > 1 and move.shape[-1] * move.unit < _SHORT_ROW:
        return _packed(move, area), 2 * move.nbytes
    return _widened(move), 0


def _copies(move: Move) -> Iterator[Move]:
    """The strided copies that a move is made of, each from its plane to its woven view."""
    for part, woven in enumerate(move.woven):
        for way, plane in enumerate(move.planes):
            here, there = plane.stepped(part), woven.stepped(way)
            source, target = (here, there) if move.weaving else (there, here)
            yield Move(True, move.shape, move.unit, (source,), (target,))


def _strided(move: Move) -> list[Step]:
    dtype = opaque(move.unit)
    if not move.planes:
        return [Step(move.shape, ref, dtype, ref, dtype, _zero) for ref in move.woven]
    return [Step(move.shape, copy.woven[0], dtype, copy.planes[0], dtype) for copy in _copies(move)]


def _packed(move: Move, area: Ref) -> list[Step]:
    """Short rows: copy them whole to or from the work area, where they form one long row."""
    ways, parts, unit = move.ways, len(move.woven), move.unit
    outer, run = move.shape[:-1], move.shape[-1] * unit
    strides = dense_strides((*outer, parts), run)
    size, (work, start) = move.nbytes // ways, area[:2]

    def copy(length: int, inner: Ref, home: Ref, shape: Shape) -> Move:
        return Move(True, shape, length, (home,), (inner,)).simplified()

    gather, planes = [], []
    for way, ref in enumerate(move.planes):
        home = Ref(ref.operand, ref.offset, (*ref.strides[:-1], ref.step))
        step = copy(run, Ref(work, start + way * size, strides), home, (*outer, parts))
        if step.unit == size:  # already one long row
            planes.append(Ref(ref.operand, ref.offset, (unit,)))
        else:
            planes.append(Ref(work, start + way * size, (unit,)))
            gather.append(step)
    scatter = [
        copy(
            run * ways,
            Ref(
                work, start + move.nbytes + part * run * ways, tuple(s * ways for s in strides[:-1])
            ),
            Ref(ref.operand, ref.offset, ref.strides[:-1]),
            outer,
        )
        for part, ref in enumerate(move.woven)
    ]
    woven = Ref(work, start + move.nbytes, (ways * unit,), unit)
    before, after = (gather, scatter) if move.weaving else (scatter, gather)
    return [
        *(step for copied in before for step in _strided(copied)),
        *_widened(Move(move.weaving, (size // unit,), unit, tuple(planes), (woven,))),
        *(step for copied in after for step in _strided(copied.inverse())),
    ]


def _widened(move: Move) -> list[Step]:
    """Long rows. NumPy vectorizes casts between integer widths, but not strided assignment."""
    if move.ways * move.unit not in (2, 4, 8) or sys.byteorder != "little":
        return _strided(move)
    wide = opaque(move.ways * move.unit)

    def columns(start: int, stop: int) -> list[Step]:
        return _strided(move.cut([*(slice(0, n) for n in outer), slice(start, stop)]))

    # A wide integer that starts at a later way's unit would run past the end of a row, so the last
    # column goes by itself.
    *outer, length = move.shape
    most, last = columns(0, length - 1), columns(length - 1, length)
    if not move.weaving:  # it narrows to that unit
        return [step._replace(source_dtype=wide) for step in most] + last
    if wide.itemsize == 2:
        # The odd bytes clear the even ones after them, which are then merged in. Measured: twice as
        # fast as storing every other byte.
        merged = [step._replace(write=_merge) for step in columns(1, length)[::2]]
        widened = [step._replace(target_dtype=wide) for step in most[1::2] + merged]
        return columns(0, 1)[::2] + last[1::2] + widened
    # The first way fills whole groups, and the others are written over its zeros.
    steps = _strided(move)
    steps[:: move.ways] = [step._replace(target_dtype=wide) for step in steps[:: move.ways]]
    return steps
