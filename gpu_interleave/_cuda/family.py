"""What a family of kernels is, and what it is asked."""

from collections.abc import Callable, Iterator, Sequence
from math import gcd
from typing import NamedTuple, Protocol

from .._plan.moves import Move, Ref
from .kernels import Job
from .tuning import Tuning

# No access is wider, so an address matters only modulo this.
WIDEST = 32


class Site(NamedTuple):
    """A move, and all else that the choice of a kernel rests on."""

    move: Move
    residues: Sequence[int]  # each operand's address modulo WIDEST
    tuning: Tuning

    @property
    def verb(self) -> str:
        return "weave" if self.move.weaving else "unweave"

    @property
    def word(self) -> int:
        """The widest access that every unit is made of."""
        return gcd(16, self.move.unit, self.alignment(self.move.planes + self.move.woven))

    def alignment(self, refs: Sequence[Ref], axes: int | None = None, steps: bool = True) -> int:
        """What divides every address in these views, along their first `axes`."""
        found = WIDEST
        for ref in refs:
            start = self.residues[ref.operand] + ref.offset
            found = gcd(found, start, ref.step * steps, *ref.strides[:axes])
        return found


class Fit(Protocol):
    """How one family would carry out a move."""

    def counted(self, move: Move) -> int:
        """The most that the kernel would have to count."""

    def jobs(self, site: Site, files: tuple[str, ...]) -> Iterator[Job]: ...


class Family(NamedTuple):
    files: tuple[str, ...]  # in kernels_cuda/, in the order that they are joined
    fit: Callable[[Site], Fit | None]
    in_place: bool = False  # whether it is offered moves with a `line`


def chunks(length: int, aligned: int) -> int:
    """The most chunks that a run of this length and alignment touches."""
    return (length + max(0, 16 - aligned) + 15) // 16
