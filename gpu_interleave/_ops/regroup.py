"""`to_interleaved` and `to_planar`, which weave planes that lie end to end in one array."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from .._common.arguments import read_length
from .._common.layouts import Layout, replace_axis
from .._common.types import A, Array, Numbers, Shape
from .._dispatch import call
from .._moves.array_ops import ArrayOps, along
from .._moves.kinds import Gather
from .._moves.moves import Move
from .._moves.ops import Chunking, Op, RoundLayout, plane_edges
from .axis import Blocks, Operands, Rounds, read_round
from .ways import Unweave, Weave

# With more turns than the first limit, one table of indices is quicker to build than a view for
# each turn. The second limit bounds the size of that table.
_MOST_TURNS_AS_VIEWS, _MOST_GATHERED_BLOCKS = 64, 1 << 17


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
        starts = plane_edges(self.shares, span // sum(self.shares))
        return self.round_moves(operands, [operands.planes[0]] * self.ways, starts, span)

    def lower_to_gather(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Move | None:
        """Permute each span with one table. Its entries are blocks of the turns' common divisor."""
        if self.even_block or len(self.order or range(self.ways)) <= _MOST_TURNS_AS_VIEWS:
            return None
        operands, sizes = Operands(self, inputs, outputs), np.broadcast_to(self.block, self.ways)
        span, common = self.span or operands.length, int(np.gcd.reduce(sizes))
        if span // common > _MOST_GATHERED_BLOCKS:
            return None
        arrays = np.arange(self.ways) if self.order is None else np.array(self.order)
        # The array that each block of a round belongs to.
        owners = np.repeat(arrays.astype(np.uint16), sizes[arrays] // common)
        # Sorting the woven blocks by their arrays gives the planes, end to end.
        indices = np.argsort(np.resize(owners, span // common), kind="stable")
        if self.weaving:
            indices[indices.copy()] = np.arange(len(indices))
        source, target = (operands.view(k, 0, common, span=span) for k in (0, 1))
        lengths = operands.length // (span or 1), len(indices), common
        move = Move.copy(
            replace_axis(operands.shape, operands.axis, *lengths),
            inputs[0].itemsize,
            source,
            target,
        )
        return move._replace(kind=Gather(indices), line=(operands.axis + 1,))

    def fallback(self, xp: ArrayOps, arrays: Sequence[Array]) -> list[Array]:
        if self.has_long_order:
            return self.fallback_by_gather(xp, arrays)
        (x,), shape = arrays, tuple(arrays[0].shape)
        axis = self.axis % len(shape)
        span = self.span or shape[axis]
        spans, rounds = shape[axis] // max(1, span), span // sum(self.shares)
        if block := self.even_block:  # With equal blocks, this is a transpose of ways and rounds.
            pair = (self.ways, rounds) if self.weaving else (rounds, self.ways)
            x = xp.reshape(x, replace_axis(shape, axis, spans, *pair, block))
            axes = *range(axis + 1), axis + 2, axis + 1, *range(axis + 3, x.ndim)
            return [xp.copy(xp.permute(x, axes), shape)]
        x = xp.reshape(x, replace_axis(shape, axis, spans, span))
        within_span = self._on_separate_planes(axis + 1)
        if not self.weaving:
            return [xp.concat(within_span.fallback(xp, [x]), axis + 1, shape)]
        edges = plane_edges(self.shares, rounds)
        planes = [along(x, axis + 1, slice(*ends)) for ends in pairwise(edges)]
        return [xp.finish(within_span.fallback(xp, planes)[0], shape)]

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
