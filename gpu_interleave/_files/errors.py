"""Errors that name the file which they are about."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def errors_about(path: str) -> Iterator[None]:
    """Put the file's name in front of any error from the block."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        named = type(error)(_name_once(path, error.strerror or str(error)))
        named.errno = error.errno
        raise named from None
    except ValueError as error:
        raise ValueError(_name_once(path, str(error))) from None


def _name_once(path: str, message: str) -> str:
    return f"{path}: {message.removeprefix(f'{path}: ')}"
