"""Wrong results. Each is recorded, so that one does not cost the rest of a run its figures."""

from collections.abc import Sequence
from typing import Any

# The contenders of this run that gave one.
WRONG: list[str] = []


def verify(xp: Any, name: str, results: Sequence[Any], expected: Sequence[Any]) -> None:
    if len(results) != len(expected) or not all(map(_same, [xp] * len(results), results, expected)):
        record_wrong(name)


def record_wrong(name: str) -> None:
    WRONG.append(name)
    print(f"WRONG RESULT: {name}", flush=True)


def _same(xp: Any, result: Any, wanted: Any) -> bool:
    got = result if type(result) is type(wanted) else xp.from_dlpack(result)
    if got.shape != wanted.shape:
        return False
    return bool(xp.array_equal(*[xp.ascontiguousarray(x).view("u1") for x in (got, wanted)]))
