"""Moves as the bytes of `Job` and `Table` in common.cuh."""

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import NamedTuple

from .._plan.moves import Move, Ref, extent
from .._plan.plans import CACHED_PLANS, Plan
from .choose import Choice, Tuning, choose, plane_room
from .kernels import Kernel

# Kernels count items, and the bytes of a misaligned row, in 31 bits. Larger moves become several
# jobs in one table.
COUNTER_LIMIT = 1 << 30


class Job(NamedTuple):
    """A packed job, but for its addresses and its first block."""

    kernel: Kernel
    bases: tuple[tuple[int, int], ...]  # (operand, offset) of each view
    blocks: int
    tail: bytes


class Entry(NamedTuple):
    """A job in its table, but for its addresses."""

    call: int
    pack: Callable[..., bytes]  # of the addresses
    bases: tuple[tuple[int, int], ...]
    rest: bytes


class Launch(NamedTuple):
    kernel: Kernel
    jobs: int  # the table's capacity
    blocks: int
    entries: list[Entry]
    padding: bytes


def launches(calls: Sequence[tuple[Plan, *tuple[int, ...]]], tuning: Tuning) -> Iterator[Launch]:
    """One launch for each phase, kernel and full table. A call is a plan and its residues."""
    phases: list[dict[Kernel, list[tuple[int, Job]]]] = []
    for index, call in enumerate(calls):
        planned = _plan_jobs(tuning, *call)
        while len(phases) < len(planned):
            phases.append({})
        for by_kernel, jobs in zip(phases, planned):
            for job in jobs:
                by_kernel.setdefault(job.kernel, []).append((index, job))
    for by_kernel in phases:
        for kernel, queued in by_kernel.items():
            capacity = kernel.capacity if len(queued) > 1 else 1
            for at in range(0, len(queued), capacity):
                yield _table(kernel, capacity, queued[at : at + capacity])


def _table(kernel: Kernel, capacity: int, jobs: Sequence[tuple[int, Job]]) -> Launch:
    pack = struct.Struct(f"<{len(jobs[0][1].bases)}q").pack
    entries, blocks = [], 0
    for call, (_, bases, count, tail) in jobs:
        entries.append(Entry(call, pack, bases, blocks.to_bytes(4, "little") + tail))
        blocks += count
    padding = b"\xff" * (capacity - len(jobs)) * kernel.job_bytes
    return Launch(kernel, capacity, blocks, entries, padding)


@functools.lru_cache(CACHED_PLANS)
def _plan_jobs(tuning: Tuning, plan: Plan, *residues: int) -> list[list[Job]]:
    return [
        [job for move in phase for job in _move_jobs(move, residues, tuning)]
        for phase in plan.phases
    ]


def _move_jobs(move: Move, residues: Sequence[int], tuning: Tuning) -> Iterator[Job]:
    if move.ways > 4:
        move = move.folded()
    # One spare axis, for a piece that is cut inside its unit.
    room = plane_room(len(move.shape) + 1)
    for first in range(0, move.ways, room):
        woven = tuple(ref._replace(offset=ref.offset + first * ref.step) for ref in move.woven)
        yield from _bounded(
            move._replace(planes=move.planes[first : first + room], woven=woven), residues, tuning
        )


def _bounded(move: Move, residues: Sequence[int], tuning: Tuning) -> Iterator[Job]:
    choice = choose(move, residues, tuning)
    outer = move.shape[:-1] if choice.kernel.family in ("aligned", "shifted") else move.shape
    items = prod(outer) * len(move.woven) * choice.row
    excess = -(-max(items, choice.written * move.ways) // COUNTER_LIMIT)
    if excess == 1:
        yield _pack(move, choice, outer, items)
    else:
        for piece in move.pieces(move.nbytes // excess):
            yield from _bounded(piece, residues, tuning)


def _pack(move: Move, choice: Choice, outer: tuple[int, ...], items: int) -> Job:
    kernel = choice.kernel
    # Slots that no thread reads repeat a view, so that every job has the same form.
    woven = (move.woven * 2)[:2]
    planes = move.planes + woven[:1] * (kernel.planes - len(move.planes))
    layouts: list[int] = []
    for refs, across in ((woven, move.ways), (planes, len(move.woven))):
        for ref in refs:
            layouts += ref.step, *(ref.strides[: len(outer)] or (0,))
            if kernel.fenced:
                layouts += _fence(move, ref, across)
    counts = [len(move.woven) - 1, choice.written]
    for divisor in (choice.row, choice.way, *outer[1:]):
        counts += _divisor(divisor)
    tail = struct.pack(f"<I{len(layouts)}q{len(counts)}I", items, *layouts, *counts)
    bases = tuple((ref.operand, ref.offset) for ref in woven + planes)
    blocks = -(-items // (kernel.threads * kernel.items))
    return Job(kernel, bases, blocks, tail.ljust(kernel.job_bytes - 8 * len(bases) - 4, b"\0"))


def _fence(move: Move, ref: Ref, across: int) -> tuple[int, int]:
    return extent((*move.shape, across), (*ref.strides, ref.step), move.unit)


def _divisor(by: int) -> tuple[int, int, int]:
    """(by, magic, shift) such that n // by == (n * magic) >> (31 + shift) for n below 2^31."""
    shift = (by - 1).bit_length()
    return by, -(-(1 << 31 + shift) // by), shift
