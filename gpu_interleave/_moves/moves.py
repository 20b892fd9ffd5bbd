"""The move, which is the one primitive that all operations are lowered to:

    woven[part][index, way] = planes[way][index, part]

The *planes* are the arrays that are woven together, and `way` selects one of them. The result is
the *woven* view. The Atlas instruction splits that into two halves, and `part` selects the half;
every other operation has one part. With one way and one part, a move is a plain strided copy.

`index` runs over the move's `shape`, and each assignment moves one *unit* of adjacent bytes. To
weave two int16 arrays of length 100, the shape is (100,), the unit is 2, each plane has the strides
(2,), and the woven view has the strides (4,) and a step of 2.

`kinds.py` has the moves that do more than copy.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import NamedTuple

from .._common.layouts import dense_strides, replace_axis
from .._common.types import Shape
from . import boxes
from .kinds import COPY, Copy, Kind

# A move with more ways than this runs faster as one strided copy, if it can be written as one.
FEW_WAYS = 8


class View(NamedTuple):
    """A strided view into one operand. Its offset, strides and step are in bytes."""

    operand: int  # Operands are numbered: first the inputs, then the outputs, then scratch.
    offset: int
    strides: Shape
    step: int = 0  # In a plane, the stride of `part`. In a woven view, the stride of `way`.

    def advance(self, steps: int) -> "View":
        """The view that starts `steps` parts later (for a plane), or `steps` ways later."""
        return View(self.operand, self.offset + steps * self.step, self.strides, self.step)

    def with_strides(self, strides: Shape) -> "View":
        return View(self.operand, self.offset, strides, self.step)


class Shift(NamedTuple):
    """How a view changes from one repetition of a move to the next."""

    operands: int = 0
    nbytes: int = 0

    def apply(self, view: View, times: int) -> View:
        operand, offset = view.operand + times * self.operands, view.offset + times * self.nbytes
        return View(operand, offset, view.strides, view.step)


class Repeat(NamedTuple):
    """Says that a move runs several `times`, with its views shifted after each.

    One repeated move can stand for all the arrays of a list, so a long list is as quick to schedule
    as a short one.
    """

    times: int = 1
    source: Shift = Shift()
    target: Shift = Shift()


ONCE = Repeat()


class Move(NamedTuple):
    """One weave, unweave or strided copy. See the top of this file."""

    weaving: bool  # True if it reads the planes and writes the woven views, False for the reverse.
    shape: Shape
    unit: int  # The number of bytes at each index. They are adjacent on both sides.
    planes: tuple[View, ...]
    woven: tuple[View, ...]
    kind: Kind = COPY
    # The axes along which units change places. Together with all ways and parts, they make up one
    # *line*. Lines are independent, so work in place can be cut along any other axis.
    line: Shape = ()
    in_place: bool = False  # If so, each line must be read completely before it is written.
    repeat: Repeat = ONCE  # Executors remove this first, with `once` or `unroll`.

    @classmethod
    def copy(cls, shape: Shape, unit: int, source: View, target: View) -> "Move":
        return cls(True, shape, unit, (source,), (target,))

    @property
    def ways(self) -> int:
        return len(self.planes) or 1

    @property
    def parts(self) -> int:
        return len(self.woven)

    @property
    def has_ways(self) -> bool:
        """Whether the views are ways and parts. In other kinds of move, `step` is unused."""
        return type(self.kind) is Copy

    @property
    def is_strided_copy(self) -> bool:
        return self.has_ways and len(self.planes) == len(self.woven) == 1

    @property
    def units_at_index(self) -> int:
        """How many units it writes for each index."""
        return self.ways * self.parts if self.has_ways else self.parts

    @property
    def nbytes(self) -> int:
        """The bytes written."""
        return prod(self.shape) * self.unit * self.units_at_index * self.repeat.times

    @property
    def views(self) -> tuple[View, ...]:
        return self.planes + self.woven

    @property
    def sources(self) -> tuple[View, ...]:
        return self.planes if self.weaving else self.woven

    @property
    def targets(self) -> tuple[View, ...]:
        return self.woven if self.weaving else self.planes

    @property
    def strides(self) -> set[Shape]:
        return {view.strides for view in self.views}

    @property
    def is_transposing(self) -> bool:
        """Whether some view's strides are not in decreasing order. The move must be simplified."""
        pairs = [pair for strides in self.strides for pair in pairwise(strides)]
        return any(abs(outer) < abs(inner) for outer, inner in pairs)

    def first_ways(self) -> Shape | None:
        """Find the ways that take turns in one plane, as the two Y of YUYV do.

        For each way, return the first way that shares its plane: (0, 1, 0, 3) for YUYV. Return None
        if the last axis is not contiguous on both sides.
        """
        if not self.has_ways:
            return None
        unit, ways, firsts = self.unit, self.ways, []
        expected: dict[View, int] = {}  # where the next way of a shared plane would start
        for way, plane in enumerate(self.planes):
            firsts.append(expected.pop(plane, way))
            if plane.strides[-1] != unit:
                expected[plane._replace(offset=plane.offset + unit)] = firsts[-1]
        sharing = Counter(firsts)
        if any(x.strides[-1] != unit * sharing[first] for x, first in zip(self.planes, firsts)):
            return None
        if any(x.strides[-1] != ways * unit or (ways > 1 and x.step != unit) for x in self.woven):
            return None
        return tuple(firsts)

    def inverse(self) -> "Move":
        return self._replace(weaving=not self.weaving)

    def once(self) -> "Move":
        return self._replace(repeat=ONCE)

    def unroll(self) -> Iterator["Move"]:
        """Yield each repetition as a move of its own."""
        for k in range(self.repeat.times):
            sources = tuple([self.repeat.source.apply(view, k) for view in self.sources])
            targets = tuple([self.repeat.target.apply(view, k) for view in self.targets])
            yield self.between(sources, targets).once()

    def between(self, sources: tuple[View, ...], targets: tuple[View, ...]) -> "Move":
        """The same move, from and to other views."""
        planes, woven = (sources, targets) if self.weaving else (targets, sources)
        return self._replace(planes=planes, woven=woven)

    def map_views(self, change: Callable[[View], View], shape: Shape, unit: int) -> "Move":
        planes, woven = tuple(map(change, self.planes)), tuple(map(change, self.woven))
        return self._replace(shape=shape, unit=unit, planes=planes, woven=woven)

    def crop(self, window: Sequence[slice]) -> "Move":
        """The part of this move inside `window`, which has a start and a stop for each axis."""

        def shift(view: View) -> View:
            skipped = sum([cut.start * stride for cut, stride in zip(window, view.strides)])
            return View(view.operand, view.offset + skipped, view.strides, view.step)

        return self.map_views(shift, tuple([cut.stop - cut.start for cut in window]), self.unit)

    def cut(self, axis: int, size: int) -> Iterator["Move"]:
        """Yield moves that each take `size` indices of `axis`, or what is left of it."""
        for window in boxes.cover(self.shape, replace_axis(self.shape, axis, size)):
            yield self.crop(window)

    def cut_unit(self, size: int) -> Iterator["Move"]:
        """Yield moves that each take `size` bytes of every unit, or what is left of it."""
        for start in range(0, self.unit, size):
            shift = partial(Shift(nbytes=start).apply, times=1)
            yield self.map_views(shift, self.shape, min(size, self.unit - start))

    def split_ways(self, most: int) -> Iterator["Move"]:
        """Yield moves that each have at most `most` of the ways."""
        if self.ways <= most or not self.has_ways:
            yield self
            return
        for first in range(0, self.ways, most):
            woven = tuple([view.advance(first) for view in self.woven])
            yield Move(
                self.weaving, self.shape, self.unit, self.planes[first : first + most], woven
            )

    def split_unit(self, size: int = 1) -> "Move":
        """The same move with smaller units of `size` bytes, and a new last axis to count them."""
        return self.map_views(
            lambda x: x.with_strides((*x.strides, size)), (*self.shape, self.unit // size), size
        )

    def fold(self) -> "Move":
        """The same move as a strided copy, if its planes lie evenly spaced in one operand."""
        if len(self.planes) < 2 or self.parts > 1 or not self.has_ways:
            return self
        first, (woven,) = self.planes[0], self.woven
        gap = self.planes[1].offset - first.offset
        for way, plane in enumerate(self.planes):
            if plane != View(first.operand, first.offset + way * gap, first.strides, first.step):
                return self
        return self._replace(
            shape=(*self.shape, self.ways),
            planes=(View(first.operand, first.offset, (*first.strides, gap)),),
            woven=(View(woven.operand, woven.offset, (*woven.strides, woven.step)),),
            line=(*self.line, len(self.shape)),
        )

    def unfold(self, axis: int, weaving: bool) -> "Move":
        """Undo `fold`: turn `axis` of a strided copy into the ways of a weave or an unweave."""
        (source,), (target,) = self.sources, self.targets
        plane, woven = (source, target) if weaving else (target, source)
        strides, gap = replace_axis(plane.strides, axis), plane.strides[axis]
        planes = [
            View(plane.operand, plane.offset + k * gap, strides) for k in range(self.shape[axis])
        ]
        strides, step = replace_axis(woven.strides, axis), woven.strides[axis]
        woven = View(woven.operand, woven.offset, strides, step)
        return Move(weaving, replace_axis(self.shape, axis), self.unit, tuple(planes), (woven,))

    def find_ways(self) -> "Move":
        """Rewrite a simplified strided copy as a weave, if it is one.

        That is so if a short axis is innermost on only one side, as the 3 channels are in "c h w ->
        h w c". Weaves have faster kernels and loops than general copies do.
        """
        if not self.is_strided_copy or len(self.shape) < 2:
            return self
        (source,), (target,) = self.sources, self.targets
        if self.unit not in source.strides or self.unit not in target.strides:
            return self
        source_axis, target_axis = source.strides.index(self.unit), target.strides.index(self.unit)
        weaving = self.shape[target_axis] <= self.shape[source_axis]
        axis = target_axis if weaving else source_axis
        if self.shape[axis] > FEW_WAYS:
            return self
        return self.unfold(axis, weaving).simplify()._replace(repeat=self.repeat)

    def simplify(self) -> "Move":
        """The same move with the fewest axes (at least one) and the widest unit.

        The axes are sorted into the target's memory order, so that stores run forwards. That loses
        track of `line`, so the result cannot be run in place.
        """
        views, target_strides = self.views, self.targets[0].strides
        shape: list[int] = []
        axis_strides: list[list[int]] = []  # for each axis, its stride in each view
        for axis in sorted(range(len(self.shape)), key=lambda axis: -abs(target_strides[axis])):
            length, strides = self.shape[axis], [view.strides[axis] for view in views]
            if length == 1:
                continue
            if axis_strides and axis_strides[-1] == [stride * length for stride in strides]:
                shape[-1] *= length
                axis_strides[-1] = strides
            else:
                shape.append(length)
                axis_strides.append(strides)
        unit = self.unit
        if axis_strides and all(stride == unit for stride in axis_strides[-1]):
            unit *= shape.pop()
            axis_strides.pop()
        if not shape:
            shape, axis_strides = [1], [[0] * len(views)]
        # A step that is never taken becomes 0, so that it cannot spoil an alignment.
        view_strides, ways = zip(*axis_strides), len(self.planes)
        planes = [
            View(x.operand, x.offset, next(view_strides), x.step if self.parts > 1 else 0)
            for x in self.planes
        ]
        woven = [
            View(x.operand, x.offset, next(view_strides), x.step if ways > 1 else 0)
            for x in self.woven
        ]
        return self._replace(
            shape=tuple(shape),
            unit=unit,
            planes=tuple(planes),
            woven=tuple(woven),
            line=(),
            in_place=False,
        )

    def simplify_all_but(self, axes: Shape) -> "Move":
        """Like `simplify`, but `axes` are left as they are, and become the last axes."""
        rest = self.crop([slice(0, 1 if k in axes else n) for k, n in enumerate(self.shape)])
        rest = rest.simplify()

        def with_axes(simple: View, whole: View) -> View:
            return simple.with_strides((*simple.strides, *[whole.strides[k] for k in axes]))

        return rest._replace(
            shape=(*rest.shape, *[self.shape[axis] for axis in axes]),
            planes=tuple(map(with_axes, rest.planes, self.planes)),
            woven=tuple(map(with_axes, rest.woven, self.woven)),
        )

    def box_within(self, limit: int) -> Shape:
        """The largest box in which the move writes at most `limit` bytes.

        It always holds at least one index, or one whole line if the move is in place.
        """
        indices = limit * prod(self.shape) // self.nbytes
        return boxes.largest_box(
            self.shape, self.strides, indices, self.line if self.in_place else ()
        )


# --- The members of an exchange -------------------------------------------------------------------
#
# An exchange has one view for each member. These functions convert between that list of views and a
# single view with extra axes of length 2, one for each index bit that selects the member.


def pack_members(move: Move, views: Sequence[View], operand: int, start: int) -> tuple[View, ...]:
    """Lay out the members in scratch memory with no gaps, in the same memory order as `views`.

    The new views lie in `operand`, from byte `start` on, and take `move.nbytes` together.
    """
    rank, index_bits = len(move.shape), range(len(views).bit_length() - 1)
    lengths = (*move.shape, *[2 for _ in index_bits])
    distances = (*views[0].strides, *[views[1 << k].offset - views[0].offset for k in index_bits])
    strides = dense_in_order(lengths, distances, move.unit)
    offsets = [
        sum([strides[rank + k] for k in index_bits if m >> k & 1]) for m in range(len(views))
    ]
    return tuple([View(operand, start + offset, strides[:rank]) for offset in offsets])


def dense_in_order(lengths: Shape, like: Shape, unit: int) -> Shape:
    """The strides of a dense array whose axes have the same memory order as the strides `like`."""
    order = sorted(range(len(lengths)), key=lambda axis: -abs(like[axis]))
    strides = dense_strides(tuple([lengths[axis] for axis in order]), unit)
    return tuple([strides[order.index(axis)] for axis in range(len(lengths))])


def member_copies(move: Move, sources: Sequence[View], targets: Sequence[View]) -> list[Move]:
    """The moves that copy each of `sources` to its target. Evenly spaced members need only one."""
    shape = move.shape
    while len(sources) > 1 and (fewer := _join_pairs(sources)) and (both := _join_pairs(targets)):
        shape, sources, targets = (*shape, 2), fewer, both
    return [Move.copy(shape, move.unit, source, target) for source, target in zip(sources, targets)]


def join_members(members: Sequence[View]) -> View | None:
    """Join the members into one view with extra axes. Return None if they are unevenly spaced."""
    if len(members) == 1:
        return members[0]
    return join_members(pairs) if (pairs := _join_pairs(members)) else None


def _join_pairs(views: Sequence[View]) -> list[View] | None:
    """Join each pair of views into one, with a last axis of length 2.

    Return None if some cannot be.
    """
    pairs = []
    for first, second in zip(views[0::2], views[1::2]):
        if (first.operand, first.strides) != (second.operand, second.strides):
            return None
        pairs.append(first.with_strides((*first.strides, second.offset - first.offset)))
    return pairs


def split_members(view: View, rank: int) -> tuple[View, ...]:
    """Undo `join_members`. The axes of `view` from `rank` on select the member."""
    offsets = [view.offset]
    for stride in view.strides[rank:]:
        offsets += [offset + stride for offset in offsets]
    return tuple([View(view.operand, offset, view.strides[:rank]) for offset in offsets])


# --- Padded copies --------------------------------------------------------------------------------
#
# A call with `pad` is normally several moves: for the whole tiles, for each ragged edge, and for
# the pads. But these share memory sectors, so on a GPU each is another pass over the same memory. A
# `PaddedCopy` describes the same work as one copy, for a kernel that substitutes the fill value
# wherever it would read past the end of the source.


class End(NamedTuple):
    """The end of a padded axis of the source.

    With `"(m i) -> i m"`, `i=4` and 10 elements, the weights of m and i are 4 and 1, and the length
    is 10: an index is a pad if `4 * m + i >= 10`.
    """

    weights: Shape  # One for each of the move's axes.
    length: int


class PaddedCopy(NamedTuple):
    move: Move  # A strided copy of the whole result, as if the source were already padded.
    ends: tuple[End, ...]
    fill: int  # The value of each byte of padding.
