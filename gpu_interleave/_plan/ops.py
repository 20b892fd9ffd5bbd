"""What the rest of the package may ask of an operation. The operations are in `_ops/`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import length_hint
from typing import Any, ClassVar, NamedTuple

from .._layouts import Layout
from .._types import Array, Shape
from .moves import Move
from .padding import PaddedCopy
from .primitives import Primitives

# So that a traced graph can hold an operation as the name of its class and its fields.
OP_CLASSES: dict[str, type["Op"]] = {}


@dataclass(unsafe_hash=True)  # never changed; but a frozen one takes twice as long to make
class Op(ABC):
    """A public function with every argument but its arrays."""

    name: ClassVar[str]
    # For messages, with `input_name`. Those of arrays have {} for the index, if there are several.
    output_name: ClassVar[str] = "out"
    entry_name: ClassVar[str] = "entry"

    # The rows and columns of each input that are used. Only `shapes` and `sections` look at it:
    # `lower` and `formula` are given those corners alone.
    valid: tuple[int, int] | None = field(default=None, kw_only=True)

    def __init_subclass__(cls) -> None:
        OP_CLASSES[cls.__name__] = cls

    @property
    def tuple_length(self) -> int | None:
        """The length of the function's result; or None, if that is one array."""
        return None

    @property
    def input_name(self) -> str:
        return "x"

    @property
    def is_linear(self) -> bool:
        """Whether the result of a sum is the sum of the results."""
        return True

    @property
    def gives_bytes(self) -> bool:
        """Whether results are uint8, and `out` any dtype, rather than both the inputs' dtype."""
        return False

    @property
    def formula_passes(self) -> int:
        """Roughly, how many times as long as a copy's its formula takes."""
        return 1

    @property
    def formula_steps(self) -> int:
        """The steps of Python in its formula, beyond one for each array."""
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
        """What the function returns, given its results."""
        return tuple(results) if self.tuple_length else results[0]

    def on_tangents(self) -> "Op":
        """The linear operation that is its derivative; or a ValueError, if it has none."""
        return self

    def cached_bytes(self) -> int:
        """A generous guess at the memory that its fields hold."""
        return 40 * sum(map(length_hint, vars(self).values()))

    @abstractmethod
    def shapes(self, inputs: Sequence[Shape]) -> list[Shape]:
        """The shapes of new outputs; or a ValueError."""

    @abstractmethod
    def lower(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> list[Move]:
        """The moves that carry it out."""

    def lower_to_picks(self, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Move | None:
        """The same work as one move of the kind `Picks`, if that saves very many views."""
        return None

    def lower_to_padded_copy(
        self, inputs: Sequence[Layout], outputs: Sequence[Layout]
    ) -> PaddedCopy | None:
        """The same work as one copy, if it only pads one array and reorders it."""
        return None

    @abstractmethod
    def formula(self, xp: Primitives, arrays: Sequence[Array]) -> list[Array]:
        """New outputs by an array library's own operations."""

    @abstractmethod
    def inverse(self, inputs: Sequence[Shape]) -> "Op":
        """What gives back inputs of these shapes from the results; and so, their gradients."""

    @abstractmethod
    def chunking(self, inputs: Sequence[Shape]) -> "Chunking":
        """The axes along which a call on inputs of these shapes can be done a chunk at a time."""

    def stream_chunking(self, inputs: Sequence[Shape]) -> "Chunking | None":
        """Like `chunking`, for streams, in whose shapes -1 is a length that is not known yet.

        Return None if the operation must see the whole input first.
        """
        return self.chunking(inputs)


class Cut(NamedTuple):
    """An axis along which any whole number of periods is a call by itself."""

    input_axis: int
    output_axis: int
    input_periods: Shape  # the elements of each input in one period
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


class Entry(NamedTuple):
    op: Op
    inputs: Sequence[Any]
    out: Sequence[Any] = ()  # none, for new outputs
    number: int | None = None  # in a batch of several

    def name_output(self, index: int) -> str:
        name = self.op.output_name.format(index)
        return name if self.number is None else f"{name} of {self.op.entry_name} {self.number}"
