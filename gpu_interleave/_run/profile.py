"""The NVTX range of a call, and the bytes that it moves."""

import contextlib
from collections.abc import Callable, Sequence
from math import prod

from .._common import nvtx
from .._common.dynamo import is_dynamo_active
from .._common.types import Results
from .._moves.array_ops import itemsize
from .._moves.ops import Entry, Op


def run_in_range(
    run: Callable[[Sequence[Entry]], Results], entries: Sequence[Entry], name: str
) -> Results:
    if not nvtx.LISTENING or is_dynamo_active():
        return run(entries)
    with nvtx.named_range(name, bytes_moved(entries)):
        return run(entries)


def name_of(ops: Sequence[Op]) -> str:
    """The name that torch's profiler shows for a call, or a batch, of these operations."""
    return ops[0].name + ("_batch" if len(ops) > 1 else "")


def bytes_moved(entries: Sequence[Entry]) -> int:
    total = 0
    # This can fail for invalid arrays, which are refused later, and for a tracer's symbolic sizes.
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
