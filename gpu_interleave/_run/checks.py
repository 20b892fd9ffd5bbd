"""The checks of arrays that all libraries share."""

from collections.abc import Callable, Sequence
from typing import Any

from .._common.arguments import add_prefix
from .._common.types import Shape
from .._moves.array_ops import itemsize
from .._moves.ops import Entry, Op, filled_corner

# An adapter's function from an array to its device. For an array that it refuses, it raises
# TypeError or ValueError, with a message such as "is sparse" that the array's name is put before.
DeviceOf = Callable[[Any], object]


def check_entries(entries: Sequence[Entry], device_of: DeviceOf) -> None:
    """Check entries that will run by the fallback. `PreparedCall` checks all others."""
    first_device = None
    for entry in entries:
        arrays, devices = [*entry.inputs, *entry.out], []
        for index, x in enumerate(arrays):
            try:
                devices.append(device_of(x))
            except (TypeError, ValueError) as error:
                raise operand_error(entry, index, error) from None
        if entry is entries[0]:
            first_device = devices[0]
        check_same_device(entry, devices[0], first_device)
        shapes, dtypes = [tuple(x.shape) for x in arrays], [x.dtype for x in arrays]
        out_itemsize = itemsize(arrays[-1]) if entry.op.gives_bytes else 0
        try:
            check_operands(entry.op, len(entry.inputs), shapes, dtypes, devices, out_itemsize)
        except (TypeError, ValueError) as error:
            raise entry_error(entry, error) from None


def check_operands(
    op: Op,
    input_count: int,
    shapes: Sequence[Shape],
    dtypes: Sequence[object],
    devices: Sequence[object],
    out_itemsize: int,
) -> list[Shape]:
    """Check one entry, and return the shapes of new outputs. Inputs come first in each sequence."""
    for index in range(1, len(shapes)):
        if devices[index] != devices[0]:
            name = operand_name(op, input_count, index)
            raise ValueError(f"{name} {_other_device(devices[index], devices[0])}")
        if dtypes[index] != dtypes[0] and not (op.gives_bytes and index >= input_count):
            raise TypeError(
                f"{operand_name(op, input_count, index)} has dtype {dtypes[index]}, but "
                f"{op.input_name.format(0)} has {dtypes[0]}; nothing is promoted, so cast one"
            )
    wanted = op.shapes(shapes[:input_count])
    if len(shapes) > input_count:
        needed = [_in_items(wanted[0], dtypes[-1], out_itemsize)] if op.gives_bytes else wanted
        _check_out_shapes(op, input_count, shapes[input_count:], needed)
    return wanted


def _in_items(shape: Shape, dtype: Any, size: int) -> Shape:
    """Convert a result's `shape` in bytes to the shape of an `out` with items of `size` bytes."""
    if getattr(dtype, "hasobject", False):
        refuse_references(dtype, "out")
    if size == 0 or shape[-1] % size != 0:
        raise ValueError(
            f"out has dtype {dtype}, whose items of {size} byte(s) do not fill the result's rows "
            f"of {shape[-1]}; pass a narrower dtype, such as uint8"
        )
    return *shape[:-1], shape[-1] // size


def _check_out_shapes(
    op: Op, input_count: int, given: Sequence[Shape], wanted: Sequence[Shape]
) -> None:
    if len(given) != len(wanted):
        raise ValueError(
            f"out holds {len(given)} array(s), but {op.name} gives {len(wanted)}; "
            "pass one array for each result"
        )
    filled = filled_corner(op, input_count)
    for index, (has, needs) in enumerate(zip(given, wanted)):
        if filled is None:
            if has != needs:
                raise ValueError(
                    f"{op.output_name.format(index)} has shape {has}; pass shape {needs}"
                )
        elif len(has) < 2 or has[:-2] != needs[:-2] or has[-2] < filled[0] or has[-1] < filled[1]:
            raise ValueError(
                f"{op.output_name.format(index)} has shape {has}, which does not hold "
                f"valid={op.valid}; pass shape {(*needs[:-2], *filled)}, or one with more rows or "
                "columns"
            )


def check_same_device(entry: Entry, device: object, first_device: object) -> None:
    """Refuse an entry on another device than the first of its batch."""
    if device != first_device:
        raise operand_error(entry, 0, ValueError(_other_device(device, first_device)))


def _other_device(device: object, first: object) -> str:
    return (
        f"is on device {device}, but the first array is on device {first}; move all to one device"
    )


def check_writable(entries: Sequence[Entry], is_writable: Callable[[Any], bool]) -> None:
    for entry in entries:
        for x in entry.out:
            if not is_writable(x):
                index = [out is x for out in entry.out].index(True)
                raise ValueError(
                    f"{entry.name_output(index)} (shape {x.shape}) is read-only; "
                    "pass a writable array, not a broadcast or locked one"
                )


def refuse_out(entries: Sequence[Entry], library: str) -> None:
    for entry in entries:
        if entry.out:
            reason = "which cannot be written in place; leave out= off and use the result"
            raise operand_error(entry, 0, TypeError(f"is a {library} array, {reason}"))


def refuse_references(dtype: Any, name: str = "") -> None:
    """Refuse a NumPy dtype whose items are not just their bytes."""
    if dtype.hasobject:
        text = f"{name} has dtype {dtype}, which holds references; use a fixed-size dtype"
        raise TypeError(text.lstrip())


def operand_name(op: Op, input_count: int, index: int) -> str:
    if index < input_count:
        return op.input_name.format(index)
    return op.output_name.format(index - input_count)


def operand_error(entry: Entry, index: int, error: Exception) -> Exception:
    name = operand_name(entry.op, len(entry.inputs), index)
    return entry_error(entry, add_prefix(f"{name} ", error))


def entry_error(entry: Entry, error: Exception) -> Exception:
    if entry.number is None:
        return error
    return add_prefix(f"{entry.op.entry_name} {entry.number}: ", error)
