"""Within one array, planes that lie end to end become woven, and back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from .._arguments import integer
from .._arrays.formulas import Formulas, along
from .._dispatch import call
from .._plan.lowering import Operands
from .._plan.moves import Move, resized
from .._plan.ops import Op, Part, Shortcut
from .._types import A, Array, Layout, Numbers, Shape
from .rounds import Blocks, Rounds, read_round
from .ways import Unweave, Weave


def to_interleaved(
    x: A | Numbers,
    /,
    ways: int | None = None,
    *,
    axis: int = -1,
    block: Blocks = 1,
    order: Sequence[int] | None = None,
    span: int | None = None,
    out: A | None = None,
) -> A:
    """Read an axis as `ways` arrays laid end to end, and weave them: AABB becomes ABAB.

    Parameters
    ----------
    x : array
    ways, axis, block, order
        As for `unweave`.
    span : int, optional
        Start again every `span` elements. The default is the whole axis.
    out : array, optional
        ``out=x`` works in place, within 64 MiB of scratch or one span if that is larger.

    Examples
    --------
    >>> to_interleaved([0, 1, 2, 3, 4, 5])
    array([0, 3, 1, 4, 2, 5])
    """
    results: Sequence[A] = call(ToInterleaved.of(axis, ways, block, order, span), (x,), out)
    return results[0]


def to_planar(
    x: A | Numbers,
    /,
    ways: int | None = None,
    *,
    axis: int = -1,
    block: Blocks = 1,
    order: Sequence[int] | None = None,
    span: int | None = None,
    out: A | None = None,
) -> A:
    """ABAB becomes AABB: the inverse of `to_interleaved`, with the same parameters.

    Examples
    --------
    >>> to_planar([0, 1, 2, 3, 4, 5])
    array([0, 2, 4, 1, 3, 5])
    """
    results: Sequence[A] = call(ToPlanar.of(axis, ways, block, order, span), (x,), out)
    return results[0]


@dataclass(unsafe_hash=True)
class _Regroup(Rounds):
    span: int | None = None

    @classmethod
    def of(
        cls,
        axis: int,
        ways: int | None,
        block: Blocks,
        order: Sequence[int] | None,
        span: int | None,
    ) -> Op:
        usual = type(axis) is type(block) is int and (axis, block) == (-1, 1)
        if usual and ways is None and order is None and span is None:
            return _PLAIN[cls.name]
        return cls(
            *read_round(axis, ways, block, order),
            None if span is None else integer("span", span, 1),
        )

    def shapes(self, inputs: Sequence[Shape], axis: int) -> list[Shape]:
        if self.span is None:
            self.check_rounds(inputs[0])
        else:
            self.check_divides(inputs[0], f"span={self.span}", self.span)
            if self.span % (pitch := sum(self.shares)):
                raise ValueError(
                    f"span={self.span} is not a multiple of {self.round_named.rstrip(',')}; "
                    f"pass a multiple of {pitch}"
                )
        return [inputs[0]]

    def lower(self, operands: Operands) -> list[Move]:
        span = self.span or operands.length
        starts = self.starts(span // sum(self.shares))
        return self.moves(operands, [(operands.planes[0], start) for start in starts], span)

    def formula(self, steps: Formulas, arrays: Sequence[Array], axis: int) -> list[Array]:
        shape = tuple(arrays[0].shape)
        span = self.span or shape[axis]
        if self.pattern:
            spans = steps.xp.reshape(
                arrays[0], resized(shape, axis, shape[axis] // max(1, span), span)
            )
            pieces = self._one_span(steps, spans, axis + 1)
            return [steps.xp.reshape(steps.concat(pieces, axis + 1), shape)]
        swapped = steps.swapped(steps.xp.reshape(arrays[0], self._split(shape, axis)), axis + 1)
        return [steps.xp.reshape(steps.copy(swapped), shape)]

    def parts(self, lengths: Sequence[int], least: int) -> Iterator[Part]:
        op = (Weave if self.weaving else Unweave)(self.axis, self.ways, self.block, self.pattern)
        span = self.span or lengths[0]
        ends = [*pairwise(self.starts(span // sum(self.shares)))]
        for at in range(0, lengths[0], span):
            yield op, [(0, at + start, at + stop) for start, stop in ends], (0, at, at + span)

    def shortcut(self, inputs: Sequence[Layout]) -> Shortcut | None:
        shape = inputs[0][0]
        if self.pattern or len(shape) > 32:  # the split has more axes, and NumPy has a limit
            return None
        axis = self.axis % len(shape)
        split = self._split(shape, axis)
        return lambda x, _: [x[0].reshape(split).swapaxes(axis + 1, axis + 2).copy().reshape(shape)]

    def _split(self, shape: Shape, axis: int) -> Shape:
        """The input's, with the axis as (span, way and round in the order that it has, block)."""
        span = self.span or shape[axis]
        rounds = span // (self.ways * self.block)
        inner = (self.ways, rounds) if self.weaving else (rounds, self.ways)
        return resized(shape, axis, shape[axis] // max(1, span), *inner, self.block)

    def inverse(self, inputs: int) -> Op:
        kind = ToPlanar if self.weaving else ToInterleaved
        return kind(self.axis, self.ways, self.block, self.pattern, self.span)

    def periods(self, lengths: Sequence[int]) -> Sequence[int]:
        return [self.span or lengths[0]]

    def in_pieces(
        self, steps: Formulas, arrays: Sequence[Array], axis: int, chunk: int
    ) -> list[Array] | None:
        (x,), length = arrays, arrays[0].shape[axis]
        span, pieces = self.span or length, []
        if min(span, length) <= chunk:
            return None
        for start in range(0, length, span):
            pieces += self._one_span(steps, along(x, axis, slice(start, start + span)), axis)
        return [steps.concat(pieces, axis)]

    def _one_span(self, steps: Formulas, x: Array, axis: int) -> list[Array]:
        """The result in pieces, by weaving or unweaving."""
        if not self.weaving:
            return steps.compute(Unweave(axis, self.ways, self.block, self.pattern), [x], axis)
        starts = self.starts(x.shape[axis] // sum(self.shares))
        planes = [along(x, axis, slice(*ends)) for ends in pairwise(starts)]
        return steps.compute(Weave(axis, self.ways, self.block, self.pattern), planes, axis)


class ToInterleaved(_Regroup):
    name, weaving = "to_interleaved", True


class ToPlanar(_Regroup):
    name, weaving = "to_planar", False


# Making an Op is a third of a small call, so the commonest are kept.
_PLAIN = {op.name: op for op in (ToInterleaved(-1), ToPlanar(-1))}
