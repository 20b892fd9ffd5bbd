"""Within one array, planes that lie end to end become woven, and back."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._arguments import integer
from .._arrays.formulas import Formulas, along
from .._dispatch import call
from .._plan.lowering import Operands
from .._plan.moves import Move, resized
from .._plan.ops import Op
from .._types import A, Array, Numbers, Shape
from .ways import Unweave, Ways, Weave, counts


def to_interleaved(
    x: A | Numbers,
    /,
    ways: int = 2,
    *,
    axis: int = -1,
    block: int = 1,
    span: int | None = None,
    out: A | None = None,
) -> A:
    """Cut an axis into `ways` equal planes and weave them: AABB becomes ABAB.

    Parameters
    ----------
    x : array
    ways, axis, block : int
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
    results: Sequence[A] = call(ToInterleaved.of(axis, ways, block, span), (x,), out)
    return results[0]


def to_planar(
    x: A | Numbers,
    /,
    ways: int = 2,
    *,
    axis: int = -1,
    block: int = 1,
    span: int | None = None,
    out: A | None = None,
) -> A:
    """ABAB becomes AABB: the inverse of `to_interleaved`, with the same parameters.

    Examples
    --------
    >>> to_planar([0, 1, 2, 3, 4, 5])
    array([0, 2, 4, 1, 3, 5])
    """
    results: Sequence[A] = call(ToPlanar.of(axis, ways, block, span), (x,), out)
    return results[0]


@dataclass(unsafe_hash=True)
class _Regroup(Ways):
    span: int | None = None

    @classmethod
    def of(cls, axis: int, ways: int, block: int, span: int | None) -> Op:
        return cls(*counts(axis, ways, block), None if span is None else integer("span", span, 1))

    def shapes(self, inputs: Sequence[Shape], axis: int) -> list[Shape]:
        if self.span is None:
            self.check_rounds(inputs[0])
        else:
            self.check_divides(inputs[0], f"span={self.span}", self.span)
            if self.span % (self.ways * self.block):
                raise ValueError(
                    f"span={self.span} is not a multiple of ways={self.ways} times "
                    f"block={self.block}; pass a multiple of {self.ways * self.block}"
                )
        return [inputs[0]]

    def lower(self, operands: Operands) -> list[Move]:
        (x,), block, span = operands.planes, self.block, self.period(operands.length)
        share = span // self.ways
        planes = [operands.ref(x, way * share, block, span=span) for way in range(self.ways)]
        return [operands.move(planes, share // block, block, operands.length // (span or 1))]

    def formula(self, steps: Formulas, arrays: Sequence[Array], axis: int) -> list[Array]:
        shape = tuple(arrays[0].shape)
        span = self.period(shape[axis])
        rounds = span // (self.ways * self.block)
        inner = (self.ways, rounds) if self.weaving else (rounds, self.ways)
        split = resized(shape, axis, shape[axis] // max(1, span), *inner, self.block)
        swapped = steps.swapped(steps.xp.reshape(arrays[0], split), axis + 1)
        return [steps.xp.reshape(steps.copy(swapped), shape)]

    def inverse(self, inputs: int) -> Op:
        kind = ToPlanar if self.weaving else ToInterleaved
        return kind(self.axis, self.ways, self.block, self.span)

    def period(self, length: int) -> int:
        return self.span or length

    def in_pieces(
        self, steps: Formulas, arrays: Sequence[Array], axis: int, chunk: int
    ) -> list[Array] | None:
        (x,), length = arrays, arrays[0].shape[axis]
        span, pieces = self.period(length), []
        if min(span, length) <= chunk:
            return None
        op = (Weave if self.weaving else Unweave)(axis, self.ways, self.block)
        size = span // self.ways if self.weaving else span
        for start in range(0, length, span):
            cuts = [slice(at, at + size) for at in range(start, start + span, size)]
            pieces += steps.compute(op, [along(x, axis, cut) for cut in cuts], axis)
        return [steps.concat(pieces, axis)]


class ToInterleaved(_Regroup):
    name, weaving = "to_interleaved", True


class ToPlanar(_Regroup):
    name, weaving = "to_planar", False
