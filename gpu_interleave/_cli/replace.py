"""Outputs that appear together and complete, or not at all."""

import contextlib
import os
import secrets
import shutil
import stat
import warnings
from collections.abc import Callable, Sequence

from . import signals
from .file_array import errors_about


def targets(paths: Sequence[str], through_links: bool = True) -> list[str]:
    """The files that `paths` lead to; or a refusal of any that should not be written."""
    found: dict[str, None] = {}
    for path in paths:
        with errors_about(path):
            folder, name = os.path.split(path)
            target = (
                os.path.realpath(path)
                if through_links
                else os.path.join(os.path.realpath(folder), name)
            )
            if target in found:
                raise ValueError("is named twice as an output; give each output its own name")
            with contextlib.suppress(FileNotFoundError):
                os.stat(target)
                if not os.path.isfile(target):
                    raise ValueError("is not a regular file; name a file, or - for standard output")
                if not (os.access(target, os.W_OK) or os.path.islink(target)):
                    raise ValueError("is read-only; make it writable, or name another file")
            if os.path.basename(path) in ("", os.curdir, os.pardir):
                raise ValueError("names a directory; name a file to write")
            os.stat(os.path.dirname(path) or os.curdir)  # `realpath` passes over what is missing
            found[target] = None
    return list(found)


def replace(
    paths: Sequence[str], fill: Callable[[list[str]], None], through_links: bool = True
) -> None:
    """Give `fill` a new, empty file beside each path, and then put them all in place."""
    places = targets(paths, through_links)
    temporaries: list[str] = []
    try:
        for path, target in zip(paths, places):
            with errors_about(path):
                temporaries.append(_beside(target, "tmp"))
                _create(temporaries[-1], target, path)
        fill(temporaries)
        for path, target, temporary in zip(paths, places, temporaries):
            # An old file may be the only other copy, so its successor reaches the disk first.
            if os.path.exists(target):
                with errors_about(path), open(temporary, "r+b") as file:
                    os.fsync(file.fileno())
        with signals.put_off():
            _rename_all(paths, places, temporaries)
    finally:
        # Only one signal ever raises, so one of these two runs to its end.
        try:
            _remove(temporaries)
        finally:
            _remove(temporaries)


def _beside(target: str, suffix: str) -> str:
    return os.path.join(os.path.dirname(target), f".gpu-interleave-{secrets.token_hex(8)}.{suffix}")


def _create(temporary: str, target: str, name: str) -> None:
    """With the owner, group and permissions of the file that it replaces, as far as is allowed."""
    replacing = os.path.exists(target) and not os.path.islink(target)
    os.close(
        os.open(temporary, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600 if replacing else 0o666)
    )
    if not replacing:
        return
    old = os.stat(target)
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(temporary, owner, group)
    with contextlib.suppress(PermissionError):  # a file system may have no permissions
        shutil.copystat(target, temporary)  # which takes in access control lists
        os.utime(temporary)
    special = (old.st_mode >> 3 ^ old.st_mode) & stat.S_IRWXO
    if special and os.stat(temporary).st_gid != old.st_gid:
        warnings.warn(f"{name}: loses its group ({old.st_gid}), as you are not in it", stacklevel=1)


def _rename_all(paths: Sequence[str], places: Sequence[str], temporaries: Sequence[str]) -> None:
    """Old files step aside until the last rename has succeeded, and come back if one fails."""
    kept: dict[str, str] = {}
    new = []
    try:
        for path, target, temporary in zip(paths, places, temporaries):
            with errors_about(path):
                old = os.path.lexists(target)
                # A hard link in place of this could not be removed again from a sticky folder.
                if old and target != places[-1]:
                    os.replace(target, aside := _beside(target, "old"))
                    kept[target] = aside
                os.replace(temporary, target)
                if not old:
                    new.append(target)
    except OSError as error:
        _remove(new)
        stranded = []
        for target, aside in kept.items():
            try:
                os.replace(aside, target)
            except OSError:
                stranded.append(f"the old {target} is now {aside}")
        raise OSError(f"{error}; {', '.join(stranded) or 'no output was replaced'}") from None
    _remove([*kept.values()])


def _remove(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.remove(path)
