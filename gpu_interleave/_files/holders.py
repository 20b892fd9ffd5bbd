"""Where data waits: in memory, or in a file with no name if it is too large for that."""

import contextlib
import io
import tempfile
from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import IO

from .._ops.patterns.operation import Rearrange
from .._types import DType, Shape
from . import engine
from .arrays import FileArray, already_open
from .errors import errors_about


def holder_for(size: float) -> IO[bytes]:
    return io.BytesIO() if size <= 2 * engine.BUFFER_BYTES else tempfile.TemporaryFile()


def holder_of_zeros(size: int) -> IO[bytes]:
    holder = holder_for(size)
    if size:
        holder.seek(size - 1)
        holder.write(b"\0")
    return holder


def held_zeros(
    dtype: DType, shapes: Sequence[Shape], stack: contextlib.ExitStack
) -> list[FileArray]:
    """New arrays, in one holder that lasts as long as `stack`."""
    *starts, end = accumulate([prod(shape) * dtype.itemsize for shape in shapes], initial=0)
    with errors_about("TMPDIR"):
        opened = already_open(stack.enter_context(holder_of_zeros(end)))
    return [FileArray.dense("TMPDIR", opened, dtype, *place) for place in zip(shapes, starts)]


def in_c_order(x: FileArray, stack: contextlib.ExitStack) -> FileArray:
    """Return `x`; or if that is in Fortran order, a copy that lasts as long as `stack`."""
    if not x.is_fortran:
        return x
    (held,) = held_zeros(x.dtype, [x.shape], stack)
    engine.run(Rearrange("... -> ...", ()), [x], [held])
    return FileArray.dense(x.name, held.opened, x.dtype, x.shape)
