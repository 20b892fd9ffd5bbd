"""Past 2^31 and 2^32 elements, and a weight of 1 GiB in place."""

import fcntl
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._cuda import launch

from . import reference
from .arrays import assert_same, noise

pytestmark = [pytest.mark.huge, pytest.mark.backends("numpy", "compiled", "cuda_on_host", "gpu")]

# A prime, so that an index that wraps at a power of two lands on other data.
PERIOD = 1_000_003


@pytest.fixture(autouse=True)
def one_at_a_time():
    """Among all workers, for memory's sake."""
    with open(__file__) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def periodic(size):
    return np.resize(noise(PERIOD), size)


def assert_equal(got, expected):
    step = max(1, (1 << 26) // got[:1].size)
    for at in range(0, len(expected), step):
        assert np.array_equal(got[at : at + step], expected[at : at + step]), at


def test_rows_past_2_31(backend):
    buffer = periodic((4194305 + 1) * 512).reshape(-1, 512)
    a, b = buffer[:-1], buffer[1:]
    lower, upper = map(backend.get, gi.interleave(backend.put(a), backend.put(b)))
    for half, columns in ((lower, np.s_[:256]), (upper, np.s_[256:])):
        assert_equal(half[:, 0::2], a[:, columns])
        assert_equal(half[:, 1::2], b[:, columns])


@pytest.mark.parametrize("start", [0, 1], ids=["aligned", "misaligned"])
def test_one_row_past_2_32(backend, start):
    x = periodic(2**32 + 64 + start)[start:]
    for way, plane in enumerate(gi.deinterleave(backend.put(x))):
        assert_equal(backend.get(plane), x[way::2])


def test_a_transposition_past_2_31(backend):
    x = periodic(4194305 * 8 * 64).reshape(-1, 8, 64)
    result = backend.get(gi.rearrange(backend.put(x), "s h d -> h s d"))
    for head in range(8):
        assert_equal(result[head], x[:, head])


def test_planes_of_bytes_that_span_more_than_2_31(backend):
    """On a GPU, one tile of squares reads from all 32 planes, the first and last 2 GiB apart."""
    x = periodic(32 * 8192 * 8464).reshape(32, 8192, 8464)
    result = backend.get(gi.rearrange(backend.put(x), "c h w -> h w c"))
    for row in range(0, 8192, 2):
        assert np.array_equal(result[row : row + 2], x[:, row : row + 2].transpose(1, 2, 0)), row


def test_strides_past_2_32(backend):
    x = np.zeros((2, 2**32 + 64), "u1")[::-1, :6]  # pages that are never touched cost nothing
    x[:] = np.arange(12).reshape(2, 6)
    view = backend.put(x)
    gi.to_planar(view, out=view)
    assert backend.get(view).tolist() == [[0, 2, 4, 1, 3, 5], [6, 8, 10, 7, 9, 11]]


@pytest.mark.backends("cuda_on_host", "gpu")
@pytest.mark.parametrize("bits", [None, 4])
def test_squares_whose_threads_lie_gigabytes_apart(backend, bits):
    compact, options = noise((128, 256)), {"pattern": "m k -> k m", "bits": bits}
    (wanted,) = reference.repack(compact, **options)
    xp = gi.get_namespace("cuda")
    x, out = (
        xp.ndarray(y.shape, "u1", xp.cuda.alloc(5 << 30), ((5 << 30) // len(y), 1))
        for y in (compact, wanted)
    )
    gi.rearrange(backend.put(compact), "m k -> m k", out=x)
    with mock.patch.object(launch, "load", wraps=launch.load) as load:
        gi.repack(x, out=out, **options)
    assert "_far" in load.call_args.args[0].label
    assert_same(backend.get(gi.rearrange(out, "m k -> m k")), wanted)


@pytest.mark.backends("numpy", "compiled", "cuda_on_host")  # whose memory tracemalloc sees
def test_a_gibibyte_in_place_within_64_mib(backend):
    original = periodic(1 << 30).view("u2").reshape(16384, -1)
    weight = backend.put(original.copy())
    tracemalloc.start()
    assert gi.to_interleaved(weight, axis=0, out=weight) is weight
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < peak <= 64 << 20
    assert_equal(backend.get(weight)[0::2], original[:8192])
    assert_equal(backend.get(weight)[1::2], original[8192:])
