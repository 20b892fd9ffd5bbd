"""One specialization of a kernel template, and one job for it."""

import functools
from pathlib import Path
from typing import NamedTuple

from .._plan.moves import Ref

# CUDA's limit on a kernel's parameters before Volta and 12.1; it holds everywhere.
ARGUMENT_BYTES = 4096
# The most that the search in Table::mine reaches.
_MOST_JOBS = 64

# A wheel holds the kernels inside the package, and a checkout beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
DIRECTORY = next(
    path for path in (_PACKAGE / "kernels_cuda", _PACKAGE.parent / "kernels_cuda") if path.is_dir()
)


class Kernel(NamedTuple):
    label: str  # what it does, as Nsight shows it
    files: tuple[str, ...]
    function: str  # with its template arguments
    job: str  # the type of its argument
    job_bytes: int
    threads: int
    resident: int = 1  # blocks that must fit a multiprocessor, which bounds the registers

    @property
    def capacity(self) -> int:
        """The jobs in a full table."""
        return min(_MOST_JOBS, ARGUMENT_BYTES // self.job_bytes)

    def name(self, jobs: int) -> str:
        return self.label + "_batch" * (jobs > 1)

    def source(self, jobs: int) -> str:
        """The whole program for a table of `jobs`. CuPy's disk cache would miss an #include."""
        entry = (
            f'extern "C" __global__ void __launch_bounds__({self.threads}, {self.resident})\n'
            f"{self.name(jobs)}(const __grid_constant__ Table<{self.job}, {jobs}> table) {{\n"
            f'  static_assert(sizeof(table) == {jobs * self.job_bytes}, "packed differently");\n'
            f"  {self.function}(table.mine());\n"
            "}\n"
        )
        return "\n".join([*map(_read, ("common.cuh", *self.files)), entry])


class Job(NamedTuple):
    kernel: Kernel
    views: tuple[Ref, ...]
    blocks: int
    packed: bytes  # it starts with each view's address and its first block, all left at zero


def divisor(by: int) -> tuple[int, int, int]:
    """(by, magic, shift) such that n // by == (n * magic) >> (31 + shift) for n below 2^31."""
    shift = (by - 1).bit_length()
    return by, -(-(1 << 31 + shift) // by), shift


@functools.cache
def _read(name: str) -> str:
    return (DIRECTORY / name).read_text(encoding="utf-8")
