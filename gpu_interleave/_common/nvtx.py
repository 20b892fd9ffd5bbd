"""NVTX ranges in the domain `gpu_interleave`."""

import contextlib
import sys
from collections.abc import Iterator

_domain: "nvtx.Domain" = None
if sys.platform != "darwin":  # There is no nvtx wheel for macOS.
    import nvtx

    if nvtx.enabled():
        _domain = nvtx.get_domain("gpu_interleave")

# With no profiler attached, nvtx hands out a dummy domain, and calls skip their ranges altogether.
LISTENING = _domain is not None and isinstance(_domain, nvtx.Domain)


@contextlib.contextmanager
def named_range(name: str, payload: int | None = None) -> Iterator[None]:
    """Open an NVTX range for a `with` block.

    NVTX keeps every distinct name for ever, so anything that varies, such as a size, belongs in
    `payload`.
    """
    if not LISTENING:
        yield
        return
    _domain.push_range(_domain.get_event_attributes(message=name, payload=payload))
    try:
        yield
    finally:
        _domain.pop_range()
