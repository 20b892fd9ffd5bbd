"""What Python passes to compiled code. Every field is a 64-bit integer.

    a grid:  GridHeader, the count on each axis, and for each cursor CursorHeader and its strides
    a step:  `grids.Step`, whose `move` is the address of a job
    a job:   JobHeader, a LoopAxis for each loop, and for each run RunHeader and its strides
    a call:  CallHeader, and the addresses of each cursor's operands

Python fills these tuples with numbers, and the IR reads them back with values for fields.
"""

from typing import Any, NamedTuple


class GridHeader(NamedTuple):
    cursor_count: Any
    rank: Any
    step_count: Any
    steps_address: Any
    blocks_in_repetition: Any  # at one index of the first axis


class CursorHeader(NamedTuple):
    first_address: Any  # its place among those of the call
    has_several: Any  # 1 if it takes the next for each repetition, else 0


class JobHeader(NamedTuple):
    loop_address: Any


class RunHeader(NamedTuple):
    cursor: Any
    offset: Any


class CallHeader(NamedTuple):
    work_area: Any
    first_block: Any
    end_block: Any
