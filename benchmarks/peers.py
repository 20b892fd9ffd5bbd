"""On a CPU, against OpenCV, torch and NumPy: contiguous planes, which is what they are made for.

Every contender has the same threads. A peer is given several idioms, and its best one counts.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from itertools import pairwise, product
from typing import Any
from unittest import mock

import numpy as np

import gpu_interleave as gi
from gpu_interleave._libraries.torch import eager

from .throughput import as_variant, numpy_only
from .timing import Work, in_turn
from .verification import verify

Arrays = Sequence[Any]
# Fills the second arrays from the first. A woven one has its ways on a last axis of its own.
Fill = Callable[[Arrays, Arrays], object]
_COLUMNS = 1024
_MATRICES = {
    "matrices": [
        *(("float32", 4096, 4096), ("float32", 4001, 4099), ("uint16", 4096, 11008)),
        *(("uint16", 5001, 6099), ("uint8", 8192, 8192), ("uint8", 8001, 8099)),
    ],
    "images": [
        *(("uint8", 1080, 1920), ("uint8", 480, 640), ("uint8", 2160, 3840)),
        *(("uint16", 512, 512), ("uint16", 1001, 999), ("float32", 480, 1000)),
        ("float32", 1024, 1024),
    ],
}


def measure(
    pool: Any, scale: float, cores: int, skipped: dict[str, str]
) -> Iterator[dict[str, Any]]:
    for mib, threads in dict.fromkeys([(1, 1), (96, 1), (96, cores)]):
        for ways, width, weaving in product((2, 3, 4), (1, 2, 4), (True, False)):
            rows = max(threads, int(mib * scale * 2**20) // (ways * width * _COLUMNS))
            image = pool[: rows * _COLUMNS * ways * width].view(f"u{width}".replace("u4", "i4"))
            with (
                mock.patch.dict(os.environ, GPU_INTERLEAVE_THREADS=str(threads)),
                ThreadPoolExecutor(threads) as helpers,
            ):
                contest = _Contest(image.reshape(rows, -1, ways).copy(), weaving, threads, helpers)
                times = contest.times(mib > 1, skipped)
            yield {
                "group": f"peers, {mib} MiB, " + ("one thread" if threads == 1 else "all threads"),
                "name": f"{'weave' if weaving else 'unweave'}, {ways} ways, {width}-byte",
                "bytes": 2 * image.nbytes,
                "times": times,
            }


def transposes(pool: Any, scale: float, skipped: dict[str, str]) -> Iterator[dict[str, Any]]:
    """Matrices against `cv2.transpose`, on one thread, where NumPy happens to put them."""
    try:
        cv2 = import_module("cv2")
    except ImportError as error:
        skipped["cv2 out"] = f"{type(error).__name__}: {error}"
        return
    cv2.setNumThreads(1)
    for group, matrices in _MATRICES.items():
        for dtype, rows, columns in matrices:
            name, rows = f"{dtype}, {rows}x{columns}", max(1, int(rows * scale))
            x = (
                pool[: rows * columns * np.dtype(dtype).itemsize]
                .view(dtype)
                .reshape(rows, -1)
                .copy()
            )
            out, expected = np.empty((columns, rows), dtype), x.T.copy()
            works = {
                "ours out": partial(gi.rearrange, x, "m k -> k m", out=out),
                "cv2 out": partial(cv2.transpose, x, out),
                "copy out": partial(np.copyto, out, expected),
            }
            for contender, work in works.items():
                out[...] = 0
                work()
                verify(np, f"{name}: {contender}", [out], [expected])
            yield {"group": group, "name": name, "bytes": 2 * x.nbytes, "times": in_turn(np, works)}


class _Contest:
    def __init__(self, image: Any, weaving: bool, threads: int, helpers: Any) -> None:
        planes = [image[..., way].copy() for way in range(image.shape[-1])]
        self.sources, self.expected = (planes, [image]) if weaving else ([image], planes)
        self.outs = [x.copy() for x in self.expected]
        self.weaving, self.ways, self.threads, self.helpers = weaving, len(planes), threads, helpers

    def times(self, large: bool, skipped: dict[str, str]) -> dict[str, dict[str, float]]:
        idioms = self.ours(large) | self.numpy()
        for name, peer in (("cv2", self.opencv), ("torch", self.torch)):
            try:
                idioms |= peer(import_module(name))
            except ImportError as error:
                skipped[name] = skipped[f"{name} out"] = f"{type(error).__name__}: {error}"
        contenders = {}
        for name, works in idioms.items():
            for index, work in enumerate(works):
                for out in self.outs:  # or one contender could pass on the work of another
                    out[...] = 0
                got = [
                    np.asarray(x).view(y.dtype).reshape(y.shape) for x, y in zip(work(), self.outs)
                ]
                verify(np, name, got, self.expected)
                contenders[f"{name}/{index}"] = work
        contenders["copy out/0"] = partial(self.shared, _copy, self.expected, self.outs)
        best: dict[str, dict[str, float]] = {}
        for name, time in sorted(in_turn(np, contenders).items(), key=lambda x: x[1]["seconds"]):
            best.setdefault(name.partition("/")[0], time)
        return {name: best[name] for name in (*idioms, "copy out")}

    def shared(self, fill: Fill, sources: Arrays, outs: Arrays | None = None) -> Arrays:
        """For a peer with no threads of its own: each thread takes a band of rows."""
        outs = outs or [np.empty_like(x) for x in self.outs]
        if self.threads == 1:
            fill(sources, outs)
            return outs
        cuts = [len(outs[0]) * k // self.threads for k in range(self.threads + 1)]
        bands = [
            [[x[start:stop] for x in side] for side in (sources, outs)]
            for start, stop in pairwise(cuts)
        ]
        others = [self.helpers.submit(fill, *band) for band in bands[1:]]
        fill(*bands[0])
        for other in others:
            other.result()
        return outs

    def call(self, sources: Arrays, outs: Arrays | None = None) -> Work:
        """Ours, on a woven side whose last two axes are one."""
        if self.weaving:
            out = outs and outs[0].reshape(len(outs[0]), -1)
            return lambda: [gi.weave(sources, out=out)]
        return partial(gi.unweave, sources[0].reshape(len(sources[0]), -1), self.ways, out=outs)

    def ours(self, large: bool) -> dict[str, list[Work]]:
        found = {
            "ours": [self.call(self.sources)],
            "ours out": [self.call(self.sources, self.outs)],
        }
        if large:
            found["NumPy only"] = [partial(numpy_only, *found["ours"])]
            found["NumPy only out"] = [partial(numpy_only, *found["ours out"])]
        return found

    def numpy(self) -> dict[str, list[Work]]:
        def fill(sources: Arrays, outs: Arrays) -> None:
            if self.weaving:
                np.stack(sources, -1, out=outs[0])
            for way, out in enumerate(() if self.weaving else outs):
                np.copyto(out, sources[0][..., way])

        return self.both("stack", fill)

    def opencv(self, cv2: Any) -> dict[str, list[Work]]:
        def fill(sources: Arrays, outs: Arrays) -> None:
            cv2.merge(sources, outs[0]) if self.weaving else cv2.split(sources[0], outs)

        cv2.setNumThreads(self.threads)
        found, x = self.both("cv2", fill), self.sources
        found["cv2"].append(lambda: [cv2.merge(x)] if self.weaving else cv2.split(x[0]))
        return found

    def both(self, name: str, fill: Fill) -> dict[str, list[Work]]:
        work = partial(self.shared, fill, self.sources)
        return {name: [work], f"{name} out": [partial(work, self.outs)]}

    def torch(self, torch: Any) -> dict[str, list[Work]]:
        def tensors(arrays: Arrays) -> list[Any]:
            return [torch.from_numpy(x.view(f"i{x.itemsize}")) for x in arrays]

        def stacked(outs: Arrays) -> Arrays:
            return [torch.stack(sources, -1, out=outs[0])]

        def copied(outs: Arrays) -> Arrays:
            sides = (outs[0].unbind(-1), sources) if self.weaving else (outs, sources[0].unbind(-1))
            for target, source in zip(*sides):
                target.copy_(source)
            return outs

        def new(fill: Callable[[Arrays], Arrays], huge: bool) -> Arrays:
            made = [torch.empty_like(x) for x in outs]
            for x in made:
                if huge and x.nbytes >= eager.HUGE_PAGES_BYTES:
                    eager.ask_for_huge_pages(x.data_ptr(), x.nbytes)
            return fill(made)

        def unhinted() -> Any:
            with mock.patch.object(eager, "HUGE_PAGES_BYTES", float("inf")):
                return as_variant("unhinted", ours)

        torch.set_num_threads(self.threads)
        sources, outs = tensors(self.sources), tensors(self.outs)
        fills, ours = [stacked, copied] if self.weaving else [copied], self.call(sources)
        found = {
            "ours torch": [ours],
            "torch": [partial(new, fill, True) for fill in fills],
            "ours torch out": [self.call(sources, outs)],
            "torch out": [partial(fill, outs) for fill in fills],
        }
        if outs[0].nbytes * len(outs) >= eager.HUGE_PAGES_BYTES:
            found["ours torch, small pages"] = [unhinted]
            found["torch, small pages"] = [partial(new, fill, False) for fill in fills]
        return found


def _copy(sources: Arrays, outs: Arrays) -> None:
    for source, out in zip(sources, outs):
        np.copyto(out, source)
