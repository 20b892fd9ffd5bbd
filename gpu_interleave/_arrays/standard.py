"""Any other library that follows the array API standard: the portable path."""

from typing import Any

import array_api_compat
import numpy as np

from .._plan.ops import Op
from .._types import Array, Groups
from . import numpy, portable
from .formulas import Formulas

NAME = "array API"
MUTABLE = True


def device(x: Any) -> object:
    return x.device


def run(op: Op, inputs: Groups, outs: Groups | None) -> Groups:
    # One adapter serves many libraries, so this also refuses a mix of them.
    xp = array_api_compat.array_namespace(*(x for group in (*inputs, *(outs or ())) for x in group))
    formulas = Formulas(xp)
    if outs is None:
        return [formulas.apply(op, arrays) for arrays in inputs]
    numpy.check_writable(op, outs, _writable)
    try:
        views = [[[np.from_dlpack(x) for x in group] for group in side] for side in (inputs, outs)]
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):  # not host memory
        overlaps = portable.overlaps_by_identity(op, inputs, outs)
    else:
        overlaps = numpy.MEMORY.survey(op, *views)[0]
    return portable.write(formulas, op, inputs, outs, overlaps)


def _writable(x: Array) -> bool:
    """Found by assigning nothing. DLPack cannot tell: its older versions mark all read-only."""
    try:
        x[:0, ...] = x[:0, ...]
    except ValueError:
        return False
    return True
