"""Errors that name the file which they are about, and those that are no failure."""

import contextlib
import errno
from collections.abc import Iterator

# What file systems say of an operation that they lack, such as chmod on a bucket or a FAT disk.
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
