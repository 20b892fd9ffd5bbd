"""Outputs that appear together and complete, or not at all.

They are written under hidden names, and renamed at the end. An exception on any thread leaves all
or none. On the main thread, signals also wait for the renames.
"""

import contextlib
import os
import re
import secrets
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import _signals
from .errors import errors_about
from .rights import copy_rights

_PREFIX = ".gpu-interleave-"
_NEW, _OLD = ".tmp", ".old"


class _Rename(NamedTuple):
    name: str  # for messages
    temporary: str
    place: str


def is_leftover(name: str) -> bool:
    """Whether a killed run of ours left a file or a folder of this name."""
    return name.startswith(_PREFIX) and name.endswith((_NEW, _OLD))


def is_old_output(name: str) -> bool:
    """Whether it is a leftover of a run that was killed between two renames."""
    return name.startswith(_PREFIX) and name.endswith(_OLD)


def targets(paths: Sequence[str], through_links: bool = True) -> list[str]:
    """Return the files that `paths` lead to. Refuse any that should not be written."""
    found: dict[str, None] = {}
    for path in paths:
        with errors_about(path):
            folder, name = os.path.split(path)
            beside_link = os.path.join(os.path.realpath(folder), name)
            target = os.path.realpath(path) if through_links else beside_link
            if target in found:
                raise ValueError("is named twice as an output; give each output its own name")
            _refuse_the_hubs_cache(target)
            with contextlib.suppress(FileNotFoundError):
                os.stat(target)
                if not os.path.isfile(target):
                    raise ValueError("is not a regular file; name a file, or - for standard output")
                if not (os.access(target, os.W_OK) or os.path.islink(target)):
                    raise ValueError("is read-only; make it writable, or name another file")
            if name in ("", os.curdir, os.pardir):
                raise ValueError("names a directory; name a file to write")
            os.stat(folder or os.curdir)  # `realpath` passes over what is missing
            found[target] = None
    return list(found)


def check_new_folder(folder: str) -> None:
    """Refuse a target folder that already holds files."""
    with errors_about(folder):
        _refuse_the_hubs_cache(os.path.join(os.path.realpath(folder), "a file"))
        if os.path.lexists(folder) and not os.path.isdir(folder):
            raise ValueError("is not a folder; name a new or an empty one")
        if os.path.isdir(folder) and not all(map(is_leftover, os.listdir(folder))):
            raise ValueError("already holds files; name a new or an empty folder")


def _refuse_the_hubs_cache(path: str) -> None:
    for folder in Path(path).parents:
        in_repository = re.match(r"(model|dataset|space)s--", folder.parent.name)
        has_blobs = folder.name == "snapshots" and (folder.parent / "blobs").is_dir()
        if has_blobs or (in_repository and folder.name in ("snapshots", "blobs")):
            raise ValueError(
                "lies in the Hugging Face Hub's cache, which would serve what is written there as "
                "the original from then on; write to a folder outside it"
            )


@contextlib.contextmanager
def replacing(
    paths: Sequence[str],
    when_done: Callable[[], object] = lambda: None,
    through_links: bool = True,
    new_mode: int = 0o666,
) -> Iterator[list[str]]:
    """Give the block an empty file beside each path, and then put them all in place.

    `when_done` is called after the last rename, before any signal that came meanwhile is heard.
    """
    places = targets(paths, through_links)
    renames = [_Rename(x, hidden_beside(at), at) for x, at in zip(paths, places)]
    with removing([x.temporary for x in renames]):
        for name, temporary, place in renames:
            with errors_about(name):
                create(temporary, 0o600 if os.path.exists(place) else new_mode)
        yield [x.temporary for x in renames]
        for rename in renames:
            if os.path.exists(rename.place):
                _prepare_successor(rename)
        _rename_all(renames, when_done)


@contextlib.contextmanager
def new_folder(
    path: str, model: str | None, when_done: Callable[[], object] = lambda: None
) -> Iterator[str]:
    """Give the block a hidden folder that only we can enter, whose files then appear at `path`.

    A folder that is made for them gets the rights of `model`, if there is one.
    """
    check_new_folder(path)
    place = Path(path).resolve()
    missing = [x for x in place.parents if not x.exists()]  # from the innermost
    # An empty folder may be a mount point or someone's working directory, so it stays.
    exists = place.exists()
    hidden = _hidden(str(place if exists else place.parent), _NEW)
    staging = os.path.join(hidden, "new")
    try:
        with removing([hidden]):
            with errors_about(path):
                os.makedirs(hidden, 0o700)
                os.mkdir(staging)
            yield staging
            if exists:
                check_new_folder(path)
                renames = [
                    _Rename(path, str(x), str(place / x.name)) for x in Path(staging).iterdir()
                ]
            else:
                renames = [_Rename(path, staging, str(place))]
                if model:
                    copy_folder_rights(model, staging)
            _rename_all(renames, when_done)
    except BaseException:
        for folder in missing:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def copy_folder_rights(model: str, folder: str) -> None:
    """Copy a folder's rights, but keep those that we need to fill it and to move it."""
    copy_rights(model, folder)
    with contextlib.suppress(PermissionError):
        os.chmod(folder, os.stat(folder).st_mode | 0o700)


def create(path: str, mode: int = 0o600) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode))


def hidden_beside(path: str) -> str:
    """A new name, in the same folder, that `is_leftover` knows."""
    return _hidden(os.path.dirname(path), _NEW)


def _hidden(folder: str, suffix: str) -> str:
    return os.path.join(folder, _PREFIX + secrets.token_hex(8) + suffix)


def _prepare_successor(rename: _Rename) -> None:
    with errors_about(rename.name):
        # The old file may be the only other copy, so its successor reaches the disk first.
        with open(rename.temporary, "r+b") as file:
            os.fsync(file.fileno())
        if not copy_rights(rename.place, rename.temporary):
            warnings.warn(
                f"{rename.name}: loses its group ({os.stat(rename.place).st_gid}) and that "
                "group's rights, as you are not in it",
                stacklevel=1,
            )


def _rename_all(renames: Sequence[_Rename], when_done: Callable[[], object]) -> None:
    """Old files step aside until the last rename has succeeded, and come back if one fails."""
    aside: dict[str, str] = {}
    new = []
    with _signals.deferred(also_unhandled=True):
        try:
            for name, temporary, place in renames:
                with errors_about(name):
                    is_new = not os.path.lexists(place)
                    # A hard link in place of this could not be removed again from a sticky folder.
                    if not is_new and place != renames[-1].place:
                        os.replace(place, old := _hidden(os.path.dirname(place), _OLD))
                        aside[place] = old
                    os.replace(temporary, place)
                    new += [place] if is_new else []
        except BaseException as error:
            _remove(new)
            outcome = ", ".join(_put_back(aside)) or "no output was replaced"
            if isinstance(error, OSError):
                raise OSError(f"{error}; {outcome}") from None
            raise
        when_done()
        _remove([*aside.values()])


def _put_back(aside: dict[str, str]) -> Iterator[str]:
    """Return old files to their places. Yield a remark on each that cannot go back."""
    for place, old in aside.items():
        try:
            os.replace(old, place)
        except OSError:
            yield f"the old {place} is now {old}"


@contextlib.contextmanager
def removing(paths: Sequence[str]) -> Iterator[None]:
    """Remove whatever is at these paths after the block, however it ends."""
    try:
        yield
    finally:
        try:
            with _signals.deferred():
                _remove(paths)
        finally:  # in case a signal came just before they were put off
            _remove(paths)


def _remove(paths: Sequence[str]) -> None:
    for path in paths:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            with contextlib.suppress(OSError):
                os.remove(path)
