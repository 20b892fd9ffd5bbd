"""Python's share of a repeated call on CuPy arrays, against an earlier commit. Needs no GPU."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.process import ROOT

ROUNDS = 9

# Run in each tree, with no launch, and the same quick stand-ins for calls to the driver.
_PROGRAM = """
import contextlib, json, timeit
import cupy, numpy as np, gpu_interleave as gi
from tests import cuda_on_host as host

host._Kernel.__call__ = lambda *arguments, **options: None
block = host._allocate(1 << 20)
host._allocate = lambda size: block  # a pool is about this quick
with host.cuda_on_host():
    stream = cupy.cuda.get_current_stream()
    cupy.cuda.get_current_stream = lambda device=None: stream
    cupy.cuda.Device, cupy.cuda.runtime.getDevice = contextlib.nullcontext, int
    a, b, c, d = (host.as_cupy(np.zeros((256, 256), "u2")) for _ in range(4))
    calls = {
        "interleave": lambda: gi.interleave(a, b),
        "interleave, out=": lambda: gi.interleave(a, b, out=(c, d)),
        "interleave, in place": lambda: gi.interleave(a, b, out=(a, b)),
        "to_planar": lambda: gi.to_planar(a),
        "to_planar, out=": lambda: gi.to_planar(a, out=c),
        "to_planar, in place": lambda: gi.to_planar(a, out=a),
    }
    best = {name: min(timeit.repeat(call, number=50, repeat=100)) for name, call in calls.items()}
print(json.dumps({name: seconds / 50e-6 for name, seconds in best.items()}))
"""


def against(commit: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        rounds = [(_microseconds(Path(old)), _microseconds(ROOT)) for _ in range(ROUNDS)]
    rows = []
    for name in rounds[0][0]:
        then, now = (min(times[name] for times in side) for side in zip(*rounds))
        figures = {"then": round(then, 1), "now": round(now, 1), "ratio": round(now / then, 2)}
        rows.append({"name": name, **figures})
        print(*rows[-1].values(), sep="\t")
    return {"device": "host time", "against": commit, "host_time": rows}


def _microseconds(tree: Path) -> dict[str, float]:
    return json.loads(subprocess.check_output([sys.executable, "-c", _PROGRAM], cwd=tree))
