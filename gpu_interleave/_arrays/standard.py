"""Any other library that follows the array API standard: the portable path."""

from collections.abc import Sequence
from typing import Any

import array_api_compat
import numpy as np

from .._plan.ops import Entry
from .._types import Array, Groups
from . import numpy, portable
from .formulas import Formulas

NAME = "array API"
MUTABLE = True


def device(x: Any) -> object:
    return x.device


def run(entries: Sequence[Entry]) -> Groups:
    # One adapter serves many libraries, so this also refuses a mix of them.
    xp = array_api_compat.array_namespace(*(x for e in entries for x in (*e.inputs, *e.out)))
    formulas = Formulas(xp)
    if not entries[0].out:
        return [formulas.apply(op, arrays) for op, arrays, _ in entries]
    numpy.check_writable(entries, _writable)
    try:
        views = [
            Entry(op, [*map(np.from_dlpack, x)], [*map(np.from_dlpack, out)])
            for op, x, out in entries
        ]
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):  # not host memory
        overlaps = portable.overlaps_by_identity(entries)
    else:
        overlaps = numpy.MEMORY.survey(views)[0]
    return portable.write(formulas, entries, overlaps)


def _writable(x: Array) -> bool:
    """Found by assigning nothing. DLPack cannot tell: its older versions mark all read-only."""
    try:
        x[:0, ...] = x[:0, ...]
    except ValueError:
        return False
    return True
