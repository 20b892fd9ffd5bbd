"""How work on files shows itself: errors that name their file, and progress bars."""

import contextlib
import errno
import sys
from collections.abc import Callable, Iterator

from tqdm import tqdm

from .._common import nvtx

# The errors that file systems give for an operation that they lack, such as chmod on a bucket or a
# FAT disk.
UNSUPPORTED = {
    errno.EPERM,
    errno.EACCES,
    errno.EINVAL,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
}


@contextlib.contextmanager
def errors_about(path: str) -> Iterator[None]:
    """Put the file's name in front of any error from the block."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror or str(error)
        if error.errno == errno.EMFILE and error.strerror:
            cause += (
                "; raise the limit with ulimit -n, or hold fewer of a model's arrays at once, "
                "since each shard that they lie in stays open"
            )
        named = type(error)(_name_once(path, cause))
        named.errno = error.errno
        raise named from None
    except ValueError as error:
        raise ValueError(_name_once(path, str(error))) from None


@contextlib.contextmanager
def unless_unsupported() -> Iterator[None]:
    """Skip the rest of the block if the file system lacks one of its operations."""
    try:
        yield
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on. Names in files may hold any."""
    if text.isprintable():
        return text
    return "".join([x if x.isprintable() else ascii(x)[1:-1] for x in text])


def _name_once(path: str, message: str) -> str:
    return f"{path}: {message.removeprefix(f'{path}: ')}"


# --- Progress -------------------------------------------------------------------------------------

# A function that is called with the number of bytes that have just been finished.
Advance = Callable[[int], object]


def unwatched(nbytes: int) -> None:
    """The `Advance` of work that no bar shows."""


@contextlib.contextmanager
def progress_bar(total_bytes: int | None) -> Iterator[Advance]:
    """Show a progress bar, once the block has taken a second."""
    on_terminal = sys.stderr and sys.stderr.isatty()
    with tqdm(total=total_bytes, unit="B", unit_scale=True, disable=not on_terminal, delay=1) as x:
        yield x.update


@contextlib.contextmanager
def showing_progress(name: str, total_bytes: int | None) -> Iterator[Advance]:
    """Show a progress bar and an NVTX range for a block that reads and writes `total_bytes`."""
    with progress_bar(total_bytes) as advance, nvtx.named_range(name, 2 * (total_bytes or 0)):
        yield advance
