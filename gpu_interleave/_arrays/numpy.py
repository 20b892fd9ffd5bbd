"""NumPy arrays: the CPU executor, by address."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._plan.ops import Entry, name_output
from .._types import Groups, HostArray
from .._views import address
from . import native, untraced

NAME = "NumPy"
MUTABLE = True

MEMORY = native.Memory[HostArray](
    layout=lambda x: (x.shape, x.strides, x.itemsize),
    address=address,
    empty=lambda shape, like: np.empty(shape, like.dtype),
    scratch=lambda size, _: np.empty(size, np.uint8),
)


def device(x: HostArray) -> str:
    if x.dtype.hasobject:
        raise TypeError(f"has dtype {x.dtype}, which holds references; use a fixed-size dtype")
    return "cpu"


def check_writable(entries: Sequence[Entry], writable: Callable[[Any], bool]) -> None:
    for entry, (_, _, out) in enumerate(entries):
        for index, x in enumerate(out):
            if not writable(x):
                raise ValueError(
                    f"{name_output(entries, entry, index)} (shape {x.shape}) is read-only; "
                    "pass a writable array, not a broadcast or locked one"
                )


@untraced
def run(entries: Sequence[Entry]) -> Groups:
    check_writable(entries, lambda x: x.flags.writeable)
    return native.run(MEMORY, None, entries)
