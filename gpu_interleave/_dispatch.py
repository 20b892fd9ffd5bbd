"""From a public function to its recording, or else to the adapter of its arrays' library."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from . import _replays
from ._arguments import read_out, with_article
from ._dynamo import hide_from_dynamo, is_dynamo_active
from ._libraries.protocols import host
from ._libraries.recognition import Library, find_library
from ._plan.ops import Entry, Op
from ._run import profile
from ._run.checks import operand_error
from ._types import Results


@dataclass
class _Unrun:
    """The `out` of a call that is only to be read."""

    out: object


def call(read: Callable[..., Op], inputs: Sequence[Any], out: object, *options: Any) -> Any:
    """A public function's result. `read(inputs, *options)` checks its options, and gives its `Op`.

    A call that is replayed never reads them, since their bytes are part of its key.
    """
    if type(out) is _Unrun:
        return Entry(read(inputs, *options), inputs, read_out(out.out))
    key, outs = None, () if out is None else read_out(out)
    if not is_dynamo_active():
        key = _replays.key_of(read, options, inputs, outs)
        if (result := _replays.replay(_replays.RECORDINGS, key, inputs, outs)) is not None:
            return result
    entry = Entry(read(inputs, *options), inputs, outs)
    return run_unreplayed(key, options, [entry], inputs, outs, entry.op.name)


def run_unreplayed(
    key: Hashable | None,
    options: Any,
    entries: Sequence[Entry],
    inputs: Sequence[Any],
    out: Sequence[Any],
    name: str,
    is_batch: bool = False,
) -> Any:
    """Run a call that no recording took, and record it first if it keeps coming back.

    `entries` were read from `inputs` and `out`. `name` is what a profiler shows. The result is the
    function's; or for a batch, a list of those.
    """
    if key is not None and _replays.is_due(key, options):
        recordings, is_recorded = _replays.RECORDINGS, False
        with contextlib.suppress(TypeError, ValueError, RuntimeError):  # the route raises it again
            is_recorded = _replays.record(recordings, key, entries, (*inputs, *out), name, is_batch)
        if is_recorded and (result := _replays.replay(recordings, key, inputs, out)) is not None:
            return result
    results = _run(entries, name) if key is None else _run_eagerly(entries, name)
    if is_batch:
        return [entry.op.as_returned(own) for entry, own in zip(entries, results)]
    return entries[0].op.as_returned(results[0])


def entry_of(
    function: Callable[..., Any], arguments: Sequence[Any], out: object, options: dict[str, Any]
) -> Entry:
    """Have a public function read its arguments, and run nothing. Each ends in `call`."""
    entry: Entry = function(*arguments, out=_Unrun(out), **options)
    return entry


def as_array(op: Op, first: Any) -> Any:
    """An operation's first input, as a library's array."""
    if not hasattr(first, "dtype") or not (is_dynamo_active() or find_library(first)):
        return hide_from_dynamo(adopt_operands)([Entry(op, [first])])[1][0].inputs[0]
    return first


def _run(entries: Sequence[Entry], name: str) -> Results:
    if not is_dynamo_active():
        return _run_eagerly(entries, name)
    from ._libraries.torch import adapter

    if adapter.are_all_tensors(entries):
        return adapter.run_traced(entries)
    return hide_from_dynamo(_run_eagerly)(entries, name)


def _run_eagerly(entries: Sequence[Entry], name: str) -> Results:
    first = entries[0].inputs[0]
    kind, library = type(first), find_library(first)
    for entry in entries:
        for x in (*entry.inputs, *entry.out):
            if type(x) is not kind:
                library = None
    if library is None:
        return _run_mixed(entries, name)
    return profile.run_in_range(library.run, entries, name)


def _run_mixed(given: Sequence[Entry], name: str) -> Results:
    """Run entries whose operands have several types, or a type that is no library's array."""
    library, entries = adopt_operands(given)
    results = profile.run_in_range(library.run, entries, name)
    if library.NAME == "CuPy":
        from ._libraries.protocols import device

        adopted = [
            x
            for before, after in zip(given, entries)
            for x, array in zip((*before.inputs, *before.out), (*after.inputs, *after.out))
            if x is not array
        ]
        device.hand_back(adopted, entries[0].inputs[0].data.device_id)
    return [entry.out or arrays for entry, arrays in zip(given, results)]


def adopt_operands(given: Sequence[Entry]) -> tuple[Library, list[Entry]]:
    """The one library of all operands, and the entries with its arrays; or a refusal."""
    libraries: list[Library] = []
    entries = []
    for entry in given:
        arrays, count = [*entry.inputs, *entry.out], len(entry.inputs)
        for index, x in enumerate(arrays):
            try:
                library = find_library(x)
                if library is None:
                    arrays[index] = host.adopt(x, written=index >= count)
                    library = find_library(arrays[index])
                    assert library is not None
                libraries.append(library)
                if library is not libraries[0]:
                    raise TypeError(
                        f"is {with_article(library.NAME)} array, but the first is "
                        f"{with_article(libraries[0].NAME)} array; convert all to one library"
                    )
            except (TypeError, ValueError) as error:
                raise operand_error(entry, index, error) from None
        entries.append(Entry(entry.op, arrays[:count], arrays[count:], entry.number))
    return libraries[0], entries
