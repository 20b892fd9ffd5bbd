"""Deciding how a call on torch tensors runs.

| When                                            | It runs                                  |
| ----------------------------------------------- | ---------------------------------------- |
| ordinary tensors, and nothing is watching       | by address (`eager.py`), or replayed     |
| under torch.compile; or `out`, under a tracer   | as one operator (`operator.py`)          |
| `torch.fx.symbolic_trace`                       | as one node of the graph (`symbolic.py`) |
| a `DTensor`                                     | on its shards (`sharded.py`)             |
| anything else, such as an export or `vmap`      | by torch's own operations                |
"""

from collections.abc import Sequence

import torch

from ..._common.dynamo import is_dynamo_active
from ..._common.types import Results
from ..._moves.ops import Entry
from ..._run import checks, fallback, profile
from ..._run.recording import Replayer
from . import eager, kinds, symbolic
from .array_ops import ARRAY_OPS, behind_barrier
from .eager import MEMORY, REPLAYER, overlaps_of, signature
from .kinds import device_of

NAME = "torch"

__all__ = ["MEMORY", "NAME", "are_all_tensors", "check", "run", "run_traced", "signature"]


def are_all_tensors(entries: Sequence[Entry]) -> bool:
    return all(isinstance(x, torch.Tensor) for x in kinds.tensors_of(entries))


def run_traced(entries: Sequence[Entry]) -> Results:
    return _run_checked(entries, watched=True)


def run(entries: Sequence[Entry]) -> Results:
    if torch.compiler.is_compiling():
        return run_traced(entries)
    if not torch.autograd._profiler_enabled():
        return _run_uncompiled(entries)
    with eager.profiler_range(profile.name_of([entry.op for entry in entries])):
        return _run_uncompiled(entries)


def _run_uncompiled(entries: Sequence[Entry]) -> Results:
    watched = kinds.is_dispatcher_watched()
    if not watched and kinds.are_ordinary(entries):
        return eager.run(entries, run)
    if any(isinstance(x, torch.fx.Proxy) for x in kinds.tensors_of(entries)):
        return symbolic.record(entries, replay)
    return _run_checked(entries, watched)


def replay(
    fields: symbolic.Fields, inputs: Sequence[torch.Tensor], out: Sequence[torch.Tensor]
) -> Results:
    """The function that a graph from `symbolic_trace` calls. Saved graphs refer to it by name."""
    entries = symbolic.decode(fields, inputs, out)
    return run_traced(entries) if is_dynamo_active() else run(entries)


def check(entries: Sequence[Entry]) -> Replayer | None:
    if any(isinstance(x, torch.fx.Proxy) for x in kinds.tensors_of(entries)):
        return None
    if writing := _checked_writing(entries):
        eager.overlaps_of(writing)
    return REPLAYER if _only_move_bytes(entries) else None


def _only_move_bytes(entries: Sequence[Entry]) -> bool:
    """Whether `run` would hand entries that pass its checks straight to an executor."""
    if torch.compiler.is_compiling() or kinds.must_torch_see(kinds.tensors_of(entries)):
        return False
    return kinds.are_ordinary(entries) and eager.has_executor(entries[0].inputs[0])


def _checked_writing(entries: Sequence[Entry]) -> list[Entry]:
    """Check all entries, and return those that have `out`."""
    checks.check_entries(entries, device_of)
    kinds.check_scales(entries)
    kinds.check_derivatives(entries)
    writing = [entry for entry in entries if entry.out]
    if writing:
        kinds.check_autograd_allows_out(writing)
    return writing


def _run_checked(entries: Sequence[Entry], watched: bool) -> Results:
    """Check and run entries. `watched` says that a tracer or a transform must see the work."""
    writing, tensors = _checked_writing(entries), kinds.tensors_of(entries)
    if any(hasattr(x, "device_mesh") for x in tensors):
        from . import sharded

        return sharded.run(entries, run_traced if watched else run)
    if not watched:
        # These are subclasses that only add attributes.
        if all(map(kinds.has_ordinary_memory, tensors)):
            return eager.run(entries, run)
        return fallback.run(ARRAY_OPS, entries, overlaps_of)

    fresh = iter(_new_results([entry for entry in entries if not entry.out]))
    results = [entry.out or next(fresh) for entry in entries]
    if writing and kinds.can_use_operator(tensors):
        from . import operator

        operator.write(writing)
    elif writing:
        eager.overlaps_of(writing)  # This raises if the outputs overlap.
        filled = [x for entry in writing for x in fallback.compute_filled(ARRAY_OPS, entry)]
        fallback.assign(ARRAY_OPS, [x for y in writing for x in y.out], behind_barrier(filled))
    return results


def _new_results(entries: Sequence[Entry]) -> Results:
    """Compute new results so that Inductor cannot fuse them with a write to the inputs."""
    compiling = torch.compiler.is_compiling()
    if entries and compiling and kinds.can_use_operator(kinds.tensors_of(entries)):
        from . import operator

        return operator.move(entries)
    results = [fallback.compute(ARRAY_OPS, entry.op, entry.inputs) for entry in entries]
    # ONNX has no writes, and Inductor is never given what jit.trace makes.
    if kinds.is_for_another_runtime() or not (compiling or kinds.is_making_a_graph()):
        return results
    return [[behind_barrier([x])[0] for x in arrays] for arrays in results]
