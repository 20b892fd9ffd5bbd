"""Sweeps: the same few steps on each block of a grid. Both kinds of loop run these."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .._plan import boxes
from .._plan.moves import Move, Ref
from .._types import Shape

# The operand of a sweep's last frame: the running thread's own work area.
WORK = -1


class Sizes(NamedTuple):
    """In bytes, what suits one kind of loop."""

    block: int  # stays in cache while several moves pass over it
    straight: int  # the most for a block whose views all run the same way, in a single pass
    slab: int  # in place, short lines go through the work area so many bytes at a time
    line: int  # the longest line that goes through it whole
    chunk: int  # the least that is worth a step along a cycle


class Steps(NamedTuple):
    """What is done to one block."""

    moves: Sequence[Move]
    # By default each move runs once. A row of script is (move, bytes added to what it reads, to
    # what it writes), and a hint at what is read soon: (operand, offset, 1 for half as many bytes).
    script: NDArray[np.int64] | None = None
    work: int = 0  # the bytes of work area


class Sweep(NamedTuple):
    steps: Steps  # on the first block. Their operands count through `frames`
    counts: Shape  # the blocks along each axis that has several
    frames: Sequence[Ref]  # an operand of the plan, and its strides from block to block
    blocks: int
    nbytes: int  # written in all


class Loop(Protocol):
    """A sweep, ready to run."""

    blocks: int
    nbytes: int
    work: int  # the bytes of work area that it needs

    def run(self, addresses: Sequence[int], work: int, first: int, last: int) -> None:
        """Do the blocks from `first` up to `last`, with a work area at the address `work`."""


def apart(move: Move, sizes: Sizes) -> Iterable[Sweep]:
    """The sweeps of a move whose sides share no memory."""
    if move.ways > 8:
        move = move.folded().simplified()
    # With many ways, blocks grow so that each way is still worth its overhead.
    limit = sizes.block * max(1, move.ways // 64)
    if (
        move.nbytes > limit
        and move.ways <= 8
        and all(_descends(strides) for strides in move.strides)
    ):
        # One block is quickest to prepare; a larger move needs enough of them to share.
        share = move.nbytes if move.nbytes < sizes.straight else move.nbytes // 16
        limit = max(limit, min(sizes.straight, share))
    if move.nbytes <= limit:  # with nothing to move from block to block, operands are frames
        count = 1 + max([ref.operand for ref in move.planes + move.woven])
        frames = [Ref(operand, 0, ()) for operand in (*range(count), WORK)]
        return [Sweep(Steps([move]), (), frames, 1, move.nbytes)]
    if move.unit * move.ways * len(move.woven) > limit:
        move = move.bytewise()
    return over(move, boxes.within(move, limit), lambda block, _: Steps([block.simplified()]))


def over(move: Move, box: Shape, steps: Callable[[Move, int], Steps]) -> Iterator[Sweep]:
    """`steps` is given a block, and the operand that is the work area."""
    for window, counts in boxes.grids(move.shape, box):
        block = move.cut(window)
        # Views that move together from block to block are one frame.
        frames: dict[tuple[int, Shape], int] = {}
        planes, woven = (_framed(side, frames) for side in (block.planes, block.woven))
        axes = [axis for axis, count in enumerate(counts) if count > 1]
        refs = [Ref(x, 0, tuple([strides[k] * box[k] for k in axes])) for x, strides in frames]
        yield Sweep(
            steps(Move(move.weaving, block.shape, move.unit, planes, woven, move.line), len(refs)),
            tuple([counts[axis] for axis in axes]),
            [*refs, Ref(WORK, 0, (0,) * len(axes))],
            prod(counts),
            prod(counts) * block.nbytes,
        )


def straightened(move: Move) -> Move:
    """Many ways or wide units as one copy, where they can be, so that its stores run straight."""
    return move.folded().simplified() if move.ways > 8 or move.unit >= 256 else move


def _descends(strides: Shape) -> bool:
    return all(abs(outer) >= abs(inner) for outer, inner in pairwise(strides))


def _framed(refs: Sequence[Ref], frames: dict[tuple[int, Shape], int]) -> tuple[Ref, ...]:
    numbers = [frames.setdefault((ref.operand, ref.strides), len(frames)) for ref in refs]
    return tuple([Ref(k, ref.offset, ref.strides, ref.step) for k, ref in zip(numbers, refs)])
