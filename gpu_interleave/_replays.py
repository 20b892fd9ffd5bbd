"""The cache of recordings, which makes a repeated call cheap.

A call's key holds everything that any check reads: the function, its options exactly as they were
given, and the signature of its arrays. So if a key has a recording, a call with that key is known
to pass every check, and no check has to be written twice. A key is recorded the second time that it
is seen.
"""

import marshal
from collections.abc import Hashable, Sequence
from typing import Any

from ._common import cache
from ._libraries import find_library, signer_for
from ._moves.ops import Entry
from ._run.recording import Recording

# A key can have several recordings if the library's signature leaves something out, as torch's
# does.
Recordings = dict[Hashable, list[Recording]]
_MOST_FOR_A_KEY = 16
# We first try to record a key when it has missed this many times. That fails while a small call
# still runs by its fallback, so we try again each time that the count doubles.
FIRST_TRY = 2

RECORDINGS: Recordings = cache.table()
# The number of misses of each key. Only the key's hash is kept, so a call that never repeats costs
# little memory.
_misses: dict[int, int] = cache.table()


def key_of(
    function: Hashable, options: Any, inputs: Sequence[Any], out: Sequence[Any]
) -> Hashable | None:
    """Return the key of a call, or None if such arrays or options cannot be replayed."""
    try:
        kind: type = type(inputs[0])
        signer = signer_for(kind)
        if signer is None:
            return None
        # Unlike a tuple of the options, their bytes distinguish 1 from True and 1.0, and stay the
        # same if the caller later changes a list.
        return function, marshal.dumps(options, 2), len(inputs), signer(inputs, out)
    except Exception:  # If the arguments are wrong, the general path will say so.
        return None


def replay(recordings: Recordings, key: Hashable, inputs: Sequence[Any], out: Sequence[Any]) -> Any:
    """Replay a call and return its result. Return None if no recording fits it."""
    try:
        found = recordings.get(key, ())
    except TypeError:  # An operand is not an array, and its shape cannot be hashed.
        return None
    for recording in found:
        if recording.accepts is None or recording.accepts(*inputs, *out):
            return recording.replay(inputs, out)
    return None


def is_due(key: Hashable, options: Any) -> bool:
    """Count a miss, and return whether to try to record the call now."""
    try:
        hashed = hash(key)
    except TypeError:
        return False
    _misses[hashed] = count = _misses.get(hashed, 0) + 1
    if count == 1:
        cache.charge(120)
    return count >= FIRST_TRY and count.bit_count() == 1 and _is_plain(options)


def _is_plain(option: Any) -> bool:
    """Whether `marshal` records an option exactly. It drops a NumPy integer's dtype, for one."""
    if type(option) in (tuple, list):
        return all(map(_is_plain, option))
    if type(option) is dict:
        return all(map(_is_plain, option.values()))
    return type(option) in (int, bool, str, type(None))


def record(
    recordings: Recordings,
    key: Any,
    entries: Sequence[Entry],
    operands: Sequence[Any],
    name: str,
    is_batch: bool = False,
    at_once: bool = False,
) -> bool:
    """Try to record `entries`, which were parsed from `operands`. Return whether that worked.

    Only calls that just move bytes between addresses can be recorded. This writes to no array, but
    it raises if the call is invalid.
    """
    read = [x for entry in entries for x in entry.inputs] + [x for y in entries for x in y.out]
    library = find_library(operands[0])
    if not library or any(find_library(x) is not library for x in (*operands, *read)):
        return False
    if len(read) != len(operands) or len({bool(entry.out) for entry in entries}) > 1:
        return False
    replayer = library.check(entries)
    if not replayer:
        return False
    # The entries may hold views of the operands, as `ascend`'s do, if they start at the same
    # address.
    address = replayer.memory.address
    if any(x is not y and address(x) != address(y) for x, y in zip(read, operands)):
        return False

    known = recordings.get(key, [])
    recording = next((x for x in known if x.accepts is None or x.accepts(*operands)), None)
    is_new = recording is None
    if is_new and len(known) == _MOST_FOR_A_KEY:
        return False
    recording = recording or Recording(replayer, entries, operands, name, is_batch)
    if not recording.add_variant(entries, at_once):
        return False
    if is_new:
        # The arrays of a long list are mostly alike, so equal parts of the stored key are shared.
        *head, signature = key
        distinct: dict[Hashable, Hashable] = {}
        key = *head, tuple([distinct.setdefault(x, x) for x in signature])
        key_bytes = len(head[1]) + 8 * len(signature) + 600 * len(distinct)
        cache.charge(key_bytes + recording.cached_bytes())
        recordings[key] = [recording, *known]
    _misses.pop(hash(key), None)
    return True
