"""A call as text and tensors, which is all that a graph can hold; and `torch.fx.symbolic_trace`."""

import ast
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from ... import _cache
from ..._plan.ops import Entry, Op
from ..._types import Results


def encode(entries: Sequence[Entry]) -> str:
    """All of the entries but their tensors."""
    fields = [
        (op.name, tuple(vars(op).items()), len(inputs), len(out), number)
        for op, inputs, out, number in entries
    ]
    return repr(fields)


def decode(text: str, inputs: Sequence[torch.Tensor], out: Sequence[torch.Tensor]) -> list[Entry]:
    """The tensors are those of all entries, end to end."""
    sources, targets = iter(inputs), iter(out)
    return [
        Entry(op, [*islice(sources, input_count)], [*islice(targets, out_count)], number)
        for op, input_count, out_count, number in _parse(text)
    ]


@_cache.cached(lambda parsed: sum([1000 + 2 * op.cached_bytes() for op, *_ in parsed]))
def _parse(text: str) -> list[tuple[Op, int, int, int | None]]:
    kinds = {kind.name: kind for kind in _subclasses(Op) if "name" in vars(kind)}
    return [(kinds[name](**dict(fields)), *rest) for name, fields, *rest in ast.literal_eval(text)]


def _subclasses(kind: Any) -> Iterator[Any]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def record(entries: Sequence[Entry], replay: Callable[..., Results]) -> Results:
    """Put `replay(text, inputs, out)` into the graph. Its proxies have no shapes to check."""
    inputs = [x for entry in entries for x in entry.inputs]
    out = [x for entry in entries for x in entry.out]
    tracer = next(x.tracer for x in inputs + out if isinstance(x, torch.fx.Proxy))
    torch.fx.node.has_side_effect(replay)  # so that a write is not removed as dead code
    results = tracer.create_proxy("call_function", replay, (encode(entries), inputs, out), {})
    return [
        [results[number][index] for index in range(entry.op.tuple_length or 1)]
        for number, entry in enumerate(entries)
    ]
