"""Where the wrong cells of a dump lie along one axis, in bounded memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Past so many indices, or so many ranges of them, only the first and the last are told.
_MOST_KEPT, _MOST_RANGES = 1 << 16, 4


class Spread:
    def __init__(self) -> None:
        self._indices: NDArray[Any] = np.empty(0, np.int64)  # ascending
        self._is_complete = True

    def add(self, indices: NDArray[Any]) -> None:
        """Note more indices, which are ascending."""
        if len(indices) + len(self._indices) > _MOST_KEPT:
            indices, self._is_complete = indices[:: max(1, len(indices) - 1)], False
        self._indices = np.union1d(self._indices, indices)

    def describe(self, noun: str) -> str:
        """Say where they lie, as in "rows 0-3, 8"."""
        first, last = self._indices[[0, -1]]
        ranges = np.split(self._indices, np.flatnonzero(np.diff(self._indices) > 1) + 1)
        if len(ranges) > _MOST_RANGES or not self._is_complete:
            return f"{noun}s between {first} and {last}"
        listed = ", ".join([f"{x[0]}-{x[-1]}" if len(x) > 1 else f"{x[0]}" for x in ranges])
        return f"{noun}s {listed}" if last > first else f"{noun} {listed}"

    def tail(self, length: int) -> int:
        """How many of the last indices hold them all; or 0, if that is not a fair account.

        The very last cells may be right by chance.
        """
        first, last = map(int, self._indices[[0, -1]])
        reaches_the_end = length - 1 - last <= (last - first) // 4
        return length - first if reaches_the_end and 2 * first >= length else 0
