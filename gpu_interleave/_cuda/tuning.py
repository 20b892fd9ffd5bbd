"""The free choices, by compute capability. `python -m benchmarks --sweep` tries others.

"Simulator" means chosen on GPGPU-Sim, not on a card. The cards' sweeps are in
benchmarks/results/.
"""

from typing import NamedTuple


class Tuning(NamedTuple):
    """The defaults are for cards that have not been measured."""

    threads: int = 256  # H100: 128 to 1024 are within 2% on aligned rows
    thread_bytes: int = 64  # simulator: loaded by a thread before it stores
    plane_bytes: int = 8  # H100: of each of two planes in an item; 16 was slower
    woven_bytes: int = 16  # not measured: 32 is one instruction from sm_100 on
    # Simulator: a slice is a vector for each. The ninth warp makes room for 4 KiB at any alignment.
    tile_threads: int = 288
    tile_resident: int = 864  # simulator: threads on a multiprocessor, so 72 registers each
    held: int = 4  # simulator: slices in shared memory at once; even
    held_of_bytes: int = 2  # simulator: the same for single bytes, whose addresses fill registers
    slices: int = 16  # simulator: in a tile
    square_threads: int = 256  # simulator; a power of two
    square_bytes: int = 64  # simulator: held by each thread, unless wide accesses take more
    square_rows: int = 64  # simulator: the most in a tile, if their pitch makes them conflict
    cycle_line: int = 32  # simulator: longer lines of wide units follow their cycles
    cycle_threads: int = 1024  # simulator: a warp for each segment, so 512 adjacent bytes
    cycle_items: int = 2  # simulator: loads in flight for each thread
    scratch_bytes: int = 16 << 20  # not measured: a third of an H100's L2
    multiprocessors: int = 1  # asked of the card


TUNINGS = {
    90: Tuning(thread_bytes=16),  # H100: 1.5% faster than 64
}
