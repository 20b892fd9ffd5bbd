"""From a public function to its library's adapter."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from ._arrays import REPEATS
from ._checks import checked
from ._cpu import small
from ._plan.ops import Op
from ._profile import ranged
from ._types import Groups


def _listed(out: object) -> Groups | None:
    return None if out is None else [out if isinstance(out, (list, tuple)) else [out]]


@ranged(lambda op, arrays, out=None, name="": (name or op.name, op, [arrays], _listed(out)))
def call(op: Op, arrays: Sequence[object], out: object = None, name: str = "") -> Sequence[Any]:
    """The results of one entry. `name` is that of its NVTX range, if not the operation's."""
    if out is None and (results := small.run(op, arrays)):
        return results
    outs = _listed(out)
    repeat = REPEATS.get(type(arrays[0]))
    if repeat and (repeated := repeat(op, arrays, outs[0] if outs else None)):
        return repeated  # type: ignore[no-any-return]
    library, inputs = checked(op, [arrays], outs)
    return library.run(op, inputs, outs)[0]


@ranged(lambda op, inputs, outs: (f"{op.name}_batch", op, inputs, outs))
def call_batch(op: Op, inputs: Groups, outs: Groups | None) -> Groups:
    """The results of each entry in a non-empty batch."""
    if outs is None:
        results = [*takewhile(bool, map(partial(small.run, op), inputs))]
        if len(results) == len(inputs):
            return results  # type: ignore[return-value]
    library, inputs = checked(op, inputs, outs)
    return library.run(op, inputs, outs)
