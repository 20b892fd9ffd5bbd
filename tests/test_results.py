"""New outputs, on every back end."""

import ml_dtypes
import numpy as np
import pytest

import gpu_interleave as gi

from .arrays import assert_same, noise, several
from .backends import call

LOW, HIGH = list(range(1, 513)), list(range(513, 1025))
STREAM = [value for k in range(1, 513) for value in (k, k + 512)]

YUV = [[0, 1, 2, 3], [10, 11], [20, 21]]

KNOWN = [
    ("interleave", [LOW, HIGH], {}, [STREAM[:512], STREAM[512:]]),
    ("deinterleave", [LOW, HIGH], {}, [range(1, 1024, 2), range(2, 1025, 2)]),
    ("deinterleave", [LOW], {}, [range(1, 512, 2), range(2, 513, 2)]),
    ("weave", [[1, 3, 5], [2, 4]], {}, [[1, 2, 3, 4, 5]]),
    ("weave", [[0, 1, 2, 3], [4, 5, 6, 7]], {"block": 2}, [[0, 1, 4, 5, 2, 3, 6, 7]]),
    ("unweave", [range(7)], {"ways": 3}, [[0, 3, 6], [1, 4], [2, 5]]),
    ("unweave", [range(2)], {"ways": 3}, [[0], [1], []]),
    ("to_interleaved", [range(6)], {}, [[0, 3, 1, 4, 2, 5]]),
    ("to_planar", [range(6)], {}, [[0, 2, 4, 1, 3, 5]]),
    ("to_planar", [range(12)], {"span": 6}, [[0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]]),
    ("to_planar", [range(9)], {"ways": 3}, [[0, 3, 6, 1, 4, 7, 2, 5, 8]]),
    ("weave", YUV, {"block": (2, 1, 1)}, [[0, 1, 10, 20, 2, 3, 11, 21]]),
    ("weave", YUV, {"order": (0, 1, 0, 2)}, [[0, 10, 1, 20, 2, 11, 3, 21]]),
    ("weave", YUV, {"order": (1, 0, 2, 0)}, [[10, 0, 20, 1, 11, 2, 21, 3]]),
    ("to_interleaved", [range(6)], {"order": (1, 0)}, [[3, 0, 4, 1, 5, 2]]),
    ("to_planar", [range(8)], {"block": (2, 1, 1)}, [[0, 1, 4, 5, 2, 6, 3, 7]]),
    ("unweave", [range(6)], {"order": (2, 1, 0)}, [[2, 5], [1, 4], [0, 3]]),
    (
        "interleave",
        [[[1, 2, 3, 4, 9], [9] * 5], [[5, 6, 7, 8, 9], [9] * 5]],
        {"valid": (1, 4)},
        [[[1, 5, 2, 6, 0], [0] * 5], [[3, 7, 4, 8, 0], [0] * 5]],
    ),
    (
        "deinterleave",
        [[[1, 2, 3, 4, 9, 9, 9], [9] * 7]],
        {"valid": (1, 4)},
        [[[1, 3, 0], [0] * 3], [[2, 4, 0], [0] * 3]],
    ),
]

DTYPES = [
    *("u1", "i1", "u2", "i2", "f2", ml_dtypes.bfloat16, "u4", "i4", "f4", "u8", "i8", "f8"),
    *("?", "c8", "c16", ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ">i4", ">f8"),
    *("V3", "V20", "S5", "U2", "M8[s]", np.dtype([("a", "u1"), ("b", "<i4")], align=True)),
]

# One call of each function, for an input whose axis is 24 long.
CALLS = [
    ("interleave", 2, {}),
    ("deinterleave", 2, {}),
    ("deinterleave", 1, {}),
    ("weave", 3, {}),
    ("unweave", 1, {"ways": 4, "block": 2}),
    ("to_interleaved", 1, {"span": 12}),
    ("to_planar", 1, {"ways": 3}),
    ("weave", 3, {"order": (2, 1, 0)}),
    ("unweave", 1, {"order": (0, 1, 0, 2)}),
    ("to_interleaved", 1, {"block": (3, 2, 1), "span": 12}),
    ("to_planar", 1, {"order": (1, 0, 1)}),
]


@pytest.mark.parametrize(("name", "inputs", "options", "expected"), KNOWN)
def test_known_answers(backend, name, inputs, options, expected):
    results = call(name, [backend.put(np.array(x, "i4")) for x in inputs], **options)
    for result, values in zip(results, expected, strict=True):
        assert_same(backend.get(result), np.array(values, "i4"))


def test_lists_and_tuples_are_read_as_numpy():
    lower, upper = gi.interleave([1, 2], (3, 4))
    assert (type(lower), lower.tolist(), upper.tolist()) == (np.ndarray, [1, 3], [2, 4])


def test_every_dtype_keeps_its_bits(backend):
    for dtype in filter(backend.takes, map(np.dtype, DTYPES)):
        backend.check("interleave", several(2, (3, 72), dtype), valid=(2, 66))
        backend.check("deinterleave", several(2, (3, 72), dtype))
        backend.check("to_planar", several(1, (3, 72), dtype), ways=3)


@pytest.mark.parametrize(
    ("dtype", "bits"),
    [
        ("f4", np.array([0x7F800000, 0xFF800000, 0x7FC12345, 0x7F800001, 0x80000000, 1], "u4")),
        ("f2", np.array([0x7C00, 0xFC00, 0x7E45, 0x7C01, 0x8000, 1], "u2")),
        (ml_dtypes.bfloat16, np.array([0x7F80, 0xFF80, 0x7FC5, 0x7F81, 0x8000, 1], "u2")),
    ],
)
def test_inf_nan_payloads_and_negative_zero_survive(backend, dtype, bits):
    x = np.tile(bits, 4).view(dtype)
    if not backend.takes(x.dtype):
        pytest.skip("the library has no such dtype")
    for name, count, options in CALLS:
        backend.check(name, [np.roll(x, k) for k in range(count)], **options)
    backend.check("interleave", [np.tile(x, (3, 3))] * 2, valid=(2, 66))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis(backend, axis):
    shape = [3, 2, 5]
    shape[axis] = 24
    for name, count, options in CALLS:
        backend.check(name, several(count, shape, "i2"), axis=axis, **options)


LAYOUTS = {
    "padded rows": lambda seed: noise((6, 29), "i2", seed)[:, :24],
    "transposed": lambda seed: noise((24, 6), "i2", seed).T,
    "reversed": lambda seed: noise((6, 24), "i2", seed)[::-1, ::-1],
    "every third": lambda seed: noise((6, 72), "i2", seed)[:, ::3],
    "broadcast": lambda seed: np.ndarray((6, 24), "i2", noise(48, "u1", seed), 0, (0, 2)),
    "own pitch": lambda seed: noise((6, 25 + 3 * seed), "i2", seed)[:, seed : seed + 24],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(backend, layout):
    for name, count, options in CALLS:
        backend.check(name, [LAYOUTS[layout](seed) for seed in range(count)], **options)


@pytest.mark.parametrize("shape", [(0,), (0, 24), (3, 0)])
def test_empty_arrays_give_empty_results(backend, shape):
    for name, count, options in CALLS:
        backend.check(name, several(count, shape, "i4"), **options)


@pytest.mark.parametrize("valid", [(16, 24), (5, 56), (16, 66), (15, 200), (0, 8), (3, 0)])
def test_valid_regions(backend, valid):
    backend.check("interleave", several(2, (2, 16, 255), "i1"), valid=valid)
    backend.check("deinterleave", several(2, (16, 256), "i2"), valid=valid)
    backend.check("deinterleave", several(1, (16, 201), "i4"), valid=valid)


def test_more_rows_than_grid_y_holds(backend):
    backend.check("interleave", several(2, (65537, 2)))
    backend.check("deinterleave", several(2, (65537, 2, 3)), axis=1)


def test_misaligned_start_and_halves(backend):
    backend.check("interleave", [x[1:1025] for x in several(2, 1100, "u2")])
    backend.check("interleave", several(2, (7, 24), "u2"))
    backend.check("interleave", [x[:, :4] for x in several(2, (2, 5), "u4")])


@pytest.mark.parametrize("heads", [6, 2])
def test_each_head_is_reordered_by_itself(backend, heads):
    weight = np.arange(heads * 8, dtype="i4").repeat(3).reshape(-1, 3)
    rows = [head * 8 + k for head in range(heads) for k in (0, 4, 1, 5, 2, 6, 3, 7)]
    assert_same(backend.get(gi.to_interleaved(backend.put(weight), axis=0, span=8)), weight[rows])


@pytest.mark.parametrize("ways", [1, 5, 8, 9, 130])
def test_many_ways(backend, ways):
    backend.check("unweave", [noise((2, 5 * ways + ways // 2), "i2")], ways=ways)
    backend.check("weave", [noise((2, 4 + (k < ways // 2)), "i2", k) for k in range(ways)])
    backend.check("to_interleaved", [noise((2, 6 * ways), "i2")], ways=ways, block=2)


@pytest.mark.parametrize("block", [2, (1, 2, 1)])
def test_a_long_order_of_separate_arrays(backend, block):
    """Formulas gather such an order, and slice only a short one."""
    options = {"order": (2, 0, 1, 0) * 4 + (1, 2), "block": block}
    shares = np.multiply((8, 5, 5), block)
    backend.check("weave", [noise((2, 3 * n), "i2", k) for k, n in enumerate(shares)], **options)
    backend.check("unweave", [noise((2, 3 * shares.sum()), "i2")], **options)


@pytest.mark.backends("numpy", "compiled", "cuda_on_host", "gpu", "torch")
def test_the_most_ways(backend):
    backend.check("weave", several(4096, 3))
    backend.check("unweave", [noise(3 * 4096 + 7)], ways=4096)
    backend.check("to_planar", [noise((2, 3 * 4096), "i4")], ways=4096)


@pytest.mark.writes
def test_new_outputs_are_contiguous_and_share_nothing(backend):
    trivial = [("weave", 1, {}), ("unweave", 1, {"ways": 1}), ("to_planar", 1, {"ways": 1})]
    for name, count, options in [*CALLS, *trivial]:
        for arrays in (several(count, (3, 24), "i4"), [x.T for x in several(count, (24, 3), "i4")]):
            seen = list(arrays)
            for result in map(backend.get, backend.check(name, arrays, **options)):
                assert result.flags.c_contiguous
                assert not any(np.shares_memory(result, other) for other in seen)
                seen.append(result)


@pytest.mark.parametrize("name", ["interleave", "deinterleave"])
def test_a_transpose_with_long_rows(backend, name):
    backend.check(name, [x.T for x in several(2, (600, 40), "i2")])


@pytest.mark.parametrize(
    "options",
    [
        {"order": (1, 0, 2, 0)},
        {"block": (3, 1)},
        {"block": (4, 1, 1)},
        {"block": (70, 3), "order": (1, 0, 1)},
    ],
    ids=str,
)
def test_unequal_shares_of_long_rows(backend, options):
    for dtype in ("u1", "i2", "i8"):
        x = noise((3, 76 * 48), dtype)
        planes = [backend.get(plane) for plane in backend.check("unweave", [x], **options)]
        backend.check("weave", planes, **options)
        backend.check("to_planar", [x], **options)
