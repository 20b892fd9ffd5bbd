"""`gpu-interleave info`: versions and devices."""

import platform
import re
from importlib import metadata
from pathlib import Path

from .. import __version__
from .._cpu import threads
from .._namespace import choose

_PACKAGES = (
    *("numpy", "array-api-compat", "einops", "nvtx", "llvmlite"),
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", "torch", "jax", "dask"),
)


def versions() -> dict[str, str]:
    """The versions of Python and of related packages that are installed. It imports none."""
    found = {"gpu_interleave": __version__, "python": platform.python_version()}
    for name in _PACKAGES:
        for package in metadata.distributions(name=name):
            found.setdefault(name, package.version)
    return found


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def gpu_name(index: int | None = None) -> str:
    from cupy.cuda import runtime

    properties = runtime.getDeviceProperties(runtime.getDevice() if index is None else index)
    return str(properties["name"].decode())


def run() -> None:
    for name, version in versions().items():
        print(f"{name:<17}{version}")
    print(f"{'CPU':<17}{cpu_name()}, {threads.count()} thread(s)")
    xp, why = choose("auto")
    if xp.__name__ != "cupy":
        print(f"{'GPU':<17}none: {why}")
        return
    runtime = xp.cuda.runtime
    print(f"{'CUDA':<17}driver {runtime.driverGetVersion()}, runtime {runtime.runtimeGetVersion()}")
    for index in range(runtime.getDeviceCount()):
        capability = xp.cuda.Device(index).compute_capability
        print(f"{f'GPU {index}':<17}{gpu_name(index)}, sm_{capability}")
