"""A model's folder: the files that it holds, and copies of them."""

import glob
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from .._files import engine, hidden, replace
from .._files.errors import errors_about
from .._files.handles import Handles
from .._files.progress import Advance
from .._files.rights import copy_rights
from ._format import MOST_CHARACTERS_SHOWN, shown


class Folder(NamedTuple):
    """What a folder holds, at any depth. Names are paths from the folder on, and are sorted."""

    path: str
    files: list[str]
    subfolders: list[str]

    @classmethod
    def listing(cls, path: str) -> "Folder":
        """List it through any links, but leave out hidden folders, and .git if it is a file."""
        entries = sorted(_walk(path, "", above=()))
        files, subfolders = ([x for x, kind in entries if kind == k] for k in (False, True))
        return cls(path, files, subfolders)

    def path_of(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.path, name))

    def make_subfolders(self, copy: str) -> None:
        """Make them in a copy of this folder, with the same rights."""
        for name in self.subfolders:
            with errors_about(name):
                os.mkdir(os.path.join(copy, name), 0o700)
                replace.copy_folder_rights(self.path_of(name), os.path.join(copy, name))

    def copy_file(self, name: str, copy: str, advance: Advance) -> None:
        """Copy one file into a copy of this folder, with the same rights."""
        new = os.path.join(copy, name)
        with Handles(2) as handles:
            source = handles.read_bytes(self.path_of(name))
            with errors_about(name):
                replace.create(new)
                engine.copy(source, handles.write_bytes(name, new, source.nbytes), advance)
                copy_rights(source.name, new)


def _walk(root: str, within: str, above: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """Yield each name, and whether it is a folder. `above` has the real paths on the way here."""
    path = os.path.join(root, within)
    with errors_about(os.path.normpath(path)):
        real = os.path.realpath(path)
        if any(os.path.commonpath([real, passed]) == real for passed in above):
            raise ValueError(f"is a link back to {real}, which makes a loop; remove the link")
        entries = list(os.scandir(path))
    for entry in entries:
        name = os.path.join(within, entry.name)
        with errors_about(entry.path):
            is_folder = entry.is_dir()
        if hidden.is_old_output(entry.name):
            raise ValueError(
                f"{os.path.normpath(entry.path)}: is an old file from a run that was killed with "
                "only some files converted; put it back, or remove it if all were"
            )
        is_hidden = entry.name.startswith(".") if is_folder else entry.name == ".git"
        if not (is_hidden or hidden.is_leftover(entry.name)):
            yield name, is_folder
            yield from _walk(root, name, (*above, real)) if is_folder else ()


def matches_file(pattern: str, name: str) -> bool:
    """Whether a glob names a file, by its path in the folder or by its own name."""
    return any(fnmatchcase(x, pattern.removeprefix("./")) for x in (name, os.path.basename(name)))


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + more


def glob_for(name: str) -> str:
    """A glob that matches `name`, and is short and printable enough to show."""
    escaped = glob.escape(name[:MOST_CHARACTERS_SHOWN]) + "*" * (len(name) > MOST_CHARACTERS_SHOWN)
    return "".join([x if x.isprintable() else "?" for x in escaped])


def as_flags(flag: str, globs: Iterable[str]) -> str:
    """Give each glob to a flag, ready to paste. After a space, "-x" would be taken for a flag."""
    return " ".join([flag + ("=" if x.startswith("-") else " ") + shlex.quote(x) for x in globs])
