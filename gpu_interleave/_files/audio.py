"""The refusal of an operation that does not suit the samples which a WAV header describes."""

from collections.abc import Sequence
from math import gcd, prod

from .._layouts import Layout
from .._plan.ops import Op, RoundLayout
from .arrays import FileArray
from .errors import errors_about
from .items import ByteOrder
from .wav import Frames


def check_frames(
    op: Op,
    inputs: Sequence[FileArray],
    frames: Sequence[Frames | None],
    values_order: ByteOrder | None,
) -> None:
    """Refuse to cut a sample or mix up channels. `values_order` is that of any values shown."""
    orders = {x.byte_order for x in frames if x and x.sample_bytes > 1}
    for number, (x, found) in enumerate(zip(inputs, frames)):
        if not found:
            continue
        unit, periods = _unit_and_periods(op, x, number)
        itemsize = x.dtype.itemsize
        weaves_frames = _inputs_are_planes(op.round_layout) and itemsize % found.nbytes == 0
        with errors_about(x.name):
            if unit % found.sample_bytes:
                raise found.misfit(f"which would be cut into pieces of {unit} byte(s)")
            if itemsize > found.sample_bytes and not weaves_frames:
                raise found.misfit(f"but each item of {itemsize} bytes would hold several")
            if all(period % found.nbytes for period in periods):
                raise found.misfit("which would be mixed up, as a round is not whole frames")
            if found.sample_bytes > 1 and len(orders) > 1:
                raise ValueError(
                    f"has {found.byte_order}-endian samples, but another input has not; convert one"
                )
            if found.sample_bytes > 1 and values_order not in (None, found.byte_order):
                raise found.misfit(f"but --dtype is {values_order}-endian")


def _inputs_are_planes(rounds: RoundLayout | None) -> bool:
    """Whether each input is one of the arrays that are woven, as in `weave` and `interleave`."""
    return rounds is not None and rounds.weaving and not rounds.is_end_to_end


def _unit_and_periods(op: Op, x: FileArray, number: int) -> tuple[int, list[int]]:
    """Describe how `op` reads `x`, which is input `number`.

    Return the size in bytes of the units that it moves whole, and the distances in bytes at which
    its pattern of reads repeats.
    """
    rounds = op.round_layout
    if rounds is None:
        result = Layout.dense(op.shapes([x.shape])[0], 1 if op.gives_bytes else x.dtype.itemsize)
        moves = [move.simplify() for move in op.lower([x.layout], [result])]
        strides = [
            stride for move in moves for view in move.sources for stride in view.strides if stride
        ]
        return gcd(*[move.unit for move in moves]), strides or [0]
    element = x.dtype.itemsize * prod(x.shape[rounds.axis % len(x.shape) + 1 :])
    period = rounds.shares[number] if _inputs_are_planes(rounds) else sum(rounds.shares)
    return element * gcd(*[turn.size for turn in rounds.turns]), [element * period]
