"""How long work on files shows: as a bar on a terminal, and as a range in a profiler."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from tqdm import tqdm

from .. import _nvtx

# It is told how many more bytes are done.
Advance = Callable[[int], object]


def unwatched(nbytes: int) -> None:
    """The `Advance` of work that no bar shows."""


@contextlib.contextmanager
def bar(total_bytes: int | None) -> Iterator[Advance]:
    """Show a progress bar, once the block has taken a second."""
    on_terminal = sys.stderr and sys.stderr.isatty()
    with tqdm(total=total_bytes, unit="B", unit_scale=True, disable=not on_terminal, delay=1) as x:
        yield x.update


@contextlib.contextmanager
def working(name: str, total_bytes: int | None) -> Iterator[Advance]:
    """Show a bar and a range for a block that reads so many bytes, and writes as many."""
    with bar(total_bytes) as advance, _nvtx.named_range(name, 2 * (total_bytes or 0)):
        yield advance
