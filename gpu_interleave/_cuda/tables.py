"""Jobs gathered into the tables that launches take by value."""

import struct
from collections.abc import Callable, Iterator, Sequence
from ctypes import sizeof
from operator import itemgetter
from typing import Any, NamedTuple

from .. import _cache
from .._plan.plans import Plan
from .choose import jobs, padded_job
from .family import PlacedMove
from .kernels import ARGUMENT_BYTES, Job, Kernel
from .tuning import Tuning

# A plan, and each of its operands' addresses modulo WIDEST_ACCESS. A plain tuple: it is a key.
AlignedPlan = tuple[Plan, *tuple[int, ...]]


class Launch(NamedTuple):
    kernel: Kernel
    capacity: int  # of its table
    blocks: int
    # Each address in the table, as an operand and an offset. Operands are numbered through all
    # entries.
    bases: list[tuple[int, int]]
    # The rest of the table: the bytes after each job's addresses.
    constants: list[bytes]
    # Given the addresses and then the constants, `pack(*arrange(...))` is the whole table.
    arrange: Callable[[list[Any]], tuple[Any, ...]]
    pack: Callable[..., bytes]


def launches(entries: Sequence[AlignedPlan], tuning: Tuning) -> Iterator[Launch]:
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


@_cache.cached(lambda _: 3 * ARGUMENT_BYTES)
def _packer(views: int, job_bytes: int, count: int, capacity: int) -> tuple[Any, Any]:
    """A launch's `arrange` and `pack`, for `count` jobs that each start with `views` addresses."""
    order: list[int] = []
    for job in range(count):
        order += *range(job * views, (job + 1) * views), count * views + job
    layout = f"{views}q{job_bytes - 8 * views}s" * count + f"{(capacity - count) * job_bytes}s"
    return itemgetter(*order, -1), struct.Struct(layout).pack


def _cached_bytes(phases: list[list[Job]]) -> int:
    sizes = [800 + len(job.packed) + 300 * len(job.views) for phase in phases for job in phase]
    return 400 + sum(sizes)


@_cache.cached(_cached_bytes)
def jobs_by_phase(tuning: Tuning, plan: Plan, *residues: int) -> list[list[Job]]:
    if plan.padded_copy and (job := padded_job(plan.padded_copy, residues, tuning)):
        return [[job]]
    return [
        [
            job
            for repeated in moves
            for move in repeated.unroll()
            for job in jobs(PlacedMove(move, residues, tuning))
        ]
        for moves in plan.phases
    ]
