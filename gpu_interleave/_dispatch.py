"""From a public function to its library's adapter."""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from ._arrays import REPEATS, numpy_repeat
from ._arrays.numpy_quick import QUICK
from ._checks import checked
from ._plan.ops import Entry, Op
from ._profile import ranged
from ._types import Groups


class Request:
    """Passed as `out`, it makes a public function leave its entry here, and not run it."""

    entry: Entry

    def __init__(self, out: object = None) -> None:
        self.out = out


def _listed(out: object) -> Sequence[Any]:
    if out is None:
        return ()
    if not isinstance(out, (list, tuple)):
        return [out]
    if not out:
        raise ValueError("out holds 0 array(s); pass one array for each result")
    return out


def _described(
    op: Op, arrays: Sequence[object], out: object = None, name: str = ""
) -> tuple[str, list[Entry]] | None:
    return None if type(out) is Request else (name or op.name, [Entry(op, arrays, _listed(out))])


@ranged(_described)
def call(op: Op, arrays: Sequence[object], out: object = None, name: str = "") -> Sequence[Any]:
    """The results of one entry. `name` is that of its NVTX range, if not the operation's."""
    if type(out) is Request:
        out.entry = Entry(op, arrays, _listed(out.out))
        return None, None
    first = arrays[0]
    if type(first) is ndarray:
        quick = QUICK and QUICK.get((op, len(arrays), out is None, first.shape, first.dtype))
        if results := (quick and quick(arrays, out)) or numpy_repeat.one(op, arrays, _listed(out)):
            return results
    entry = Entry(op, arrays, _listed(out))
    repeat = REPEATS.get(type(first))
    return (repeat and repeat(entry)) or _run([entry])[0]


@ranged(lambda entries: (f"{entries[0].op.name}_batch", entries))
def call_batch(entries: Sequence[Entry]) -> Groups:
    """The results of each entry in a non-empty batch."""
    return (type(entries[0].inputs[0]) is ndarray and numpy_repeat.many(entries)) or _run(entries)


def _run(given: Sequence[Entry]) -> Groups:
    library, entries, lent = checked(given)
    # New outputs come first, before anything is overwritten.
    new, into = [x for x in entries if not x.out], [x for x in entries if x.out]
    made = iter(library.run(new) if new else ())
    if into:
        library.run(into)
    for x, array in lent:
        from ._arrays import cupy, cupy_foreign

        cupy_foreign.order_streams(x, cupy.device(array), ours_first=True)
    return [entry.out or next(made) for entry in given]
