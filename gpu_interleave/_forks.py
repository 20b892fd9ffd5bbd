"""A lock that `fork` waits for, so that no child inherits an import or a compiler in mid-step."""

import os
import threading

HELD_OFF = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=HELD_OFF.acquire,
        after_in_parent=HELD_OFF.release,
        after_in_child=HELD_OFF._at_fork_reinit,  # type: ignore[attr-defined]
    )
