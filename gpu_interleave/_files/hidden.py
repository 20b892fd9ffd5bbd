"""The hidden folders in which outputs are written before they are renamed into place.

A run has one beside its outputs, and holds a lock on it for as long as it lives:

    .gpu-interleave-0123456789abcdef.tmp/
        lock
        new/model.safetensors       which will become ../model.safetensors

So a later run can tell what to do about a hidden folder that has its output's name in it. If the
lock is held, another run is writing that output. If it is not, that run was killed.
"""

import contextlib
import os
import secrets
import sys
from collections.abc import Collection, Iterator, Sequence

from .. import _signals

if sys.platform != "win32":
    import fcntl

_PREFIX = ".gpu-interleave-"
_NEW, _OLD = ".tmp", ".old"
_LOCK, _OUTPUTS = "lock", "new"


def is_leftover(name: str) -> bool:
    """Whether a file or a folder of this name belongs to a run of ours, live or killed."""
    return name.startswith(_PREFIX) and name.endswith((_NEW, _OLD))


def is_old_output(name: str) -> bool:
    """Whether it is a leftover of a run that was killed between two renames."""
    return name.startswith(_PREFIX) and name.endswith(_OLD)


def name_beside(path: str, for_old_output: bool = False) -> str:
    """A new hidden path in the same folder as `path`."""
    suffix = _OLD if for_old_output else _NEW
    return os.path.join(os.path.dirname(path), _PREFIX + secrets.token_hex(8) + suffix)


@contextlib.contextmanager
def folder_in(parent: str) -> Iterator[str]:
    """Give the block a folder for new outputs, which only we can enter, and then remove it."""
    hidden = name_beside(os.path.join(parent, ""))
    # The lock is closed first, so that the removal has a descriptor even at the limit on those.
    with removing([hidden]), contextlib.ExitStack() as stack:
        os.mkdir(hidden, 0o700)
        _lock(stack.enter_context(open(os.path.join(hidden, _LOCK), "xb", buffering=0)).fileno())
        os.mkdir(outputs := os.path.join(hidden, _OUTPUTS))
        yield outputs


def clear_rivals(parent: str, names: Collection[str] | None, own: str) -> set[str]:
    """Remove what killed runs left in `parent` for outputs of these names, or of any for None.

    Return those of the names that a live run is writing. `own` is what `folder_in` gave this run.
    Each run makes its outputs before it calls this, so of two rivals, at least one sees the other.
    """
    taken: set[str] = set()
    for hidden in filter(is_leftover, _list(parent)):
        outputs = os.path.join(parent, hidden, _OUTPUTS)
        shared = {name for name in _list(outputs) if names is None or name in names}
        if outputs == own or not shared:
            continue
        try:
            # Another user could swap a folder of theirs for a link while we are removing it.
            if os.lstat(os.path.dirname(outputs)).st_uid != os.stat(own).st_uid:
                continue
            with open(os.path.join(parent, hidden, _LOCK), "ab", buffering=0) as lock:
                is_free = _lock(lock.fileno())
        except OSError:
            continue
        if is_free:
            remove([os.path.join(parent, hidden)])
        elif is_free is not None:
            taken |= shared
    return taken


def _lock(descriptor: int) -> bool | None:
    """Try to lock a file until it is closed. Return None if its file system has no locks."""
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def _list(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:  # it may be another user's, or gone by now
        return []


@contextlib.contextmanager
def removing(paths: Sequence[str]) -> Iterator[None]:
    """Remove whatever is at these paths after the block, however it ends."""
    process = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == process:  # a forked child leaves them to its parent
            try:
                with _signals.deferred():
                    remove(paths)
            finally:  # in case a signal came just before they were deferred
                remove(paths)


def remove(paths: Sequence[str]) -> None:
    """Remove files and folders. Unlike `shutil.rmtree`, this needs only one descriptor."""
    for path in paths:
        with contextlib.suppress(OSError):
            if os.path.isdir(path) and not os.path.islink(path):
                remove([os.path.join(path, name) for name in os.listdir(path)])
                os.rmdir(path)
            else:
                os.remove(path)
