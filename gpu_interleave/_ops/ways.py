"""`weave` and `unweave`, which join any number of arrays into one, and split one into many."""

from collections.abc import Iterable, Sequence, Sized
from typing import Any

from .._common.arguments import MAX_WAYS, length_of, read_arrays, read_integer
from .._common.layouts import Layout, replace_axis
from .._common.types import A, Array, Numbers, Shape
from .._dispatch import call
from .._moves.array_ops import ArrayOps, along
from .._moves.moves import Move
from .._moves.ops import Chunking, Op, RoundLayout
from .axis import Blocks, Operands, Rounds, read_round


def weave(
    arrays: Iterable[A | Numbers],
    /,
    *,
    axis: int = -1,
    block: Blocks = 1,
    order: Sequence[int] | None = None,
    out: A | None = None,
) -> A:
    """Make one array by taking `block` elements from each of `arrays` in turn.

    Parameters
    ----------
    arrays : sequence of array
        From 1 to 4096, of one dtype, that last equally many rounds. With ``block=1`` and no
        `order`, leading arrays may be one longer along `axis` than the rest.
    axis : int
    block : int, or one for each array
    order : sequence of int, optional
        The arrays that a round takes from, in turn. It names each at least once.
    out : array, optional

    Examples
    --------
    >>> weave([[1, 3, 5], [2, 4]])
    array([1, 2, 3, 4, 5])
    >>> weave([[0, 1, 2, 3], [4, 5, 6, 7]], block=2)
    array([0, 1, 4, 5, 2, 3, 6, 7])
    >>> weave([[0, 1, 2, 3], [10, 11], [20, 21]], order=(0, 1, 0, 2))
    array([ 0, 10,  1, 20,  2, 11,  3, 21])
    """
    if type(arrays) is not list and type(arrays) is not tuple:
        # Check the length first: `arrays` may be one long array, passed by mistake.
        if isinstance(arrays, Sized):
            read_integer("len(arrays)", length_of(arrays), 1, MAX_WAYS)
        arrays = read_arrays("arrays", arrays)
    woven: A = call(_read_weave, arrays, out, axis, block, order)
    return woven


def _read_weave(arrays: Sequence[Any], axis: int, block: Blocks, order: Sequence[int] | None) -> Op:
    ways = read_integer("len(arrays)", len(arrays), 1, MAX_WAYS)
    return Weave(*read_round(arrays[0], axis, ways, block, order))


def unweave(
    x: A | Numbers,
    /,
    ways: int | None = None,
    *,
    axis: int = -1,
    block: Blocks = 1,
    order: Sequence[int] | None = None,
    out: Sequence[A] | None = None,
) -> tuple[A, ...]:
    """Deal `x` out to `ways` arrays, `block` elements at a time: the inverse of `weave`.

    Parameters
    ----------
    x : array
        Of any length with ``block=1`` and no `order`; otherwise of whole rounds.
    ways : int, optional
        From 1 to 4096. By default as many as `block` or `order` names, or else 2.
    axis, block, order
        As for `weave`.
    out : sequence of array, optional

    Examples
    --------
    >>> unweave([0, 1, 2, 3, 4, 5, 6], 3)
    (array([0, 3, 6]), array([1, 4]), array([2, 5]))
    """
    planes: tuple[A, ...] = call(_read_unweave, (x,), out, axis, ways, block, order)
    return planes


def _read_unweave(inputs: Sequence[Any], *options: Any) -> Op:
    return Unweave(*read_round(inputs[0], *options))


class _Separate(Rounds):
    """The base of `Weave` and `Unweave`, in which each plane is an array of its own."""

    def lower(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> list[Move]:
        operands = Operands(self, inputs, outputs)
        rounds, longer = divmod(operands.length, sum(self.shares))
        moves = self.round_moves(operands, operands.planes, [0] * self.ways, operands.length)
        if last := [operands.view(x, rounds, 1) for x in operands.planes[:longer]]:
            moves.append(operands.move(last, (1, 1, 1), longer, rounds * self.ways))
        return moves

    def chunking(self, inputs: Sequence[Shape]) -> Chunking:
        planes, woven = self.shares, (sum(self.shares),)
        return self.chunking_with(inputs, *((planes, woven) if self.weaving else (woven, planes)))

    @property
    def round_layout(self) -> RoundLayout:
        copy = type(self)(self.axis, ways=1)
        return RoundLayout(self.axis, self.weaving, self.turns, self.shares, self, copy)


class Weave(_Separate):
    name, weaving, input_name = "weave", True, "arrays[{}]"

    def shapes(self, inputs: Sequence[Shape]) -> list[Shape]:
        first, shares = inputs[0], self.shares
        axis = self.checked_axis(first)
        rounds = first[axis] // shares[0]
        if first[axis] % shares[0]:
            what = (
                f"block={self.block}" if self.even_block else f"its share of a round, {shares[0]},"
            )
            raise self.indivisible(first, what, shares[0])
        others, total = replace_axis(first, axis), first[axis]
        for index in range(1, len(inputs)):
            shape = inputs[index]
            if len(shape) != len(first) or replace_axis(shape, axis) != others:
                raise ValueError(
                    f"arrays[{index}] has shape {shape} but arrays[0] has shape {first}; "
                    f"pass shapes that agree on every axis but axis {self.axis}"
                )
            shortest = longest = rounds * shares[index]
            if self.even_block == 1:
                shortest, longest = rounds - 1, inputs[index - 1][axis]
            if not shortest <= shape[axis] <= longest:
                cure = (
                    "equal lengths" if self.even_block else f"length {longest}, for as many rounds"
                )
                raise ValueError(
                    f"arrays[{index}] has length {shape[axis]} on axis {self.axis} but arrays[0] "
                    f"has {first[axis]}; pass {cure} "
                    "(with block=1 and no order, leading arrays may be one longer)"
                )
            total = total + shape[axis]
        return [replace_axis(first, axis, total)]

    def fallback(self, xp: ArrayOps, arrays: Sequence[Array]) -> list[Array]:
        shape = tuple(arrays[-1].shape)
        axis, block = self.axis % len(shape), self.even_block
        length = shape[axis]
        if block == 1 and arrays[0].shape[axis] > length:  # the leading arrays are one longer
            (even,) = self.fallback(xp, [along(x, axis, slice(0, length)) for x in arrays])
            last = [along(x, axis, slice(length, None)) for x in arrays if x.shape[axis] > length]
            total = length * self.ways + len(last)
            return [xp.concat([even, *last], axis, replace_axis(shape, axis, total))]
        if block:
            if block > 1:
                split = replace_axis(shape, axis, length // block, block)
                arrays = [xp.reshape(x, split) for x in arrays]
            return [xp.stack(arrays, axis + 1, replace_axis(shape, axis, length * self.ways))]
        if self.has_long_order:
            return self.fallback_by_gather(xp, arrays)
        shares = self.shares
        rounds = length // shares[-1]
        arrays = [
            xp.reshape(x, replace_axis(shape, axis, rounds, n)) for x, n in zip(arrays, shares)
        ]
        turns = [
            along(arrays[array], axis + 1, slice(start, start + size))
            for array, size, start, _ in self.turns
        ]
        return [xp.concat(turns, axis + 1, replace_axis(shape, axis, rounds * sum(shares)))]

    def inverse(self, inputs: Sequence[Shape]) -> Op:
        return Unweave(self.axis, self.ways, self.block, self.order)


class Unweave(_Separate):
    name, weaving, output_name = "unweave", False, "out[{}]"

    @property
    def tuple_length(self) -> int:
        return self.ways

    def shapes(self, inputs: Sequence[Shape]) -> list[Shape]:
        (shape,), ways = inputs, self.ways
        axis = self.checked_axis(shape)
        length = shape[axis]
        if self.even_block == 1:
            return [replace_axis(shape, axis, (length + ways - 1 - k) // ways) for k in range(ways)]
        self.check_whole_rounds(shape)
        shares = self.shares
        rounds = length // sum(shares)
        return [replace_axis(shape, axis, rounds * share) for share in shares]

    def fallback(self, xp: ArrayOps, arrays: Sequence[Array]) -> list[Array]:
        (x,) = arrays
        axis = self.axis % x.ndim
        if self.even_block == 1:
            return deal(xp, x, axis, self.ways)
        if self.has_long_order:
            return self.fallback_by_gather(xp, arrays)
        shape, pitch = tuple(x.shape), sum(self.shares)
        rounds = xp.reshape(x, replace_axis(shape, axis, shape[axis] // pitch, pitch))
        planes: list[list[Array]] = [[] for _ in range(self.ways)]
        for array, size, _, start in self.turns:
            planes[array].append(along(rounds, axis + 1, slice(start, start + size)))
        return [
            xp.concat(turns, axis + 1, final) if turns[1:] else xp.copy(turns[0], final)
            for turns, final in zip(planes, self.shapes([shape]))
        ]

    def inverse(self, inputs: Sequence[Shape]) -> Op:
        return Weave(self.axis, self.ways, self.block, self.order)


def deal(xp: ArrayOps, x: Array, axis: int, ways: int) -> list[Array]:
    """Copies of `x[0::ways]`, `x[1::ways]` and so on, along `axis`."""
    planes, before, length = [], (slice(None),) * axis, x.shape[axis]
    for way in range(ways):
        # The standard does not allow a slice that starts past the end.
        plane = x[(*before, slice(way, None, ways) if way < length else slice(0, 0), ...)]
        planes.append(xp.copy(plane, plane.shape))
    return planes
