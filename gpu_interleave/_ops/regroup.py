"""Within one array, planes that lie end to end become woven, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from .._arguments import read_length
from .._dispatch import call
from .._layouts import Layout, replace_axis
from .._plan.kinds import Picks
from .._plan.moves import Move
from .._plan.ops import Chunking, Op, RoundLayout
from .._plan.primitives import Primitives, along
from .._types import A, Array, Numbers, Shape
from .axis import Operands
from .rounds import Blocks, Rounds, read_round
from .ways import Unweave, Weave

# With more turns than this, planning each takes longer than a table of them all; which has a bound.
_MOST_UNPICKED_TURNS, _MOST_PICKS = 64, 1 << 17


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
    result: A = call(ToInterleaved.read, (x,), out, span, axis, ways, block, order)
    return result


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
    result: A = call(ToPlanar.read, (x,), out, span, axis, ways, block, order)
    return result


@dataclass(unsafe_hash=True)
class _Regroup(Rounds):
    span: int | None = None

    @classmethod
    def read(cls, inputs: Sequence[Any], span: int | None, *round_options: Any) -> Self:
        fields = read_round(inputs[0], *round_options)
        return cls(*fields, None if span is None else read_length("span", span, 1, inputs[0]))

    def shapes(self, inputs: Sequence[Shape]) -> list[Shape]:
        (shape,) = inputs
        axis = self.checked_axis(shape)
        if self.span is None:
            self.check_whole_rounds(shape)
        elif shape[axis] % self.span:
            raise self.indivisible(shape, f"span={self.span}", self.span)
        elif self.span % (pitch := sum(self.shares)):
            raise ValueError(
                f"span={self.span} is not a multiple of {self.describe_round().rstrip(',')}; "
                f"pass a multiple of {pitch}"
            )
        return [shape]

    def lower(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> list[Move]:
        operands = Operands(self, inputs, outputs)
        span = self.span or operands.length
        starts = self.plane_edges(span // sum(self.shares))
        return self.round_moves(operands, [operands.planes[0]] * self.ways, starts, span)

    def lower_to_picks(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Move | None:
        """A span of many turns is one permutation, of the longest runs that none of them cuts."""
        if self.even_block or len(self.order or range(self.ways)) <= _MOST_UNPICKED_TURNS:
            return None
        operands, sizes = Operands(self, inputs, outputs), np.broadcast_to(self.block, self.ways)
        span, common = self.span or operands.length, int(np.gcd.reduce(sizes))
        if span // common > _MOST_PICKS:
            return None
        arrays = np.arange(self.ways) if self.order is None else np.array(self.order)
        owners = np.repeat(arrays.astype(np.uint16), sizes[arrays] // common)  # in one round
        # The planes, end to end, are the woven runs sorted by their arrays.
        picks = np.argsort(np.resize(owners, span // common), kind="stable")
        if self.weaving:
            picks[picks.copy()] = np.arange(len(picks))
        source, target = (operands.view(k, 0, common, span=span) for k in (0, 1))
        lengths = operands.length // (span or 1), len(picks), common
        move = Move.copy(
            replace_axis(operands.shape, operands.axis, *lengths),
            inputs[0].itemsize,
            source,
            target,
        )
        return move._replace(kind=Picks(picks), line=(operands.axis + 1,))

    def formula(self, xp: Primitives, arrays: Sequence[Array]) -> list[Array]:
        if self.has_long_order:
            return self.formula_by_gather(xp, arrays)
        (x,), shape = arrays, tuple(arrays[0].shape)
        axis = self.axis % len(shape)
        span = self.span or shape[axis]
        spans, rounds = shape[axis] // max(1, span), span // sum(self.shares)
        if block := self.even_block:  # a transposition of ways and rounds
            pair = (self.ways, rounds) if self.weaving else (rounds, self.ways)
            x = xp.reshape(x, replace_axis(shape, axis, spans, *pair, block))
            axes = *range(axis + 1), axis + 2, axis + 1, *range(axis + 3, x.ndim)
            return [xp.copy(xp.permute(x, axes), shape)]
        x = xp.reshape(x, replace_axis(shape, axis, spans, span))
        within_span = self._on_separate_planes(axis + 1)
        if not self.weaving:
            return [xp.concat(within_span.formula(xp, [x]), axis + 1, shape)]
        planes = [along(x, axis + 1, slice(*ends)) for ends in pairwise(self.plane_edges(rounds))]
        return [xp.finish(within_span.formula(xp, planes)[0], shape)]

    def inverse(self, inputs: Sequence[Shape]) -> Op:
        kind = ToPlanar if self.weaving else ToInterleaved
        return kind(self.axis, self.ways, self.block, self.order, self.span)

    def chunking(self, inputs: Sequence[Shape]) -> Chunking:
        periods = (self.span,) if self.span else ()
        return self.chunking_with(inputs, periods, periods)

    @property
    def round_layout(self) -> RoundLayout:
        separate = self._on_separate_planes(self.axis)
        return separate.round_layout._replace(is_end_to_end=True, span=self.span)

    def _on_separate_planes(self, axis: int) -> Weave | Unweave:
        return (Weave if self.weaving else Unweave)(axis, self.ways, self.block, self.order)


class ToInterleaved(_Regroup):
    name, weaving = "to_interleaved", True


class ToPlanar(_Regroup):
    name, weaving = "to_planar", False
