"""NVTX ranges in the domain `gpu_interleave`."""

import contextlib
import sys
from collections.abc import Iterator

_domain: "nvtx.Domain" = None
if sys.platform != "darwin":  # which has no nvtx wheel
    import nvtx

    if nvtx.enabled():
        _domain = nvtx.get_domain("gpu_interleave")

# With no profiler attached, nvtx hands out a dummy domain, and calls skip their ranges altogether.
LISTENING = _domain is not None and isinstance(_domain, nvtx.Domain)


@contextlib.contextmanager
def named_range(name: str, payload: int | None = None) -> Iterator[None]:
    """A range around a block. NVTX keeps every name for ever, so sizes go in the payload."""
    if not LISTENING:
        yield
        return
    _domain.push_range(_domain.get_event_attributes(message=name, payload=payload))
    try:
        yield
    finally:
        _domain.pop_range()
