"""A call with `out` as one registered operator, which no compiler or tracer can see into.

Its body runs when the program does, on the caller's own tensors. So a compiled call has the eager
one's results, refusals and kernels.
"""

import ast
from collections.abc import Sequence

import torch

from ... import _cache
from ..._plan.ops import Entry
from ..._run import profile
from ..._types import Results
from . import eager, kinds, symbolic
from .memory import overlaps_of

Tensors = Sequence[torch.Tensor]


def write(entries: Sequence[Entry]) -> None:
    inputs = [x for entry in entries for x in entry.inputs]
    out = [x for entry in entries for x in entry.out]
    _check_and_write(repr(symbolic.encode(entries)), inputs, out)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _check_and_write(text: str, inputs: Tensors, out: Tensors) -> None:
    """Only a tracer's tensors show that `w.detach()` is `w`: the operator may be given two copies.

    The refusal waits for the program to run, since Dynamo would change the type of the error.
    """
    refusal = ""
    try:
        overlaps_of(symbolic.decode(_parse(text), inputs, out))
    except ValueError as error:
        refusal = str(error)
    torch.ops.gpu_interleave.write(text, inputs, out, refusal)


@torch.library.custom_op("gpu_interleave::write", mutates_args=("out",))  # type: ignore[untyped-decorator]
def _write(text: str, inputs: Tensors, out: Tensors, refusal: str) -> None:
    if refusal:
        raise ValueError(refusal)
    entries = symbolic.decode(_parse(text), inputs, out)
    profile.run_in_range(_move, entries, entries[0].op.name + ("_batch" if entries[1:] else ""))


@_cache.cached(lambda fields: 500 + 20 * len(repr(fields)))
def _parse(text: str) -> symbolic.Fields:
    return ast.literal_eval(text)  # type: ignore[no-any-return]


def _move(entries: Sequence[Entry]) -> Results:
    return eager.move(entries) if kinds.are_ordinary(entries) else eager.run_by_torch(entries)
