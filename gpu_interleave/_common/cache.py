"""The cache of everything that is worked out for one call and reused by the next.

All caches share one limit in bytes. When that is reached, they are all emptied. So a look-up has no
order of use to maintain, and a call in progress is safe, because it holds its own references.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

# Together with the compiled loops, which cannot be freed, this stays within the documented 64 MiB.
LIMIT_BYTES = 32 << 20

_clearers: list[Callable[[], None]] = []
_used_bytes = 0


def cached(size_of: Callable[[Any], int]) -> Callable[[F], F]:
    """Like `functools.cache`. `size_of(result)` estimates an entry's bytes, generously."""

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
    """Count `nbytes` towards the limit. If they would pass it, empty the cache first."""
    global _used_bytes
    if _used_bytes + nbytes > LIMIT_BYTES:
        clear()
    _used_bytes += nbytes


def clear() -> None:
    global _used_bytes
    _used_bytes = 0
    for clear_one in _clearers:
        clear_one()


# --- When preparation pays off --------------------------------------------------------------------
#
# Scheduling a shape, loading LLVM and compiling a loop each cost time once, and save time on later
# calls that may never come. So each is put off until the slower, unprepared path has used up as
# much time as the preparation would cost. This is the classic rule for renting or buying, and it
# never takes more than twice as long as the best choice in hindsight.


class Budget:
    """A running total of the time that calls have spent on a slower path.

    The times are estimates, not clock readings, so a program takes the same paths on every run.
    """

    seconds = 0.0

    def affords(self, cost: float, this_call: float) -> bool:
        """Add `this_call` seconds to the total, and return whether it has reached `cost`."""
        self.seconds += this_call
        return self.seconds >= cost
