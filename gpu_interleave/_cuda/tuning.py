"""The free choices, by compute capability. `python -m benchmarks --sweep` tries others."""

from typing import NamedTuple


class Tuning(NamedTuple):
    threads: int = 256
    thread_bytes: int = 64
    plane_bytes: int = 8
    woven_bytes: int = 16
    tile_threads: int = 256
    slices: int = 16
    held: int = 4
    cycle_line: int = 256
    cycle_threads: int = 512
    cycle_items: int = 4
    scratch_bytes: int = 16 << 20


TUNINGS = {90: Tuning(thread_bytes=32)}
