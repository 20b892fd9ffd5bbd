"""Kernels that give all items of a move one flat index: their `Job` in common.cuh, as bytes."""

import struct
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from .._plan.moves import Move, extent
from .._types import Shape
from .family import Site
from .kernels import ARGUMENT_BYTES, Job, Kernel, divisor


class Flat(NamedTuple):
    label: str  # what it does, as Nsight shows it
    function: str
    parameters: tuple[int, ...]  # the function's template arguments after its Tuning
    items: int  # for each thread
    outer: Shape  # the axes that the kernel takes apart
    inner: int  # items at one index of those, in one part
    way: int = 1  # of which so many are of one way
    run: int = 0  # the bytes there on the written side, for kernels that write chunks
    exact: bool = False  # whether the ways are a template argument
    fenced: bool = False

    def counted(self, move: Move) -> int:
        return max(prod(self.outer) * len(move.woven) * self.inner, self.run * move.ways)

    def jobs(self, site: Site, files: tuple[str, ...]) -> Iterator[Job]:
        move, tuning, rank = site.move, site.tuning, max(1, len(self.outer))
        ways = move.ways
        room = ways if self.exact else 2 if ways <= 2 else 8 if ways <= 8 else plane_room(rank)
        # Slots that no thread reads repeat a view, so that every job has the same form.
        woven = (move.woven * 2)[:2]
        planes = move.planes + woven[:1] * (room - len(move.planes))
        strides: list[int] = []
        for refs, across in ((woven, ways), (planes, len(move.woven))):
            for ref in refs:
                strides += ref.step, *(ref.strides[: len(self.outer)] or (0,))
                if self.fenced:
                    strides += extent((*move.shape, across), (*ref.strides, ref.step), move.unit)
        items = prod(self.outer) * len(move.woven) * self.inner
        divisors = [n for by in (self.inner, self.way, *self.outer[1:]) for n in divisor(by)]
        fields = [0] * (2 + room), [0, items], strides, [len(move.woven) - 1, self.run], divisors
        packed = _job(rank, room, self.fenced).pack(*(n for field in fields for n in field))
        tune = f"Tuning<{tuning.threads}, {self.items}, {tuning.streaming:d}>"
        kernel = Kernel(
            f"{self.label}_rank{rank}",
            files,
            f"{self.function}<{', '.join([tune, *(f'{n:d}' for n in self.parameters)])}>",
            f"Job<{'Fenced' * self.fenced}Strides<{rank}>, {room}>",
            len(packed),
            tuning.threads,
        )
        yield Job(kernel, woven + planes, -(-items // (tuning.threads * self.items)), packed)


def _job(rank: int, planes: int, fenced: bool) -> struct.Struct:
    """`Job`, field by field."""
    views = 2 + planes
    return struct.Struct(f"{views}q 2I {views * (1 + rank + 2 * fenced)}q 2I {3 + 3 * rank}I 0q")


def plane_room(rank: int) -> int:
    """The most planes that surely fit one kernel argument."""
    none, one = (_job(rank, planes, True).size for planes in (0, 1))
    return (ARGUMENT_BYTES - none) // (one - none)
