"""Jobs gathered into the tables that launches take by value."""

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .._plan.plans import CACHED_PLANS, Plan
from .choose import jobs
from .family import Site
from .kernels import Job, Kernel
from .tuning import Tuning

# A plan, and each of its operands' addresses modulo WIDEST.
Placed = tuple[Plan, *tuple[int, ...]]


class Slot(NamedTuple):
    """A job in its table, but for its addresses."""

    entry: int
    pack: Callable[..., bytes]  # of the addresses
    bases: tuple[tuple[int, int], ...]  # (operand, offset) of each
    rest: bytes


class Launch(NamedTuple):
    kernel: Kernel
    jobs: int  # the table's capacity
    blocks: int
    slots: list[Slot]
    padding: bytes


def launches(entries: Sequence[Placed], tuning: Tuning) -> Iterator[Launch]:
    """One launch for each phase, kernel and full table."""
    phases: dict[int, dict[Kernel, list[tuple[int, Job]]]] = {}
    for entry, placed in enumerate(entries):
        for phase, job in plan_jobs(tuning, *placed):
            phases.setdefault(phase, {}).setdefault(job.kernel, []).append((entry, job))
    for by_kernel in phases.values():
        for kernel, queued in by_kernel.items():
            capacity = kernel.capacity if len(queued) > 1 else 1
            for at in range(0, len(queued), capacity):
                yield _table(kernel, capacity, queued[at : at + capacity])


def _table(kernel: Kernel, capacity: int, queued: Sequence[tuple[int, Job]]) -> Launch:
    addresses = struct.Struct(f"{len(queued[0][1].views)}q")
    slots, blocks = [], 0
    for entry, (_, views, count, packed) in queued:
        rest = blocks.to_bytes(4, "little") + packed[addresses.size + 4 :]
        slots.append(Slot(entry, addresses.pack, tuple([view[:2] for view in views]), rest))
        blocks += count
    padding = b"\xff" * (capacity - len(queued)) * kernel.job_bytes
    return Launch(kernel, capacity, blocks, slots, padding)


@functools.lru_cache(CACHED_PLANS)
def plan_jobs(tuning: Tuning, plan: Plan, *residues: int) -> list[tuple[int, Job]]:
    return [
        (phase, job)
        for phase, moves in enumerate(plan.phases)
        for move in moves
        for job in jobs(Site(move, residues, tuning))
    ]
