"""The NVTX range of a call, and the bytes that it moves."""

import contextlib
from collections.abc import Callable, Sequence
from math import prod

from .. import _nvtx
from .._dynamo import is_dynamo_active
from .._plan.ops import Entry, Op
from .._plan.primitives import itemsize
from .._types import Results


def run_in_range(
    run: Callable[[Sequence[Entry]], Results], entries: Sequence[Entry], name: str
) -> Results:
    if not _nvtx.LISTENING or is_dynamo_active():
        return run(entries)
    with _nvtx.named_range(name, bytes_moved(entries)):
        return run(entries)


def name_of(ops: Sequence[Op]) -> str:
    """The name of a call of these operations, as torch's profiler shows it."""
    return ops[0].name + ("_batch" if len(ops) > 1 else "")


def bytes_moved(entries: Sequence[Entry]) -> int:
    total = 0
    # For bad arrays, which will be refused; and for a tracer's, whose sizes may be symbols.
    with contextlib.suppress(Exception):
        total = sum(map(_bytes_moved, entries))
    return total if isinstance(total, int) else 0


def _bytes_moved(entry: Entry) -> int:
    """The bytes read plus those written, zeros included and scratch left out."""
    op, shapes = entry.op, [tuple(x.shape) for x in entry.inputs]
    new_elements = sum(map(prod, op.shapes(shapes)))
    if op.gives_bytes:
        return sum(map(prod, shapes)) * itemsize(entry.inputs[0]) + new_elements
    read = sum(prod((*shape[:-2], *op.valid) if op.valid else shape) for shape in shapes)
    return (read + (read if entry.out and op.valid else new_elements)) * itemsize(entry.inputs[0])
