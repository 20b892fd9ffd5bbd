"""From a public function to its library's adapter."""

from collections.abc import Sequence
from typing import Any

from ._arrays import REPEATS
from ._checks import checked
from ._cpu import small
from ._plan.ops import Entry, Op
from ._profile import ranged
from ._types import Groups


class Request:
    """Passed as `out`, it makes a public function leave its entry here, and not run it."""

    entry: Entry

    def __init__(self, out: object = None) -> None:
        self.out = out


def _entry(op: Op, arrays: Sequence[object], out: object) -> Entry:
    if out is None:
        return Entry(op, arrays)
    if not isinstance(out, (list, tuple)):
        return Entry(op, arrays, [out])
    if not out:
        raise ValueError("out holds 0 array(s); pass one array for each result")
    return Entry(op, arrays, out)


def _described(
    op: Op, arrays: Sequence[object], out: object = None, name: str = ""
) -> tuple[str, list[Entry]] | None:
    return None if type(out) is Request else (name or op.name, [_entry(op, arrays, out)])


@ranged(_described)
def call(op: Op, arrays: Sequence[object], out: object = None, name: str = "") -> Sequence[Any]:
    """The results of one entry. `name` is that of its NVTX range, if not the operation's."""
    if out is None and (results := small.run(op, arrays)):
        return results
    if type(out) is Request:
        out.entry = _entry(op, arrays, out.out)
        return None, None
    entry = _entry(op, arrays, out)
    repeat = REPEATS.get(type(arrays[0]))
    return (repeat and repeat(entry)) or _run([entry])[0]


@ranged(lambda entries: (f"{entries[0].op.name}_batch", entries))
def call_batch(entries: Sequence[Entry]) -> Groups:
    """The results of each entry in a non-empty batch."""
    results = []
    for op, arrays, out in entries:
        if out or not (made := small.run(op, arrays)):
            return _run(entries)
        results.append(made)
    return results


def _run(given: Sequence[Entry]) -> Groups:
    library, entries, lent = checked(given)
    # New outputs come first, before anything is overwritten.
    new, into = [x for x in entries if not x.out], [x for x in entries if x.out]
    made = iter(library.run(new) if new else ())
    if into:
        library.run(into)
    for x, array in lent:
        from ._arrays import cupy_foreign

        cupy_foreign.order(x, array, ours_first=True)
    return [entry.out or next(made) for entry in given]
