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
    tile_resident: int = 768
    cycle_line: int = 32
    cycle_threads: int = 1024
    cycle_items: int = 2
    multiprocessors: int = 132
    scratch_bytes: int = 16 << 20


TUNINGS = {90: Tuning(thread_bytes=16)}
