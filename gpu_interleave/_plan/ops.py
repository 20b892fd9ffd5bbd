"""What the rest of the package may ask of an operation. The operations are in `_ops/`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from .._types import Array, HostArray, Layout, Shape
from .moves import Move

if TYPE_CHECKING:
    from .._arrays.formulas import Formulas
    from .lowering import Operands

# (inputs, out) -> the results, or None to decline. Only the first input is known to be an array.
Shortcut = Callable[[Sequence[Any], Any], Sequence[HostArray] | None]

# On the axis: (which input or which output, start, stop).
Stretch = tuple[int, int, int]
# A weave or an unweave, its planes, and its woven side.
Part = tuple["Op", Sequence[Stretch], Stretch]


@dataclass(unsafe_hash=True)  # never changed; but a frozen one takes twice as long to make
class Op(ABC):
    """A public function with every argument but its arrays. An `axis` passed in is not negative."""

    name: ClassVar[str]
    weaving: ClassVar[bool]  # whether the inputs are the planes, rather than the woven side
    input_name: ClassVar[str] = "x"  # with {} for the index, if there are several
    output_name: ClassVar[str] = "out"
    entry_name: ClassVar[str] = "entry"

    axis: int
    valid: tuple[int, int] | None = field(default=None, kw_only=True)

    @abstractmethod
    def shapes(self, inputs: Sequence[Shape], axis: int) -> list[Shape]:
        """The shapes of new outputs; or a ValueError."""

    @abstractmethod
    def lower(self, operands: "Operands") -> list[Move]:
        """The moves that carry it out."""

    @abstractmethod
    def formula(self, steps: "Formulas", arrays: Sequence[Array], axis: int) -> list[Array]:
        """The results by an array library's own operations."""

    @abstractmethod
    def inverse(self, inputs: int) -> "Op":
        """What gives back that many inputs from the results; and so, their gradients."""

    def periods(self, lengths: Sequence[int]) -> Sequence[int]:
        """Inputs of these lengths along the axis can be cut at the same multiple of so many."""
        return lengths

    def in_pieces(
        self, steps: "Formulas", arrays: Sequence[Array], axis: int, chunk: int
    ) -> list[Array] | None:
        """The results from slices, if a period does not suit a chunk of that length."""
        return self.formula(steps, arrays, axis)

    def parts(self, lengths: Sequence[int], least: int) -> Iterable[Part] | None:
        """The same work with shorter periods, if its stretches would be about `least` or longer."""
        return None

    def shortcut(self, inputs: Sequence[Layout]) -> Shortcut | None:
        """New outputs by slicing, for small NumPy arrays of these shapes, if that is quicker."""
        return None

    def filled(self, inputs: int) -> tuple[int, int] | None:
        """The rows and columns of each output that are filled, with `valid`."""
        return self.valid and (self.valid[0], self.valid[1] * inputs // 2)

    def result_shapes(self, inputs: Sequence[Shape]) -> list[Shape]:
        shape, first = inputs[0], self.input_name.format(0)
        if not shape:
            raise ValueError(f"{first} is 0-d; pass an array with at least one axis")
        if not -len(shape) <= self.axis < len(shape):
            raise ValueError(
                f"axis={self.axis} is out of range for {first} of shape {shape}; "
                f"pass an axis from {-len(shape)} to {len(shape) - 1}"
            )
        return self.shapes(inputs, self.axis % len(shape))

    def check_divides(self, shape: Shape, what: str, size: int) -> None:
        if shape[self.axis] % size:
            raise ValueError(
                f"{what} does not divide length {shape[self.axis]} on axis {self.axis} of "
                f"{self.input_name.format(0)} (shape {shape}); "
                f"pad or trim that axis to a multiple of {size}"
            )


class Entry(NamedTuple):
    op: Op
    inputs: Sequence[Any]
    out: Sequence[Any] = ()  # none, for new outputs


def name_output(entries: Sequence[Entry], entry: int, index: int) -> str:
    op = entries[entry].op
    return op.output_name.format(index) + f" of {op.entry_name} {entry}" * (len(entries) > 1)
