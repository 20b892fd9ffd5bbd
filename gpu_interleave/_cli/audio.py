"""Warnings that a command does not suit the samples which a WAV file's header describes."""

import warnings
from collections.abc import Sequence
from math import gcd, prod

from .._layouts import Layout
from .._ops.patterns.operation import Rearrange
from .._ops.rounds import Rounds
from .._ops.ways import Weave
from .cells import byte_order
from .file_array import FileArray
from .headers import Frames
from .results import Operation


def warn_of_misreading(
    op: Operation, inputs: Sequence[FileArray], frames: Sequence[Frames | None], reads_values: bool
) -> None:
    """`reads_values` says that the dtype's byte order is recorded or shown, and so matters."""
    orders = {x.byte_order for x in frames if x and x.sample_bytes > 1}
    for number, (x, found) in enumerate(zip(inputs, frames)):
        if not found:
            continue
        channels, sample_bytes, order = found
        unit, periods = _unit_and_periods(op, x, number)
        if unit % sample_bytes:
            message = (
                f"has samples of {8 * sample_bytes} bits, which would be cut into pieces of {unit} "
                f"byte(s); pass --dtype s{8 * sample_bytes}{order[0]}e, or another of that width"
            )
        elif all(period % (channels * sample_bytes) for period in periods):
            message = (
                f"has {channels} channels, which would be mixed up; make a round of whole frames"
            )
        elif len(orders) > 1 or (reads_values and byte_order(x.dtype) not in (None, order)):
            other = "another input is not" if len(orders) > 1 else f"--dtype {x.dtype} is not"
            message = f"has {order}-endian samples, but {other}"
        else:
            continue
        warnings.warn(f"{x.name}: {message} (--offset 0 says that it is raw bytes)", stacklevel=1)


def _unit_and_periods(op: Operation, x: FileArray, number: int) -> tuple[int, list[int]]:
    """In bytes of input `number`: what stays together, and the distances at which work repeats."""
    if isinstance(op, Rearrange):
        result = Layout.dense(op.shapes([x.shape])[0], x.dtype.itemsize)
        moves = [move.simplify() for move in op.lower([x.layout], [result])]
        strides = [
            stride for move in moves for view in move.sources for stride in view.strides if stride
        ]
        return gcd(*[move.unit for move in moves]), strides or [0]
    element = x.dtype.itemsize * prod(x.shape[op.axis % len(x.shape) + 1 :])
    if not isinstance(op, Rounds):  # the Atlas's two ways
        return element, [element if op.weaving else 2 * element]
    unit = element * gcd(*[turn.size for turn in op.turns])
    return unit, [element * (op.shares[number] if isinstance(op, Weave) else sum(op.shares))]
