"""Compile the kernels with the versions of NVRTC that users have: `make compilers`.

CuPy compiles with whichever NVRTC is installed, and torch pins an older one than the tests get.
So each version is installed into `.cache/nvrtc/`, and each kernel is compiled as CuPy would: alone,
optimised and with CuPy's options. `nvrtc.py` does that in a child process with a time limit.
"""

import argparse
import contextlib
import functools
import os
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gpu_interleave._cuda.launch import COMPILE_OPTIONS
from gpu_interleave._cuda.tuning import TUNINGS, Tuning

from .every_kernel import list_launches
from .kept_files import drafting
from .process import ROOT
from .random_calls import FUNCTIONS, random_call, without_memory

CACHE = ROOT / ".cache" / "nvrtc"
# The distribution that holds each major version that the extras allow.
DISTRIBUTIONS = {"12": "nvidia-cuda-nvrtc-cu12", "13": "nvidia-cuda-nvrtc"}
# Those that torch's builds pin. The oldest and the newest that the extras allow are added.
PINNED_BY_TORCH = "12.6", "12.8", "12.9", "13.0"
# Each compute capability, and the first version of NVRTC that knows it.
CAPABILITIES = dict.fromkeys((75, 80, 86, 89, 90), (12, 0)) | dict.fromkeys((100, 120), (12, 8))
# Of processor time, for one kernel. It normally takes about 0.2 s.
LIMIT_SECONDS = 20
# A version is given up after this many, since each may have run to the limit.
MOST_FAILURES = 4
_RANDOM_CALLS_OF_A_FUNCTION = {"rearrange": 40, "repack": 80}


class Compilation(NamedTuple):
    name: str
    source: str
    capability: int


def as_numbers(version):
    return tuple(map(int, version.split(".")))


def pip(*arguments):
    done = subprocess.run([sys.executable, "-m", "pip", *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def released_versions():
    """Map each minor version of NVRTC to its last release, oldest first: "12.6" to "12.6.85"."""
    releases = []
    for major, name in DISTRIBUTIONS.items():
        releases += re.findall(rf"\b{major}\.\d+\.\d+\b", pip("index", "versions", name))
    return {x.rpartition(".")[0]: x for x in sorted(releases, key=as_numbers)}


def installed(release):
    """The folder that holds a release of NVRTC. It is downloaded on first use."""
    folder = CACHE / release
    if not folder.exists():
        requirement = f"{DISTRIBUTIONS[release.partition('.')[0]]}=={release}"
        with drafting(folder) as draft:
            pip("install", "--no-deps", "--target", draft, requirement)
    return folder


@functools.cache
def kernels_for(tuning):
    """Map the source of each kernel to its name, for the tests' calls and for random ones."""
    launches = list_launches(tuning)
    with without_memory(tuning) as random_launches:
        for function in FUNCTIONS:
            for seed in range(_RANDOM_CALLS_OF_A_FUNCTION.get(function, 10)):
                with contextlib.suppress(ValueError):  # a factor that splits a byte
                    random_call(seed, 64 << (30 if seed % 4 == 3 else 20), function).prepare()()
    return {made.source: made.name for made in (*launches, *random_launches)}


def spread(version, turn):
    """Yield what a version compiles: each kernel, for every second architecture that it knows.

    Neighbouring kernels take the other architectures, and so does the version of the next `turn`.
    """
    known = [x for x, first in CAPABILITIES.items() if as_numbers(version) >= first]
    for place, capability in enumerate(known):
        tuning = TUNINGS.get(capability, Tuning())._replace(multiprocessors=1)
        by_name = sorted(kernels_for(tuning).items(), key=lambda kernel: kernel[1])
        for number, (source, name) in enumerate(by_name):
            if (number + place + turn) % 2 == 0:
                yield Compilation(name, source, capability)


def failure(folder, compilation, seconds=LIMIT_SECONDS):
    """Compile one kernel with the NVRTC in `folder`. Return what went wrong, or None."""
    program = [sys.executable, "-I", "-S", Path(__file__).with_name("nvrtc.py")]
    command = [*program, folder, str(compilation.capability), str(seconds), *COMPILE_OPTIONS]
    done = subprocess.run(command, input=compilation.source, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    killed = f"killed by signal {-done.returncode}; the limit is {seconds} s"
    cause = killed if done.returncode < 0 else done.stderr[:2000]
    return f"{compilation.name} for sm_{compilation.capability}: {cause}"


def check(release, compilations):
    """Compile with one release, and print the outcome. Return whether everything compiled."""
    folder, start, failures, compiled = installed(release), time.monotonic(), [], Counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = pool.map(functools.partial(failure, folder), compilations)
        for compilation, outcome in zip(compilations, outcomes):
            if outcome is None:
                compiled[compilation.capability] += 1
                continue
            failures.append(outcome)
            if len(failures) == MOST_FAILURES:
                pool.shutdown(cancel_futures=True)
                break
    targets = ", ".join(f"sm_{capability}" for capability in sorted(compiled))
    print(
        f"NVRTC {release}: {compiled.total()} of {len(compilations)} compiled for {targets}, "
        f"in {time.monotonic() - start:.0f} s",
        *[f"  FAILED {text}" for text in failures],
        sep="\n",
        flush=True,
    )
    return not failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.compilers", description=__doc__)
    parser.add_argument("versions", nargs="*", help="only these minor versions, such as 13.0")
    parser.add_argument("--every-minor", action="store_true", help="try every minor version")
    args = parser.parse_args()
    releases = released_versions()
    oldest, *_, newest = releases
    usual = releases if args.every_minor else dict.fromkeys([oldest, *PINNED_BY_TORCH, newest])
    if unknown := set(args.versions) - releases.keys():
        parser.error(f"there is no NVRTC {', '.join(unknown)}; choose from {', '.join(releases)}")
    passed = [
        check(releases[version], [*spread(version, turn)])
        for turn, version in enumerate(args.versions or usual)
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
