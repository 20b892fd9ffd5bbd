"""A lock that `fork` waits for, so that no child inherits an import or a compiler in mid-step."""

import os
import threading

FORK_LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=FORK_LOCK.acquire,
        after_in_parent=FORK_LOCK.release,
        after_in_child=FORK_LOCK._at_fork_reinit,  # type: ignore[attr-defined]
    )
