"""No kernel touches a byte that is not its own, or makes a misaligned access."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from gpu_interleave._cuda import kernels

from .cuda_on_host import TRACE, cuda_on_host
from .every_kernel import LABELS, label, run_all
from .process import ROOT


def sanitized_run(*arguments):
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return subprocess.run(
        [sys.executable, "-m", "tests.every_kernel", *arguments],
        cwd=ROOT,
        env={**os.environ, "LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"},
        capture_output=True,
        text=True,
    )


def test_every_kernel_under_the_sanitizers():
    done = sanitized_run()
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == LABELS


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("job.items - 1", "job.items", "AddressSanitizer: use-after-poison"),
        ("i64(place.position) * Bytes;", "i64(place.position) * Bytes + 4;", "misaligned address"),
    ],
    ids=["off by one", "misalignment"],
)
def test_a_planted_fault_is_caught(tmp_path, right, wrong, report):
    planted = shutil.copytree(kernels.DIRECTORY, tmp_path / "kernels") / "aligned.cu"
    planted.write_text(planted.read_text().replace(right, wrong))
    done = sanitized_run(planted.parent)
    assert done.returncode != 0
    assert report in done.stderr


@pytest.mark.backends("gpu", "cuda_on_host")
def test_every_kernel_gives_the_right_result(backend):
    assert len(list(run_all(put=backend.put, get=backend.get))) > 200


def bytes_of(starts, sizes):
    return np.sort(np.concatenate([np.arange(at, at + size) for at, size in zip(starts, sizes)]))


def test_loads_stay_in_the_inputs_and_each_output_byte_is_stored_once():
    """Exact to the byte, where ASan misses the few just before an operand. It rules out races."""
    seen = set()
    with cuda_on_host(TRACE) as launches:
        for inputs, outs in run_all():
            trace = np.concatenate([launch.accesses for launch in launches])
            loads, stores = (trace[trace["store"] == kind] for kind in (0, 1))
            readable, writable = (
                bytes_of([x.ctypes.data for x in side], [x.nbytes for x in side])
                for side in (inputs, outs)
            )
            name = launches[0].name
            assert np.isin(bytes_of(loads["address"], loads["bytes"]), readable).all(), name
            assert np.array_equal(bytes_of(stores["address"], stores["bytes"]), writable), name
            seen.update(map(label, launches))
            launches.clear()
    assert seen == LABELS
