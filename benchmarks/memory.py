"""Memory: beyond the outputs, in place, through Dask workers, and through files."""

import filecmp
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gpu_interleave as gi

from .throughput import noise

MIB = 1 << 20


def extra(xp: Any, pool: Any) -> list[dict[str, Any]]:
    """Peak bytes beyond the outputs, at two sizes a factor of ten apart."""
    rows = []
    for size in (len(pool) // 81920 * 8192, len(pool) // 81920 * 81920):
        x = pool[:size].reshape(2, -1, 4096)
        new = _peak(xp, lambda x=x: gi.interleave(*x)) - size
        in_place = _peak(xp, lambda x=x: gi.to_planar(x, axis=0, out=x))
        rows.append({"bytes": size, "beyond_outputs": new, "in_place": in_place})
    return rows


def _peak(xp: Any, work: Callable[[], object]) -> int:
    work()
    if xp is not np:
        pool = xp.cuda.MemoryPool()
        with xp.cuda.using_allocator(pool.malloc):
            work()
        return pool.total_bytes()
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def dask_cluster(size: int, limit: int = 512 * MIB) -> dict[str, Any]:
    """Interleave `size` bytes, along a chunked axis, on two workers of `limit` bytes each."""
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster

    length, chunk = size // 16, max(size // 8192, 1001) | 1
    sources = [da.arange(k, 2 * length, 2, chunks=chunk + 2 * k, dtype="i8") for k in (0, 1)]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, memory_limit=limit, **options) as cluster, Client(cluster):
        start = time.perf_counter()
        right = dask.compute(
            *(
                (half == da.arange(k * length, (k + 1) * length, chunks=half.chunks)).all()
                for k, half in enumerate(gi.interleave(*sources))
            )
        )
        seconds = time.perf_counter() - start
    if not all(right):
        raise SystemExit("Dask: wrong result")
    return {"bytes": size, "workers_bytes": 2 * limit, "seconds": round(seconds, 1)}


def files(size: int) -> dict[str, Any]:
    """The command line against `cp`, each from a synced disk. Needs three times `size` of it."""
    command = [sys.executable, "-m", "gpu_interleave"]
    with tempfile.TemporaryDirectory() as directory:
        source, copy, even, odd = (str(Path(directory, name)) for name in "sceo")
        piece = noise(np, min(size, 64 * MIB))
        with open(source, "wb") as file:
            for _ in range(size // len(piece)):
                file.write(piece)
        cp, _ = _process(["cp", "--reflink=never", source, copy])
        os.remove(copy)
        ours, peak = _process([*command, "deinterleave", source, "-o", even, odd, "--dtype", "i2"])
        right = np.array_equal(np.fromfile(odd, "i2", len(piece) // 4), piece.view("i2")[1::2])
        _process([*command, "weave", even, odd, "-o", copy, "--dtype", "i2"])
        if not (right and filecmp.cmp(source, copy, shallow=False)):
            raise SystemExit("files: wrong result")
    return {"bytes": size, "seconds": ours, "cp_seconds": cp, "private_bytes": peak}


def _process(command: list[str]) -> tuple[float, int]:
    """Seconds, and the peak of private memory as sampled from /proc."""
    os.sync()
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            _, _, rest = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")
            peak = max(peak, int(rest.split()[0]) * 1024 if rest else 0)
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{command[0]} failed")
    return round(time.perf_counter() - start, 2), peak
