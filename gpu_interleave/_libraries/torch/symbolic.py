"""Encoding a call as literals and tensors, which are all that a traced graph can hold."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..._common.types import Results
from ..._moves.ops import OP_CLASSES, Entry, Op

# For each entry: the name of its operation's class, the operation's fields, the numbers of inputs
# and of outputs, and the entry's place in its batch.
Fields = Sequence[tuple[str, Any, int, int, int | None]]


class Encoded(NamedTuple):
    fields: Fields
    inputs: list[torch.Tensor]  # The inputs of all entries, in order.
    out: list[torch.Tensor]


def encode(entries: Sequence[Entry]) -> Encoded:
    """Write the entries as plain fields, apart from their tensors."""
    fields = [
        (type(op).__name__, _fields_of(op), len(inputs), len(out), number)
        for op, inputs, out, number in entries
    ]
    inputs = [x for entry in entries for x in entry.inputs]
    return Encoded(fields, inputs, [x for entry in entries for x in entry.out])


def _fields_of(op: Op) -> tuple[tuple[str, Any], ...]:
    """The operation's fields by name. torch 2.11 cannot trace `vars`."""
    return tuple([(name, getattr(op, name)) for name in (*op.__match_args__, "valid")])


def decode(
    fields: Fields, inputs: Sequence[torch.Tensor], out: Sequence[torch.Tensor]
) -> list[Entry]:
    """Undo `encode`."""
    entries, first_input, first_out = [], 0, 0
    for name, op_fields, input_count, out_count, number in fields:
        sources = inputs[first_input : first_input + input_count]
        targets = out[first_out : first_out + out_count]
        entries.append(Entry(OP_CLASSES[name](**dict(op_fields)), sources, targets, number))
        first_input, first_out = first_input + input_count, first_out + out_count
    return entries


def record(entries: Sequence[Entry], replay: Callable[..., Results]) -> Results:
    """Add a node that calls `replay(fields, inputs, out)` to a graph of `symbolic_trace`.

    Proxies have no shapes, so the call is checked only when the graph runs.
    """
    fields, inputs, out = encode(entries)
    tracer = next(x.tracer for x in inputs + out if isinstance(x, torch.fx.Proxy))
    torch.fx.node.has_side_effect(replay)  # Otherwise a write would be removed as dead code.
    results = tracer.create_proxy("call_function", replay, (fields, inputs, out), {})
    return [
        [results[number][index] for index in range(entry.op.tuple_length or 1)]
        for number, entry in enumerate(entries)
    ]
