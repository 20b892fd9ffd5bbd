"""Memory: beyond the outputs, in place, through Dask workers, and through files."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import gpu_interleave as gi

from . import timing
from .throughput import noise
from .verification import record_wrong, verify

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


def files(scale: float) -> list[dict[str, Any]]:
    """`deinterleave` at the command line beside `cp`, from files in the page cache."""
    found = []
    for mib in (100, 1024):
        x = noise(np, max(1, int(mib * scale * 16)) << 16).view("f4").reshape(-1, 16384)
        with tempfile.TemporaryDirectory() as directory:
            c, f, raw, even, odd = (f"{directory}/{n}" for n in ("c.npy", "f.npy", "raw", "e", "o"))
            np.save(c, x), np.save(f, np.asfortranarray(x)), x.tofile(raw)
            ours = [sys.executable, "-m", "gpu_interleave", "deinterleave"]
            for name, command in (
                ("`cp`", ["cp", "--reflink=never", c, odd]),
                ("C order", [*ours, c, "-o", even, odd]),
                ("Fortran order", [*ours, f, "-o", even, odd]),
                ("from a pipe", [*ours, "-", "-o", even, odd, "--dtype", "f4"]),
            ):
                runs = []
                for _ in range(timing.ROUNDS):
                    for path in (even, odd):
                        Path(path).unlink(missing_ok=True)
                    runs.append(_process(command, raw if "-" in command else os.devnull))
                if command[0] != "cp":
                    verify(np, name, [np.fromfile(odd, "f4").reshape(len(x), -1)], [x[:, 1::2]])
                seconds, peak = map(statistics.median_low, zip(*runs))
                found.append({"bytes": x.nbytes, "name": name, "seconds": seconds, "peak": peak})
    return found


def checkpoint(scale: float) -> dict[str, Any]:
    """q and k of ten times SmolLM2-135M's layers to the paired convention, from the page cache."""
    from safetensors.numpy import load_file, save_file

    shapes = {"q": 576, "k": 192, "v": 192, "o": 576, "gate": 1536, "up": 1536, "down": 1536}
    block = noise(np, 1536 * 576 * 2).view("f2").reshape(1536, 576)
    layers = range(max(1, int(380 * scale)))
    tensors = {f"{k}.{name}_proj.weight": block[:n] for k in layers for name, n in shapes.items()}
    with tempfile.TemporaryDirectory() as directory:
        source, target = f"{directory}/in.safetensors", f"{directory}/out.safetensors"
        save_file(tensors, source)
        ours = [sys.executable, "-m", "gpu_interleave", "to-interleaved", source, "-o", target]
        commands = {
            "cp": ["cp", "--reflink=never", source, target],
            "torch": [sys.executable, "-c", _WITH_TORCH, source, target],
            "ours": [*ours, "--tensors", "*.[qk]_proj.weight", "--axis", "0", "--span", "64"],
        }
        runs: dict[str, list[tuple[float, int]]] = {name: [] for name in commands}
        for _ in range(timing.ROUNDS):
            for name, command in commands.items():
                Path(target).unlink(missing_ok=True)
                runs[name].append(_process(command, os.devnull))
        wanted = block[:576].reshape(9, 2, 32, 576).swapaxes(1, 2).reshape(576, 576)
        verify(np, "checkpoint", [load_file(target)["0.q_proj.weight"]], [wanted])
        found: dict[str, Any] = {"bytes": os.path.getsize(source)}
    for name, samples in runs.items():
        found[name] = dict(zip(("seconds", "peak"), map(statistics.median_low, zip(*samples))))
    return found


_WITH_TORCH = """
import sys
from safetensors.torch import load_file, save_file
state = load_file(sys.argv[1])
for name, x in state.items():
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        state[name] = x.view(-1, 2, 32, 576).transpose(1, 2).reshape(x.shape)
save_file(state, sys.argv[2])
"""


def _process(command: list[str], source: str) -> tuple[float, int]:
    """Seconds, and the peak of resident memory as sampled from /proc."""
    os.sync()
    start, peak = time.perf_counter(), 0
    with (
        subprocess.Popen(["cat", source], stdout=subprocess.PIPE) as cat,
        subprocess.Popen(command, stdin=cat.stdout, stdout=subprocess.DEVNULL) as process,
    ):
        while process.poll() is None:
            _, _, rest = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")
            peak = int(rest.split()[0]) * 1024 if rest else peak
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{command[0]} failed")
    return round(time.perf_counter() - start, 2), peak
