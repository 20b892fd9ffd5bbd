"""`Op`, the interface of an operation. The operations themselves are in `_ops/`.

The rest of the package asks an operation these questions, and never tests which one it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import length_hint
from typing import Any, ClassVar, NamedTuple

from .._common.layouts import Layout
from .._common.types import Array, Shape
from .array_ops import ArrayOps
from .kinds import Fill
from .moves import Move, PaddedCopy, View

# Every operation's class by its name. A traced graph stores an operation as that name and its
# fields.
OP_CLASSES: dict[str, type["Op"]] = {}


# An operation is never changed, but a frozen dataclass would take twice as long to construct.
@dataclass(unsafe_hash=True)
class Op(ABC):
    """A call of a public function, with all of its options but none of its arrays."""

    name: ClassVar[str]
    # What error messages call the outputs, and one entry of a batch. As in `input_name`, {} stands
    # for an array's index.
    output_name: ClassVar[str] = "out"
    entry_name: ClassVar[str] = "entry"

    # The rows and columns of each input that are used. Only `shapes` and `chunking` read this.
    # `lower` and `fallback` are given inputs that are already cropped to it.
    valid: tuple[int, int] | None = field(default=None, kw_only=True)

    def __init_subclass__(cls) -> None:
        OP_CLASSES[cls.__name__] = cls

    @property
    def tuple_length(self) -> int | None:
        """The number of arrays in the result's tuple, or None if the result is a single array."""
        return None

    @property
    def input_name(self) -> str:
        return "x"

    @property
    def is_linear(self) -> bool:
        """Whether `f(a + b) == f(a) + f(b)`. Moving packed bits, or filling with ones, is not."""
        return True

    @property
    def gives_bytes(self) -> bool:
        """Whether new results are uint8 and `out` may have any dtype, as with a pair of `bits`."""
        return False

    @property
    def fallback_passes(self) -> int:
        """Roughly how many times longer `fallback` takes than a plain copy does."""
        return 1

    @property
    def fallback_steps(self) -> int:
        """Roughly how many array operations `fallback` makes, beyond one for each array."""
        return 0

    @property
    def element_bits(self) -> int | None:
        """The width of an input's elements, if it reads its last axis as packed bits."""
        return None

    @property
    def round_layout(self) -> "RoundLayout | None":
        """How it weaves arrays along one axis, or None if it is not that kind of operation."""
        return None

    def is_pure_transpose(self, rank: int) -> bool:
        """Whether it only permutes the axes of an input with `rank` axes, splitting none."""
        return False

    def as_returned(self, results: Sequence[Any]) -> Any:
        """Convert a list of result arrays to what the public function returns."""
        return tuple(results) if self.tuple_length else results[0]

    def on_tangents(self) -> "Op":
        """The operation to apply to tangents or gradients. Raises ValueError if there is none."""
        return self

    def cached_bytes(self) -> int:
        """A generous estimate of the memory that the operation's fields hold."""
        return 40 * sum(map(length_hint, vars(self).values()))

    @abstractmethod
    def shapes(self, inputs: Sequence[Shape]) -> list[Shape]:
        """Check the shapes of the inputs, and return the shapes of new outputs."""

    @abstractmethod
    def lower(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> list[Move]:
        """Return the moves that carry out the operation on arrays with these layouts."""

    def lower_to_gather(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Move | None:
        """Return the same work as one `Gather`, if `lower` would need very many views."""
        return None

    def lower_to_padded_copy(
        self, inputs: Sequence[Layout], outputs: Sequence[Layout]
    ) -> PaddedCopy | None:
        """Return the same work as a `PaddedCopy`, if it only pads and reorders one array."""
        return None

    @abstractmethod
    def fallback(self, xp: ArrayOps, arrays: Sequence[Array]) -> list[Array]:
        """Compute new outputs with an array library's own operations, such as `stack`."""

    @abstractmethod
    def inverse(self, inputs: Sequence[Shape]) -> "Op":
        """The operation that turns the results back into inputs of these shapes.

        It is also the backward pass, since an operation only moves values.
        """

    @abstractmethod
    def chunking(self, inputs: Sequence[Shape]) -> "Chunking":
        """The axes along which a call on inputs of these shapes can be done a chunk at a time."""

    def stream_chunking(self, inputs: Sequence[Shape]) -> "Chunking | None":
        """Like `chunking`, for streams, in whose shapes -1 is a length that is not known yet.

        Return None if the operation must see the whole input first.
        """
        return self.chunking(inputs)


class Cut(NamedTuple):
    """An axis along which a call can be cut into independent calls.

    It can be cut after any whole number of *periods*. For `unweave(x, 3)`, a period is 3 elements
    of the input and 1 element of each output.
    """

    input_axis: int
    output_axis: int
    input_periods: Shape  # The length of a period in each input, in elements.
    output_periods: Shape

    @property
    def is_anywhere(self) -> bool:
        """Whether a period is one index, as on a batch axis."""
        return max(self.input_periods + self.output_periods) == 1


class Chunking(NamedTuple):
    """How a call can be cut into smaller, independent calls."""

    op: Op  # The operation to apply to each chunk.
    input_count: int
    cuts: Sequence[Cut]


class Turn(NamedTuple):
    """The consecutive elements that a round takes from one array."""

    array: int
    size: int
    start_in_share: int  # Its place among the elements that the round takes from this array.
    start_in_round: int


class RoundLayout(NamedTuple):
    """What an operation along one axis does in each round, and where its arrays lie."""

    axis: int  # It may be negative.
    weaving: bool  # True if the inputs are the planes, and False if the outputs are.
    turns: Sequence[Turn]
    shares: Shape  # The number of elements that a round takes from each plane.
    separate_op: Op  # The `weave` or `unweave` that has the same rounds.
    copy_op: Op  # The same with one way, which only copies.
    has_halves: bool = False  # Whether the woven side can be two arrays, as in `interleave`.
    # Whether the planes lie end to end in one array, as in `to_planar`, and that call's `span`.
    is_end_to_end: bool = False
    span: int | None = None


def plane_edges(shares: Shape, rounds: int) -> list[int]:
    """Where each plane starts, and the last one ends, if planes of `rounds` lie end to end."""
    return [0, *accumulate([share * rounds for share in shares])]


class Entry(NamedTuple):
    """An operation with its arrays. A call is one entry, and a batch is a list of them."""

    op: Op
    inputs: Sequence[Any]
    out: Sequence[Any] = ()  # This is empty if the call makes new outputs.
    number: int | None = None  # Its place in a batch, for error messages.

    def name_output(self, index: int) -> str:
        name = self.op.output_name.format(index)
        return name if self.number is None else f"{name} of {self.op.entry_name} {self.number}"


# --- The `valid` option, which restricts a call to the top left corner of each tile ---------------


def filled_corner(op: Op, input_count: int) -> tuple[int, int] | None:
    """The rows and columns that `op` writes in each output, or None if it has no `valid`.

    With one input, each of the two outputs gets half of its columns.
    """
    if op.valid is None:
        return None
    rows, columns = op.valid
    return rows, columns * input_count // 2


def used_regions(op: Op, layouts: Sequence[Layout], input_count: int) -> list[Layout]:
    """The inputs and outputs, cut down to the cells that are read or filled."""
    filled = filled_corner(op, input_count)
    if op.valid is None or filled is None:
        return list(layouts)
    corners = [op.valid] * input_count + [filled] * (len(layouts) - input_count)
    return [x._replace(shape=(*x.shape[:-2], *corner)) for x, corner in zip(layouts, corners)]


def zeroing_moves(op: Op, layouts: Sequence[Layout], input_count: int) -> list[Move]:
    """The moves that clear the cells of new outputs outside the valid region."""
    filled = filled_corner(op, input_count)
    if filled is None:
        return []
    shape, strides, itemsize = layouts[input_count]
    outputs = tuple(View(operand, 0, strides) for operand in range(input_count, len(layouts)))
    return outside_corner(Move(True, shape, itemsize, (), outputs, Fill()), filled)


def outside_corner(whole: Move, corner: tuple[int, int]) -> list[Move]:
    """Crop a move over whole tiles to the cells to the right of `corner`, and to those below it."""
    (rows, columns), (*_, height, width) = corner, whole.shape
    batch = [slice(0, length) for length in whole.shape[:-2]]
    beside = whole.crop([*batch, slice(0, rows), slice(columns, width)])
    below = whole.crop([*batch, slice(rows, height), slice(0, width)])
    return [move for move in (beside, below) if move.nbytes]
