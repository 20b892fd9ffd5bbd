"""Which kernel carries out a move. A pure function of integers."""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from .._plan.moves import Move, Ref
from .kernels import Kernel

# No access is wider, so an address matters only modulo this.
WIDEST = 32


class Tuning(NamedTuple):
    """The free choices. None is measured on a GPU; `python -m benchmarks --sweep` tries others."""

    threads: int = 256  # whole blocks fill a multiprocessor on every architecture
    thread_bytes: int = 64  # an H100 wants 32 KiB in flight on each: two such blocks
    plane_bytes: int = 8  # of each of two planes in an item, so that woven accesses are adjacent
    woven_bytes: int = 16  # the widest woven access; 32 is one instruction from sm_100 on
    streaming: bool = False  # a result in L2 is likely to be read next, so no evict-first hint
    spaced_stores: bool = False  # weave three ways with stores 48 bytes apart; see below


class Choice(NamedTuple):
    kernel: Kernel
    row: int  # items in a row
    way: int  # items of one way in a row
    written: int  # bytes in a row of the written side, for the chunk kernels


def choose(move: Move, residues: Sequence[int], tuning: Tuning) -> Choice:
    """Pick the first family that can do `move`, given each operand's address modulo WIDEST."""
    unit, ways, axes = move.unit, move.ways, len(move.shape)
    verb = "weave" if move.weaving else "unweave"

    def kernel(family: str, label: str, function: str, parameters: tuple[int, ...]) -> Kernel:
        along_rows = family in ("aligned", "shifted")
        rank = max(1, axes - along_rows)
        if family == "aligned":
            items = -(-tuning.thread_bytes // (ways * parameters[2]))
        elif family in ("words", "zeros"):
            items = min(8, tuning.thread_bytes // (parameters[1] if parameters else 16))
        else:
            items = tuning.thread_bytes // 32  # their loads take up to three times the registers
        planes = ways if along_rows else 2 if ways <= 2 else plane_room(rank) if ways > 8 else 8
        return Kernel(
            family, label, function, parameters, rank, planes, tuning.threads, max(1, items),
            tuning.streaming,
        )  # fmt: skip

    def alignment(refs: Sequence[Ref], outer: int = axes, steps: bool = True) -> int:
        found = WIDEST
        for ref in refs:
            start = residues[ref.operand] + ref.offset
            found = gcd(found, start, ref.step * steps, *ref.strides[:outer])
        return found

    def chunks(length: int, aligned: int) -> int:
        """The most aligned 16-byte chunks that a row of this length and alignment touches."""
        return (length + max(0, 16 - aligned) + 15) // 16

    if not move.planes:
        row = chunks(unit, alignment(move.woven))
        return Choice(kernel("zeros", "zero_masked", "write_zeros", ()), row, row, unit)

    word = gcd(16, unit, alignment(move.planes), alignment(move.woven))
    if move.dense and 2 <= ways <= 4 and unit in (1, 2, 3, 4, 8):
        length = move.shape[-1] * unit
        planes_at, woven_at = alignment(move.planes, -1), alignment(move.woven, -1, steps=False)
        for plane, access in _aligned_widths(move, tuning):
            if plane % unit == gcd(planes_at, length) % plane == woven_at % access == 0:
                label = f"{verb}{ways}_aligned{access}_unit{unit}"
                chosen = kernel("aligned", label, f"{verb}_aligned", (unit, ways, plane, access))
                return Choice(chosen, length // plane, 1, 0)
        written = length * ways if move.weaving else length
        if word < 8 and written >= 8:
            grain = gcd(4, planes_at, woven_at, length)
            if unit in (3, 8) or (grain == 2 and unit != 2):
                grain = 1  # too rare to earn kernels of their own
            label = f"{verb}{ways}_shifted{grain}_unit{unit}"
            chosen = kernel("shifted", label, f"{verb}_shifted", (unit, ways, grain))
            row = chunks(written, woven_at) if move.weaving else ways * chunks(written, planes_at)
            return Choice(chosen, row, 1, written)

    if word < 8 and unit >= 16:
        way = chunks(unit, alignment(move.targets))
        chosen = kernel("runs", f"{verb}_runs", "move_runs", (move.weaving,))
        return Choice(chosen, ways * way, way, unit)
    chosen = kernel("words", f"{verb}_words{word}", "move_words", (move.weaving, word))
    return Choice(chosen, ways * unit // word, unit // word, 0)


def plane_room(rank: int) -> int:
    """The most planes whose layouts surely fit one kernel argument."""
    return (4000 - 12 * rank) // (8 * (4 + rank)) - 2


def _aligned_widths(move: Move, tuning: Tuning) -> list[tuple[int, int]]:
    """(bytes of each plane in an item, bytes in a woven access), best first."""
    if move.ways == 2:
        return [
            (tuning.plane_bytes, min(2 * tuning.plane_bytes, tuning.woven_bytes)),
            (8, 16),
            (4, 8),
        ]
    if move.ways == 4:
        return [(4, 16)]
    # Three loads 48 bytes apart share their sectors in L1. Stores get no such help, so weaving
    # three ways goes to the shifted kernel, whose stores are adjacent.
    return [] if move.weaving and not tuning.spaced_stores else [(16, 16)]
