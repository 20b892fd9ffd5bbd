"""`find_pattern`, on packers that we did not write, and on shapes that it has not seen."""

import random
import tracemalloc
from collections import Counter
from itertools import product
from math import prod

import einops
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_interleave as gi
from benchmarks.packers import load_file

from . import reference
from .arrays import assert_same, noise


def find(function, *shapes, dtype="i4", **options):
    return gi.find_pattern(function, *[np.zeros(x, dtype) for x in shapes], **options)


@pytest.mark.backends("numpy", "cuda_on_host", "gpu", "torch", "torch_gpu")
def test_a_length_is_inferred_only_if_it_differs(backend):
    def transposed(*shapes):
        return gi.find_pattern(lambda x: x.T, *[backend.put(noise(x, "f4")) for x in shapes])

    assert transposed((2, 3), (4, 5)) == {"pattern": "a b -> b a"}
    assert transposed((2, 3), (4, 3)) == {"pattern": "a b -> b a", "b": 3}
    assert transposed((2, 3)) == {"pattern": "a b -> b a", "a": 2, "b": 3}
    assert transposed((1, 3)) == {"pattern": "1 a -> a 1", "a": 3}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_does_the_same(found, function, x, torch):
    ours, theirs = (y.contiguous().view(torch.uint8) for y in (gi.repack(x, **found), function(x)))
    assert_same(ours.numpy().ravel(), theirs.numpy().ravel())


def test_autoawqs_reorder(torch):
    def to_gptq(qweight):
        packing = load_file("awq", "utils/packing_utils.py")
        return packing.unpack_reorder_pack(qweight, qweight[:8], 4)[0]

    examples = [torch.empty(shape, dtype=torch.int32) for shape in ((16, 2), (24, 3))]
    found = gi.find_pattern(to_gptq, *examples, bits=4)
    assert found == {"pattern": "(a b) (c d e) -> a (c e d b)", "b": 8, "d": 2, "e": 4, "bits": 4}
    assert_does_the_same(found, to_gptq, torch.from_numpy(noise((56, 11), "i4")), torch)


def test_compressed_tensors_packer(torch):
    pack = load_file("compressed_tensors", "compressors/pack_quantized/helpers.py").pack_to_int32
    examples = [torch.empty(shape, dtype=torch.int8) for shape in ((8, 16), (24, 40))]
    x = torch.from_numpy(noise((40, 56), "i1")) & 15
    for axis in (1, 0):

        def packer(x, axis=axis):
            return pack(x - 8, 4, axis)

        assert_does_the_same(gi.find_pattern(packer, *examples, bits=(8, 4)), packer, x, torch)
    with pytest.raises(ValueError, match="values change"):
        gi.find_pattern(lambda x: pack(x, 4), *examples, bits=(8, 4))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("smallest", [(128, 4), (256, 8)], ids=["one tile", "four"])
def test_torchaos_blocked_scales_and_then_a_ragged_shape(torch, smallest):
    to_blocked = pytest.importorskip("torchao.prototype.mx_formats.utils").to_blocked

    def scales(shape):
        return torch.from_numpy(noise(shape)).view(torch.float8_e4m3fn)

    found = gi.find_pattern(to_blocked, scales(smallest), scales((384, 12)))
    assert [found[name] for name in "bce"] == [4, 32, 4] and len(found) == 4
    assert_does_the_same(found | {"pad": True}, to_blocked, scales((650, 90)), torch)
    with pytest.raises(ValueError, match=r"padded: of the 650 .* add pad=True, and compare"):
        gi.find_pattern(to_blocked, scales((130, 5)))


def test_pixel_unshuffle(torch):
    def unshuffle(x):
        return torch.nn.functional.pixel_unshuffle(x, 2)

    found = gi.find_pattern(unshuffle, torch.empty(3, 4, 6), torch.empty(2, 6, 10))
    assert found == {"pattern": "a (b c) (d e) -> (a c e) b d", "c": 2, "e": 2}
    assert_does_the_same(found, unshuffle, torch.rand(5, 8, 14), torch)


def test_a_shuffle_in_its_inputs_shape_is_found_as_one_row():
    def shuffle(x):
        return x.reshape(-1, 4, x.shape[1] // 2, 2).swapaxes(1, 2).reshape(x.shape)

    found = find(shuffle, (8, 6), (12, 10))
    assert found == {"pattern": "(a b) (c d) -> (a c b d)", "b": 4, "d": 2}


@pytest.mark.parametrize(
    ("function", "bits", "bitorder"),
    [
        (lambda x: x << 4 | x >> 4, 4, ("big", "little")),
        (lambda x: np.unpackbits(x, -1), (1, 8), "big"),
        (lambda x: np.packbits(x, -1, "little"), (8, 1), None),
        (lambda x: np.packbits(np.unpackbits(x, -1).T, -1), 1, "big"),
        (lambda x: x.astype("<u4").T, (8, 32), None),
    ],
)
def test_widths_and_bit_orders(function, bits, bitorder):
    found = find(function, (16, 16), (24, 40), dtype="u1", bits=bits)
    assert (found["bits"], found.get("bitorder")) == (bits, bitorder)
    x = noise((32, 8)) & (1 if bits == (8, 1) else 255)
    assert gi.repack(x, **found).tobytes() == function(x).tobytes()


@pytest.mark.parametrize(
    "dtype", ["?", "f2", ">f8", "c8", "V3", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fnuz], ids=str
)
def test_the_function_gets_a_few_new_arrays_of_sound_values(dtype):
    example, seen = noise((40, 50), dtype), []
    before = example.copy()

    def spoiling(x):
        seen.append(x)
        assert x.dtype == example.dtype and not np.shares_memory(x, example)
        assert dtype != "?" or x.view("u1").max() <= 1
        result, x[...] = x.T.copy(), x[0, 0]
        return result

    assert gi.find_pattern(spoiling, example)["pattern"] == "a b -> b a"
    assert len(seen) <= 64
    assert_same(example, before)


@st.composite
def hidden_patterns(draw):
    """(a pattern, its bound lengths, a function from a scale to a shape)"""
    sizes = draw(st.lists(st.sampled_from([2, 4, 3, 8]), min_size=1, max_size=6))
    lengths = {f"x{k}": size for k, size in enumerate(sizes)}

    def grouped(names):
        groups = []
        for name in names:
            groups += [[]] if not groups or draw(st.booleans()) else []
            groups[-1].append(name)
        return groups

    sources, targets = grouped(lengths), grouped(draw(st.permutations([*lengths])))
    for group in sources:
        lengths.pop(draw(st.sampled_from([*group, None])), None)
    pattern = " -> ".join(" ".join(f"({' '.join(x)})" for x in side) for side in (sources, targets))

    def shape(scale):
        return [prod(lengths.get(name, scale) for name in group) for group in sources]

    return pattern, lengths, shape


@settings(max_examples=150)
@given(hidden_patterns().filter(lambda x: prod(x[2](5)) < 50_000), st.sampled_from([1, 2]))
def test_a_random_pattern_is_found_and_holds_for_another_shape(hidden, smallest):
    pattern, lengths, shape = hidden
    found = find(lambda x: einops.rearrange(x, pattern, **lengths), shape(smallest), shape(3))
    x = noise(shape(5), "i4")
    assert_same(gi.repack(x, **found), *reference.rearrange(x, pattern=pattern, **lengths))
    assert all(found[name] > 1 for name in found if name != "pattern")


def tiler(sides, order, at_edges):
    """A packer that stores an array tile by tile, written with plain loops.

    `order` permutes the axes within a tile. `at_edges` is what it does where a tile is not full.
    """

    def pack(x):
        ragged = [n % side for n, side in zip(x.shape, sides)]
        if any(ragged) and at_edges == "refuses":
            raise AssertionError("not whole tiles")
        if at_edges == "pads":
            x = np.pad(x, [(0, -n % side) for n, side in zip(x.shape, sides)])
        starts = product(*[range(0, n, side) for n, side in zip(x.shape, sides)])
        tiles = [x[tuple(slice(k, k + n) for k, n in zip(start, sides))] for start in starts]
        return np.concatenate([tile.transpose(order).ravel() for tile in tiles])

    return pack


def assert_holds_on(shape, found, function):
    x = noise(shape, "i2")
    assert_same(gi.repack(x, **found).ravel(), function(x))


def test_a_tile_that_each_example_shows_only_one_side_of():
    pack = tiler((16, 16), (0, 1), "refuses")
    found = find(pack, (16, 32), (32, 16), dtype="i2")
    assert found == {"pattern": "(a b) (c d) -> (a c b d)", "b": 16, "d": 16}
    assert_holds_on((512, 1024), found, pack)


def test_torchs_int4_packer_from_examples_below_its_tile(torch):
    def pack(x):
        return torch.ops.aten._convert_weight_to_int4pack_for_cpu(x, 1)

    def found_from(*shapes):
        examples = [torch.empty(shape, dtype=torch.int32) for shape in shapes]
        return gi.find_pattern(pack, *examples, bits=(32, 4))

    x = torch.from_numpy(noise((384, 160), "i4")) & 15
    assert_does_the_same(found_from((128, 32), (192, 96)), pack, x, torch)
    try:  # its tile depends on the processor's vectors
        assert_does_the_same(found_from((16, 32), (48, 64)), pack, x, torch)
    except ValueError as error:
        assert "Pass larger examples" in str(error)


def test_random_tilers_are_found_or_refused_but_never_guessed():
    draw, outcomes = random.Random(0), Counter()
    for _ in range(120):
        sides = [draw.choice([8, 14, 16, 32, 48, 64, 256]) for _ in range(2)]
        pack = tiler(sides, draw.sample([0, 1], 2), draw.choice(["refuses", "pads", "shortens"]))
        counts = [0.25, 0.5, 1, 2, 3] if draw.random() < 0.5 else [1, 2, 3]
        shapes = [*zip(*[[int(n * side) for n in draw.sample(counts, 2)] for side in sides])]
        is_full = all(n % side == 0 for shape in shapes for n, side in zip(shape, sides))
        try:
            found = find(pack, *shapes, dtype="i2")
        except (AssertionError, ValueError):
            outcomes[is_full, "refused"] += 1
            continue
        assert_holds_on((5 * sides[0], 7 * sides[1]), found, pack)
        outcomes[is_full, "found"] += 1
    assert outcomes[True, "found"] > 20 * outcomes[True, "refused"]
    assert outcomes[False, "refused"] > 10


def test_examples_inside_one_tile_ask_for_larger_ones():
    with pytest.raises(ValueError, match=r"too small.* not for \(768, 768\).* larger examples"):
        find(tiler((64, 64), (0, 1), "shortens"), (8, 16), (16, 32))


@pytest.mark.parametrize(("limit", "largest"), [(10**9, 768 * 768), (5000, 48 * 48), (20, 20)])
def test_trials_shrink_until_the_function_takes_one(limit, largest):
    sizes = []

    def transpose(x):
        if x.size > limit or (limit == 20 and x.size not in (6, 20)):
            raise RuntimeError("too large")
        sizes.append(x.size)
        return x.T

    assert find(transpose, (2, 3), (4, 5)) == {"pattern": "a b -> b a"}
    assert max(sizes) == largest


def test_trials_stay_within_a_few_million_elements():
    shapes = []
    find(lambda x: shapes.append(x.shape) or x.T, (2, 3, 40, 2), (3, 4, 40, 5), dtype="u1")
    assert 1 << 20 < max(map(prod, shapes)) <= 4 << 20
    assert [max(lengths) for lengths in zip(*shapes)] == [768, 768, 40, 768]


FLOATS = ["f2", "f4", ">f8", "c8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [(1, 2), (40, 50)])
@pytest.mark.parametrize(
    "is_changed",
    [np.isnan, np.isinf, lambda x: (x.real == 0) & np.signbit(x.real)],
    ids=["nan", "infinity", "negative zero"],
)
def test_arithmetic_that_shows_only_on_special_floats(dtype, shape, is_changed):
    def cleaned(x):
        x[is_changed(x)] = 0
        return x

    with pytest.raises(ValueError, match="values change"):
        find(cleaned, shape, dtype=dtype)


@pytest.mark.parametrize("dtype", ["i2", "i4", ">i4", "i8"])
def test_arithmetic_that_shows_only_on_extreme_integers(dtype):
    limits = np.iinfo(dtype)
    for low, high in ((limits.min + 1, limits.max), (limits.min, limits.max - 1)):
        with pytest.raises(ValueError, match="values change"):
            find(lambda x, ends=(low, high): x.clip(*ends).astype(dtype), (2, 3), dtype=dtype)


def test_nan_to_num_is_no_move_but_changing_a_payload_is(torch):
    with pytest.raises(ValueError, match="values change"):
        gi.find_pattern(torch.nan_to_num, torch.empty(4, 8, dtype=torch.bfloat16))

    def with_other_nans(x):
        x.view("u4")[np.isnan(x)] = 0xFFFFFFFF
        return x.T

    assert find(with_other_nans, (2, 3), (4, 5), dtype="f4") == {"pattern": "a b -> b a"}


def in_rows(order):
    return lambda x: x[:, order]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + 1, "values change"),
        (lambda x: x.T + (1 << 20), "values change"),
        (np.abs, "values change"),
        (lambda x: np.where(x == 0, 7, x), "values change"),
        (lambda x: np.where(x == -1, 0, x), "values change"),
        (np.sort, "values change, or decide where they go"),
        (lambda x: x.T if x.max() > 1000 else x, "values change, or decide"),
        (lambda x: x[x != 0], "dropped.* depends on their values"),
        (lambda x: x[:, :4], "dropped, repeated or padded: of the 32 .* 16 reach a result of 16"),
        (lambda x: np.repeat(x, 2), "32 reach a result of 64"),
        (in_rows([0, 0, 2, 2, 4, 4, 6, 6]), "16 reach a result of 32"),
        (lambda x: np.pad(x, 1, constant_values=127), "32 reach a result of 60"),
        (np.triu, "dropped, repeated or padded"),
        (lambda x: x[::-1], "no fixed steps.* element 0 of the result.* element 24 of the input"),
        (in_rows([0, 1, 2, 3, 4, 5, 7, 6]), "no fixed steps.* element 7 of the result"),
        (
            lambda x: np.take_along_axis(x, np.arange(8) ^ np.arange(4)[:, None], 1),
            "no fixed steps.* element 9 of the result",
        ),
    ],
)
def test_what_is_no_pattern_is_refused_with_the_cause(function, message):
    with pytest.raises(ValueError, match=message):
        find(function, (4, 8))


def test_examples_that_fit_two_patterns_are_settled_by_a_larger_shape():
    """At lengths 2 and 4, halves and pairs are the same."""
    halves, pairs = (find(lambda x, y=y: x.reshape(y).T.ravel(), 2, 4) for y in ((2, -1), (-1, 2)))
    assert (halves, pairs) == tuple([{"pattern": "(a b) -> (b a)", x: 2} for x in "ab"])
    assert find(np.transpose, (1, 3), (4, 1)) == {"pattern": "a b -> b a"}


@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        (lambda x: x.T if len(x) > 2 else x, [(2, 3), (4, 5)], "examples disagree"),
        (lambda x: x[[0, 2, 1, 3]] if len(x) > 2 else x, [2, 4], "leave the pattern open"),
        (lambda x: x.reshape(3, 2).T, [(2, 3)], "no fixed steps along the axes.*Reshape x"),
    ],
)
def test_nothing_is_guessed(function, shapes, message):
    with pytest.raises(ValueError, match=message):
        find(function, *shapes)


def test_bad_arguments_and_the_functions_own_exception():
    with pytest.raises(ZeroDivisionError):
        find(lambda x: 1 // 0, 4)
    with pytest.raises(TypeError, match="no example"):
        gi.find_pattern(np.transpose)
    with pytest.raises(TypeError, match="function's result is a list"):
        find(lambda x: [x], 4)
    with pytest.raises(TypeError, match="one library and dtype"):
        gi.find_pattern(np.transpose, noise(4), noise(4, "i2"))
    with pytest.raises(ValueError, match="as many in each"):
        find(np.transpose, 4, (2, 2))
    with pytest.raises(ValueError, match="bits=3"):
        find(np.transpose, 4, bits=3)


def test_memory_is_linear_in_the_example():
    example = np.zeros((1024, 1024), "u1")
    tracemalloc.start()
    gi.find_pattern(np.transpose, example)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * example.size
