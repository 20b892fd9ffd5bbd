"""The one cache: whatever is worked out for a call and kept for the next, within a bound in bytes.

When it is full, all of it is dropped. That leaves a look-up nothing to keep in order, and a call
that is in progress still holds what it needs.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

# With the compiled loops, which cannot be freed, this stays within the promised 64 MiB.
LIMIT_BYTES = 32 << 20

_clearers: list[Callable[[], None]] = []
_used_bytes = 0


def cached(size_of: Callable[[Any], int]) -> Callable[[F], F]:
    """Cache a function. `size_of` is a generous guess at the bytes of a result and its key."""

    def decorate(function: F) -> F:
        @functools.cache
        @functools.wraps(function)
        def compute(*arguments: Any) -> Any:
            result = function(*arguments)
            charge(size_of(result))
            return result

        _clearers.append(compute.cache_clear)
        return cast(F, compute)

    return decorate


def table() -> dict[Any, Any]:
    """A dict that is emptied with the cache. Whoever adds to it must call `charge`."""
    new: dict[Any, Any] = {}
    _clearers.append(new.clear)
    return new


def charge(nbytes: int) -> None:
    """Count memory that is about to be kept, or that a cached object has gained."""
    global _used_bytes
    if _used_bytes + nbytes > LIMIT_BYTES:
        clear()
    _used_bytes += nbytes


def clear() -> None:
    global _used_bytes
    _used_bytes = 0
    for clear_one in _clearers:
        clear_one()
