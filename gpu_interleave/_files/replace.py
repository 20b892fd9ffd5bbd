"""Outputs that appear together and complete, or not at all.

They are written in a hidden folder, and renamed at the end. An exception on any thread leaves all
or none. On the main thread, signals also wait for the renames.
"""

import contextlib
import errno
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import _signals
from . import hidden
from .errors import UNSUPPORTED, errors_about, unless_unsupported
from .rights import copy_rights

# What a file system that cannot rename folders may say. Older versions of gcsfuse say EMFILE.
_NO_RENAMING = {*UNSUPPORTED, errno.EXDEV, errno.EMFILE}
# For each input's path, the device, inode and time of change of its file.
Versions = Mapping[str, tuple[int, int, int] | None]


class _Rename(NamedTuple):
    name: str  # for messages
    temporary: str
    place: str


def versions_of(paths: Iterable[str]) -> Versions:
    """Note which files these are, before they are read, so that `replacing` can see a change."""
    return {path: _version(path) for path in paths}


def _version(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns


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
        if os.path.isdir(folder) and not all(map(hidden.is_leftover, os.listdir(folder))):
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
    inputs: Versions | None = None,
    model_mode: int | None = None,
) -> Iterator[list[str]]:
    """Give the block an empty file for each path, and then put them all in place.

    `when_done` is called after the last rename, before any signal that came meanwhile is heard.
    An output that is one of `inputs` is refused if another program has changed it since.

    With `model_mode`, the files are a model's, and new ones get that mode. They are always synced,
    and a link is itself replaced, since it may lead to a file that other models share.
    """
    is_model = model_mode is not None
    by_folder: dict[str, dict[str, str]] = defaultdict(dict)
    places = targets(paths, through_links=not is_model)
    for path, place in zip(paths, places):
        by_folder[os.path.dirname(place)][os.path.basename(place)] = path
    with contextlib.ExitStack() as stack:
        temporaries = {}
        for folder, shown in by_folder.items():
            with errors_about(next(iter(shown.values()))):
                outputs = stack.enter_context(hidden.folder_in(folder))
            for name, path in shown.items():
                temporaries[path] = os.path.join(outputs, name)
                with errors_about(path):
                    create(temporaries[path], model_mode or 0o666)
            for name in hidden.clear_rivals(folder, shown, outputs):
                raise _being_written(shown[name])
        renames = [_Rename(path, temporaries[path], place) for path, place in zip(paths, places)]
        yield [x.temporary for x in renames]

        # An old file may be the only other copy, so its successor must reach the disk first.
        synced = [x for x in renames if is_model or os.path.exists(x.place)]
        for rename in synced:
            with errors_about(rename.name):
                _sync(rename.temporary)
                if os.path.exists(rename.place):
                    _inherit_rights(rename)
        _refuse_changed_inputs(inputs or {}, renames)
        _rename_all(renames, when_done, {os.path.dirname(x.place) for x in synced})


def _being_written(path: str) -> ValueError:
    return ValueError(f"{path}: is being written by another run; wait for that to end")


def _refuse_changed_inputs(inputs: Versions, renames: Sequence[_Rename]) -> None:
    """Refuse to replace an input that has changed since it was read: that change would be lost."""
    outputs = {_version(x.place) for x in renames} - {None}
    for path, version in inputs.items() if outputs else ():
        if (now := _version(path)) != version and now in outputs:
            raise ValueError(f"{path}: was changed by another program during the run; run again")


@contextlib.contextmanager
def new_folder(
    path: str, model: str | None, when_done: Callable[[], object] = lambda: None
) -> Iterator[str]:
    """Give the block a hidden folder, whose files are then synced, and appear at `path`.

    A folder that is made for them gets the rights of `model`, if there is one.
    """
    check_new_folder(path)
    place = Path(path).resolve()
    missing = [x for x in place.parents if not x.exists()]  # from the innermost
    # An empty folder may be a mount point or someone's working directory, so it stays.
    exists = place.exists()
    with _removing_on_failure(missing), contextlib.ExitStack() as stack:
        with errors_about(path):
            place.parent.mkdir(parents=True, exist_ok=True)
            outputs = stack.enter_context(hidden.folder_in(str(place if exists else place.parent)))
            os.mkdir(staging := os.path.join(outputs, place.name))
        beside = hidden.clear_rivals(str(place.parent), [place.name], outputs)
        if beside or hidden.clear_rivals(str(place), None, outputs):
            raise _being_written(path)
        yield staging

        with errors_about(path):
            if model and not exists:
                copy_folder_rights(model, staging)
            for written in [*Path(staging).rglob("*"), staging]:
                _sync(str(written))
        parents = [str(x.parent) for x in (place, *missing)]
        if exists:
            check_new_folder(path)
        else:
            try:
                _rename_all([_Rename(path, staging, str(place))], when_done, parents)
                return
            except OSError as error:
                if error.errno not in _NO_RENAMING or place.exists():
                    raise
        _move_files(path, Path(staging), place, when_done, parents)


def _move_files(
    name: str, staging: Path, place: Path, when_done: Callable[[], object], parents: Sequence[str]
) -> None:
    """Rename each file in `staging` to its path in `place`, where no folder is renamed."""
    moves = {x: place / x.relative_to(staging) for x in [staging, *sorted(staging.rglob("*"))]}
    folders = {old: new for old, new in moves.items() if old.is_dir() and not new.exists()}
    with _removing_on_failure([*reversed(folders.values())]):
        with errors_about(name):
            for old, new in folders.items():
                new.mkdir(0o700)
                copy_folder_rights(str(old), str(new))
        renames = [_Rename(name, str(x), str(new)) for x, new in moves.items() if x.is_file()]
        _rename_all(renames, when_done, [*map(str, folders.values()), str(place), *parents])


@contextlib.contextmanager
def _removing_on_failure(folders: Sequence[Path]) -> Iterator[None]:
    """If the block fails, remove those of the folders that are empty."""
    try:
        yield
    except BaseException:
        for folder in folders:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def copy_folder_rights(model: str, folder: str) -> None:
    """Copy a folder's rights, but keep those that we need to fill it and to move it."""
    copy_rights(model, folder, at_least=0o700)


def create(path: str, mode: int = 0o600) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode))


def _sync(path: str) -> None:
    """Wait until a file's data, or a folder's names, have reached the disk."""
    with unless_unsupported():  # Windows syncs only what is open for writing, and no folder
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _inherit_rights(rename: _Rename) -> None:
    # What a link leads to may be read-only only because it is shared.
    at_least = 0o600 if os.path.islink(rename.place) else 0
    if not copy_rights(rename.place, rename.temporary, at_least):
        warnings.warn(
            f"{rename.name}: loses its group ({os.stat(rename.place).st_gid}) and that "
            "group's rights, as you are not in it",
            stacklevel=1,
        )


def _rename_all(
    renames: Sequence[_Rename], when_done: Callable[[], object], folders_to_sync: Iterable[str]
) -> None:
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
                        os.replace(place, old := hidden.name_beside(place, for_old_output=True))
                        aside[place] = old
                    os.replace(temporary, place)
                    new += [place] if is_new else []
        except BaseException as error:
            hidden.remove(new)
            outcome = ", ".join(_put_back(aside)) or "no output was replaced"
            if isinstance(error, OSError):
                failure = OSError(f"{error}; {outcome}")
                failure.errno = error.errno
                raise failure from None
            raise
        when_done()
        hidden.remove([*aside.values()])
        for folder in folders_to_sync:
            with errors_about(folder):
                _sync(folder)


def _put_back(aside: dict[str, str]) -> Iterator[str]:
    """Return old files to their places. Yield a remark on each that cannot go back."""
    for place, old in aside.items():
        try:
            os.replace(old, place)
        except OSError:
            yield f"the old {place} is now {old}"
