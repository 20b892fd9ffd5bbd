"""Small NumPy calls that keep coming: one guard checks the arrays and then does the work.

A guard takes a tuple of operands. It gives false, with nothing written, unless they have its
layouts and one dtype, and the outputs are writable and lie apart from all the others.
"""

import functools
from collections.abc import Callable, Sequence
from math import prod
from operator import is_
from typing import Any

from numpy import empty, ndarray

from .._cpu.compiled import loops
from .._cpu.executor import Program
from .._plan.moves import dense_strides
from .._plan.ops import Shortcut
from .._plan.overlap import Pair, pairs
from .._plan.plans import CACHED_PLANS
from .._types import HostArray, Layout
from .._views import address
from . import untraced
from .repeat import Known

_Guard = Callable[[tuple[Any, ...]], object]

# By (op, inputs, whether the outputs are new, and the first input's shape and dtype).
QUICK: dict[tuple[Any, ...], Shortcut] = {}
# Up to here, an operation's own shortcut is quicker than NumPy's casts, which stop at 8 ways.
_SHORTCUT_ITEMS = 1 << 15
# With `out`, a guard compares operands pair by pair.
MOST_OPERANDS = 17


def keep(known: Known, program: Program, addresses: Sequence[int]) -> None:
    """After a call on operands at these addresses."""
    shapes, inputs, layouts = known.plan.shapes, known.inputs, known.layouts
    if program.plan is known.in_place:
        inputs, layouts = 0, layouts[:inputs]
    if not program.loops or (not shapes and len(layouts) > MOST_OPERANDS):
        return
    if (apart := pairs(inputs, layouts, addresses)) is not None:
        if len(QUICK) >= CACHED_PLANS:
            QUICK.clear()
        key = known.op, known.inputs, bool(shapes), layouts[0][0], known.dtype
        QUICK[key] = _quick(known, program, inputs, len(layouts), *apart)


@functools.lru_cache(CACHED_PLANS)
def _quick(known: Known, program: Program, inputs: int, given: int, *apart: Pair) -> Shortcut:
    """In place, the operands that are `given` all count as outputs."""
    shapes, layouts, dtype = known.plan.shapes, known.layouts[:given], known.dtype
    # Slices are quicker to make than views of an address, but copy bit for bit only if plain.
    plain = dtype.kind in "iufc" and dtype.isbuiltin == 1
    sliced = plain and (len(shapes) > 8 or prod(layouts[0][0]) < _SHORTCUT_ITEMS)
    if shapes and sliced and not program.compiled and (own := known.op.shortcut(layouts)):
        return own
    guard: _Guard
    # The compiled one compares dtypes by identity, and only NumPy's own are always the same object.
    if program.compiled and program.work <= loops.STACK_BYTES and known.dtype.isbuiltin:
        size = known.dtype.itemsize
        dense = [(shape, dense_strides(shape, size), size) for shape in shapes]
        guard = loops.guard(program.loops, program.work, inputs, layouts + dense, apart)
    else:
        guard = _python_guard(program, inputs, layouts, apart, len(shapes))

    def new(arrays: Sequence[Any], _: None) -> Sequence[HostArray] | None:
        made, dtype = [], arrays[0].dtype
        for shape in shapes:
            made.append(empty(shape, dtype))
        return made if guard((*arrays, *made)) else None

    def into(arrays: Sequence[Any], out: Any) -> Sequence[HostArray] | None:
        if type(out) is not tuple and type(out) is not list:
            out = (out,)
        if inputs:
            return out if guard((*arrays, *out)) else None
        same = len(out) == len(arrays) and all(map(is_, out, arrays))
        return out if same and guard((*out,)) else None

    return new if shapes else into


def _python_guard(
    program: Program, inputs: int, layouts: Sequence[Layout], apart: Sequence[Pair], new: int
) -> _Guard:
    """The `new` outputs come last, and need no check."""
    count = len(layouts) + new

    @untraced
    def guard(operands: tuple[Any, ...]) -> bool:
        if len(operands) != count:
            return False
        dtype = operands[0].dtype
        for x, (shape, strides, _) in zip(operands, layouts):
            if (
                type(x) is not ndarray
                or x.shape != shape
                or x.strides != strides
                or x.dtype != dtype
            ):
                return False
        addresses = [*map(address, operands)]
        if not new:
            for x in operands[inputs:]:
                if not x.flags.writeable:
                    return False
            for k, j, low, high, safe in apart:
                if low < (distance := addresses[k] - addresses[j]) < high and distance != safe:
                    return False
        program.run(addresses)
        return True

    return guard
