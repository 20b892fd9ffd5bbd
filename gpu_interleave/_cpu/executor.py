"""Runs plans on host memory: picks a loop for each move and shares out its pieces."""

import functools
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .._plan.moves import Move
from .._plan.plans import Bound
from . import numpy_loops, threads

# Below this, setting up blocks costs more than it saves.
BLOCKED_BYTES = 96 << 10
# From this size of call, threads and compiled loops are used.
LARGE_BYTES = 4 << 20
# From this size, a result would only flush the cache, so compiled loops store past it.
STREAMING_BYTES = 32 << 20
# One thread's task: short enough to answer Ctrl-C, and for the others to take over from a thread
# that is slow. In a virtual machine, one that draws pages new to the host runs 20 times slower.
PIECE_BYTES = 4 << 20
# The work areas of all threads together.
WORK_BYTES = 8 << 20
# Units this wide lose nothing if the ways are moved one after another.
_PAGE_BYTES = 4096

Loop = Callable[[Move, Sequence[int], bool], None]  # (move, addresses, streaming)
_Task = tuple[Move, list[int], Loop | None]


def run(waves: Sequence[Sequence[Bound]], fresh: bool, compiled: bool = True) -> None:
    """`fresh` says that the outputs' pages are untouched so far; `compiled` allows Numba."""
    phases: list[list[tuple[Move, list[int]]]] = []
    total = 0
    for wave in waves:
        first = len(phases)
        for plan, addresses in wave:
            total += plan.nbytes
            for index, moves in enumerate(plan.phases, first):
                if index == len(phases):
                    phases.append([])
                phases[index] += [(x, addresses) for move in moves for x in _regrouped(move)]
    if total < BLOCKED_BYTES:
        for phase in phases:
            for move, addresses in phase:
                numpy_loops.assign(move, addresses)
        return

    # Everything that can fail for want of memory comes before the first write.
    large = total >= LARGE_BYTES
    workers = threads.count() if large else 1
    loop_for = _compiled_loops() if large and compiled else None
    prepared = [
        [
            (move, addresses, loop_for(move) if loop_for and move.nbytes >= BLOCKED_BYTES else None)
            for move, addresses in phase
        ]
        for phase in phases
    ]
    packing = any(not loop and numpy_loops.packs(m) for tasks in prepared for m, _, loop in tasks)
    share = min(2 * numpy_loops.BLOCK_BYTES, WORK_BYTES // workers // 64 * 64)
    work = np.empty((workers, share * packing), np.uint8)
    # The kernel has just cleared a fresh page, and scratch is read straight back: both are cached.
    scratched = any(plan.scratch for wave in waves for plan, _ in wave)
    streaming = total >= STREAMING_BYTES and not fresh and not scratched

    def do(task: _Task, thread: int) -> None:
        move, addresses, loop = task
        if loop:
            loop(move, addresses, streaming)
        elif move.nbytes < BLOCKED_BYTES:
            numpy_loops.assign(move, addresses)
        else:
            numpy_loops.blocked(move, addresses, work[thread])

    for tasks in prepared:
        size = sum(task[0].nbytes for task in tasks)
        # Small moves are mostly Python, which threads would only take turns at.
        sharing = workers if size >= BLOCKED_BYTES * len(tasks) else 1
        threads.share([*_pieces(tasks, -(-size // sharing))], do, sharing)


def _regrouped(move: Move) -> list[Move]:
    """Every way costs some Python in every piece, so many become one move, or one each."""
    move = move.folded() if move.ways > 8 else move
    if move.ways <= 2 or move.unit < _PAGE_BYTES:
        return [move]
    return [copy.simplified() for copy in numpy_loops.copies(move)]


def _pieces(tasks: Sequence[_Task], share: int) -> Iterator[_Task]:
    for move, addresses, loop in tasks:
        # Every way costs some Python in every piece.
        limit = min(share, PIECE_BYTES * max(1, move.ways // 128))
        # Narrow units are never cut: a compiled loop is made for one width.
        for piece in move.pieces(max(limit, 64 * move.ways)):
            yield piece, addresses, loop


def _compiled_loops() -> Callable[[Move], Loop | None] | None:
    if os.environ.get("GPU_INTERLEAVE_NO_NUMBA", "") not in ("", "0") or not _has_numba():
        return None
    from .numba_loops import loop_for

    return loop_for


@functools.cache
def _has_numba() -> bool:
    return importlib.util.find_spec("numba") is not None
