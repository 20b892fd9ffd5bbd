"""The open files of one job."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import IO, Any

from .arrays import BYTE, FileArray, Opener, already_open
from .errors import errors_about, unless_unsupported

# With more files than this, each is opened for every use, so no limit on open files is reached.
_MOST_HELD = 32


class Handles(contextlib.ExitStack):
    """Opens about `count` files, and closes them at its end."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._holds_files = count <= _MOST_HELD
        self._spooled: dict[str, IO[bytes]] = {}

    def opener(self, path: str, mode: str) -> Opener:
        if self._holds_files:
            return already_open(self.enter_context(open(path, mode, buffering=0)))
        first = os.stat(path)

        @contextlib.contextmanager
        def reopened() -> Iterator[Any]:
            with open(path, mode, buffering=0) as file:
                if not os.path.samestat(first, os.fstat(file.fileno())):
                    raise ValueError("was replaced during the run; run again")
                yield file

        return reopened

    def add_spooled(self, name: str, file: IO[bytes]) -> None:
        """Read the stream of this name from `file`, from now on."""
        file.flush()
        self._spooled[name] = file

    def path_of(self, name: str) -> str:
        """The path by which another library can open an input."""
        return f"/dev/fd/{self._spooled[name].fileno()}" if name in self._spooled else name

    def read_bytes(self, path: str) -> FileArray:
        """Open all of a file as bytes, whatever its name or its header says."""
        if file := self._spooled.get(path):
            return FileArray.dense(path, already_open(file), BYTE, (file.seek(0, os.SEEK_END),))
        with errors_about(path):
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise ValueError("is not a regular file; name one")
            return FileArray.dense(path, self.opener(path, "rb"), BYTE, (status.st_size,))

    def write_bytes(self, name: str, path: str, size: int) -> FileArray:
        """Open the empty file at `path`, which will be known by `name`, as so many zeros."""
        with errors_about(name):
            opened = self.opener(path, "r+b")
            with opened() as file:
                extend(file, 0, size)
        return FileArray.dense(name, opened, BYTE, (size,))


def extend(file: IO[bytes], old_size: int, size: int) -> None:
    """Add zeros, and take their room now, so that a full disk shows before the work is done."""
    file.truncate(size)
    if size > old_size and hasattr(os, "posix_fallocate"):
        with unless_unsupported():
            os.posix_fallocate(file.fileno(), old_size, size - old_size)
