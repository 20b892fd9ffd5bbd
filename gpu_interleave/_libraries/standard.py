"""The adapter for any other library of the array API standard. It always runs the fallback."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import array_api_compat
import numpy as np

from .._common.types import Array, HostArray, Results
from .._moves.array_ops import ArrayOps
from .._moves.ops import Entry
from .._moves.overlap import Overlap
from .._run import by_address, checks, fallback
from . import numpy

NAME = "array API"

# The errors that DLPack may raise for memory that is not on the host.
_NOT_ON_HOST = AttributeError, BufferError, RuntimeError, TypeError, ValueError


class _StandardOps(ArrayOps):
    """The standard cannot view another dtype, so the bytes of non-integers go through NumPy."""

    def to_bytes(self, x: Any) -> Array:
        if self.namespace.isdtype(x.dtype, "integral"):
            return super().to_bytes(x)
        return self._from_numpy(_on_host(x)[..., None].view(np.uint8), x)

    def from_bytes(self, new: Any, dtype: Any) -> Array:
        if self.namespace.isdtype(dtype, "integral"):
            return super().from_bytes(new, dtype)
        own = _on_host(self.namespace.empty(1, dtype=dtype, device=new.device)).dtype
        return self._from_numpy(_on_host(new).view(own)[..., 0], new)

    def _from_numpy(self, x: HostArray, like: Any) -> Array:
        return self.namespace.asarray(x.copy(), device=like.device)  # type: ignore[no-any-return]


def _on_host(x: Any) -> HostArray:
    try:
        return np.from_dlpack(x)
    except _NOT_ON_HOST:
        raise TypeError(
            f"x is on device {x.device}, where its library shows the bits of integers alone; "
            "pass integers, or leave bits and fill off"
        ) from None


def run(entries: Sequence[Entry]) -> Results:
    return fallback.run(_StandardOps(_checked_namespace(entries)), entries, _overlaps)


def check(entries: Sequence[Entry]) -> None:
    _checked_namespace(entries)
    _overlaps([entry for entry in entries if entry.out])


def _checked_namespace(entries: Sequence[Entry]) -> Any:
    # One adapter serves many libraries, so this also refuses a mix of them.
    arrays = [x for entry in entries for x in (*entry.inputs, *entry.out)]
    namespace = array_api_compat.array_namespace(*arrays)
    checks.check_entries(entries, attrgetter("device"))
    checks.check_writable(entries, _is_writable)
    return namespace


def _overlaps(entries: Sequence[Entry]) -> list[Overlap]:
    try:
        views = [
            Entry(op, [*map(np.from_dlpack, inputs)], [*map(np.from_dlpack, out)], number)
            for op, inputs, out, number in entries
        ]
    except _NOT_ON_HOST:
        return fallback.overlaps_by_identity(entries)
    return by_address.overlaps_of(numpy.MEMORY, views)


def _is_writable(x: Array) -> bool:
    """Whether assigning nothing to `x` works. Older versions of DLPack mark all read-only."""
    nothing = (slice(0, 0), ...) if x.ndim else ...
    try:
        x[nothing] = x[nothing]
    except ValueError:
        return False
    return True
