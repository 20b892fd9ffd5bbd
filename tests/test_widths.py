"""`repack` with a pair of `bits`: unpacking and packing."""

import tracemalloc
from collections import Counter
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_interleave as gi
from benchmarks.packers import load_file

from . import reference
from .arrays import assert_same, noise, several
from .test_properties import lay_out, pick, views

WIDTHS = 4, 8, 1, 2, 16, 32


@pytest.mark.parametrize(
    ("x", "dtype", "options", "wanted"),
    [
        ([0x21, 0xF3], "u1", {"bits": (4, 8)}, [1, 2, 3, 15]),
        ([0x21], "u1", {"bits": (4, 16), "bitorder": "big"}, [2, 0, 1, 0]),
        ([1, 2, 3, -1], "i4", {"bits": (32, 4)}, [0x21, 0xF3]),
        ([1, 2, 3, 4], "u1", {"bits": (32, 16)}, [1, 2]),
        ([-2], "i1", {"bits": (8, 32)}, [0xFE, 0, 0, 0]),
        ([0x4321], "i2", {"bits": (4, 4)}, [0x21, 0x43]),
        ([0b11100100], "u1", {"bits": (2, 4)}, [0x10, 0x32]),
        ([0x21], "u1", {"bits": (4, 8), "pad": (4,), "fill": 200}, [1, 2, 200, 200]),
        ([0x21], "u1", {"bits": (4, 16), "pad": (4,), "fill": -1}, [1, 0, 2, 0, *[255] * 4]),
        ([1, 2, 3, 4], "u1", {"bits": (8, 4), "crop": (2,)}, [0x21]),
        ([[1, 2], [3, 4]], "u1", {"bits": (8, 4), "pattern": "m k -> k m"}, [[0x31], [0x42]]),
    ],
)
def test_known_answers(backend, x, dtype, options, wanted):
    x, wanted = np.array(x, dtype), np.array(wanted, "u1")
    assert_same(backend.get(gi.repack(backend.put(x), **options)), wanted)
    assert_same(*reference.repack(x, **options), wanted)


@pytest.mark.parametrize("order", ["little", "big"])
def test_numpys_packbits(backend, order):
    x = noise((5, 200))
    unpacked = np.unpackbits(x, -1, bitorder=order)
    assert_same(backend.get(gi.repack(backend.put(x), bits=(1, 8), bitorder=order)), unpacked)
    packed = gi.repack(backend.put(unpacked.view(bool)), bits=(8, 1), bitorder=order)
    assert_same(backend.get(packed), np.packbits(unpacked, -1, bitorder=order))


@pytest.mark.backends("numpy", "compiled", "cuda_on_host", "gpu", "torch")
@pytest.mark.parametrize("bits", [4, 2])
def test_compressed_tensors_which_stores_an_offset(backend, bits):
    torch = pytest.importorskip("torch")
    helpers = load_file("compressed_tensors", "compressors/pack_quantized/helpers.py")
    offset, codes = 1 << bits - 1, (noise((48, 160)) >> 8 - bits).astype("i1")
    words = helpers.pack_to_int32(torch.from_numpy(codes - offset), bits)
    for x in (codes, codes.astype("i4")):
        packed = gi.repack(backend.put(x), bits=(8 * x.itemsize, bits))
        assert_same(backend.get(packed).view("i4"), words.numpy())
    unpacked = backend.get(gi.repack(backend.put(words.numpy()), bits=(bits, 8))).view("i1")
    assert_same(unpacked - offset, helpers.unpack_from_int32(words, bits, codes.shape).numpy())


@st.composite
def calls(draw, backend):
    """(the input's shape, its dtype, options). Some split or mix a byte."""
    bits = draw(st.tuples(*[st.sampled_from(WIDTHS)] * 2))
    dtypes = [x for x in map(np.dtype, ("u1", "i4", "i2", "V3")) if backend.takes(x)]
    dtype = pick(draw, dtypes)
    rows, outer, inner = (pick(draw, x) for x in ([8, 16, 24], [4, 12, 3], [8, 2, 24]))
    pattern = pick(draw, ["m (a b) -> m (a b)", "m (a b) -> (a b) m", "m (a b) -> m (b a)"])
    options = {"pattern": pattern, "b": inner, "bits": bits}
    options["bitorder"] = draw(st.tuples(*[st.sampled_from(["little", "big"])] * 2))
    least = np.lcm(8 * dtype.itemsize, bits[0] * inner).item()
    row_bits = -(-outer * inner * bits[0] // least) * least
    if draw(st.integers(0, 3)) == 3:
        options |= {"pad": (rows + 8, row_bits // bits[0] + 8 * inner), "fill": -1}
    elif draw(st.integers(0, 3)) == 3:
        options["crop"] = (8, 8)
    return (rows, row_bits // (8 * dtype.itemsize)), dtype, options


# Each exchange is a kernel or a loop of its own, which takes time to compile.
EXAMPLES = {"Jax": 15, "Dask": 40, "CudaOnHost": 40, "Staged": 10, "Gpu": 50, "TorchGpu": 25}
EXAMPLES |= {"Compiled": 40, "CompiledBlocked": 30}


def test_random_calls_into_odd_views_of_any_dtype(backend):
    outcomes, examples = Counter(), EXAMPLES.get(type(backend).__name__, 150)

    @settings(max_examples=examples)
    @given(calls(backend), st.data())
    def run(drawn, data):
        shape, dtype, options = drawn
        places, end = lay_out(data.draw, backend, [shape], 0, broadcast=True)
        (x,) = views(noise(end + 16, dtype), places)
        try:
            result = gi.repack(backend.put(x), **options)
        except ValueError as error:
            assert any(y in str(error) for y in ("splits a", "would mix", "not fill", "not lie"))
            return
        (wanted,) = reference.repack(x, **options)
        assert_same(backend.get(result), wanted)
        outcomes["right"] += 1
        if backend.mutable:
            kinds = [y for y in ("u1", "i4", "i2") if wanted.shape[-1] % int(y[1]) == 0]
            wanted = wanted.view(pick(data.draw, kinds))
            places, end = lay_out(data.draw, backend, [wanted.shape], 8, broadcast=False)
            buffer = noise(end + 16, wanted.dtype)
            expected, whole = buffer.copy(), backend.put(buffer)
            views(expected, places)[0][...] = wanted
            gi.repack(backend.put(x), **options, out=backend.put(*views(buffer, places)))
            assert_same(backend.get(whole), expected)

    run()
    assert outcomes["right"] > examples // 2


@pytest.mark.writes
@pytest.mark.parametrize(("bits", "pattern"), [((4, 8), "m k -> m k"), ((4, 8), "m k -> k m")])
def test_an_out_on_the_input_is_ordinary_overlap(backend, bits, pattern):
    x = noise((32, 32))
    options = {"pattern": pattern, "bits": bits, "crop": (32, 32)}
    (wanted,), placed = reference.repack(x, **options), backend.put(x)
    assert_same(backend.get(gi.repack(placed, **options, out=placed)), wanted)


@pytest.mark.writes
def test_equal_widths_in_place_in_the_inputs_own_dtype(backend):
    x = noise((16, 8), "i4")
    options = {"pattern": "k (n a b) -> k (n b a)", "bits": (4, 4), "a": 2, "b": 4}
    (wanted,), placed = reference.repack(x, **options), backend.put(x)
    assert_same(backend.get(gi.repack(placed, **options, out=placed)), wanted.view("i4"))


def test_lists_batches_and_plans(backend):
    hosts = several(2, (4, 16))
    backend.check("repack", hosts, pattern="n r c -> r (c n)", bits=(8, 4), listed=True)
    backend.check("repack", hosts, pattern="n r c -> r (c n)", bits=(4, 8), listed=True)
    arrays = [*map(backend.put, hosts)]
    planned = gi.plan(gi.repack, arrays[0], bits=(4, 8))
    for results in (gi.batch(gi.repack, arrays, bits=(4, 8)), map(planned, arrays)):
        for result, x in zip(results, hosts, strict=True):
            assert_same(backend.get(result), *reference.repack(x, bits=(4, 8)))


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8", "?", ">i4", "u2, u2"])
def test_any_dtype_on_either_side(backend, dtype):
    if not backend.takes(np.dtype(dtype)):
        pytest.skip("not a dtype of this library")
    x = noise((3, 8), dtype)
    (unpacked,) = backend.check("repack", [x], bits=(4, 8))
    if backend.mutable:
        out = backend.put(np.zeros_like(x))
        assert_same(backend.get(gi.repack(unpacked, bits=(8, 4), out=out)), x)


@pytest.mark.parametrize(
    ("error", "message", "dtype", "options"),
    [
        (ValueError, r"bits=32 .* or a pair", "i4", {"bits": 32}),
        (ValueError, r"bits=\(4, 3\) is not supported", "u1", {"bits": (4, 3)}),
        (ValueError, r"bits=\(4,\) is not supported", "u1", {"bits": [4]}),
        (TypeError, r"bits\[1\]=8.0", "u1", {"bits": (4, 8.0)}),
        (ValueError, "little-endian.*>i4", ">i4", {"bits": (32, 4)}),
        (ValueError, "rows of 6 byte.*not whole elements of 32", "u1", {"bits": (32, 8)}),
        (ValueError, "does not fill.*multiple of 4", "u1", {"bits": (8, 2)}),
        (ValueError, "would mix", "u1", {"bits": (4, 8), "crop": (2, 3)}),
        (ValueError, "fill=16 .*up to 15", "u1", {"bits": (8, 4), "pad": True, "fill": 16}),
        (ValueError, "fill=1 does not fit", "u1", {"bits": (8, 16), "pad": True, "fill": 1}),
        (ValueError, r"pass shape \(2, 3\)", "u1", {"bits": (4, 8), "out": noise((2, 12), "i4")}),
        (ValueError, "do not fill.*rows of 3", "u1", {"bits": (8, 4), "out": noise((2, 1), "i2")}),
        (TypeError, "references", "i4", {"bits": (4, 8), "out": np.empty((2, 6), object)}),
    ],
)
def test_refusals(error, message, dtype, options):
    with pytest.raises(error, match=message):
        gi.repack(noise((2, 6), dtype), **options)


@pytest.mark.parametrize("bits", [(4, 8), (8, 4), (32, 4)])
def test_no_temporary_has_the_unpacked_size(bits):
    x = np.ones((4096, 8192 * bits[0] // 8), "u1")
    tracemalloc.start()
    result = gi.repack(x, "m k -> k m", bits=bits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.nbytes < prod(x.shape) * 8 // bits[0] * 0.8
