"""The kinds of move: what happens to a unit between its source and its target."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .exchanges import Exchange


@dataclass(frozen=True)
class Copy:
    """Each unit arrives as it is. Only this kind has ways and parts."""


@dataclass(frozen=True)
class Fill:
    """Every byte of the woven views gets one value. Such a move has no planes."""

    byte: int = 0


@dataclass(frozen=True, eq=False)
class Picks:
    """Index j of the last axis reads the source's index `sources[j]`. Only a CPU runs it."""

    sources: NDArray[np.intp]


# With an `Exchange`, the planes are its source bytes and the woven views its target bytes. It is
# done on each byte of the unit.
Kind = Copy | Fill | Picks | Exchange

COPY = Copy()
