"""`mimic`, on packers that we did not write, and on some that are made to mislead it."""

import gc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from benchmarks.packers import load_file

from .arrays import assert_same, noise


def counted(function):
    """A mock would keep every argument."""

    def call(x):
        call.count += 1
        return function(x)

    call.count = 0
    return call


def assert_replaces(function, make, shapes, get=np.asarray, **options):
    """On each shape, every result is the packer's, which is not called after the first."""
    packer = counted(function)
    fast = gi.mimic(packer, **options)
    for shape in shapes:
        for seed in range(3):
            x, before = make(shape, seed), packer.count
            result, wanted = fast(x), function(x)
            assert (type(result), result.dtype) == (type(wanted), wanted.dtype)
            assert_same(get(result), get(wanted))
            assert (packer.count > before) == (seed == 0)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_autoawqs_reorder(torch):
    packing = load_file("awq", "utils/packing_utils.py")
    assert_replaces(
        lambda x: packing.unpack_reorder_pack(x, x[:8], 4)[0],
        lambda shape, seed: torch.from_numpy(noise(shape, "i4", seed)),
        [(56, 11), (8, 1), (576, 192)],
        bits=4,
    )


def test_compressed_tensors_packer(torch):
    pack = load_file("compressed_tensors", "compressors/pack_quantized/helpers.py").pack_to_int32
    assert_replaces(
        lambda x: pack(x - 8, 4),
        lambda shape, seed: torch.from_numpy(noise(shape, "i1", seed) & 15),
        [(48, 64), (1, 32), (7, 576), (5, 20)],
        bits=(8, 4),
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("first", [(200, 90), (1, 1), (256, 8), (5000, 3)], ids=str)
def test_torchaos_blocked_scales(torch, first):
    utils = pytest.importorskip("torchao.prototype.mx_formats.utils")
    assert_replaces(
        utils.to_blocked,
        lambda shape, seed: torch.from_numpy(noise(shape, "u1", seed) & 63).view(
            torch.float8_e4m3fn
        ),
        [first, (130, 5), (384, 12)],
        get=lambda x: x.contiguous().view(torch.uint8).numpy(),
    )


@pytest.mark.backends("numpy", "cuda_on_host", "gpu", "torch", "torch_gpu")
def test_each_library_and_device(backend):
    assert_replaces(
        lambda x: gi.rearrange(x, "(a b) c -> c b a", b=2),
        lambda shape, seed: backend.put(noise(shape, "i2", seed)),
        [(6, 5), (2, 1)],
        get=backend.get,
    )


def in_tiles(x, rows_multiple=4):
    x = np.pad(x, [(0, -len(x) % rows_multiple), (0, -x.shape[1] % 4)])
    return x.reshape(len(x) // 4, 4, -1, 4).swapaxes(1, 2).copy()


def test_an_order_that_changes_for_a_single_row():
    def packer(x):
        return x.reshape(-1, 2).T.reshape(x.shape) if len(x) == 1 else x.T

    assert_replaces(packer, lambda shape, seed: noise(shape, "u2", seed), [(4, 6), (1, 6), (2, 6)])


def test_padding_on_an_inner_axis_of_four():
    def packer(x):
        x = np.pad(x, [(0, 0), (0, -x.shape[1] % 16), (0, 0), (0, 0)])
        return x.reshape(len(x), -1, 16, *x.shape[2:]).transpose(0, 1, 3, 4, 2)

    assert_replaces(packer, lambda shape, seed: noise(shape, "u2", seed), [(2, 19, 5, 7)])


def swaps_two(x):
    """Only on a shape that no example has, and in elements so narrow that they are often equal."""
    x = x.copy()
    if x.shape == (300, 301):
        x[7, 7], x[200, 9] = x[200, 9], x[7, 7]
    return x


def test_one_misplaced_pair_is_seen_whatever_the_random_data():
    x = np.zeros((300, 301), bool)
    x[7, 7] = True
    for seed in range(8):
        with (
            mock.patch.object(np.random, "default_rng", return_value=np.random.default_rng(seed)),
            pytest.warns(RuntimeWarning, match="no fixed steps"),
        ):
            assert np.argwhere(gi.mimic(swaps_two)(x)).tolist() == [[200, 9]]


@pytest.mark.parametrize(
    ("packer", "dtype", "reason"),
    [
        (lambda x: in_tiles(x, rows_multiple=16), "u1", "dropped, repeated or padded"),
        (lambda x: x.T + 1, "i2", "values change"),
        (lambda x: x.T + 0.0, "f4", "values change"),  # which only -0.0 shows
        (lambda x: np.maximum(x.T, -(2**31) + 1), "i4", "values change"),
        (lambda x: np.sort(x, axis=0), "u2", "values change"),
        (lambda x: np.ma.array(x.T), "u2", "the result is a"),
    ],
)
def test_with_no_pattern_it_calls_the_packer_and_warns_once(packer, dtype, reason):
    fast = gi.mimic(packer)
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        for shape in (5, 6), (5, 6), (3, 9):
            x = noise(shape, dtype)
            assert type(fast(x)) is type(packer(x))
            assert_same(np.asarray(fast(x)), np.asarray(packer(x)))
    (warning,) = caught
    assert reason in str(warning.message) and warning.filename == __file__


def test_padding_past_the_tile_spoils_only_the_shapes_that_have_it():
    fast = gi.mimic(packer := counted(lambda x: in_tiles(x, rows_multiple=16)))
    even, ragged = noise((30, 6)), noise((18, 6))
    fast(even)
    with pytest.warns(RuntimeWarning, match=r"shape \(18, 6\)"):
        assert fast(ragged).shape == (8, 2, 4, 4)
    before = packer.count
    assert_same(fast(even), in_tiles(even, 16))
    assert packer.count == before


def test_a_packer_that_follows_the_order_in_memory():
    fast, x = gi.mimic(lambda x: x.ravel("K")), np.arange(6).reshape(2, 3)
    assert fast(x.T.copy()).tolist() == [0, 3, 1, 4, 2, 5]
    assert fast(x.T).tolist() == [0, 1, 2, 3, 4, 5]


def test_the_packers_own_refusal_comes_through_with_no_warning():
    fast = gi.mimic(lambda x: x.reshape(-1, 4).T)
    with pytest.raises(ValueError, match="cannot reshape"):
        fast(np.zeros(6))
    assert fast(np.arange(8)).tolist() == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert fast(np.zeros(0)).shape == (4, 0)


def test_bad_arguments():
    with pytest.raises(TypeError, match="pass the packer"):
        gi.mimic(np.zeros(3))
    with pytest.raises(ValueError, match="bits=3"):
        gi.mimic(np.transpose, bits=3)
    with pytest.warns(RuntimeWarning, match="the argument is a list"):
        assert gi.mimic(np.transpose)([[1, 2]]).tolist() == [[1], [2]]


def test_it_neither_writes_to_nor_keeps_its_argument():
    def destructive(x):
        result = x.T.copy()
        x[...] = 0
        return result

    fast, x = gi.mimic(destructive), np.arange(6).reshape(2, 3)
    assert fast(x).tolist() == [[0, 3], [1, 4], [2, 5]] and x.sum() == 15
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


def test_from_several_threads():
    fast, arrays = gi.mimic(in_tiles), [noise((5 + k % 3, 9), seed=k) for k in range(24)]
    with ThreadPoolExecutor(6) as pool:
        for x, result in zip(arrays, pool.map(fast, arrays)):
            assert_same(result, in_tiles(x))


def test_gradients_and_tracers_see_the_packer_itself(torch):
    fast, x = gi.mimic(packer := counted(lambda x: x.T)), torch.arange(6.0).reshape(2, 3)
    fast(x)
    before = packer.count
    (gradient,) = torch.autograd.grad(fast(x.requires_grad_())[0, 1], x)
    assert gradient.tolist() == [[0, 0, 0], [1, 0, 0]] and packer.count == before + 1
    transpose = gi.mimic(torch.t)
    compiled = torch.compile(lambda y: transpose(y), backend="eager", fullgraph=True)
    assert compiled(x).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert torch.vmap(transpose)(x[None].detach()).tolist() == [[[0, 3], [1, 4], [2, 5]]]
