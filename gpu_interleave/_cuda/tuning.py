"""The kernels' tuning parameters, for each compute capability.

Each says what chose its value. "Simulator" means GPGPU-Sim, not a card.
`python -m benchmarks --sweep` tries other values, and the cards' sweeps are in benchmarks/results/.
"""

from typing import NamedTuple


class Tuning(NamedTuple):
    """The defaults are for cards that have not been measured."""

    # Threads in a block of the flat kernels. On an H100, 128 to 1024 are within 2% on aligned rows.
    threads: int = 256
    # The bytes that a thread loads before it stores any. Simulator.
    thread_bytes: int = 64
    # The bytes that an item of a two-way weave takes from each plane. On an H100, 16 was slower.
    plane_bytes: int = 8
    # The width of an access on the woven side. From sm_100 on, 32 is one instruction. Not measured.
    woven_bytes: int = 16
    # Threads in a block of the tile kernel. A slice has a vector for each, and the ninth warp makes
    # room for 4 KiB at any alignment. Simulator.
    tile_threads: int = 288
    # Its threads on a multiprocessor, which leaves 72 registers for each. Simulator.
    tile_resident: int = 864
    # The slices in shared memory at once, which must be even. Simulator.
    held: int = 4
    # The same for single bytes, whose addresses take more registers. Simulator.
    held_of_bytes: int = 2
    # The slices in a tile. Simulator.
    slices: int = 16
    # Threads in a block of the squares kernel, a power of two. Simulator.
    square_threads: int = 256
    # The bytes that each of them holds, unless wide accesses need more. Simulator.
    square_bytes: int = 64
    # The most rows in its tile, if their pitch makes them conflict. Simulator.
    square_rows: int = 64
    # In place, lines of more wide units than this use the cycles kernel. Simulator.
    cycle_line: int = 32
    # Its threads: a warp for each segment, which moves 512 adjacent bytes. Simulator.
    cycle_threads: int = 1024
    # The loads that each of them has in flight. Simulator.
    cycle_items: int = 2
    # The scratch for one slab in place: a third of an H100's L2. Not measured.
    scratch_bytes: int = 16 << 20
    # This is read from the card.
    multiprocessors: int = 1


TUNINGS = {
    90: Tuning(thread_bytes=16),  # On an H100 this is 1.5% faster than 64.
}
