"""The types that all CUDA kernels share.

A `Family` is a kernel template, and a `Kernel` is one specialization of it. A `Job` is one move,
packed into the struct that a kernel takes. One launch runs a table of jobs.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from ctypes import sizeof
from math import gcd
from pathlib import Path
from typing import NamedTuple, Protocol

from .._common.layouts import ceil_div
from .._moves.kinds import Copy, Kind
from .._moves.moves import Move, View
from .structs import Struct
from .tuning import Tuning

# CUDA's limit on a kernel's parameters before Volta and 12.1; it holds everywhere.
ARGUMENT_BYTES = 4096
# The binary search in `Table::mine` reaches no further than this.
_MOST_JOBS = 64

# A wheel holds the kernels inside the package, and a checkout beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
DIRECTORY = next(
    path for path in (_PACKAGE / "kernels_cuda", _PACKAGE.parent / "kernels_cuda") if path.is_dir()
)


class Kernel(NamedTuple):
    label: str  # Its name, which Nsight shows.
    files: tuple[str, ...]
    function: str  # The C++ function, with its template arguments.
    job_struct: Struct
    threads: int
    # How many blocks must fit on a multiprocessor. This limits its registers.
    resident_blocks: int = 1

    @property
    def capacity(self) -> int:
        """The number of jobs in a full table."""
        return min(_MOST_JOBS, ARGUMENT_BYTES // sizeof(self.job_struct))

    def name(self, jobs: int) -> str:
        return f"{self.label}_batch" if jobs > 1 else self.label

    def source(self, jobs: int) -> str:
        """The kernel's complete source, for a table with room for this many `jobs`.

        The files are joined, not included, because CuPy's disk cache would not notice a changed
        header.
        """
        table, size = f"Table<{self.job_struct.__name__}, {jobs}>", jobs * sizeof(self.job_struct)
        bounds = f"__launch_bounds__({self.threads}, {self.resident_blocks})"
        entry = (
            f'extern "C" __global__ void {bounds}\n'
            f"{self.name(jobs)}(const __grid_constant__ {table} table) {{\n"
            f'  static_assert(sizeof(table) == {size}, "packed differently");\n'
            f"  {self.function}(table.mine());\n"
            "}\n"
        )
        return "\n".join([*map(_read, ("common.cuh", *self.files)), entry])


class Job(NamedTuple):
    kernel: Kernel
    views: tuple[View, ...]  # Their addresses go into the struct's `base` at each launch.
    blocks: int
    packed: bytes  # The struct, with `base` and `first_block` left at zero.


@functools.cache
def _read(name: str) -> str:
    return (DIRECTORY / name).read_text(encoding="utf-8")


# --- Families -------------------------------------------------------------------------------------

# A *vector* is this many aligned bytes. It is the widest access that every GPU has.
VECTOR_BYTES = 16
# No GPU has a wider access than this, so only an address's remainder by it affects the choice of a
# kernel.
WIDEST_ACCESS = 32
# The static shared memory that a kernel may use on any GPU.
MOST_SHARED_BYTES = 48 << 10
# Multiplying a byte by this repeats it in all four bytes of a word.
IN_EVERY_BYTE = 0x01010101


class PlacedMove(NamedTuple):
    """A move, with everything else that the choice of its kernel depends on."""

    move: Move
    residues: Sequence[int]  # Each operand's address modulo WIDEST_ACCESS.
    tuning: Tuning

    @property
    def verb(self) -> str:
        return "weave" if self.move.weaving else "unweave"

    @property
    def word_bytes(self) -> int:
        """The widest access that divides the unit and is aligned for every unit."""
        return gcd(VECTOR_BYTES, self.move.unit, self.alignment(self.move.views))

    def alignment(self, views: Sequence[View], axes: int | None = None, steps: bool = True) -> int:
        """The largest power of two, up to WIDEST_ACCESS, that divides every address in `views`.

        Only the first `axes` strides count, and each view's step only if `steps` is set.
        """
        found = WIDEST_ACCESS
        for view in views:
            start = self.residues[view.operand] + view.offset
            found = gcd(found, start, view.step if steps else 0, *view.strides[:axes])
        return found


class KernelChoice(Protocol):
    """A family's answer for a move that it can run: the kernel, and how to make its jobs."""

    def highest_count(self, move: Move) -> int:
        """The highest value that any counter in the kernel would reach."""

    def jobs(self, placed: PlacedMove, files: tuple[str, ...]) -> Iterator[Job]: ...


class Family(NamedTuple):
    """A kernel template, with the function that says whether and how it can run a move."""

    files: tuple[str, ...]  # Its files in kernels_cuda/, in the order in which they are joined.
    fit: Callable[[PlacedMove], KernelChoice | None]
    kinds: tuple[type[Kind], ...] = (Copy,)  # The kinds of move that `fit` understands.
    in_place: bool = False  # Whether `fit` also understands moves in place.

    def is_offered(self, move: Move) -> bool:
        return isinstance(move.kind, self.kinds) and (self.in_place or not move.in_place)


def vectors_touched(run_bytes: int, alignment: int) -> int:
    """The greatest number of vectors that a run of this length and alignment can touch."""
    return ceil_div(run_bytes + max(0, VECTOR_BYTES - alignment), VECTOR_BYTES)
