"""Compiling kernels and launching them on the current device.

All jobs of one phase that use the same kernel are gathered into a table, which a launch takes by
value. So a batch needs few launches, and uploads nothing.
"""

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from ctypes import sizeof
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._common import cache, nvtx, signals
from .._common.types import Runner, Shape
from .._moves import schedules
from .._moves.schedules import PlacedSchedule, Schedule
from .choose import jobs, padded_job
from .kernels import ARGUMENT_BYTES, WIDEST_ACCESS, Job, Kernel, PlacedMove
from .tuning import TUNINGS, Tuning

if TYPE_CHECKING:
    import cupy

# --- Tables of jobs -------------------------------------------------------------------------------

# A schedule, followed by each operand's address modulo WIDEST_ACCESS. It is a plain tuple, and
# serves as a key.
AlignedSchedule = tuple[Schedule, *tuple[int, ...]]


class Launch(NamedTuple):
    """One launch, complete except for the operands' addresses."""

    kernel: Kernel
    capacity: int  # The number of jobs that its table has room for.
    blocks: int
    # Each address in the table, as an operand and an offset. Operands are numbered through all
    # entries.
    bases: list[tuple[int, int]]
    # The rest of the table: the bytes after each job's addresses.
    constants: list[bytes]
    # Given the addresses and then the constants, `pack(*arrange(...))` is the whole table.
    arrange: Callable[[list[Any]], tuple[Any, ...]]
    pack: Callable[..., bytes]


def launches(entries: Sequence[AlignedSchedule], tuning: Tuning) -> Iterator[Launch]:
    """One launch for each phase, kernel and full table."""
    phases: dict[int, dict[Kernel, list[tuple[int, Job]]]] = {}
    first_operand = 0
    for aligned in entries:
        for number, phase in enumerate(jobs_by_phase(tuning, *aligned)):
            by_kernel = phases.setdefault(number, {})
            for job in phase:
                by_kernel.setdefault(job.kernel, []).append((first_operand, job))
        first_operand += len(aligned) - 1
    for by_kernel in phases.values():
        for kernel, queued in by_kernel.items():
            capacity = kernel.capacity if len(queued) > 1 else 1
            for first in range(0, len(queued), capacity):
                yield _fill_table(kernel, capacity, queued[first : first + capacity])


def _fill_table(kernel: Kernel, capacity: int, queued: Sequence[tuple[int, Job]]) -> Launch:
    """Lay out a table of jobs, each with the number of its entry's first operand.

    Every job's struct starts with `base` and then `first_block`.
    """
    job_bytes, first_block = sizeof(kernel.job_struct), kernel.job_struct.first_block
    width, rest = first_block.size, first_block.offset + first_block.size
    bases, constants, blocks = [], [], 0
    for first_operand, job in queued:
        bases += [(first_operand + view.operand, view.offset) for view in job.views]
        constants.append(blocks.to_bytes(width, "little") + job.packed[rest:])
        blocks += job.blocks
    # An unused job's `first_block` must lie past every block.
    constants.append(b"\xff" * (capacity - len(queued)) * job_bytes)
    packer = _packer(len(bases) // len(queued), job_bytes, len(queued), capacity)
    return Launch(kernel, capacity, blocks, bases, constants, *packer)


@cache.cached(lambda _: 3 * ARGUMENT_BYTES)
def _packer(views: int, job_bytes: int, count: int, capacity: int) -> tuple[Any, Any]:
    """Make a launch's `arrange` and `pack`, for `count` jobs of `views` addresses each."""
    order: list[int] = []
    for job in range(count):
        order += *range(job * views, (job + 1) * views), count * views + job
    layout = f"{views}q{job_bytes - 8 * views}s" * count + f"{(capacity - count) * job_bytes}s"
    return itemgetter(*order, -1), struct.Struct(layout).pack


def _bytes_of_jobs(phases: list[list[Job]]) -> int:
    sizes = [800 + len(job.packed) + 300 * len(job.views) for phase in phases for job in phase]
    return 400 + sum(sizes)


@cache.cached(_bytes_of_jobs)
def jobs_by_phase(tuning: Tuning, schedule: Schedule, *residues: int) -> list[list[Job]]:
    if schedule.padded_copy and (job := padded_job(schedule.padded_copy, residues, tuning)):
        return [[job]]
    return [
        [
            job
            for repeated in moves
            for move in repeated.unroll()
            for job in jobs(PlacedMove(move, residues, tuning))
        ]
        for moves in schedule.phases
    ]


# --- Launching ------------------------------------------------------------------------------------

COMPILE_OPTIONS = ("--std=c++17",)


class LoadedKernel(NamedTuple):
    function: "cupy.RawKernel"
    table_dtype: np.dtype[np.void]  # CuPy passes a struct by value as a NumPy record.


# Each launch is its function, grid, block and table dtype, followed by the last four fields of its
# `Launch`. They are plain tuples, because Python unpacks those several times faster.
_Prepared = list[tuple[Any, ...]]


class Queue:
    """The executor for one stream of the current device."""

    CAN_GATHER = False

    def __init__(self, device: int, stream: "cupy.cuda.Stream") -> None:
        self.device, self.stream = device, stream

    def slab_bytes(self) -> int:
        return min(schedules.SCRATCH_BYTES, tuning_of(self.device).scratch_bytes)

    @staticmethod
    def alignment(addresses: Sequence[int]) -> Shape:
        return tuple([address % WIDEST_ACCESS for address in addresses])

    def takes_one_pass(self, schedule: Schedule, addresses: Sequence[int]) -> bool:
        return any(jobs_by_phase(tuning_of(self.device), schedule, *self.alignment(addresses)))

    def bind(self, groups: Sequence[Sequence[PlacedSchedule]]) -> Callable[[], None]:
        queued = [(self._launches(group), [y for _, x in group for y in x]) for group in groups]

        def run() -> None:
            for prepared, addresses in queued:
                launch_all(prepared, addresses, self.stream)

        return run

    def prepare(
        self, group: Sequence[PlacedSchedule], overwrites_inputs: bool, at_once: bool
    ) -> Runner:
        prepared = self._launches(group)
        cache.charge(_cached_bytes(prepared) if len(group) > 1 else 0)
        runner = functools.partial(launch_all, prepared)
        # A single launch cannot be left half done.
        return signals.deferring(runner) if overwrites_inputs and len(prepared) > 1 else runner

    def _launches(self, group: Sequence[PlacedSchedule]) -> _Prepared:
        aligned: list[Any] = [
            (schedule, *self.alignment(addresses)) for schedule, addresses in group
        ]
        # A batch is not cached, as it may never be repeated.
        prepare = _prepare_cached if len(group) == 1 else _prepare
        return prepare(tuning_of(self.device), self.device, *aligned)


def launch_all(prepared: _Prepared, addresses: list[int], stream: "cupy.cuda.Stream") -> None:
    """Fill the addresses into each launch's table, and queue it."""
    for function, grid, block, table_dtype, bases, constants, arrange, pack in prepared:
        table = pack(*arrange([addresses[k] + offset for k, offset in bases] + constants))
        function(grid, block, (np.frombuffer(table, table_dtype),), stream=stream)


@functools.cache
def tuning_of(device: int) -> Tuning:
    import cupy

    card = cupy.cuda.Device(device)
    tuning = TUNINGS.get(int(card.compute_capability), Tuning())
    return tuning._replace(multiprocessors=card.attributes["MultiProcessorCount"])


def _prepare(tuning: Tuning, device: int, *entries: AlignedSchedule) -> _Prepared:
    prepared = []
    for kernel, capacity, blocks, *filling in launches(entries, tuning):
        function, table_dtype = load(kernel, capacity, device)
        prepared.append((function, (blocks,), (kernel.threads,), table_dtype, *filling))
    return prepared


def _cached_bytes(prepared: _Prepared) -> int:
    sizes = [2 * dtype.itemsize + 100 * len(bases) for _, _, _, dtype, bases, *_ in prepared]
    return 400 + 800 * len(sizes) + sum(sizes)


_prepare_cached = cache.cached(_cached_bytes)(_prepare)


@functools.cache
def load(kernel: Kernel, capacity: int, device: int) -> LoadedKernel:
    """Compile a kernel for a table of `capacity` jobs. `device` must be the current one."""
    import cupy

    with nvtx.named_range("compile"):
        source, name = kernel.source(capacity), kernel.name(capacity)
        function = cupy.RawKernel(source, name, options=COMPILE_OPTIONS)
        function.compile()
    return LoadedKernel(function, np.dtype([("table", f"V{capacity * sizeof(kernel.job_struct)}")]))
