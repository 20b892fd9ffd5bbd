"""The one primitive: for each index, way and part, `woven[part][index, way]` is
`planes[way][index, part]`.

A *way* picks one of the planes. A *part* picks one of the woven views: the two halves of the
Atlas instruction, and otherwise the only one. With one of each, a move is a strided copy.

That is the plain kind of move. `kinds.py` has the others.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import NamedTuple

from .._layouts import replace_axis
from .._types import Shape
from . import boxes
from .kinds import COPY, Copy, Kind

# With more ways than this, a move is better off as one strided copy, if it can be.
FEW_WAYS = 8


class View(NamedTuple):
    """The place of one plane or woven view. Everything but `operand` is in bytes."""

    operand: int  # counts through the entry's inputs, then its outputs, then its scratch
    offset: int
    strides: Shape
    step: int = 0  # a plane's distance between parts; a woven view's distance between ways

    def advance(self, steps: int) -> "View":
        """A plane from a later part on, or a woven view from a later way on."""
        return View(self.operand, self.offset + steps * self.step, self.strides, self.step)

    def with_strides(self, strides: Shape) -> "View":
        return View(self.operand, self.offset, strides, self.step)


class Shift(NamedTuple):
    operands: int = 0
    nbytes: int = 0

    def apply(self, view: View, times: int) -> View:
        operand, offset = view.operand + times * self.operands, view.offset + times * self.nbytes
        return View(operand, offset, view.strides, view.step)


class Repeat(NamedTuple):
    """A move done so many times, with each side shifted from one time to the next.

    It stands for the moves of a list's arrays, which then cost nothing each to plan.
    """

    times: int = 1
    source: Shift = Shift()
    target: Shift = Shift()


ONCE = Repeat()


class Move(NamedTuple):
    weaving: bool  # from the planes to the woven views, or back
    shape: Shape
    unit: int  # the bytes at one index, adjacent on both sides
    planes: tuple[View, ...]
    woven: tuple[View, ...]
    kind: Kind = COPY
    # The axes along which units change places, with those of all ways and parts. Work in place
    # can be cut along any other axis.
    line: Shape = ()
    in_place: bool = False  # whether it overwrites its sources, so that each line is read first
    repeat: Repeat = ONCE  # an executor takes this off first, by `once` or `unroll`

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
        """Whether its views are ways and parts. In any other kind, they have no step."""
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
        """Whether some view's memory runs in another order than the axes. Simplify it first."""
        pairs = [pair for strides in self.strides for pair in pairwise(strides)]
        return any(abs(outer) < abs(inner) for outer, inner in pairs)

    def first_ways(self) -> Shape | None:
        """Map each way to the first of those that share its plane: (0, 1, 0, 3) for YUYV.

        None, unless the last axis runs through adjacent bytes on both sides.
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
        """The share of this move inside `window`: one bounded slice for each axis."""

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
        """Moves of at most so many ways each."""
        if self.ways <= most or not self.has_ways:
            yield self
            return
        for first in range(0, self.ways, most):
            woven = tuple([view.advance(first) for view in self.woven])
            yield Move(
                self.weaving, self.shape, self.unit, self.planes[first : first + most], woven
            )

    def split_unit(self, size: int = 1) -> "Move":
        """The same move with its unit spelled out as a last axis, of units of `size` bytes."""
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
        """Undo `fold`: a strided copy as a weave or an unweave, whose ways are one of its axes."""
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
        """A simplified copy as a weave, if a short axis is innermost on just one side."""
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

        Axes come in the order of the written side's memory, so that stores run forwards. The line
        is lost in that, so the result does not work in place.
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
        """The same move with these axes last and as they are, and the others simplified."""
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
        """The box that writes at most `limit` bytes; or else one index, or one whole line."""
        indices = limit * prod(self.shape) // self.nbytes
        return boxes.largest_box(
            self.shape, self.strides, indices, self.line if self.in_place else ()
        )
