"""Moves through compiled vector loops. Importing this loads Numba."""

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from math import gcd
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from .._plan.moves import Move, digits
from . import vector_ir
from .executor import Loop
from .numpy_loops import copies
from .vector_ir import Form

_COPY = Form(True, 1, 1, 1, 0)
_UNITS = (1, 2, 3, 4, 8, 16)
# Non-temporal stores are slow on part of a cache line, so they need long rows.
STREAMED_ROW = 1024
# Numba's disk cache notices changes to this file only.
_IR_DIGEST = hashlib.sha256(Path(vector_ir.__file__).read_bytes()).hexdigest()


def loop_for(move: Move) -> Loop | None:
    """Compile, if need be, what runs `move` and its pieces; None if NumPy is as good."""
    if move.unit in _UNITS and 2 <= move.ways <= 8 and (firsts := move.firsts):
        form = Form(move.weaving, move.ways, len(move.woven), move.unit, digits(firsts))
        _compiled(form)
        return functools.partial(_shuffle, form)
    if move.planes and move.unit > 16:
        _compiled(_COPY)
        return _copy
    return None


def _copy(move: Move, addresses: Sequence[int], streaming: bool) -> None:
    for copy in copies(move):
        _shuffle(_COPY, copy.bytewise(), addresses, streaming)


def _shuffle(form: Form, move: Move, addresses: Sequence[int], streaming: bool) -> None:
    row = move.shape[-1] * move.unit * (move.ways if move.weaving else 1)
    streaming = streaming and row >= STREAMED_ROW
    views = []
    padding = (0,) * (len(move.shape) == 1)
    for part, woven in enumerate(move.woven):
        # One line for each view: its address, then its strides but the last.
        lines = [
            (addresses[ref.operand] + ref.offset + skip * ref.step, *padding, *ref.strides[:-1])
            for ref, skip in ((woven, 0), *((plane, part) for plane in move.planes))
        ]
        views += lines
        # Streamed rows lie on 16-byte boundaries, and all planes' at one place in a cache line.
        groups = {1: [-1]} if move.weaving else form.groups
        for count, ways in groups.items():
            places = {tuple(n % 64 for n in lines[1 + way]) for way in ways}
            whole = count == 1 or 16 % (count * move.unit) == 0
            streaming = (
                streaming and whole and len(places) == 1 and gcd(row, *places.pop()) % 16 == 0
            )
    shape = np.array((1,) * len(padding) + move.shape, np.int64)
    _compiled(form)(shape, np.array(views, np.int64), streaming)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _rows(_: object, packed: numba.types.Tuple) -> tuple[object, object]:
    """(weaving, ways, parts, unit, pattern, starts, pitches, rows, length, streaming)"""
    form = Form(*(literal.literal_value for literal in packed[:5]))

    def emit(context: Any, builder: ir.IRBuilder, _: object, values: list[ir.Value]) -> None:
        fields = [builder.extract_value(values[0], i) for i in range(5, 10)]
        starts, pitches = (
            context.make_array(packed[5])(context, builder, array).data for array in fields[:2]
        )
        vector_ir.emit_rows(builder, form, starts, pitches, fields[2:])

    return numba.void(packed), emit


@functools.cache
def _compiled(form: Form) -> numba.core.dispatcher.Dispatcher:
    weaving, ways, parts, unit, pattern = map(int, form)
    digest = _IR_DIGEST

    def loop(shape: NDArray[np.int64], views: NDArray[np.int64], streaming: bool) -> str:
        outer = len(shape) - 2
        pitches = np.empty(len(views), np.int64)
        starts = np.empty(len(views), np.int64)
        slabs = 1
        for axis in range(outer):
            slabs *= shape[axis]
        for slab in range(slabs):
            for view in range(len(views)):
                starts[view], pitches[view] = views[view, 0], views[view, -1]
            for axis in range(outer - 1, -1, -1):
                index = slab % shape[axis]
                slab //= shape[axis]
                for view in range(len(views)):
                    starts[view] += index * views[view, 1 + axis]
            _rows(
                (
                    weaving,
                    ways,
                    parts,
                    unit,
                    pattern,
                    starts,
                    pitches,
                    shape[-2],
                    shape[-1],
                    streaming,
                )
            )
        return digest  # named here so that it is part of the cache's key

    # A name of its own gives each form its own cache file and symbol.
    loop.__qualname__ = loop.__name__ = f"loop_{weaving}_{ways}_{parts}_{unit}_{pattern:x}"
    compiled = numba.njit(nogil=True, error_model="numpy")(loop)
    with contextlib.suppress(RuntimeError):  # no writable directory: compile in each process
        compiled.enable_caching()
    compiled.compile((numba.int64[::1], numba.int64[:, ::1], numba.boolean))
    return compiled
