"""The Atlas instruction: two arrays become the halves of their woven stream, and back."""

from collections.abc import Iterable, Sequence

import numpy as np

from .._arguments import integer, valid_region
from .._arrays.formulas import Formulas, along
from .._dispatch import call
from .._plan.lowering import Operands
from .._plan.moves import Move, resized
from .._plan.ops import Op, Part, Shortcut
from .._types import A, Array, HostArray, Layout, Numbers, Shape
from .ways import Unweave, Weave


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
    dst0, dst1 = call(Interleave.of(axis, valid), (src0, src1), out)
    return dst0, dst1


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
    arrays = (src0,) if src1 is None else (src0, src1)
    even, odd = call(Deinterleave.of(axis, valid), arrays, out)
    return even, odd


class _Pair(Op):
    input_name, output_name, entry_name = "src{}", "out[{}]", "pair"

    @classmethod
    def of(cls, axis: int, valid: tuple[int, int] | None = None) -> Op:
        if valid is None and type(axis) is int and axis == -1:
            return _PLAIN[cls.name]
        return cls(integer("axis", axis), valid=None if valid is None else valid_region(valid))

    def shapes(self, inputs: Sequence[Shape], axis: int) -> list[Shape]:
        shape, valid = inputs[0], self.valid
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
        return [shape if len(inputs) == 2 else resized(shape, axis, shape[axis] // 2)] * 2

    def parts(self, lengths: Sequence[int], least: int) -> Iterable[Part] | None:
        op, length = (Weave if self.weaving else Unweave)(self.axis), lengths[0]
        halves = [
            (part, part * length // 2, (part + 1) * length // 2) for part in range(len(lengths))
        ]
        return [(op, [(0, a, b), (1, a, b)], (part, 0, length)) for part, a, b in halves]

    def lower(self, operands: Operands) -> list[Move]:
        # The second woven part takes up each plane where the first left off.
        rounds = operands.length // 2
        planes = [operands.ref(x, 0, 1, rounds) for x in operands.planes]
        return [operands.move(planes, (1, rounds, 1), 2)]


class Interleave(_Pair):
    name, weaving = "interleave", True

    def formula(self, steps: Formulas, arrays: Sequence[Array], axis: int) -> list[Array]:
        length = arrays[0].shape[axis]
        cuts = slice(0, length // 2), slice(length // 2, length)
        halves = [[along(x, axis, cut) for x in arrays] for cut in cuts]
        return [steps.compute(Weave(axis), half, axis)[0] for half in halves]

    def inverse(self, inputs: int) -> Op:
        return Deinterleave(self.axis, valid=self.valid)


class Deinterleave(_Pair):
    name, weaving = "deinterleave", False

    def formula(self, steps: Formulas, arrays: Sequence[Array], axis: int) -> list[Array]:
        planes = [steps.compute(Unweave(axis), [x], axis) for x in arrays]
        return planes[0] if len(planes) == 1 else [steps.concat(two, axis) for two in zip(*planes)]

    def inverse(self, inputs: int) -> Op:
        return Interleave(self.axis, valid=self.valid) if inputs == 2 else Weave(self.axis)

    def periods(self, lengths: Sequence[int]) -> Sequence[int]:
        return [2] if len(lengths) == 1 else lengths

    def shortcut(self, inputs: Sequence[Layout]) -> Shortcut | None:
        deal = None if self.valid else Unweave(self.axis).shortcut(inputs)
        if not deal or len(inputs) == 1:
            return deal

        def joined(arrays: Sequence[HostArray], _: None) -> Sequence[HostArray] | None:
            a, b = arrays
            alike = type(b) is np.ndarray and b.shape == a.shape and b.dtype is a.dtype
            return deal([np.concatenate(arrays, self.axis)], None) if alike else None

        return joined


# Making an Op is a third of a small call, so the commonest are kept.
_PLAIN = {op.name: op for op in (Interleave(-1), Deinterleave(-1))}
