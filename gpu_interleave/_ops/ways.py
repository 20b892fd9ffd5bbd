"""Any number of arrays become one, a block from each in turn, and back."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from itertools import pairwise

from .._arguments import MAX_WAYS, integer, listed
from .._arrays.formulas import Formulas, along
from .._dispatch import call
from .._plan.lowering import Operands
from .._plan.moves import Move, resized
from .._plan.ops import Op
from .._types import A, Array, Numbers, Shape

_USUAL = -1, 2, 1


def weave(
    arrays: Iterable[A | Numbers], /, *, axis: int = -1, block: int = 1, out: A | None = None
) -> A:
    """Make one array by taking `block` elements from each of `arrays` in turn.

    Parameters
    ----------
    arrays : sequence of array
        From 1 to 4096, of one shape and dtype. With ``block=1``, leading arrays may be one
        longer along `axis` than the rest.
    axis, block : int
    out : array, optional

    Examples
    --------
    >>> weave([[1, 3, 5], [2, 4]])
    array([1, 2, 3, 4, 5])
    >>> weave([[0, 1, 2, 3], [4, 5, 6, 7]], block=2)
    array([0, 1, 4, 5, 2, 3, 6, 7])
    """
    if type(arrays) is not list:
        if isinstance(arrays, Sized):  # before one long array is taken apart as if it were many
            integer("len(arrays)", len(arrays), 1, MAX_WAYS)
        arrays = listed("arrays", arrays)
    ways = integer("len(arrays)", len(arrays), 1, MAX_WAYS)
    results: Sequence[A] = call(Weave(*counts(axis, ways, block)), arrays, out)
    return results[0]


def unweave(
    x: A | Numbers,
    /,
    ways: int = 2,
    *,
    axis: int = -1,
    block: int = 1,
    out: Sequence[A] | None = None,
) -> tuple[A, ...]:
    """Deal `x` out to `ways` arrays, `block` elements at a time: the inverse of `weave`.

    Parameters
    ----------
    x : array
        Of any length with ``block=1``; otherwise a multiple of ``ways * block``.
    ways : int
        From 1 to 4096.
    axis, block : int
    out : sequence of array, optional

    Examples
    --------
    >>> unweave([0, 1, 2, 3, 4, 5, 6], 3)
    (array([0, 3, 6]), array([1, 4]), array([2, 5]))
    """
    return tuple(call(Unweave(*counts(axis, ways, block)), (x,), out))


def counts(axis: int, ways: int, block: int) -> tuple[int, int, int]:
    if type(axis) is type(ways) is type(block) is int and (axis, ways, block) == _USUAL:
        return _USUAL  # which saves a tenth of a small call
    return integer("axis", axis), integer("ways", ways, 1, MAX_WAYS), integer("block", block, 1)


@dataclass(unsafe_hash=True)
class Ways(Op):
    ways: int = 2
    block: int = 1

    def check_rounds(self, shape: Shape) -> None:
        what = f"ways={self.ways} times block={self.block}"
        self.check_divides(shape, what, self.ways * self.block)

    def lower(self, operands: Operands) -> list[Move]:
        rounds, longer = divmod(operands.length, self.ways * self.block)
        planes = [operands.ref(x, 0, self.block) for x in operands.planes]
        moves = [operands.move(planes, rounds, self.block)]
        if last := [operands.ref(x, rounds, 1) for x in operands.planes[:longer]]:
            moves.append(operands.move(last, 1, start=rounds * self.ways))
        return moves


class Weave(Ways):
    name, weaving, input_name = "weave", True, "arrays[{}]"

    def shapes(self, inputs: Sequence[Shape], axis: int) -> list[Shape]:
        first = inputs[0]
        self.check_divides(first, f"block={self.block}", self.block)
        shortest = first[axis] - 1 if self.block == 1 else first[axis]
        for index, (previous, shape) in enumerate(pairwise(inputs), 1):
            if len(shape) != len(first) or resized(shape, axis) != resized(first, axis):
                raise ValueError(
                    f"arrays[{index}] has shape {shape} but arrays[0] has shape {first}; "
                    f"pass shapes that agree on every axis but axis {self.axis}"
                )
            if not shortest <= shape[axis] <= previous[axis]:
                raise ValueError(
                    f"arrays[{index}] has length {shape[axis]} on axis {self.axis} but arrays[0] "
                    f"has {first[axis]}; pass equal lengths "
                    "(with block=1, leading arrays may be one longer)"
                )
        return [resized(first, axis, sum([shape[axis] for shape in inputs]))]

    def formula(self, steps: Formulas, arrays: Sequence[Array], axis: int) -> list[Array]:
        xp, shape = steps.xp, tuple(arrays[-1].shape)
        length = shape[axis]
        blocks = resized(shape, axis, length // self.block, self.block)
        even = [xp.reshape(along(x, axis, slice(0, length)), blocks) for x in arrays]
        woven = xp.reshape(xp.stack(even, axis=axis + 1), resized(shape, axis, length * self.ways))
        last = [along(x, axis, slice(length, None)) for x in arrays if x.shape[axis] > length]
        return [steps.concat([woven, *last], axis) if last else woven]

    def inverse(self, inputs: int) -> Op:
        return Unweave(self.axis, self.ways, self.block)

    def period(self, length: int) -> int:
        return self.block

    def in_pieces(
        self, steps: Formulas, arrays: Sequence[Array], axis: int, chunk: int
    ) -> list[Array] | None:
        if self.block < chunk:
            return None
        cuts = [
            slice(at, at + self.block) for at in range(0, arrays[0].shape[axis] or 1, self.block)
        ]
        return [steps.concat([along(x, axis, cut) for cut in cuts for x in arrays], axis)]


class Unweave(Ways):
    name, weaving, output_name = "unweave", False, "out[{}]"

    def shapes(self, inputs: Sequence[Shape], axis: int) -> list[Shape]:
        (shape,), ways = inputs, self.ways
        if self.block > 1:
            self.check_rounds(shape)
        return [resized(shape, axis, (shape[axis] - way + ways - 1) // ways) for way in range(ways)]

    def formula(self, steps: Formulas, arrays: Sequence[Array], axis: int) -> list[Array]:
        (x,), xp, ways, block = arrays, steps.xp, self.ways, self.block
        shape, length = tuple(x.shape), x.shape[axis]
        if length % ways or not length:
            cuts = [slice(way, None, ways) if way < length else slice(0, 0) for way in range(ways)]
            return [steps.copy(along(x, axis, cut)) for cut in cuts]
        rounds = xp.reshape(x, resized(shape, axis, length // (ways * block), ways, block))
        plane = resized(shape, axis, length // ways)
        return [xp.reshape(steps.copy(along(rounds, axis + 1, way)), plane) for way in range(ways)]

    def inverse(self, inputs: int) -> Op:
        return Weave(self.axis, self.ways, self.block)

    def period(self, length: int) -> int:
        return self.ways * self.block

    def in_pieces(
        self, steps: Formulas, arrays: Sequence[Array], axis: int, chunk: int
    ) -> list[Array] | None:
        (x,), block, pitch = arrays, self.block, self.ways * self.block
        length = x.shape[axis]
        if chunk >= length or not (length <= pitch or chunk <= block > 1):
            return None
        starts = [range(way * block, max(length, pitch), pitch) for way in range(self.ways)]
        planes = [[along(x, axis, slice(at, at + block)) for at in own] for own in starts]
        return [steps.concat(blocks, axis) for blocks in planes]
