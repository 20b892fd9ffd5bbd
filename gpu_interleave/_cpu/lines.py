"""In place. Short lines go through a work area that stays in cache; long ones follow cycles.

A long line is unwoven in two passes, and woven by the same steps, undone last to first:

1. Each slab of rounds is unwoven by itself, which leaves a chunk for each way.
2. The chunks change places, along the cycles of their permutation.

An element that is wide enough is a chunk already, and needs only the second pass.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from .._plan import boxes, staging
from .._plan.moves import Move, Ref, dense_strides, resized
from .._plan.plans import Plan
from .sweeps import Sizes, Steps, Sweep, over

# Wider elements are cut into strips, which threads can share.
STRIP_BYTES = 256 << 10
# Chunks grow rather than pass this number, which bounds the script; but a slab has a bound too.
_MOST_CHUNKS = 1 << 14
_MOST_SLAB_BYTES = 4 << 20


def takes(plan: Plan) -> bool:
    """Whether every output of a plan in one pass lies on an input."""
    ((move,),) = plan.phases
    return {ref.operand for ref in move.planes} == {ref.operand for ref in move.woven}


def in_place(move: Move, sizes: Sizes) -> Iterator[Sweep]:
    (axis,) = move.line
    strip = min(STRIP_BYTES, _MOST_SLAB_BYTES // move.ways)
    if move.unit > strip:
        move = move.bytewise()._replace(line=move.line)
    # Lines that lie across one another go together, or each would pass over the memory of all.
    strides = move.woven[0].strides
    across = [n for n, stride in zip(move.shape, strides) if abs(stride) < abs(strides[axis])]
    line = move.shape[axis] * move.ways * len(move.woven) * min(move.unit * prod(across), strip)
    box = boxes.within(move, max(line, sizes.slab))
    if line <= sizes.line:
        return over(move, box, _through_work)
    operands = [ref.operand for ref in move.woven]
    homes = [operands.index(ref.operand) for ref in move.planes]
    return over(move, box, partial(_in_chunks, sizes, homes))


def _through_work(block: Move, work: int) -> Steps:
    phases = staging.through_scratch(block, work)
    return Steps([move.simplified() for phase in phases for move in phase], None, block.nbytes)


def _in_chunks(sizes: Sizes, homes: Sequence[int], block: Move, work: int) -> Steps:
    """`homes` names the woven view that each plane lies on. Places are counted in elements."""
    (axis,), ways, parts = block.line, block.ways, len(block.woven)
    rounds, section = block.shape[axis], resized(block.shape, axis)
    element, dense = prod(section) * block.unit, dense_strides(section, block.unit)
    size = min(rounds, _chunk_bytes(sizes, block, element) // element)  # also a slab's rounds
    slabs, shape = rounds // size, resized(block.shape, axis, size)

    def held(start: int, pitch: int) -> Ref:
        return Ref(work, start * element, (*dense[:axis], pitch * element, *dense[axis:]))

    # Chunks are copied among the woven views and, numbered after those, the work area.
    pitches = [ref.strides[axis] // ways for ref in block.woven] + [element]
    views = [x._replace(strides=resized(x.strides, axis, n)) for x, n in zip(block.woven, pitches)]
    views.append(held(0, 1))
    moves = [Move(False, shape, block.unit, (to,), (of,)) for of in views for to in views]

    # The place at which each chunk belongs; and for each way, its chunk and its plane in a slab.
    ends = np.empty((parts, slabs, ways, 2), np.int64)
    ranks, planes = [0] * ways, [*block.planes]
    starts = [(k, (x.offset - views[k].offset) // pitches[k]) for k, x in zip(homes, block.planes)]
    taken = 0  # the ways before this one in its plane
    for rank, way in enumerate(sorted(range(ways), key=starts.__getitem__)):
        (home, start), ref = starts[way], block.planes[way]
        share = ref.strides[axis] // pitches[home]
        first = start + taken * (size - 1) + np.arange(parts)[:, None] * rounds
        ends[..., way, 0], ends[..., way, 1] = home, first + np.arange(slabs) * share * size
        ranks[way], planes[way] = rank, held((rank - taken) * size + taken, share)
        taken = (taken + 1) % share
    order = np.lexsort(ends.reshape(-1, 2).T[::-1])
    slots = [*ends.reshape(-1, 2)[order].tolist()]

    script: list[tuple[int, ...]] = []
    idle, onward = (work, 0, 0), 1 if block.weaving else -1

    def hint(home: int, place: int, halved: int) -> tuple[int, int, int]:
        start = views[home].offset + place * element
        return (views[home].operand, start, halved) if pitches[home] == element else idle

    def once(*added: Move) -> None:
        script.extend([(len(moves) + k, 0, 0, *idle) for k in range(len(added))])
        moves.extend(added)

    def copy(source: Sequence[int], target: Sequence[int], soon: Sequence[int]) -> None:
        (of, start), (to, end) = source, target
        script.append((of * len(views) + to, start * pitches[of], end * pitches[to], *soon))

    # Rounds that fill no slab wait in the work area. Their places lie between the planes' slots,
    # which pushes those up; so slabs go from the last, and never land on one that is yet unread.
    window = [slice(slabs * size * (k == axis), n) for k, n in enumerate(block.shape)]
    rest = block._replace(weaving=False).cut(window)
    slab = ways * size * element if size > 1 else element
    lift, drop = staging.through_scratch(rest, work, slab) if rest.nbytes else ([], [])
    once(*lift)
    for part, woven in enumerate(block.woven * (size > 1)):
        moves.append(Move(False, shape, block.unit, tuple(planes), (woven,)))
        for index in reversed(range(slabs)):
            # Fetching the next slab is spread over both halves of the work on this one.
            after, start = (index + onward) * size * ways, index * size * woven.strides[axis]
            script.append((len(moves) - 1, start, 0, *hint(part, after, 1)))
            for way, rank in enumerate(ranks):
                soon = hint(part, after + (ways + way) * size // 2, 1)
                copy((parts, rank * size), slots[(part * slabs + index) * ways + way], soon)
    once(*drop)
    for cycle in _cycles(order.tolist()):
        places = [(parts, 0), *(slots[slot] for slot in cycle), (parts, 0)]
        for at in range(len(places) - 1):
            home, place = places[(at - 1 if block.weaving else at + 2) % len(places)]
            copy(places[at + 1], places[at], hint(home, place, 0))

    table = np.array(script, np.int64).reshape(-1, 6)
    if block.weaving:
        moves, table = [move.inverse() for move in moves], table[::-1, (0, 2, 1, 3, 4, 5)]
    return Steps([move.simplified() for move in moves], table, slab + rest.nbytes)


def _chunk_bytes(sizes: Sizes, block: Move, element: int) -> int:
    most = _MOST_SLAB_BYTES // block.ways
    least = max(sizes.chunk, block.nbytes // _MOST_CHUNKS)
    if element >= min(least, most):
        return element
    # There are two passes anyway, so chunks may as well be long enough to keep the script short.
    return min(max(least, sizes.line // 4 // block.ways), most)


def _cycles(sources: list[int]) -> Iterator[list[int]]:
    """Each slot is followed by the one whose chunk it takes."""
    for first in range(len(sources)):
        cycle, slot = [], first
        while sources[slot] != slot:
            cycle.append(slot)
            sources[slot], slot = slot, sources[slot]
        if cycle:
            yield cycle
