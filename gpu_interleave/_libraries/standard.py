"""Any other library that follows the array API standard: by its own operations."""

from collections.abc import Sequence
from operator import attrgetter

import array_api_compat
import numpy as np

from .._plan.ops import Entry
from .._plan.overlap import Overlap
from .._plan.primitives import Primitives
from .._run import by_address, by_formula, checks
from .._types import Array, Results
from . import numpy

NAME = "array API"


def run(entries: Sequence[Entry]) -> Results:
    # One adapter serves many libraries, so this also refuses a mix of them.
    arrays = [x for entry in entries for x in (*entry.inputs, *entry.out)]
    namespace = array_api_compat.array_namespace(*arrays)
    checks.check_entries(entries, attrgetter("device"))
    checks.check_writable(entries, _is_writable)
    return by_formula.run(Primitives(namespace), entries, _overlaps)


def _overlaps(entries: Sequence[Entry]) -> list[Overlap]:
    try:
        views = [
            Entry(op, [*map(np.from_dlpack, inputs)], [*map(np.from_dlpack, out)], number)
            for op, inputs, out, number in entries
        ]
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):  # not host memory
        return by_formula.overlaps_by_identity(entries)
    return by_address.overlaps_of(numpy.MEMORY, views)


def _is_writable(x: Array) -> bool:
    """Found by assigning nothing. DLPack cannot tell: its older versions mark all read-only."""
    nothing = (slice(0, 0), ...) if x.ndim else ...
    try:
        x[nothing] = x[nothing]
    except ValueError:
        return False
    return True
