"""One specialization of a kernel template, and one job for it."""

import functools
from ctypes import sizeof
from pathlib import Path
from typing import NamedTuple

from .._plan.moves import View
from .structs import Struct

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
    job_struct: Struct
    threads: int
    resident_blocks: int = 1  # that must fit a multiprocessor, which bounds the registers

    @property
    def capacity(self) -> int:
        """The jobs in a full table."""
        return min(_MOST_JOBS, ARGUMENT_BYTES // sizeof(self.job_struct))

    def name(self, jobs: int) -> str:
        return f"{self.label}_batch" if jobs > 1 else self.label

    def source(self, jobs: int) -> str:
        """The whole program for a table of `jobs`. CuPy's disk cache would miss an #include."""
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
    views: tuple[View, ...]  # whose addresses are to go into its `base`
    blocks: int
    packed: bytes  # its struct, with `base` and `first_block` left at zero


@functools.cache
def _read(name: str) -> str:
    return (DIRECTORY / name).read_text(encoding="utf-8")
