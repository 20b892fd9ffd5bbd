"""Locks that `fork` waits for, so that no child inherits work that another thread has half done."""

import os
import threading


def lock_for_forks() -> "threading.RLock":
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire,
            after_in_parent=lock.release,
            after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
        )
    return lock


# It is held while an adapter is imported, and while LLVM compiles.
FORK_LOCK = lock_for_forks()
