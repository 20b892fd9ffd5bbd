"""What the tests compile and keep in `.cache/`, where several workers may write at once."""

import contextlib
import os
import threading


@contextlib.contextmanager
def drafting(path):
    """Give the block a name to write to. The file then appears at `path`, whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
    yield draft
    draft.replace(path)
