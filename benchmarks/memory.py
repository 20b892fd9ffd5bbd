"""Memory: beyond the outputs, in place, and through Dask workers."""

import os
import time
import tracemalloc
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

import gpu_interleave as gi

from .verification import record_wrong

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
    with (
        # Dask sets MALLOC_TRIM_THRESHOLD_ for its workers. Left set, it would make every process
        # that we time later fault in each of its buffers anew.
        mock.patch.dict(os.environ),
        LocalCluster(n_workers=2, memory_limit=limit, **options) as cluster,
        Client(cluster),
    ):
        start = time.perf_counter()
        right = dask.compute(
            *(
                (half == da.arange(k * length, (k + 1) * length, chunks=half.chunks)).all()
                for k, half in enumerate(gi.interleave(*sources))
            )
        )
        seconds = time.perf_counter() - start
    if not all(right):
        record_wrong("Dask")
    return {"bytes": size, "workers_bytes": 2 * limit, "seconds": round(seconds, 1)}
