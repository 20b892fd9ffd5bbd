"""The members of an exchange, which are a view each, in scratch memory and in plain copies."""

from collections.abc import Sequence

from .._layouts import dense_strides
from .._types import Shape
from .moves import Move, View


def pack_like(move: Move, views: Sequence[View], operand: int, start: int) -> tuple[View, ...]:
    """Views of `move.nbytes` in all, whose memory runs in the same order as that of `views`."""
    rank, digits = len(move.shape), range(len(views).bit_length() - 1)
    lengths = (*move.shape, *[2 for _ in digits])
    distances = (*views[0].strides, *[views[1 << k].offset - views[0].offset for k in digits])
    strides = dense_in_order(lengths, distances, move.unit)
    offsets = [sum([strides[rank + k] for k in digits if m >> k & 1]) for m in range(len(views))]
    return tuple([View(operand, start + offset, strides[:rank]) for offset in offsets])


def dense_in_order(lengths: Shape, like: Shape, unit: int) -> Shape:
    """Strides with no gaps, whose sizes have the same order as those of `like`."""
    order = sorted(range(len(lengths)), key=lambda axis: -abs(like[axis]))
    strides = dense_strides(tuple([lengths[axis] for axis in order]), unit)
    return tuple([strides[order.index(axis)] for axis in range(len(lengths))])


def copies(move: Move, sources: Sequence[View], targets: Sequence[View]) -> list[Move]:
    """Copies from each member's source to its target: one, if their spacing lets them be axes."""
    shape = move.shape
    while len(sources) > 1 and (fewer := _join_pairs(sources)) and (both := _join_pairs(targets)):
        shape, sources, targets = (*shape, 2), fewer, both
    return [Move.copy(shape, move.unit, source, target) for source, target in zip(sources, targets)]


def joined(members: Sequence[View]) -> View | None:
    """One view whose further axes pick the member, if their spacing allows that."""
    if len(members) == 1:
        return members[0]
    return joined(pairs) if (pairs := _join_pairs(members)) else None


def _join_pairs(views: Sequence[View]) -> list[View] | None:
    """Join each two views as one with a last axis of length 2. None if their strides differ."""
    pairs = []
    for first, second in zip(views[0::2], views[1::2]):
        if (first.operand, first.strides) != (second.operand, second.strides):
            return None
        pairs.append(first.with_strides((*first.strides, second.offset - first.offset)))
    return pairs


def split(view: View, rank: int) -> tuple[View, ...]:
    """Undo `joined`, for a view whose axes past `rank` are the members'."""
    offsets = [view.offset]
    for stride in view.strides[rank:]:
        offsets += [offset + stride for offset in offsets]
    return tuple([View(view.operand, offset, view.strides[:rank]) for offset in offsets])
