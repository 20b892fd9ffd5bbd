"""The cache of recordings that stands in front of the route, so that a repeated call is cheap.

A call's key holds everything that any check reads: the function, its options as they were given,
and the signature of its arrays. So a call whose key has a recording has passed every check, and no
rule is written twice. A key is recorded when it has come back.
"""

import marshal
from collections.abc import Hashable, Sequence
from typing import Any

from . import _cache
from ._libraries.recognition import find_library, signer_for
from ._plan.ops import Entry
from ._run.recording import Recording

# A key has several recordings only where a signature leaves something out, as torch's does.
Recordings = dict[Hashable, list[Recording]]
_MOST_FOR_A_KEY = 16
# Recording is tried at this miss of a key. If that fails, as it does while a small call still runs
# by its formula, it is tried again whenever the count has doubled.
FIRST_TRY = 2

RECORDINGS: Recordings = _cache.table()
# By the hash of a key, which is all that a call that never comes back leaves here.
_misses: dict[int, int] = _cache.table()


def key_of(
    function: Hashable, options: Any, inputs: Sequence[Any], out: Sequence[Any]
) -> Hashable | None:
    """The key of a call; or None, if its arrays or its options are of a kind that has none."""
    try:
        kind: type = type(inputs[0])
        signer = signer_for(kind)
        if signer is None:
            return None
        # Unlike a tuple, these bytes tell 1 from True and 1.0, and do not change with a list.
        return function, marshal.dumps(options, 2), len(inputs), signer(inputs, out)
    except Exception:  # the route says what is wrong, if anything is
        return None


def replay(recordings: Recordings, key: Hashable, inputs: Sequence[Any], out: Sequence[Any]) -> Any:
    """Make a call by its recording, and return its result; or None, if it has to take the route."""
    try:
        found = recordings.get(key, ())
    except TypeError:  # an operand is no array, and has a shape that cannot be hashed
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
        _cache.charge(120)
    return count >= FIRST_TRY and count.bit_count() == 1 and _is_plain(options)


def _is_plain(option: Any) -> bool:
    """Whether its bytes in a key say all about it. `marshal` drops the dtype of a NumPy integer."""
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
    """Record entries, which were read from `operands`, if they only move bytes by address.

    Return whether they can now be replayed. This writes nothing, but may refuse the call.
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
    address = replayer.memory.address  # `ascend` reads views that start where its operands do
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
        # The arrays of a long list are mostly alike, so the key that is kept shares their parts.
        *head, signature = key
        distinct: dict[Hashable, Hashable] = {}
        key = *head, tuple([distinct.setdefault(x, x) for x in signature])
        key_bytes = len(head[1]) + 8 * len(signature) + 600 * len(distinct)
        _cache.charge(key_bytes + recording.cached_bytes())
        recordings[key] = [recording, *known]
    _misses.pop(hash(key), None)
    return True
