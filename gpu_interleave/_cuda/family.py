"""What a family of kernels is, and what it is asked."""

from collections.abc import Callable, Iterator, Sequence
from math import gcd
from typing import NamedTuple, Protocol

from .._plan.moves import Move, Ref
from .kernels import Job

# No access is wider, so an address matters only modulo this.
WIDEST = 32


class Tuning(NamedTuple):
    """The free choices. `python -m benchmarks --sweep` tries others; none gains 2% on an H100."""

    threads: int = 256  # whole blocks fill a multiprocessor on every architecture
    thread_bytes: int = 64  # an H100 wants 32 KiB in flight on each: two such blocks
    plane_bytes: int = 8  # of each of two planes in an item, so that woven accesses are adjacent
    woven_bytes: int = 16  # the widest woven access; 32 is one instruction from sm_100 on
    streaming: bool = False  # a result in L2 is likely to be read next, so no evict-first hint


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
