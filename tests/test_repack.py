"""`repack`, on every back end, against literals and a reference that unpacks."""

import tracemalloc
from collections import Counter
from math import prod

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_interleave as gi

from . import reference
from .arrays import assert_same, noise, several
from .test_out import check_in_buffer, little_scratch  # noqa: F401
from .test_properties import lay_out, pick, views

NINE = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
TILES = [[[1, 2, 4, 5], [3, 0, 6, 0]], [[7, 8, 0, 0], [9, 0, 0, 0]]]
KNOWN = [
    ([0x75316420], "i4", "(n a b) -> (n b a)", {"bits": 4, "a": 2, "b": 4}, [0x76543210]),
    (
        [[0x10, 0x32], [0x54, 0x76]],
        "u1",
        "m k -> k m",
        {"bits": 4},
        [[0x40], [0x51], [0x62], [0x73]],
    ),
    ([0x01, 0x23], "u1", "k -> k", {"bits": 4, "bitorder": ("big", "little")}, [0x10, 0x32]),
    (
        [0x1B] * 4,
        "u1",
        "(n c) -> c n",
        {"bits": 2, "c": 4, "bitorder": "big"},
        [[0x00], [0x55], [0xAA], [0xFF]],
    ),
    ([0b00001111], "u1", "(a b) -> (b a)", {"bits": 1, "a": 2}, [0b01010101]),
    ([0x04030201], "i4", "(a b) -> (b a)", {"bits": 8, "a": 2}, [0x04020301]),
    ([0x20001, 0x40003], "i4", "(a b) -> (b a)", {"bits": 16, "a": 2}, [0x30001, 0x40002]),
    (NINE, "i2", "(m i) (k j) -> m k (i j)", {"i": 2, "j": 2, "pad": True}, TILES),
    (TILES, "i2", "m k (i j) -> (m i) (k j)", {"i": 2, "crop": (3, 3)}, NINE),
    ([0x21], "u1", "(n i) -> (n i)", {"bits": 4, "i": 4, "pad": True, "fill": 8}, [0x21, 0x88]),
    ([5], "i4", "n -> n", {"n": 3, "pad": True, "fill": -1}, [5, -1, -1]),
    ([1, 2, 3, 4, 5, 6], "i2", "(a i) -> a i", {"a": 2, "pad": (8,)}, [[1, 2, 3, 4], [5, 6, 0, 0]]),
    ([[0x21]], "u1", "m k -> m k", {"bits": 4, "pad": (-1, 4), "fill": 8}, [[0x21, 0x88]]),
    ([], "u1", "n -> n", {"n": 2, "pad": True, "fill": 0x7F}, [0x7F, 0x7F]),
]


@pytest.mark.parametrize(("x", "dtype", "pattern", "options", "wanted"), KNOWN)
def test_known_answers(backend, x, dtype, pattern, options, wanted):
    x, wanted = np.array(x, dtype), np.array(wanted, dtype)
    assert_same(backend.get(gi.repack(backend.put(x), pattern, **options)), wanted)
    assert_same(*reference.repack(x, pattern=pattern, **options), wanted)


AWQ = {"bits": 4, "a": 2, "b": 4}
MARLIN = {"bits": 4, "r": 2, "j": 4, "h": 2, "c": 8, "t": 4, "i": 2}
SCALES = {"a": 4, "r": 32, "c": 4}
JOBS = {
    "AWQ's order": ((24, 40), "i4", "k (n a b) -> k (n b a)", AWQ),
    "AWQ to GPTQ": ((72, 40), "i4", "(k i) (n a b) -> k (n b a i)", {**AWQ, "i": 8}),
    "to AWQ": ((72, 40), "i4", "(n b a) k -> k (n a b)", AWQ),
    "Marlin": ((6, 192), "i4", "(k r) (n j h c t i) -> k (n c t j i h r)", MARLIN),
    "fp4 transposed": ((3, 136, 68), "u1", "e m k -> e k m", {"bits": 4}),
    "odd fp4 transposed": ((70, 33), "u1", "m k -> k m", {"bits": 4}),
    "nibble swap": ((9, 131), "u1", "m k -> m k", {"bits": 4, "bitorder": ("big", "little")}),
    "halves": ((9, 160), "u1", "m (g two d) -> m (g d two)", {"bits": 4, "two": 2, "d": 16}),
    "channels": ((1200,), "u1", "(n c) -> c n", {"bits": 2, "c": 4}),
    "bit planes": ((1200,), "u1", "(n c) -> c n", {"bits": 1, "c": 8, "bitorder": "big"}),
    "scales": (
        (130, 5),
        "u1",
        "(m a r) (k c) -> (m k r a c)",
        {**SCALES, "pad": True, "fill": 0x7F},
    ),
    "scales back": (
        (2048,),
        "u1",
        "(m k r a c) -> (m a r) (k c)",
        {**SCALES, "k": 2, "crop": (130, 5)},
    ),
    "fractal": ((37, 50), "f2", "(m i) (n j) -> n m i j", {"i": 16, "j": 16, "pad": True}),
    "padded nibbles": (
        (6, 5),
        "u1",
        "(m i) k -> k (m i)",
        {"bits": 4, "i": 8, "pad": True, "fill": 8},
    ),
}


@pytest.mark.parametrize("job", JOBS)
def test_jobs(backend, job):
    shape, dtype, pattern, options = JOBS[job]
    x = noise(shape, dtype if backend.takes(np.dtype(dtype)) else "i2")
    backend.check("repack", [x], pattern=pattern, **options)


@pytest.mark.writes
@pytest.mark.parametrize("job", [job for job in JOBS if not {"pad", "crop"} & {*JOBS[job][3]}])
def test_jobs_in_place(backend, little_scratch, job):  # noqa: F811
    shape, dtype, pattern, options = JOBS[job]
    x = noise(shape, dtype)
    final = reference.repack(x, pattern=pattern, **options)[0].shape
    sides = (lambda x: [x]), (lambda x: [x.reshape(final)])
    check_in_buffer(backend, x, "repack", *sides, pattern=pattern, **options)


@pytest.mark.writes
@pytest.mark.parametrize("scale_bytes", [2, 1])
def test_ggufs_nibbles_in_place_between_their_scales(backend, scale_bytes):
    def nibbles(blocks):
        return [blocks[:, scale_bytes:]]

    options = {"pattern": "g (d two) -> g (two d)", "bits": 4, "two": 2}
    check_in_buffer(backend, noise((700, 16 + scale_bytes)), "repack", nibbles, nibbles, **options)


@pytest.mark.writes
def test_a_pad_and_a_crop_of_the_same_size_are_ordinary_overlap(backend, little_scratch):  # noqa: F811
    options = {"pattern": "b (m i) -> b (i m)", "i": 4, "pad": True, "crop": (40, 30)}
    check_in_buffer(backend, noise((40, 30), "i2"), "repack", *[lambda x: [x]] * 2, **options)


@pytest.mark.writes
def test_a_list_cropped_into_one_of_its_arrays(backend, little_scratch):  # noqa: F811
    options = {"pattern": "n r c -> r (c n)", "listed": True, "crop": (40, 30)}
    check_in_buffer(backend, noise((2, 40, 30), "i2"), "repack", list, lambda x: [x[1]], **options)


@pytest.mark.parametrize(
    "dtype",
    [
        "?",
        ">i4",
        "V3",
        "f4",
        "c8",
        "c16",
        "M8[s]",
        "u2",
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e8m0fnu,
    ],
    ids=str,
)
def test_any_dtype(backend, dtype):
    dtype = np.dtype(dtype)
    if not backend.takes(dtype):
        pytest.skip("not a dtype of this library")
    x = noise((8 * dtype.itemsize, 3), dtype)
    for fill in (0, 1 if dtype.kind == "b" else -1):
        backend.check("repack", [x], pattern="m (k j) -> k m j", j=2, pad=True, fill=fill)
    if dtype.kind != "b":  # whose bytes some libraries keep to 0 and 1
        backend.check("repack", [x], pattern="m k -> k m", bits=4, bitorder=("little", "big"))


@st.composite
def calls(draw, backend):
    """(the inputs' shapes, their dtype, options). Some split a byte."""
    bits = pick(draw, [4, 4, 2, 1, None, 8, 16])
    dtypes = [np.dtype(x) for x in ("u1", "i2", "i4", "V3", "i8")]
    dtype = pick(
        draw, [x for x in dtypes if backend.takes(x) and 8 * x.itemsize % (bits or 8) == 0]
    )
    in_item = 8 * dtype.itemsize // bits if bits else 1
    sizes = draw(st.lists(st.sampled_from([2, 4, 8, 2, 3, 1, 6, 16]), min_size=1, max_size=5))
    lengths = {f"x{k}": size for k, size in enumerate(sizes)}

    def grouped(names):
        groups = []
        for name in names:
            groups += [[]] if not groups or draw(st.booleans()) else []
            groups[-1] = [*groups[-1], name]
        return groups

    def shape_of(groups):
        return [prod(lengths[name] for name in group) for group in groups]

    sources, targets = grouped(lengths), grouped(draw(st.permutations([*lengths])))
    for side in (sources, targets):
        lengths[pick(draw, side[-1])] *= in_item // np.gcd(in_item, shape_of(side)[-1]).item()
    shape, final, options = shape_of(sources), shape_of(targets), {"bits": bits}

    def shortened(shape):
        steps = [pick(draw, [2, 1, 8]) for _ in shape[1:]] + [in_item]
        return [max(0, n - step * pick(draw, [0, 1, 3, 0])) or n for n, step in zip(shape, steps)]

    if draw(st.booleans()):
        fill = pick(draw, [0, -1, 1 if (bits or 8 * dtype.itemsize) <= 8 else 0])
        whole, shape = shape, shortened(shape)
        is_unclear = any(n < m and n % lengths[x[0]] == 0 for x, n, m in zip(sources, shape, whole))
        pad = tuple(whole) if is_unclear or draw(st.booleans()) else True
        options |= {"pad": pad, "fill": fill}
    if draw(st.integers(0, 2)) == 2:
        options["crop"] = tuple(shortened(final))
    if bits:
        options["bitorder"] = draw(st.tuples(*[st.sampled_from(["little", "big"])] * 2))
    for group, length, whole in zip(sources, shape, shape_of(sources)):
        inferred = pick(draw, [None, *group])
        if inferred and whole - length < whole // lengths[inferred]:
            del lengths[inferred]
    sides = [" ".join(f"({' '.join(x)})" for x in side) for side in (sources, targets)]
    options |= {"pattern": " -> ".join(sides), **lengths}
    items = (*shape[:-1], shape[-1] // in_item)
    if (
        len(shape) > 1
        and shape[0] == prod(lengths.get(x, 0) for x in sources[0]) <= 16
        and draw(st.booleans())
    ):
        return [items[1:]] * items[0], dtype, options | {"listed": True}
    return [items], dtype, options


def mixes_a_byte(shapes, dtype, bits, bitorder=None, fill=0, listed=False, **options):
    """Whether one, of the input or the result, has kept elements and others."""
    in_byte = max(1, 8 // (bits or 8))
    shape = [len(shapes)] * listed + [*shapes[0]]
    shape[-1] *= 8 * dtype.itemsize // bits if bits else 1
    positions = reference.positions_after(shape, **options)
    kept = np.isin(np.arange(prod(shape)), positions), positions != reference.PAD
    return any((x.reshape(-1, in_byte).sum(1) % in_byte).any() for x in kept)


def for_random_calls(backend, examples, check):
    """A call may be refused for a factor that splits a byte, and must be for a mixed byte."""
    outcomes = Counter()

    @settings(max_examples=examples)
    @given(calls(backend).filter(lambda x: prod(x[0][0]) * x[1].itemsize < 6000), st.data())
    def run(drawn, data):
        shapes, dtype, options = drawn
        mixes, outcome = mixes_a_byte(shapes, dtype, **options), "right"
        try:
            check(data.draw, *drawn)
        except ValueError as error:
            outcome = "split" if "splits a byte" in str(error) else "mixed"
            assert outcome == "split" or "would mix" in str(error)
        assert outcome == "split" or (outcome == "mixed") == mixes
        outcomes[outcome] += 1

    run()
    assert outcomes["right"] > examples // 2


def test_random_calls(backend):
    def check(draw, shapes, dtype, options):
        places, end = lay_out(draw, backend, shapes, 0, broadcast=True)
        backend.check("repack", views(noise(end + 16, dtype), places), **options)

    for_random_calls(backend, EXAMPLES.get(type(backend).__name__, 200), check)


# Each exchange is a kernel or a loop of its own, which takes time to compile.
EXAMPLES = {
    "Jax": 25,
    "CudaOnHost": 50,
    "Staged": 25,
    "Compiled": 60,
    "CompiledBlocked": 60,
    "Gpu": 50,
    "TorchGpu": 25,
}


@pytest.mark.writes
def test_random_calls_with_guard_bytes_and_overlap(backend, little_scratch):  # noqa: F811
    def check(draw, shapes, dtype, options):
        final = reference.repack(*[np.zeros(x, dtype) for x in shapes], **options)[0].shape
        overlap = pick(draw, ["in place", "anyhow", "apart"])
        if overlap == "in place" and len(shapes) == 1 and prod(final) == prod(shapes[0]):
            offset, step = pick(draw, [(0, 1), (3, 1), (1, 2)])
            end = offset + step * prod(final)
            inputs, outs = (
                [(x, offset, [step * n for n in np.empty(x, "u1").strides])]
                for x in (*shapes, final)
            )
        else:
            inputs, end = lay_out(draw, backend, shapes, 16, broadcast=True)
            outs, last = lay_out(draw, backend, [final], end if overlap == "apart" else 8, False)
            end = max(end, last)
        sides = (lambda x: views(x, inputs)), (lambda x: views(x, outs))
        check_in_buffer(backend, noise(end + 16, dtype), "repack", *sides, **options)

    for_random_calls(backend, EXAMPLES.get(type(backend).__name__, 200), check)


def test_odd_elements_that_a_crop_cuts_away_are_no_mixed_byte(backend):
    options = {"pattern": "(i j) k -> j (k i)", "bits": 4, "i": 2, "j": 4, "pad": True}
    backend.check("repack", [noise((5, 3))], **options, crop=(1, 12))


@pytest.mark.parametrize("bits", [4, 2])
def test_a_list_whose_arrays_meet_in_each_byte(backend, bits):
    a, b, c, d = several(4, (6, 20))
    options = {"pattern": "n r c -> r (c n)", "bits": bits, "listed": True}
    backend.check("repack", [a, b.T.copy().T, c, d], **options)


@pytest.mark.parametrize(
    ("error", "message", "pattern", "options"),
    [
        (ValueError, "bits=3 .* 1, 2, 4, 8 or 16", "m k -> k m", {"bits": 3}),
        (ValueError, "bits=16 does not divide .* have 8", "m k -> k m", {"bits": 16}),
        (TypeError, "bits=4.0", "m k -> k m", {"bits": 4.0}),
        (ValueError, "bitorder='msb'.*'little' or 'big'", "m k -> m k", {"bitorder": "msb"}),
        (ValueError, r"bitorder=\('big',\)", "m k -> m k", {"bits": 4, "bitorder": ("big",)}),
        (ValueError, "d=3 splits a byte of x.*multiple", "m (k d) -> m (d k)", {"bits": 4, "d": 3}),
        (ValueError, "m=3 splits a byte of the result", "m k -> (k m)", {"bits": 4}),
        (ValueError, r"\.\.\.=3 splits a byte", "... k -> (k ...)", {"bits": 4}),
        (ValueError, r"\(12, 3\).*does not fill.*multiple of 2", "m k -> k m", {"bits": 4}),
        (
            ValueError,
            "pad=True would mix.*axis 0 of x.*multiple of 2",
            "(m i) k -> k (m i)",
            {"bits": 4, "i": 2, "pad": True},
        ),
        (
            ValueError,
            r"crop=\(5, 3, 2\) would mix.*axis 0 of the result",
            "m (a k) -> k m a",
            {"bits": 4, "a": 2, "crop": (5, 3, 2)},
        ),
        (ValueError, r"crop=\(3, 7\).*shape \(3, 6\)", "m k -> m k", {"crop": (3, 7)}),
        (ValueError, r"crop=\(3,\).*as many", "m k -> m k", {"crop": (3,)}),
        (ValueError, r"crop\[0\]=-1", "m k -> m k", {"crop": (-1, 2)}),
        (TypeError, "crop=3 is an int; pass a shape", "m k -> (m k)", {"crop": 3}),
        (
            ValueError,
            "fill=16 does not fit.*up to 15",
            "m k -> m k",
            {"bits": 4, "pad": True, "fill": 16},
        ),
        (ValueError, "fill=-2 does not fit", "m k -> m k", {"pad": True, "fill": -2}),
        (ValueError, "fill=1 has nothing to fill; pass pad=True", "m k -> m k", {"fill": 1}),
        (ValueError, r"pad=\(3, 5\) does not hold x.*\(3, 6\)", "m k -> m k", {"pad": (3, 5)}),
        (ValueError, r"pad=\(9,\) does not hold x", "m k -> m k", {"pad": (9,)}),
        (ValueError, r"pad\[1\]=-2", "m k -> m k", {"pad": (3, -2)}),
        (ValueError, "can't divide axis of length 7", "m (k j) -> m k j", {"j": 4, "pad": (3, 7)}),
        (
            ValueError,
            r"two things on axis 1.*pad=\(3, 8\).*reshape x to \(3, 2, 3\).*make two an axis",
            "m (two n i) -> m (n two i)",
            {"two": 2, "i": 4, "pad": True},
        ),
        (TypeError, "pad=4 is an int", "m k -> m k", {"pad": 4}),
        (ValueError, "cannot shorten.*'k': 4", "m k -> m k", {"pad": True, "k": 4}),
        (ValueError, "can't divide axis of length 6", "m (k j) -> m k j", {"j": 4}),
    ],
)
def test_refusals(backend, error, message, pattern, options):
    with pytest.raises(error, match=message):
        gi.repack(backend.put(noise((3, 6))), pattern, **options)


def test_both_spellings_of_a_pad_that_could_mean_two_things(backend):
    """Six rows of gate, and six of up."""
    x, lengths = backend.put(np.arange(1, 13)), {"two": 2, "i": 4}
    at_the_end = gi.repack(x, "(two n i) -> (n two i)", **lengths, pad=(16,))
    assert backend.get(at_the_end).tolist() == [1, 2, 3, 4, 9, 10, 11, 12, 5, 6, 7, 8, 0, 0, 0, 0]
    halves = backend.put(np.arange(1, 13).reshape(2, 6))
    in_each = gi.repack(halves, "two (n i) -> (n two i)", **lengths, pad=True)
    assert backend.get(in_each).tolist() == [1, 2, 3, 4, 7, 8, 9, 10, 5, 6, 0, 0, 11, 12, 0, 0]


def test_more_refusals():
    with pytest.raises(ValueError, match="fill=1 does not fit an element; pass 0, or -1"):
        gi.repack(noise(3, "f2"), "n -> n", pad=True, fill=1)
    with pytest.raises(ValueError, match="would need 4 arrays, but x is a list of 3"):
        gi.repack(several(3, 4), "(n i) k -> n k i", i=2, pad=True)
    with pytest.raises(ValueError, match="would need 4 arrays"):
        gi.repack(several(3, 4), "n k -> k n", pad=(4, -1))
    with pytest.raises(ValueError, match="x is 0-d"):
        gi.repack(np.array(1), " -> 1", bits=4)
    with pytest.raises(TypeError, match="x is a str"):
        gi.repack("ab", "n -> n", bits=4)


def test_bytes_and_lists_have_the_items_that_numpy_gives_them():
    assert gi.repack(b"\x01\x23", "k -> k", bits=4, bitorder=("big", "little")).tolist() == [16, 50]
    assert gi.repack([0x0201], "(a b) -> (b a)", bits=8, a=4).tolist() == [0x0200000001]


@pytest.mark.writes
def test_a_batch_of_weights_and_zero_points_is_checked_first(backend):
    hosts = noise((16, 4), "i4"), noise((1, 2), "i4"), noise((4, 8))
    options = {"pattern": "k (n a b) -> k (n b a)", **AWQ}
    arrays = [backend.put(x.copy()) for x in (*hosts, noise((4, 3)))]
    with pytest.raises(ValueError, match="entry 3: pattern"):
        gi.batch(gi.repack, arrays, out=arrays, **options)
    gi.batch(gi.repack, arrays[:3], out=arrays[:3], **options)
    for x, host in zip(arrays, hosts):
        assert_same(backend.get(x), *reference.repack(host, **options))


LARGE = {
    "new": (lambda x: gi.repack(x, "e m k -> k e m", bits=1), 1),
    "in place": (
        lambda x: gi.repack(x, "e m k -> e k m", bits=4, out=x.reshape(-1, 4096, 1024)),
        0,
    ),
    "padded": (lambda x: gi.repack(x[0, 0], "k -> k", k=x.size, pad=True, fill=1), 1),
}


@pytest.mark.parametrize("case", LARGE)
def test_no_large_array_is_unpacked(case):
    """By the real rule for when a call is planned, which is at once for these."""
    work, results = LARGE[case]
    x = np.ones((32, 2048, 2048), "u1")
    tracemalloc.start()
    work(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < peak - results * x.nbytes <= 64 << 20


def test_a_dask_array_stays_chunked_in_whole_items():
    da = pytest.importorskip("dask.array")
    x = da.zeros((64, 12), dtype="i4", chunks=(20, 4))
    assert gi.repack(x, "m k -> k m", bits=4).chunks == ((32, 32, 32), (2, 2, 2, 2))
    padded = gi.repack(x[:50], "(m i) k -> m k i", i=8, pad=True)
    assert padded.chunks == ((2, 2, 3), (4, 4, 4), (8,))
