"""The results of any operation on files: written to others, or a piece at a time."""

from collections.abc import Sequence

from .._ops.axis import AxisOp
from .._ops.patterns.operation import Rearrange
from . import patterns, pieces
from .file_array import Advance, FileArray
from .files import Files

Operation = AxisOp | Rearrange


def write(
    op: Operation,
    inputs: Sequence[FileArray],
    outputs: Sequence[FileArray],
    fill: bytes | None,
    advance: Advance,
) -> None:
    if isinstance(op, Rearrange):
        patterns.write(op, inputs[0], outputs[0], advance)
        return
    for window, result in pieces.results(op, inputs, outputs, fill):
        window.write(result)
        advance(result.nbytes)


def expected(
    op: Operation, inputs: Sequence[FileArray], dumps: Sequence[FileArray]
) -> pieces.Results:
    if not isinstance(op, Rearrange):
        yield from pieces.results(op, inputs, dumps)
        return
    with Files(0) as files:
        result, (dump,) = patterns.held_result(op, inputs[0], files), dumps
        if not result.shape:
            result, dump = result.as_one_row(), dump.as_one_row()
        for window in pieces.windows(result):
            cut = [slice(at, at + length) for at, length in zip(window.origin, window.shape)]
            yield dump.crop(cut), window.read()
