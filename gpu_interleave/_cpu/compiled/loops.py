"""Sweeps as records for the compiled driver, and the calls into it."""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from ..._plan.moves import Move
from ..._plan.overlap import Pair
from ..._types import Layout
from ..._views import address
from ..sweeps import Sizes, Sweep, straightened
from . import cells, compiler, driver_ir, loop_ir

# Measured on an EPYC: in place, slabs of 4 KiB are 1.6 times as fast as those of 16 KiB or more,
# since one is written back while the next is still being fetched.
SIZES = Sizes(block=512 << 10, straight=4 << 20, slab=4 << 10, line=256 << 10, chunk=2 << 10)
# Units this wide lose nothing if the ways are moved one after another.
_SEPARATE_BYTES = 1024
# The most work area that a guard can have, since it is on the stack.
STACK_BYTES = 32 << 10


class CompiledLoop:
    def __init__(self, sweep: Sweep, streaming: bool) -> None:
        (moves, script, self.work), self.blocks, self.nbytes = sweep.steps, *sweep[-2:]
        hinted = script is not None
        if script is None:
            script = np.array([(index, *[0] * 5) for index in range(len(moves))], np.int64)
        groups = [[*_groups(move)] for move in moves]
        if any(len(own) > 1 for own in groups):
            starts = [0, *accumulate(map(len, groups))]
            rows = [
                (k, *x[1:]) for x in script.tolist() for k in range(starts[x[0]], starts[x[0] + 1])
            ]
            script = np.array(rows, np.int64)
        fitted = [cells.fit(move, streaming, hinted) for move in chain(*groups)]
        jobs = [(_compiled(form), *job) for form, job in fitted]
        # The record holds raw addresses of these two arrays.
        self._jobs = np.array([*chain(*jobs)], np.int64)
        self._script = np.array(script, order="C")
        places = address(self._jobs) + 8 * np.cumsum([0, *map(len, jobs)])
        self._script[:, 0] = places[script[:, 0]]
        head = len(sweep.frames), len(sweep.counts), len(script), address(self._script)
        frames = [n for ref in sweep.frames for n in (ref.operand, ref.offset, *ref.strides)]
        self.record = np.array([*head, *sweep.counts, *frames], np.int64)
        self._sweep = functools.partial(_driver()[0], ctypes.c_void_p(address(self.record)))

    def run(self, addresses: Sequence[int], work: int, first: int, last: int) -> None:
        self._sweep(struct.pack(f"{len(addresses) + 3}q", work, first, last, *addresses))


def guard(
    loops: Sequence[Any], work: int, inputs: int, layouts: Sequence[Layout], pairs: Sequence[Pair]
) -> Callable[[tuple[Any, ...]], int]:
    """Runs the loops on a tuple of arrays that have these layouts and lie apart; or else gives 0.

    The first must be a NumPy array.
    """
    words = [len(layouts), inputs, len(layouts[0][0]), len(loops), len(pairs), work]
    words += [n for loop in loops for n in (address(loop.record), loop.blocks)]
    words += [*chain(*pairs), *(n for shape, strides, _ in layouts for n in (*shape, *strides))]
    function = functools.partial(_driver()[1], struct.pack(f"{len(words)}q", *words))
    vars(function)["loops"] = loops  # whose records it points into
    return function


def _groups(move: Move) -> Iterator[Move]:
    """The move, with no more ways at a time than a cell takes."""
    move = straightened(move)
    count = move.ways if move.unit >= _SEPARATE_BYTES else -(-move.ways // cells.MOST_RUNS)
    size = -(-move.ways // count)
    for way in range(0, move.ways, size):
        woven = tuple([ref.stepped(way) for ref in move.woven])
        yield move._replace(planes=move.planes[way : way + size], woven=woven)


@functools.cache
def _compiled(form: cells.Form) -> int:
    return compiler.functions(functools.partial(loop_ir.module, form), "loop")[0]


@functools.cache
def _driver() -> tuple[Callable[..., None], Callable[..., int]]:
    """ctypes releases the GIL while they run."""
    sweep, guard = compiler.functions(driver_ir.module, "run", "guarded")
    return (
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)(sweep),
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.py_object)(guard),
    )
