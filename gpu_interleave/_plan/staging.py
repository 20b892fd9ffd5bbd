"""Moves whose outputs overlap their inputs: in one pass, or routed through scratch memory.

Phases are built for the weaving direction. The other is the same phases, undone last to first.
"""

from collections.abc import Sequence
from math import prod

from .moves import Move, Ref, dense_strides, windows

Phases = list[list[Move]]


def one_pass(move: Move, rounds: int, homes: dict[int, int]) -> Move:
    """The move with axis `rounds` last, as its line. `homes` maps outputs to the inputs there."""
    window = [slice(0, 1 if axis == rounds else n) for axis, n in enumerate(move.shape)]
    batch = move.cut(window).simplified()
    planes, woven = (
        tuple(
            Ref(homes.get(operand, operand), offset, (*strides, whole.strides[rounds]), step)
            for whole, (operand, offset, strides, step) in zip(before, after)
        )
        for before, after in ((move.planes, batch.planes), (move.woven, batch.woven))
    )
    shape = *batch.shape, move.shape[rounds]
    return Move(move.weaving, shape, batch.unit, planes, woven, line=(len(batch.shape),))


def through_scratch(move: Move, scratch: int, offset: int = 0) -> Phases:
    """Two phases: one does all the reading and one all the writing. Needs `move.nbytes`."""
    # Scratch holds the woven side in that side's own memory order, so the copy runs straight.
    lengths = (*move.shape, move.ways)
    sample = (*move.woven[0].strides, move.woven[0].step)
    order = sorted(range(len(lengths)), key=lambda axis: -abs(sample[axis]))
    packed = dense_strides(tuple(lengths[axis] for axis in order), move.unit)
    strides = tuple(packed[order.index(axis)] for axis in range(len(lengths)))

    held, copies = [], []
    for part, ref in enumerate(move.woven):
        start = offset + part * move.nbytes // len(move.woven)
        held.append(Ref(scratch, start, strides[:-1], strides[-1]))
        home = Ref(ref.operand, ref.offset, (*ref.strides, ref.step))
        copies.append(Move(True, lengths, move.unit, (Ref(scratch, start, strides),), (home,)))
    return _directed(move, [[move._replace(weaving=True, woven=tuple(held))], copies])


def staged(moves: Sequence[Move], scratch: int) -> tuple[Phases, int]:
    """All that the moves read, and then all that they write; and the scratch bytes for that."""
    phases: Phases = [[], []]
    needed = 0
    for move in moves:
        start = rounded(needed)
        for phase, own in zip(phases, through_scratch(move, scratch, start)):
            phase += own
        needed = start + move.nbytes
    return phases, needed


def rounded(size: int) -> int:
    """Scratch offsets are multiples of 256, so that every move finds its own equally aligned."""
    return -(-size // 256) * 256


def in_place(
    moves: Sequence[Move],
    line: Sequence[int],
    under: Sequence[tuple[int, int]],
    scratch: int,
    budget: int,
) -> tuple[Phases, int]:
    """Phases that reorder a slab of whole lines at a time, and the scratch bytes they need.

    `line` names the axes that cannot be cut; the moves agree on all others. `under` holds each
    (output, input) that coincide.
    """
    first = moves[0]
    batch = [axis for axis in range(len(first.shape)) if axis not in line]
    batch.sort(key=lambda axis: -abs(first.woven[0].strides[axis]))
    lengths = tuple(first.shape[axis] for axis in batch)
    line_bytes = sum(move.nbytes for move in moves) // prod(lengths)
    homes = [source for _, source in sorted(under)]
    halved = line_bytes > budget and len(first.woven) == 2 and sorted(homes) == [0, 1]

    phases: Phases = []
    needed = 0
    for box in windows(lengths, budget // line_bytes):
        cuts = dict(zip(batch, box))
        slab = [x.cut([cuts.get(k, slice(0, n)) for k, n in enumerate(x.shape)]) for x in moves]
        if halved:
            own, size = _by_halves(slab[0], homes, scratch), slab[0].nbytes // 2
        else:
            own, size = staged(slab, scratch)
        phases += own
        needed = max(needed, size)
    return phases, needed


def _by_halves(move: Move, homes: Sequence[int], scratch: int) -> Phases:
    """Reorder a pair of lines in place with scratch for only one of them.

    Weaving the left halves into scratch frees them. One takes in the right half that the second
    result is about to cover, and the first result goes home last.
    """
    # The plane under each woven part. A permutation of two is its own inverse, so this holds in
    # both directions.
    first, second = homes
    left = move.planes
    right = [ref.stepped(1) for ref in left]
    whole = move._replace(weaving=True)
    into_scratch, back = through_scratch(whole._replace(woven=move.woven[:1]), scratch)
    park = whole._replace(planes=(right[second],), woven=(left[first],))
    right[second] = left[first]
    finish = whole._replace(planes=tuple(right), woven=move.woven[1:])
    return _directed(move, [into_scratch, [park], [finish], back])


def _directed(move: Move, phases: Phases) -> Phases:
    if move.weaving:
        return phases
    return [[step.inverse() for step in phase] for phase in reversed(phases)]
