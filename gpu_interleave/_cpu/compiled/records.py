"""The records that Python passes to compiled code. Every field is a 64-bit integer.

    a grid:  GridHeader, the count on each axis, and for each cursor CursorHeader and its strides
    a step:  `grids.Step`, whose `move` is the address of a job
    a job:   JobHeader, a LoopAxis for each loop, and for each run RunHeader and its strides
    a call:  CallHeader, and the addresses of each cursor's operands

Both sides use the same classes: Python fills them with numbers, and the IR reads them as IR values.
"""

from typing import Any, NamedTuple


class GridHeader(NamedTuple):
    cursor_count: Any
    rank: Any
    step_count: Any
    steps_address: Any
    blocks_in_repetition: Any  # The number of blocks at one index of the first axis.


class CursorHeader(NamedTuple):
    first_address: Any  # The index of its first address among the call's addresses.
    has_several: Any  # 1 if each repetition uses the next address, and otherwise 0.


class JobHeader(NamedTuple):
    loop_address: Any


class RunHeader(NamedTuple):
    cursor: Any
    offset: Any


class CallHeader(NamedTuple):
    work_area: Any
    first_block: Any
    end_block: Any
