"""Replacing files atomically: all outputs appear complete, or none does.

The outputs are written in a hidden folder, and renamed into place at the end. If a rename fails or
an exception is raised, the old files are put back. On the main thread, signals wait until the
renames are done.
"""

import contextlib
import errno
import os
import re
import secrets
import shutil
import stat
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._common import signals
from .reporting import UNSUPPORTED, errors_about, unless_unsupported

if sys.platform != "win32":
    import fcntl

# The errors of a file system that cannot rename folders. Older versions of gcsfuse give EMFILE.
_NO_RENAMING = {*UNSUPPORTED, errno.EXDEV, errno.EMFILE}
# For each input's path, the device, inode and time of change of its file.
Versions = Mapping[str, tuple[int, int, int] | None]


class _Rename(NamedTuple):
    name: str  # The name that messages show.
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
            # This raises if the folder is missing, which `realpath` ignores.
            os.stat(folder or os.curdir)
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
    inputs: Versions | None = None,
    model_mode: int | None = None,
) -> Iterator[list[str]]:
    """Give the block an empty file for each path, and then put them all in place.

    `when_done` is called after the last rename, before any deferred signal is handled. If an output
    is also one of `inputs`, and another program has changed it since, it is not replaced.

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
                outputs = stack.enter_context(hidden_folder_in(folder))
            for name, path in shown.items():
                temporaries[path] = os.path.join(outputs, name)
                with errors_about(path):
                    create(temporaries[path], model_mode or 0o666)
            for name in clear_rivals(folder, shown, outputs):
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
    missing = [x for x in place.parents if not x.exists()]  # The innermost comes first.
    # An empty folder may be a mount point or someone's working directory, so it stays.
    exists = place.exists()
    with _removing_on_failure(missing), contextlib.ExitStack() as stack:
        with errors_about(path):
            place.parent.mkdir(parents=True, exist_ok=True)
            outputs = stack.enter_context(hidden_folder_in(str(place if exists else place.parent)))
            os.mkdir(staging := os.path.join(outputs, place.name))
        beside = clear_rivals(str(place.parent), [place.name], outputs)
        if beside or clear_rivals(str(place), None, outputs):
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
    """Move each file in `staging` to the same path under `place`, without renaming any folder."""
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
    # Windows cannot sync a folder, or a file that is not open for writing.
    with unless_unsupported():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _inherit_rights(rename: _Rename) -> None:
    # A link's target may be read-only just because it is shared, so the new file is made writable.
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
    """Do all the renames or none. Old files are moved aside, and put back if a rename fails."""
    aside: dict[str, str] = {}
    new = []
    with signals.deferred(also_unhandled=True):
        try:
            for name, temporary, place in renames:
                with errors_about(name):
                    is_new = not os.path.lexists(place)
                    # A hard link to the old file would be simpler, but we could not always remove
                    # it again from a sticky folder.
                    if not is_new and place != renames[-1].place:
                        os.replace(place, old := hidden_name_beside(place, for_old_output=True))
                        aside[place] = old
                    os.replace(temporary, place)
                    new += [place] if is_new else []
        except BaseException as error:
            remove_all(new)
            outcome = ", ".join(_put_back(aside)) or "no output was replaced"
            if isinstance(error, OSError):
                failure = OSError(f"{error}; {outcome}")
                failure.errno = error.errno
                raise failure from None
            raise
        when_done()
        remove_all([*aside.values()])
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


# --- The hidden folders in which outputs are written ----------------------------------------------
#
# A run makes one beside its outputs, and holds a lock on it for as long as the run lasts:
#
#     .gpu-interleave-0123456789abcdef.tmp/
#         lock
#         new/model.safetensors       which will become ../model.safetensors
#
# So a later run can tell what to do about a hidden folder that has its output's name in it. If the
# lock is held, another run is writing that output. If it is not, that run was killed.

_PREFIX = ".gpu-interleave-"
_NEW, _OLD = ".tmp", ".old"
_LOCK, _OUTPUTS = "lock", "new"


def is_leftover(name: str) -> bool:
    """Whether a file or a folder of this name belongs to a run of ours, live or killed."""
    return name.startswith(_PREFIX) and name.endswith((_NEW, _OLD))


def is_old_output(name: str) -> bool:
    """Whether it is a leftover of a run that was killed between two renames."""
    return name.startswith(_PREFIX) and name.endswith(_OLD)


def hidden_name_beside(path: str, for_old_output: bool = False) -> str:
    """A new hidden path in the same folder as `path`."""
    suffix = _OLD if for_old_output else _NEW
    return os.path.join(os.path.dirname(path), _PREFIX + secrets.token_hex(8) + suffix)


@contextlib.contextmanager
def hidden_folder_in(parent: str) -> Iterator[str]:
    """Give the block a folder for new outputs, which only we can enter, and then remove it."""
    hidden = hidden_name_beside(os.path.join(parent, ""))
    # The lock is closed first, so that the removal has a descriptor even at the limit on those.
    with removing([hidden]), contextlib.ExitStack() as stack:
        os.mkdir(hidden, 0o700)
        _lock(stack.enter_context(open(os.path.join(hidden, _LOCK), "xb", buffering=0)).fileno())
        os.mkdir(outputs := os.path.join(hidden, _OUTPUTS))
        yield outputs


def clear_rivals(parent: str, names: Collection[str] | None, own: str) -> set[str]:
    """Remove the hidden folders that killed runs left in `parent` for the outputs `names`.

    With None for `names`, any output counts. Return the names that a live run is still writing.
    `own` is this run's folder from `hidden_folder_in`. Each run creates its outputs before it calls
    this, so of two rival runs, at least one sees the other.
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
            remove_all([os.path.join(parent, hidden)])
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
    except OSError:  # It may be another user's, or be gone by now.
        return []


@contextlib.contextmanager
def removing(paths: Sequence[str]) -> Iterator[None]:
    """Remove whatever is at these paths after the block, however it ends."""
    process = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == process:  # A forked child leaves them to its parent.
            try:
                with signals.deferred():
                    remove_all(paths)
            finally:  # A signal may have come just before signals were deferred.
                remove_all(paths)


def remove_all(paths: Sequence[str]) -> None:
    """Remove files and folders. Unlike `shutil.rmtree`, this needs only one descriptor."""
    for path in paths:
        with contextlib.suppress(OSError):
            if os.path.isdir(path) and not os.path.islink(path):
                remove_all([os.path.join(path, name) for name in os.listdir(path)])
                os.rmdir(path)
            else:
                os.remove(path)


# --- Permissions ----------------------------------------------------------------------------------


def copy_rights(model: str, path: str, at_least: int = 0o600) -> bool:
    """Give `path` the owner, group and permissions of `model` as far as allowed, and never wider.

    The mode `at_least` is added, so that the copy of a read-only file is still writable by its
    owner. Return False if the group could not be kept, and that loses it some rights.
    """
    old = os.stat(model)
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(path, owner, group)
    group_rights, others_rights = old.st_mode >> 3 & 0o7, old.st_mode & 0o7
    is_kept = group_rights == others_rights or os.stat(path).st_gid == old.st_gid
    with unless_unsupported():  # A file system may have no permissions.
        if is_kept:
            shutil.copystat(model, path)  # This includes access control lists.
            os.utime(path)
        else:  # The group's rights were never meant for the group that the file has now.
            shared = group_rights & others_rights
            os.chmod(path, old.st_mode & stat.S_IRWXU | shared << 3 | shared)
        if at_least & ~old.st_mode:
            os.chmod(path, os.stat(path).st_mode | at_least)
    return is_kept
