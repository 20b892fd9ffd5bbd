"""The entry point of every call.

It replays a recording if there is one, and otherwise hands the call to the adapter for its arrays'
library.
"""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from . import _replays
from ._common.arguments import read_out, with_article
from ._common.dynamo import hide_from_dynamo, is_dynamo_active
from ._common.types import Results
from ._libraries import Library, find_library, protocols
from ._moves.ops import Entry, Op
from ._run import profile
from ._run.checks import operand_error


@dataclass
class _Unrun:
    """Wraps `out` to tell `call` that it should only parse the arguments. See `entry_of`."""

    out: object


def call(read: Callable[..., Op], inputs: Sequence[Any], out: object, *options: Any) -> Any:
    """Run a public function, and return its result.

    `read(inputs, *options)` validates the options and returns the operation. A replayed call skips
    that, because the options are part of the recording's key.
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
    """Run a call that has no recording yet, and record it if it has now come often enough.

    `entries` were parsed from `inputs` and `out`, and `name` is what a profiler shows. Return what
    the public function returns, or a list of such results if `is_batch` is set.
    """
    if key is not None and _replays.is_due(key, options):
        recordings, is_recorded = _replays.RECORDINGS, False
        # If recording raises an error, the general path below raises it again.
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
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
    """Parse the arguments of a public function into an `Entry`, without running anything."""
    entry: Entry = function(*arguments, out=_Unrun(out), **options)
    return entry


def as_array(op: Op, first: Any) -> Any:
    """Return `first`, the first input of `op`, as an array. A list or a buffer is converted."""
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
    """Run entries whose operands differ in type, or include lists, buffers and the like."""
    library, entries = adopt_operands(given)
    results = profile.run_in_range(library.run, entries, name)
    if library.NAME == "CuPy":
        from ._libraries import device_protocols

        adopted = [
            x
            for before, after in zip(given, entries)
            for x, array in zip((*before.inputs, *before.out), (*after.inputs, *after.out))
            if x is not array
        ]
        device_protocols.hand_back(adopted, entries[0].inputs[0].data.device_id)
    return [entry.out or arrays for entry, arrays in zip(given, results)]


def adopt_operands(given: Sequence[Entry]) -> tuple[Library, list[Entry]]:
    """Convert every operand to an array, and check that all belong to the same library.

    Return that library's adapter and the converted entries.
    """
    libraries: list[Library] = []
    entries = []
    for entry in given:
        arrays, count = [*entry.inputs, *entry.out], len(entry.inputs)
        for index, x in enumerate(arrays):
            try:
                library = find_library(x)
                if library is None:
                    arrays[index] = protocols.adopt(x, written=index >= count)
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
