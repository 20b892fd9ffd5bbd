"""`interleave` and `deinterleave`: the Atlas instruction, whose stream is split into halves."""

from collections.abc import Sequence
from typing import Any, Self

from .._common.arguments import read_integer, read_valid
from .._common.layouts import Layout, replace_axis
from .._common.types import A, Array, Numbers, Shape
from .._dispatch import call
from .._moves.array_ops import ArrayOps, along
from .._moves.moves import Move
from .._moves.ops import Chunking, Op, RoundLayout
from .axis import AxisOp, Operands
from .ways import Unweave, Weave, deal


def interleave(
    src0: A | Numbers,
    src1: A | Numbers,
    /,
    *,
    axis: int = -1,
    valid: tuple[int, int] | None = None,
    out: Sequence[A] | None = None,
) -> tuple[A, A]:
    """Weave two arrays into one stream and return its first and second halves.

    Parameters
    ----------
    src0, src1 : array
        Of one shape and dtype, with an even length along `axis`.
    axis : int
        The axis to weave along. All others are batch axes.
    valid : (rows, columns), optional
        Use only this corner of the last two axes; the halves split at `columns`. Other cells
        are zero in new outputs and untouched in `out`.
    out : (array, array), optional
        Where to write. May overlap the inputs.

    Returns
    -------
    dst0, dst1 : array

    Examples
    --------
    >>> interleave([1, 2, 3, 4], [5, 6, 7, 8])
    (array([1, 5, 2, 6]), array([3, 7, 4, 8]))
    """
    halves: tuple[A, A] = call(Interleave.read, (src0, src1), out, axis, valid)
    return halves


def deinterleave(
    src0: A | Numbers,
    src1: A | Numbers | None = None,
    /,
    *,
    axis: int = -1,
    valid: tuple[int, int] | None = None,
    out: Sequence[A] | None = None,
) -> tuple[A, A]:
    """Return the even and the odd positions of a stream: the inverse of `interleave`.

    Parameters
    ----------
    src0, src1 : array
        The halves of the stream. Without `src1`, `src0` is all of it, and the results are
        half as long.
    axis, valid, out
        As for `interleave`.

    Returns
    -------
    even, odd : array

    Examples
    --------
    >>> deinterleave([1, 5, 2, 6], [3, 7, 4, 8])
    (array([1, 2, 3, 4]), array([5, 6, 7, 8]))
    >>> deinterleave([1, 2, 3, 4, 5, 6])
    (array([1, 3, 5]), array([2, 4, 6]))
    """
    sources = (src0,) if src1 is None else (src0, src1)
    even_and_odd: tuple[A, A] = call(Deinterleave.read, sources, out, axis, valid)
    return even_and_odd


class _Pair(AxisOp):
    input_name, output_name, entry_name = "src{}", "out[{}]", "pair"

    @classmethod
    def read(cls, sources: Sequence[Any], axis: int, valid: tuple[int, int] | None = None) -> Self:
        region = None if valid is None else read_valid(valid, sources[0])
        return cls(read_integer("axis", axis), valid=region)

    @property
    def tuple_length(self) -> int:
        return 2

    def shapes(self, inputs: Sequence[Shape]) -> list[Shape]:
        shape, valid = inputs[0], self.valid
        axis = self.checked_axis(shape)
        if inputs[-1] != shape:
            raise ValueError(
                f"src0 has shape {shape} but src1 has shape {inputs[-1]}; pass equal shapes, "
                "or use weave for lengths that differ by one"
            )
        if valid and (len(shape) < 2 or axis != len(shape) - 1):
            raise ValueError(
                f"valid={valid} names rows and columns, but axis={self.axis} and src0 has shape "
                f"{shape}; pass arrays of two or more axes and axis=-1"
            )
        if valid and (valid[0] > shape[-2] or valid[1] > shape[-1]):
            raise ValueError(f"valid={valid} is larger than the tile; pass at most {shape[-2:]}")
        length = valid[1] if valid else shape[axis]
        if length % 2:
            what = f"valid={valid}" if valid else f"axis {self.axis} of src0 (shape {shape})"
            raise ValueError(
                f"{what} has odd length {length}, which has no halves; make it even, "
                "or use weave and unweave, which take any length"
            )
        return [shape if len(inputs) == 2 else replace_axis(shape, axis, shape[axis] // 2)] * 2

    def lower(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> list[Move]:
        operands = Operands(self, inputs, outputs)
        # The second half of the stream is woven from the second half of each plane.
        rounds = operands.length // 2
        planes = [operands.view(x, 0, 1, step=rounds) for x in operands.planes]
        return [operands.move(planes, (1, rounds, 1), 2)]

    def chunking(self, inputs: Sequence[Shape]) -> Chunking:
        """Each half depends on the whole axis, so only a stream in one array is cut along it."""
        if len(inputs) == 1 and not self.valid:
            return self.chunking_with(inputs, (2,), (1, 1))
        return self.chunking_with(inputs)

    @property
    def round_layout(self) -> RoundLayout:
        two_ways = Weave(self.axis) if self.weaving else Unweave(self.axis)
        return two_ways.round_layout._replace(has_halves=True)


class Interleave(_Pair):
    name, weaving = "interleave", True

    def fallback(self, xp: ArrayOps, arrays: Sequence[Array]) -> list[Array]:
        shape = tuple(arrays[0].shape)
        axis = self.axis % len(shape)
        halves = slice(0, shape[axis] // 2), slice(shape[axis] // 2, shape[axis])
        return [
            xp.stack([along(x, axis, half) for x in arrays], axis + 1, shape) for half in halves
        ]

    def inverse(self, inputs: Sequence[Shape]) -> Op:
        return Deinterleave(self.axis, valid=self.valid)


class Deinterleave(_Pair):
    name, weaving = "deinterleave", False

    def fallback(self, xp: ArrayOps, arrays: Sequence[Array]) -> list[Array]:
        axis = self.axis % arrays[0].ndim
        if len(arrays) == 1:
            return deal(xp, arrays[0], axis, 2)
        shape = tuple(arrays[0].shape)
        ways = [slice(way, None, 2) if shape[axis] else slice(0, 0) for way in range(2)]
        return [xp.concat([along(x, axis, way) for x in arrays], axis, shape) for way in ways]

    def inverse(self, inputs: Sequence[Shape]) -> Op:
        return Interleave(self.axis, valid=self.valid) if len(inputs) == 2 else Weave(self.axis)
