"""NumPy arrays: the CPU executor, by address."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._plan.ops import Op
from .._types import Groups, HostArray
from . import native

NAME = "NumPy"
MUTABLE = True

MEMORY = native.Memory[HostArray](
    layout=lambda x: (x.shape, x.strides, x.itemsize),
    address=lambda x: x.ctypes.data,
    empty=lambda shape, like: np.empty(shape, like.dtype),
    scratch=lambda size, _: np.empty(size, np.uint8),
)


def device(x: HostArray) -> str:
    if x.dtype.hasobject:
        raise TypeError(f"has dtype {x.dtype}, which holds references; use a fixed-size dtype")
    return "cpu"


def check_writable(op: Op, outs: Groups, writable: Callable[[Any], bool]) -> None:
    for entry, out in enumerate(outs):
        for index, x in enumerate(out):
            if not writable(x):
                raise ValueError(
                    f"{op.output(index, entry, len(outs))} (shape {x.shape}) is read-only; "
                    "pass a writable array, not a broadcast or locked one"
                )


def run(op: Op, inputs: Groups, outs: Groups | None) -> Groups:
    check_writable(op, outs or (), lambda x: x.flags.writeable)
    return native.run(MEMORY, None, op, inputs, outs)
