"""What a family of kernels is, and what it is asked."""

from collections.abc import Callable, Iterator, Sequence
from math import gcd
from typing import NamedTuple, Protocol

from .._integers import ceil_div
from .._plan.kinds import Copy, Kind
from .._plan.moves import Move, View
from .kernels import Job
from .tuning import Tuning

# A vector is so many aligned bytes: the widest access that every GPU has.
VECTOR_BYTES = 16
# No access is wider on any, so an address matters only modulo this.
WIDEST_ACCESS = 32
# What a kernel may declare of shared memory, on any GPU.
MOST_SHARED_BYTES = 48 << 10
# Times a byte, it gives a word of four such.
IN_EVERY_BYTE = 0x01010101


class PlacedMove(NamedTuple):
    """A move, and all else that the choice of a kernel rests on."""

    move: Move
    residues: Sequence[int]  # each operand's address modulo WIDEST_ACCESS
    tuning: Tuning

    @property
    def verb(self) -> str:
        return "weave" if self.move.weaving else "unweave"

    @property
    def word_bytes(self) -> int:
        """The widest access that every unit is made of."""
        return gcd(VECTOR_BYTES, self.move.unit, self.alignment(self.move.views))

    def alignment(self, views: Sequence[View], axes: int | None = None, steps: bool = True) -> int:
        """What divides every address in these views, along their first `axes`."""
        found = WIDEST_ACCESS
        for view in views:
            start = self.residues[view.operand] + view.offset
            found = gcd(found, start, view.step if steps else 0, *view.strides[:axes])
        return found


class Fit(Protocol):
    """How one family would carry out a move."""

    def highest_count(self, move: Move) -> int:
        """The highest value that any counter in the kernel would reach."""

    def jobs(self, placed: PlacedMove, files: tuple[str, ...]) -> Iterator[Job]: ...


class Family(NamedTuple):
    files: tuple[str, ...]  # in kernels_cuda/, in the order that they are joined
    fit: Callable[[PlacedMove], Fit | None]
    kinds: tuple[type[Kind], ...] = (Copy,)  # of the moves that it is offered
    in_place: bool = False  # whether it is offered those that work in place too

    def is_offered(self, move: Move) -> bool:
        return isinstance(move.kind, self.kinds) and (self.in_place or not move.in_place)


def vectors_touched(run_bytes: int, alignment: int) -> int:
    """The most, by a run of this length and alignment."""
    return ceil_div(run_bytes + max(0, VECTOR_BYTES - alignment), VECTOR_BYTES)
