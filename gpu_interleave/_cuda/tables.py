"""Jobs gathered into the tables that launches take by value."""

import struct
from collections.abc import Iterator, Sequence
from ctypes import sizeof
from typing import NamedTuple

from .. import _cache
from .._plan.plans import Plan
from .choose import jobs, padded_job
from .family import PlacedMove
from .kernels import Job, Kernel
from .tuning import Tuning

# A plan, and each of its operands' addresses modulo WIDEST_ACCESS. A plain tuple: it is a key.
AlignedPlan = tuple[Plan, *tuple[int, ...]]


class TableRow(NamedTuple):
    """A job in its table, but for its addresses."""

    entry: int
    bases: tuple[tuple[int, int], ...]  # the (operand, offset) of each
    after_bases: bytes


class Launch(NamedTuple):
    kernel: Kernel
    capacity: int  # of its table
    blocks: int
    bases: struct.Struct  # packs a row's addresses
    rows: list[TableRow]
    unused_rows: bytes


def launches(entries: Sequence[AlignedPlan], tuning: Tuning) -> Iterator[Launch]:
    """One launch for each phase, kernel and full table."""
    phases: dict[int, dict[Kernel, list[tuple[int, Job]]]] = {}
    for entry, aligned in enumerate(entries):
        for number, phase in enumerate(jobs_by_phase(tuning, *aligned)):
            for job in phase:
                phases.setdefault(number, {}).setdefault(job.kernel, []).append((entry, job))
    for by_kernel in phases.values():
        for kernel, queued in by_kernel.items():
            capacity = kernel.capacity if len(queued) > 1 else 1
            for first in range(0, len(queued), capacity):
                yield _fill_table(kernel, capacity, queued[first : first + capacity])


def _fill_table(kernel: Kernel, capacity: int, queued: Sequence[tuple[int, Job]]) -> Launch:
    """Lay out a table of jobs. Every job's struct starts with `base` and then `first_block`."""
    base, first_block = kernel.job_struct.base, kernel.job_struct.first_block
    rows, blocks = [], 0
    for entry, job in queued:
        rest = job.packed[first_block.offset + first_block.size :]
        bases = tuple([(view.operand, view.offset) for view in job.views])
        rows.append(TableRow(entry, bases, blocks.to_bytes(first_block.size, "little") + rest))
        blocks += job.blocks
    # So their `first_block` is past every block.
    unused_rows = b"\xff" * (capacity - len(queued)) * sizeof(kernel.job_struct)
    return Launch(kernel, capacity, blocks, struct.Struct(f"{base.size // 8}q"), rows, unused_rows)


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
