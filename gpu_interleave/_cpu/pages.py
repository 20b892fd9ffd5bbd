"""Huge pages for new outputs. Faulting small ones in takes longer than filling them."""

import ctypes
import mmap
import sys

# NumPy asks for huge pages from this size on. torch never does.
HUGE_BYTES = 4 << 20


def ask_for_huge(address: int, size: int) -> None:
    """A hint, which the system may ignore."""
    if sys.platform == "linux":
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)
