"""Giving a new file the owner, group and permissions of another, and never wider ones."""

import contextlib
import os
import shutil
import stat

from .errors import unless_unsupported


def copy_rights(model: str, path: str, at_least: int = 0o600) -> bool:
    """Copy as much as is allowed. Return False if a group that had rights of its own is lost.

    The owner also gets the mode `at_least`: a copy of a read-only file is still the user's own.
    """
    old = os.stat(model)
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(path, owner, group)
    group_rights, others_rights = old.st_mode >> 3 & 0o7, old.st_mode & 0o7
    is_kept = group_rights == others_rights or os.stat(path).st_gid == old.st_gid
    with unless_unsupported():  # a file system may have no permissions
        if is_kept:
            shutil.copystat(model, path)  # which takes in access control lists
            os.utime(path)
        else:  # the rights were never meant for the group that it has now
            shared = group_rights & others_rights
            os.chmod(path, old.st_mode & stat.S_IRWXU | shared << 3 | shared)
        if at_least & ~old.st_mode:
            os.chmod(path, os.stat(path).st_mode | at_least)
    return is_kept
