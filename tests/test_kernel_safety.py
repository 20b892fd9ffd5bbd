"""No kernel touches a byte that is not its own, or makes a misaligned access."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.gpu_report import FAMILIES
from gpu_interleave._cuda import kernels

from .arrays import noise
from .backends import CudaOnHost
from .cuda_on_host import TUNING, cuda_on_host
from .every_kernel import (
    LABELS,
    PATHS,
    calls_for_family,
    label,
    list_launches,
    recording_paths,
    run_all,
)
from .process import ROOT

# Python's own allocations are not the point, so no stack is kept for each.
ASAN_OPTIONS = "detect_leaks=0:malloc_context_size=0"


def sanitized_run(*arguments):
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libubsan.so", "libstdc++.so")
    ]
    return subprocess.run(
        [sys.executable, "-m", "tests.every_kernel", *arguments],
        cwd=ROOT,
        env={**os.environ, "LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": ASAN_OPTIONS},
        capture_output=True,
        text=True,
    )


def test_every_kernel_under_the_sanitizers():
    done = sanitized_run()
    assert done.returncode == 0, done.stderr
    names = done.stdout.split()
    assert {*map(label, names)} == LABELS
    for family in FAMILIES:
        own = " ".join(name for name in names if family in name)
        assert "_batch" in own and len({*re.findall(r"rank\d", own)}) > 1, own


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Puts a fault into a copy of the kernels, and uses that."""

    def planted(file, right, wrong):
        path = shutil.copytree(kernels.DIRECTORY, tmp_path / "kernels") / file
        assert right in path.read_text()
        path.write_text(path.read_text().replace(right, wrong))
        monkeypatch.setattr(kernels, "DIRECTORY", path.parent)
        monkeypatch.setattr(kernels, "_read", kernels._read.__wrapped__)
        return path

    return planted


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("job.items - 1", "job.items", "AddressSanitizer: use-after-poison"),
        ("i64(place.position) * Bytes;", "i64(place.position) * Bytes + 4;", "misaligned address"),
    ],
    ids=["off by one", "misalignment"],
)
def test_a_planted_fault_is_caught(plant, right, wrong, report):
    done = sanitized_run(plant("aligned.cu", right, wrong))
    assert done.returncode != 0
    assert report in done.stderr


@pytest.mark.parametrize("falling", [False, True])
@pytest.mark.parametrize(
    ("file", "right", "wrong", "report"),
    [
        ("cycles.cu", "__syncthreads();", "if (left) __syncthreads();", "missed a barrier"),
        ("tile.cu", "Shared<Held * SliceBytes>", "Shared<SliceBytes>", "outside its shared"),
        ("tile.cu", "(first_slice + Held, slot)", "(first_slice, slot)", "items differ"),
        ("tile.cu", "? stagger : 0", "? 0 * stagger : 0", "items differ"),
        ("squares.cu", "__syncthreads();  // In place", "// in place", "items differ"),
    ],
    ids=["some threads", "overrun", "later trip", "stagger", "a barrier"],
)
def test_a_planted_fault_between_threads_is_caught(plant, falling, file, right, wrong, report):
    """`make barriers` takes out every barrier in this way."""
    plant(file, right, wrong)
    with cuda_on_host(falling=falling), pytest.raises(AssertionError, match=report):
        list(run_all(file=file))


@pytest.mark.backends("gpu", "cuda_on_host")
@pytest.mark.parametrize("family", FAMILIES)
def test_every_kernel_gives_the_right_result(backend, family):
    calls = calls_for_family(family)
    with recording_paths() as taken:
        for checked_call in calls:
            checked_call(noise, backend.put, backend.get)
    assert not {path for path in PATHS if family in path[0]} - taken


@pytest.mark.parametrize("multiprocessors", [20, 132])
def test_the_calls_reach_every_path_on_a_real_cards_multiprocessors(multiprocessors):
    tuning = TUNING._replace(multiprocessors=multiprocessors)
    with cuda_on_host(tuning=tuning), recording_paths() as taken:
        list_launches(tuning=tuning)
    assert not PATHS - taken


def test_every_kernel_has_a_family_that_a_gpu_report_checks():
    assert all(any(family in name for family in FAMILIES) for name in LABELS)


def bytes_of(starts, sizes):
    within = np.arange(np.sum(sizes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.sort(np.repeat(starts, sizes) + within)


def bytes_in(arrays):
    starts = [
        x.ctypes.data + np.dot(x.strides, np.indices(x.shape).reshape(x.ndim, -1)) for x in arrays
    ]
    starts = np.concatenate(starts)
    return bytes_of(starts, np.full(len(starts), arrays[0].itemsize))


def test_loads_stay_in_the_inputs_and_each_output_byte_is_stored_once():
    """Exact to the byte, where ASan misses the few just before an operand. In falling order."""
    seen = set()
    with cuda_on_host(falling=True, trace=True) as launches:
        for inputs, outs in run_all():
            trace = np.concatenate([launch.accesses for launch in launches])
            loaded, stored = (
                bytes_of(*(trace[trace["store"] == kind][key] for key in ("address", "bytes")))
                for kind in (0, 1)
            )
            name, writable = launches[0].name, bytes_in(outs)
            readable = bytes_in(inputs)
            assert np.array_equal(
                readable.take(readable.searchsorted(loaded), mode="clip"), loaded
            ), name
            if label(name) == "cycles":  # which leaves alone the units that stay where they are
                writable = writable[np.isin(writable, stored)]
            assert np.array_equal(stored, writable), name
            seen.update(label(launch.name) for launch in launches)
            launches.clear()
    assert seen == LABELS


@pytest.mark.parametrize("step", [2, -1])
def test_a_wide_element_with_gaps_between_its_bytes_is_not_loaded_whole(step):
    """Backwards, a whole load of the first element would pass the end of the array."""
    x = noise((16, 512), offset=1 if step < 0 else 0)[:, ::step]
    with cuda_on_host(trace=True) as launches:
        CudaOnHost().check("repack", [x], bits=(32, 4))
    loads = np.concatenate([made.accesses[made.accesses["store"] == 0] for made in launches])
    assert np.isin(bytes_of(loads["address"], loads["bytes"]), bytes_in([x])).all()
