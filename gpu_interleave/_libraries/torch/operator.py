"""A call as one registered operator, which no compiler or tracer can see into.

Its body runs when the program does, on the caller's own tensors. So a compiled call has the eager
one's results, refusals and kernels, and no result looks to the compiler like a view of an input.
"""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from ..._common import cache
from ..._common.types import Results
from ..._moves.ops import Entry
from ..._run import profile
from . import eager, kinds, symbolic
from .eager import Reorder

Tensors = Sequence[torch.Tensor]

# This marks the place of a symbolic length in an operator's text. No real field has the type bytes.
_SYMBOL = b"symbol"


def write(entries: Sequence[Entry]) -> None:
    """Run entries that have `out`."""
    _check_and_write(*symbolic.encode(entries))


def move(entries: Sequence[Entry]) -> Results:
    """Run entries that have no `out`."""
    fields, inputs, _ = symbolic.encode(entries)
    return _by_entry(entries, _move_with_gradients(fields, inputs))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _check_and_write(fields: symbolic.Fields, inputs: Tensors, out: Tensors) -> None:
    """Test for overlap, and call the operator that writes `out`.

    The test is made while tracing, when `w.detach()` is still known to be `w`. Later the operator
    may be given copies. An error is raised only when the program runs, because Dynamo would change
    its type.
    """
    refusal = ""
    try:
        eager.overlaps_of(symbolic.decode(fields, inputs, out))
    except ValueError as error:
        refusal = str(error)
    torch.ops.gpu_interleave.write(*_spell(fields), inputs, out, refusal)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _move_with_gradients(fields: symbolic.Fields, inputs: Tensors) -> Tensors:
    entries = symbolic.decode(fields, inputs, ())
    if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
        nodes = [Reorder.apply(_move_opaquely, move, x.op, *x.inputs) for x in entries]
        return [x for results in nodes for x in results]
    return [x for results in _move_opaquely(entries) for x in results]


def _move_opaquely(entries: Sequence[Entry]) -> Results:
    fields, inputs, _ = symbolic.encode(entries)
    return _by_entry(entries, torch.ops.gpu_interleave.move(*_spell(fields), inputs))


def _by_entry(entries: Sequence[Entry], results: Tensors) -> Results:
    by_entry, first = [], 0
    for entry in entries:
        count = entry.op.tuple_length or 1
        by_entry.append(results[first : first + count])
        first += count
    return by_entry


@torch.library.custom_op("gpu_interleave::write", mutates_args=("out",))  # type: ignore[untyped-decorator]
def _write(text: str, lengths: Sequence[int], inputs: Tensors, out: Tensors, refusal: str) -> None:
    if refusal:
        raise ValueError(refusal)
    _run(symbolic.decode(_read(text, lengths), inputs, out))


@torch.library.custom_op("gpu_interleave::move", mutates_args=())  # type: ignore[untyped-decorator]
def _move(text: str, lengths: Sequence[int], inputs: Tensors) -> list[torch.Tensor]:
    entries = symbolic.decode(_read(text, lengths), inputs, ())
    return [x for results in _run(entries) for x in results]


@_move.register_fake  # type: ignore[untyped-decorator]
def _empty_results(text: str, lengths: Sequence[int], inputs: Tensors) -> list[torch.Tensor]:
    return [
        entry.inputs[0].new_empty(shape, dtype=torch.uint8 if entry.op.gives_bytes else None)
        for entry in symbolic.decode(_read(text, lengths), inputs, ())
        for shape in entry.op.shapes([tuple(x.shape) for x in entry.inputs])
    ]


def _run(entries: Sequence[Entry]) -> Results:
    run = eager.move if kinds.are_ordinary(entries) else eager.run_by_torch
    return profile.run_in_range(run, entries, profile.name_of([entry.op for entry in entries]))


class _Spelling(NamedTuple):
    """Entries, encoded in the argument types that a custom operator can take."""

    text: str
    lengths: list[int]  # The symbolic lengths, in the order of their marks in the text.


def _spell(fields: symbolic.Fields) -> _Spelling:
    lengths: list[int] = []

    def set_aside(length: Any) -> bytes:
        lengths.append(length)
        return _SYMBOL

    return _Spelling(repr(tree_map_only(torch.SymInt, set_aside, fields)), lengths)


def _read(text: str, lengths: Sequence[int]) -> symbolic.Fields:
    if not lengths:
        return _parse(text)
    remaining = iter(lengths)
    return tree_map_only(bytes, lambda _: next(remaining), _parse(text))  # type: ignore[no-any-return]


@cache.cached(lambda fields: 500 + 20 * len(repr(fields)))
def _parse(text: str) -> symbolic.Fields:
    return ast.literal_eval(text)  # type: ignore[no-any-return]
