"""What a call asks for, and the shapes that it takes and gives."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]

MAX_WAYS = 4096


class Op(NamedTuple):
    """A public function with every argument but its arrays."""

    name: str
    axis: int
    ways: int = 2
    block: int = 1
    span: int | None = None
    valid: tuple[int, int] | None = None

    @property
    def weaving(self) -> bool:
        """Whether the inputs are the planes, rather than the woven side."""
        return self.name in ("interleave", "weave", "to_interleaved")

    def input_name(self, index: int) -> str:
        if self.name in ("interleave", "deinterleave"):
            return f"src{index}"
        return f"arrays[{index}]" if self.name == "weave" else "x"

    def output_name(self, index: int) -> str:
        several = self.name in ("interleave", "deinterleave", "unweave")
        return f"out[{index}]" if several else "out"


def integer(name: str, value: Any, low: int | None = None, high: int | None = None) -> int:
    """Return `value` as an int between `low` and `high`, or refuse it."""
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)  # which also makes it a constant under torch.compile
    except TypeError:
        raise TypeError(f"{name}={value!r} is a {type(value).__name__}; pass an integer") from None
    if low is not None and (number < low or (high is not None and number > high)):
        allowed = f"{low} or more" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name}={number} is out of range; pass an integer {allowed}")
    return number


def valid_region(valid: Any) -> tuple[int, int]:
    """Return `valid` as (rows, columns), or refuse it."""
    if not hasattr(valid, "__len__"):
        raise TypeError(f"valid={valid!r} is not a pair; pass (rows, columns)")
    if len(valid) != 2:
        raise ValueError(f"valid={valid!r} has {len(valid)} entries; pass (rows, columns)")
    return integer("valid[0]", valid[0], 0), integer("valid[1]", valid[1], 0)


def resized(shape: Shape, axis: int, *lengths: int) -> Shape:
    """Return `shape` with `lengths` in the place of its non-negative `axis`."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def result_shapes(op: Op, shapes: Sequence[Shape]) -> list[Shape]:
    """Return the shapes of new outputs for inputs of these shapes, or refuse them."""
    shape = shapes[0]
    if not shape:
        raise ValueError(f"{op.input_name(0)} is 0-d; pass an array with at least one axis")
    if not -len(shape) <= op.axis < len(shape):
        raise ValueError(
            f"axis={op.axis} is out of range for {op.input_name(0)} of shape {shape}; "
            f"pass an axis from {-len(shape)} to {len(shape) - 1}"
        )
    axis = op.axis % len(shape)
    if op.name in ("interleave", "deinterleave"):
        return _pair_shapes(op, shapes, axis)
    if op.name == "weave":
        return [_woven_shape(op, shapes, axis)]
    length = shape[axis]
    if op.name == "unweave":
        if op.block > 1:
            _check_divides(op, shape, f"ways={op.ways} times block={op.block}", op.ways * op.block)
        lengths = [(length - way + op.ways - 1) // op.ways for way in range(op.ways)]
        return [resized(shape, axis, n) for n in lengths]
    if op.span is None:
        _check_divides(op, shape, f"ways={op.ways} times block={op.block}", op.ways * op.block)
    else:
        _check_divides(op, shape, f"span={op.span}", op.span)
        if op.span % (op.ways * op.block):
            raise ValueError(
                f"span={op.span} is not a multiple of ways={op.ways} times block={op.block}; "
                f"pass a multiple of {op.ways * op.block}"
            )
    return [shape]


def result_region(op: Op, inputs: int) -> tuple[int, int] | None:
    """The rows and columns of each output that a call with `valid` fills."""
    return op.valid and (op.valid[0], op.valid[1] * inputs // 2)


def check_out_shapes(op: Op, inputs: int, given: Sequence[Shape], wanted: Sequence[Shape]) -> None:
    """Refuse an `out` that cannot take results of the `wanted` shapes."""
    if len(given) != len(wanted):
        raise ValueError(
            f"out holds {len(given)} array(s), but {op.name} gives {len(wanted)}; "
            "pass one array for each result"
        )
    region = result_region(op, inputs)
    for index, (has, needs) in enumerate(zip(given, wanted)):
        if region is None:
            if has != needs:
                raise ValueError(f"{op.output_name(index)} has shape {has}; pass shape {needs}")
        elif (
            len(has) != len(needs)
            or has[:-2] != needs[:-2]
            or has[-2] < region[0]
            or has[-1] < region[1]
        ):
            raise ValueError(
                f"{op.output_name(index)} has shape {has}, which does not hold valid={op.valid}; "
                f"pass shape {(*needs[:-2], *region)}, or one with more rows or columns"
            )


def _check_divides(op: Op, shape: Shape, what: str, size: int) -> None:
    if shape[op.axis] % size:
        raise ValueError(
            f"{what} does not divide length {shape[op.axis]} on axis {op.axis} of "
            f"{op.input_name(0)} (shape {shape}); pad or trim that axis to a multiple of {size}"
        )


def _pair_shapes(op: Op, shapes: Sequence[Shape], axis: int) -> list[Shape]:
    shape = shapes[0]
    if shapes[-1] != shape:
        raise ValueError(
            f"src0 has shape {shape} but src1 has shape {shapes[-1]}; pass equal shapes, "
            "or use weave for lengths that differ by one"
        )
    length = shape[axis]
    if op.valid is not None:
        if len(shape) < 2 or axis != len(shape) - 1:
            raise ValueError(
                f"valid={op.valid} names rows and columns, but axis={op.axis} and src0 has shape "
                f"{shape}; pass arrays of two or more axes and axis=-1"
            )
        if op.valid[0] > shape[-2] or op.valid[1] > shape[-1]:
            raise ValueError(f"valid={op.valid} is larger than the tile; pass at most {shape[-2:]}")
        length = op.valid[1]
    if length % 2:
        what = f"valid={op.valid}" if op.valid else f"axis {op.axis} of src0 (shape {shape})"
        raise ValueError(
            f"{what} has odd length {length}, which has no halves; make it even, "
            "or use weave and unweave, which take any length"
        )
    result = shape if len(shapes) == 2 else resized(shape, axis, shape[axis] // 2)
    return [result, result]


def _woven_shape(op: Op, shapes: Sequence[Shape], axis: int) -> Shape:
    first = shapes[0]
    _check_divides(op, first, f"block={op.block}", op.block)
    shortest = first[axis] - 1 if op.block == 1 else first[axis]
    total, previous = 0, first[axis]
    for index, shape in enumerate(shapes):
        if len(shape) != len(first) or resized(shape, axis) != resized(first, axis):
            raise ValueError(
                f"arrays[{index}] has shape {shape} but arrays[0] has shape {first}; "
                f"pass shapes that agree on every axis but axis {op.axis}"
            )
        if not shortest <= shape[axis] <= previous:
            raise ValueError(
                f"arrays[{index}] has length {shape[axis]} on axis {op.axis} but arrays[0] has "
                f"{first[axis]}; pass equal lengths "
                "(with block=1, leading arrays may be one longer)"
            )
        previous = shape[axis]
        total += previous
    return resized(first, axis, total)
