"""Any number of arrays become one, a block from each in turn, and back."""

from collections.abc import Iterable, Sequence, Sized
from itertools import pairwise

from .._arguments import MAX_WAYS, integer, listed
from .._arrays.formulas import Formulas, along
from .._dispatch import call
from .._plan.lowering import Operands
from .._plan.moves import Move, resized
from .._plan.ops import Op, Part, Shortcut
from .._types import A, Array, HostArray, Layout, Numbers, Shape
from .rounds import Blocks, Rounds, read_round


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
    if type(arrays) is not list:
        if isinstance(arrays, Sized):  # before one long array is taken apart as if it were many
            integer("len(arrays)", len(arrays), 1, MAX_WAYS)
        arrays = listed("arrays", arrays)
    ways = integer("len(arrays)", len(arrays), 1, MAX_WAYS)
    results: Sequence[A] = call(Weave(*read_round(axis, ways, block, order)), arrays, out)
    return results[0]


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
    return tuple(call(Unweave(*read_round(axis, ways, block, order)), (x,), out))


class _Separate(Rounds):
    def lower(self, operands: Operands) -> list[Move]:
        rounds, longer = divmod(operands.length, sum(self.shares))
        moves = self.moves(operands, [(x, 0) for x in operands.planes], operands.length)
        if last := [operands.ref(x, rounds, 1) for x in operands.planes[:longer]]:
            moves.append(operands.move(last, (1, 1, 1), longer, rounds * self.ways))
        return moves

    def parts(self, lengths: Sequence[int], least: int) -> Iterable[Part] | None:
        """Each turn as a copy. Those of a last, short round come out empty."""
        turns, shares = self.turns, self.shares
        pitch, copy = sum(shares), type(self)(self.axis, 1)
        if pitch < max(2, least * len(turns)):
            return None
        return (
            (
                copy,
                [(k, a := count * shares[k] + taken, a + size)],
                (0, b := count * pitch + at, b + size),
            )
            for count in range(-(-sum(lengths) // pitch))
            for k, size, taken, at in turns
        )


class Weave(_Separate):
    name, weaving, input_name = "weave", True, "arrays[{}]"

    def shapes(self, inputs: Sequence[Shape], axis: int) -> list[Shape]:
        first, shares = inputs[0], self.shares
        what = f"its share of a round, {shares[0]}," if self.pattern else f"block={self.block}"
        self.check_divides(first, what, shares[0])
        rounds = first[axis] // shares[0]
        for index, (previous, shape) in enumerate(pairwise(inputs), 1):
            if len(shape) != len(first) or resized(shape, axis) != resized(first, axis):
                raise ValueError(
                    f"arrays[{index}] has shape {shape} but arrays[0] has shape {first}; "
                    f"pass shapes that agree on every axis but axis {self.axis}"
                )
            wanted = rounds * shares[index]
            longest, shortest = (
                (previous[axis], wanted - 1) if self.block == 1 else (wanted, wanted)
            )
            if not shortest <= shape[axis] <= longest:
                cure = f"length {wanted}, for as many rounds" if self.pattern else "equal lengths"
                raise ValueError(
                    f"arrays[{index}] has length {shape[axis]} on axis {self.axis} but arrays[0] "
                    f"has {first[axis]}; pass {cure} "
                    "(with block=1 and no order, leading arrays may be one longer)"
                )
        return [resized(first, axis, sum([shape[axis] for shape in inputs]))]

    def formula(self, steps: Formulas, arrays: Sequence[Array], axis: int) -> list[Array]:
        xp, shape = steps.xp, tuple(arrays[-1].shape)
        length = shape[axis]
        if self.pattern:
            shares = self.shares
            rounds = length // shares[-1]
            split = [xp.reshape(x, resized(shape, axis, rounds, n)) for x, n in zip(arrays, shares)]
            turns = [along(split[k], axis + 1, slice(at, at + n)) for k, n, at, _ in self.turns]
            whole = resized(shape, axis, rounds * sum(shares))
            return [xp.reshape(steps.concat(turns, axis + 1), whole)]
        blocks = resized(shape, axis, length // self.block, self.block)
        even = [xp.reshape(along(x, axis, slice(0, length)), blocks) for x in arrays]
        woven = xp.reshape(xp.stack(even, axis=axis + 1), resized(shape, axis, length * self.ways))
        last = [along(x, axis, slice(length, None)) for x in arrays if x.shape[axis] > length]
        return [steps.concat([woven, *last], axis) if last else woven]

    def inverse(self, inputs: int) -> Op:
        return Unweave(self.axis, self.ways, self.block, self.pattern)

    def periods(self, lengths: Sequence[int]) -> Sequence[int]:
        return self.shares

    def in_pieces(
        self, steps: Formulas, arrays: Sequence[Array], axis: int, chunk: int
    ) -> list[Array] | None:
        turns, shares = self.turns, self.shares
        if max(shares) < chunk:
            return None
        pieces = [
            along(arrays[k], axis, slice(start := count * shares[k] + at, start + size))
            for count in range(arrays[0].shape[axis] // shares[0] or 1)
            for k, size, at, _ in turns
        ]
        return [steps.concat(pieces, axis)]


class Unweave(_Separate):
    name, weaving, output_name = "unweave", False, "out[{}]"

    def shapes(self, inputs: Sequence[Shape], axis: int) -> list[Shape]:
        (shape,), ways = inputs, self.ways
        if self.block != 1:
            self.check_rounds(shape)
            shares = self.shares
            rounds = shape[axis] // sum(shares)
            return [resized(shape, axis, rounds * share) for share in shares]
        return [resized(shape, axis, (shape[axis] - way + ways - 1) // ways) for way in range(ways)]

    def formula(self, steps: Formulas, arrays: Sequence[Array], axis: int) -> list[Array]:
        (x,), xp, ways, block = arrays, steps.xp, self.ways, self.block
        shape, length = tuple(x.shape), x.shape[axis]
        if self.pattern:
            pitch = sum(self.shares)
            split = xp.reshape(x, resized(shape, axis, length // pitch, pitch))
            planes = self._dealt(steps, split, axis + 1, [0])
            return [xp.reshape(*both) for both in zip(planes, self.shapes([shape], axis))]
        if length % ways or not length:
            cuts = [slice(way, None, ways) if way < length else slice(0, 0) for way in range(ways)]
            return [steps.copy(along(x, axis, cut)) for cut in cuts]
        rounds = xp.reshape(x, resized(shape, axis, length // (ways * block), ways, block))
        plane = resized(shape, axis, length // ways)
        return [xp.reshape(steps.copy(along(rounds, axis + 1, way)), plane) for way in range(ways)]

    def inverse(self, inputs: int) -> Op:
        return Weave(self.axis, self.ways, self.block, self.pattern)

    def periods(self, lengths: Sequence[int]) -> Sequence[int]:
        return [sum(self.shares)]

    def in_pieces(
        self, steps: Formulas, arrays: Sequence[Array], axis: int, chunk: int
    ) -> list[Array] | None:
        length, shares = arrays[0].shape[axis], self.shares
        if chunk >= length or not (length <= sum(shares) or chunk <= max(shares) > 1):
            return None
        return self._dealt(steps, arrays[0], axis, range(0, length, sum(shares)))

    def shortcut(self, inputs: Sequence[Layout]) -> Shortcut | None:
        if self.block != 1:
            return None
        before = [slice(None)] * (self.axis % len(inputs[0][0]))
        cuts = [(*before, slice(way, None, self.ways)) for way in range(self.ways)]

        def deal(arrays: Sequence[HostArray], _: None) -> list[HostArray]:
            planes = []
            for cut in cuts:  # a comprehension would add a tenth to the call
                planes.append(arrays[0][cut].copy())
            return planes

        return deal

    def _dealt(self, steps: Formulas, x: Array, axis: int, starts: Sequence[int]) -> list[Array]:
        """Each array, joined from its turns in the rounds at these starts."""
        pieces: list[list[Array]] = [[] for _ in range(self.ways)]
        turns = self.turns
        for start in starts:
            for array, size, _, at in turns:
                pieces[array].append(along(x, axis, slice(start + at, start + at + size)))
        return [steps.concat(own, axis) for own in pieces]
