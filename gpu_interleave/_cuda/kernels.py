"""One specialization of a kernel template: its name, its argument's size and its source."""

import functools
from pathlib import Path
from typing import NamedTuple

# CUDA's limit on a kernel's parameters before Volta and 12.1; it holds everywhere.
ARGUMENT_BYTES = 4096
# The most that the search in Table::mine reaches.
_MOST_JOBS = 64

_FILES = {
    "aligned": ("permute.cuh", "aligned.cu"),
    "shifted": ("permute.cuh", "chunks.cuh", "shifted.cu"),
    "runs": ("chunks.cuh", "runs.cu"),
    "words": ("words.cu",),
    "zeros": ("chunks.cuh", "zeros.cu"),
}

# A wheel holds the kernels inside the package, and a checkout beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
DIRECTORY = next(
    path for path in (_PACKAGE / "kernels_cuda", _PACKAGE.parent / "kernels_cuda") if path.is_dir()
)


class Kernel(NamedTuple):
    family: str  # a key of _FILES
    label: str  # what it does, as Nsight shows it
    function: str
    parameters: tuple[int, ...]  # the function's template arguments after its Tuning
    rank: int  # outer axes
    planes: int  # room for so many in a job
    threads: int
    items: int  # for each thread
    streaming: bool

    @property
    def fenced(self) -> bool:
        return self.family in ("shifted", "runs")

    @property
    def job_bytes(self) -> int:
        """sizeof(Job) in common.cuh."""
        views = (2 + self.planes) * 8 * (2 + self.rank + 2 * self.fenced)
        return views + (16 + 12 * (1 + self.rank) + 7) // 8 * 8

    @property
    def capacity(self) -> int:
        """The jobs in a full table."""
        return min(_MOST_JOBS, ARGUMENT_BYTES // self.job_bytes)

    def name(self, jobs: int) -> str:
        return f"{self.label}_rank{self.rank}" + ("_batch" if jobs > 1 else "")

    def source(self, jobs: int) -> str:
        """The whole program for a table of `jobs`. CuPy's disk cache would miss an #include."""
        layout = f"{'FencedLayout' if self.fenced else 'Layout'}<{self.rank}>"
        tuning = f"Tuning<{self.threads}, {self.items}, {self.streaming:d}>"
        arguments = ", ".join([tuning, *(f"{value:d}" for value in self.parameters)])
        entry = (
            f'extern "C" __global__ void __launch_bounds__({self.threads}) {self.name(jobs)}(\n'
            f"    const __grid_constant__ Table<Job<{layout}, {self.planes}>, {jobs}> table) {{\n"
            f'  static_assert(sizeof(table) == {jobs * self.job_bytes}, "packed differently");\n'
            f"  {self.function}<{arguments}>(table.mine());\n"
            "}\n"
        )
        return "\n".join([*map(_read, ("common.cuh", *_FILES[self.family])), entry])


@functools.cache
def _read(name: str) -> str:
    return (DIRECTORY / name).read_text(encoding="utf-8")
