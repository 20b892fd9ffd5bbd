"""The families whose threads work alone, on one flat index; and their `Job` as bytes."""

import struct
from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from .._plan.moves import Move, digits
from .._types import Shape
from .family import Family, Site, chunks
from .kernels import Job, Kernel, divisor


class Flat(NamedTuple):
    label: str  # what it does, as Nsight shows it
    function: str
    parameters: tuple[int, ...]  # the function's template arguments after its Tuning
    items: int  # for each thread
    room: int  # for planes
    outer: Shape  # the axes that the kernel takes apart
    inner: int  # items at one index of those, in one part
    way: int = 1  # of which so many are of one way
    run: int = 0  # the bytes of a unit that is zeroed

    def counted(self, move: Move) -> int:
        return max(prod(self.outer) * len(move.woven) * self.inner, self.run)

    def jobs(self, site: Site, files: tuple[str, ...]) -> Iterator[Job]:
        move, threads, rank = site.move, site.tuning.threads, max(1, len(self.outer))
        # Slots that no thread reads repeat a view, so that every job has the same form.
        views = (move.woven * 2)[:2] + move.planes + move.woven[:1] * (self.room - len(move.planes))
        strides = [n for x in views for n in (x.step, *(x.strides[: len(self.outer)] or (0,)))]
        items = prod(self.outer) * len(move.woven) * self.inner
        divisors = [n for by in (self.inner, self.way, *self.outer[1:]) for n in divisor(by)]
        line = len(move.woven) * self.inner if move.line else 1
        share = threads * self.items // line * line
        counts = len(move.woven) - 1, self.run, share, *divisors
        form = f"{len(views)}q 2I {len(strides)}q {len(counts)}I 0q"  # `Job`, field by field
        packed = struct.pack(form, *[0] * (len(views) + 1), items, *strides, *counts)
        arguments = [
            f"Tuning<{threads}, {self.items}, {bool(move.line):d}>",
            *(f"{n:d}" for n in self.parameters),
        ]
        function, job = f"{self.function}<{', '.join(arguments)}>", f"Job<{rank}, {self.room}>"
        label = f"{self.label}{'_inplace' * bool(move.line)}_rank{rank}"
        kernel = Kernel(label, files, function, job, len(packed), threads)
        yield Job(kernel, views, -(-items // share), packed)


def _zeros(site: Site) -> Flat | None:
    move, items = site.move, site.tuning.thread_bytes // 16
    inner = chunks(move.unit, site.alignment(move.woven))
    fit = Flat("zero_masked", "write_zeros", (), items, 0, move.shape, inner, run=move.unit)
    return None if move.planes else fit


def _aligned(site: Site) -> Flat | None:
    move, _, tuning = site
    unit, ways = move.unit, move.ways
    firsts = move.firsts if 2 <= ways <= 8 and unit in (1, 2, 4, 8) else None
    if not firsts:
        return None
    length, woven_at = move.shape[-1] * unit, site.alignment(move.woven, -1, steps=False)
    planes = [(site.alignment([move.planes[way]], -1), firsts.count(way)) for way in {*firsts}]
    best = tuning.plane_bytes, min(2 * tuning.plane_bytes, tuning.woven_bytes)
    # More ways take a tile, which needs no kernel for each count; but it has no shared planes.
    shared = len(planes) < ways and ways * tuning.threads <= 2048
    widths = {2: [best, (8, 16), (4, 8)], 3: [(16, 16)], 4: [(4, 16)]}
    for plane, access in widths.get(ways, [(16, 16)] * shared):
        aligned = all(start % gcd(16, count * plane) == 0 for start, count in planes)
        if aligned and plane % unit == length % plane == woven_at % access == 0:
            kind = f"_{''.join(map(str, firsts))}" if len(planes) < ways else ways
            names = f"{site.verb}{kind}_aligned{access}_unit{unit}", f"{site.verb}_aligned"
            items, inner = -(-tuning.thread_bytes // (ways * plane)), length // plane
            if move.line:  # a block holds whole lines, in at most 128 bytes for each thread
                line, most = len(move.woven) * inner, 128 // (ways * plane)
                if line > most * tuning.threads:
                    return None
                items = most if line > most // 2 * tuning.threads else max(1, most // 2)
            sizes = unit, ways, digits(firsts), plane, access
            return Flat(*names, sizes, items, ways, move.shape[:-1], inner)
    return None


def _words(site: Site) -> Flat:
    move, word = site.move, site.word
    names, way = (f"{site.verb}_words{word}", "move_words"), move.unit // word
    items = 8 if word < 16 else site.tuning.thread_bytes // 16
    room = 2 if move.ways <= 2 else -(-move.ways // 8) * 8
    return Flat(*names, (move.weaving, word), items, room, move.shape, move.ways * way, way)


ZEROS = Family(("edges.cuh", "zeros.cu"), _zeros)
ALIGNED = Family(("permute.cuh", "aligned.cu"), _aligned, in_place=True)
WORDS = Family(("words.cu",), _words)
