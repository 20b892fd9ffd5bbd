"""Outputs that appear together and complete, or not at all."""

import contextlib
import os
import secrets
import shutil
import signal
from collections.abc import Iterator, Sequence

from .files import naming


@contextlib.contextmanager
def replacing(paths: Sequence[str]) -> Iterator[list[str]]:
    """Yield a new, empty file beside each path; rename them all if the block succeeds."""
    targets = _targets(paths)
    drafts: list[str] = []
    try:
        for path, target in zip(paths, targets):
            name = f".gpu-interleave-{secrets.token_hex(8)}.tmp"
            with naming(path), _uninterrupted():
                draft = os.path.join(os.path.dirname(target), name)
                open(draft, "xb").close()
                drafts.append(draft)
                if os.path.exists(target):
                    shutil.copymode(target, draft)
        yield drafts
        for path, target, draft in zip(paths, targets, drafts):
            # An old file may be the only other copy, so its successor reaches the disk first.
            if os.path.exists(target):
                with naming(path), open(draft, "r+b") as file:
                    os.fsync(file.fileno())
        with _uninterrupted():
            for path, target, draft in zip(paths, targets, drafts):
                with naming(path):
                    os.replace(draft, target)
    finally:
        with _uninterrupted():
            for draft in drafts:
                with contextlib.suppress(FileNotFoundError):
                    os.remove(draft)


def _targets(paths: Sequence[str]) -> list[str]:
    """The files that `paths` lead to; or a refusal of any that a rename would fail on."""
    targets: dict[str, None] = {}
    for path in paths:
        with naming(path):
            target = os.path.realpath(path)
            if target in targets:
                raise ValueError("is named twice as an output; give each output its own name")
            with contextlib.suppress(FileNotFoundError):
                os.stat(target)
                if not os.path.isfile(target):
                    raise ValueError("is not a regular file; name a file to write")
                if not os.access(target, os.W_OK):
                    raise ValueError("is read-only; make it writable, or name another file")
            if not os.path.basename(path):
                raise ValueError("names a directory; name a file to write")
            targets[target] = None
    return list(targets)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off the signals that end the program until the block is done."""
    caught: list[int] = []
    ending = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    handlers = [signal.signal(number, lambda number, _: caught.append(number)) for number in ending]
    try:
        yield
    finally:
        for number, handler in zip(ending, handlers):
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
