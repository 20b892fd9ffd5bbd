"""A call with `out` as one registered operator, which no compiler or tracer can see into.

Its body runs when the program does, on the caller's own tensors. So a compiled call has the eager
one's results, refusals and kernels.
"""

from collections.abc import Sequence

import torch

from ..._plan.ops import Entry
from ..._run import profile
from ..._types import Results
from . import eager, kinds, symbolic


def write(entries: Sequence[Entry]) -> None:
    inputs = [x for entry in entries for x in entry.inputs]
    out = [x for entry in entries for x in entry.out]
    torch.ops.gpu_interleave.write(symbolic.encode(entries), inputs, out)


@torch.library.custom_op("gpu_interleave::write", mutates_args=("out",))  # type: ignore[untyped-decorator]
def _write(text: str, inputs: Sequence[torch.Tensor], out: Sequence[torch.Tensor]) -> None:
    entries = symbolic.decode(text, inputs, out)
    profile.run_in_range(_move, entries, entries[0].op.name + ("_batch" if entries[1:] else ""))


def _move(entries: Sequence[Entry]) -> Results:
    return eager.move(entries) if kinds.are_ordinary(entries) else eager.run_by_torch(entries)
