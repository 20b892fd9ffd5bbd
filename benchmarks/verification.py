"""Wrong results and failures. Each is recorded, so that it does not cost the rest of a run."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

# The contenders of this run that gave a wrong result.
WRONG: list[str] = []
# The cases and the choices of tuning that raised, each with its cause.
FAILED: dict[str, str] = {}


@contextlib.contextmanager
def recording_failure(name: str) -> Iterator[None]:
    """Record an exception from the block, and go on after it."""
    try:
        yield
    except Exception as error:
        FAILED[name] = f"{type(error).__name__}: {error}"[:2000]
        print(f"FAILED: {name}: {FAILED[name]}", flush=True)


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
