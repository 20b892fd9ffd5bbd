"""`rearrange`, against einops itself."""

from math import prod

import einops
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_interleave as gi

from . import reference
from .arrays import assert_same, noise, several
from .backends import call
from .process import python
from .test_out import check_in_buffer, little_scratch  # noqa: F401
from .test_properties import lay_out, make_buffer, pick, views

# (shape, dtype, pattern, lengths)
JOBS = [
    ((2, 6, 32, 3), "u1", "b h w c -> b c h w", {}),
    ((2, 3, 6, 32), "u1", "b c h w -> b h w c", {}),
    ((2, 64, 7, 7), "i2", "b c h w -> b h w c", {}),
    ((3, 6, 32), "u1", "c (h i) (w j) -> (c i j) h w", {"i": 2, "j": 2}),
    ((2, 3, 28, 42), "i2", "b c (h p) (w q) -> b (h w) (c p q)", {"p": 14, "q": 14}),
    ((2, 5, 3, 128), "i2", "b s h d -> b h s d", {}),
    ((2, 11, 9, 256), "i2", "b s h d -> b h s d", {}),
    ((13, 2, 257), "i2", "s h d -> h s d", {}),
    ((5, 13, 201), "u1", "h s d -> s h d", {}),
    ((19, 7, 40), "i2", "s h d -> h s d", {}),
    ((256, 28), "u1", "(m a r) (k c) -> (m k r a c)", {"a": 4, "r": 32, "c": 4}),
    ((80, 144), "u1", "m k -> k m", {}),
    ((67, 131), "u1", "m k -> k m", {}),
    ((48, 40), "i2", "(h qkv d) c -> (qkv h d) c", {"h": 4, "qkv": 3}),
    ((4, 3, 4), "i4", "a m b -> b m a", {}),
    ((2,) * 10, "i2", "a b c d e f g h i j -> (j i h g f e d c b a)", {}),
]
each_job = pytest.mark.parametrize(("shape", "dtype", "pattern", "lengths"), JOBS, ids=str)


def test_known_answers(backend):
    def result(x, pattern, **lengths):
        return backend.get(gi.rearrange(x, pattern, **lengths)).tolist()

    x = backend.put(np.arange(12))
    assert result(x, "(h two d) -> (h d two)", two=2, d=3) == [0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11]
    mosaic = backend.put(np.arange(16).reshape(4, 4))
    planes = [[0, 2, 8, 10], [1, 3, 9, 11], [4, 6, 12, 14], [5, 7, 13, 15]]
    assert result(mosaic, "(h i) (w j) -> (i j) (h w)", i=2, j=2) == planes
    pair = backend.put(np.array([1, 2, 3])), backend.put(np.array([4, 5, 6]))
    assert result(pair, "c n -> n c") == result([*pair], "c n -> n c") == [[1, 4], [2, 5], [3, 6]]


def test_lists_of_numbers_and_bytes():
    assert gi.rearrange([[1, 2, 3], [4, 5, 6]], "c n -> (n c)").tolist() == [1, 4, 2, 5, 3, 6]
    assert gi.rearrange(b"RGBrgb", "(n c) -> c n", c=3).tobytes() == b"RrGgBb"
    assert gi.rearrange([b"Rr", b"Gg"], "c n -> n c").tobytes() == b"RGrg"


@each_job
def test_jobs(backend, shape, dtype, pattern, lengths):
    backend.check("rearrange", [noise(shape, dtype)], pattern=pattern, **lengths)


@pytest.mark.writes
@each_job
def test_jobs_in_place(backend, little_scratch, shape, dtype, pattern, lengths):  # noqa: F811
    final = einops.rearrange(np.empty(shape), pattern, **lengths).shape
    sides = (lambda x: [x]), (lambda x: [x.reshape(final)])
    check_in_buffer(backend, noise(shape, dtype), "rearrange", *sides, pattern=pattern, **lengths)


@pytest.mark.parametrize(
    ("shape", "pattern", "lengths"),
    [
        ((), " -> 1 ()", {}),
        ((1, 1), "1 () -> ", {}),
        ((2, 3, 4, 5), "b ... c -> c (...) b", {}),
        ((2, 3), "... a b -> b ... a", {}),
        ((6, 4), "(a b) (c d) -> (d a) (b c)", {"a": 2, "b": 3, "c": 2, "d": 2}),
        ((6, 4), "a b -> a b", {"b": 4}),
        ((0, 4), "(a b) c -> b (c a)", {"b": 3}),
        ((0, 4), "(a b) c -> b c a", {"a": 0, "b": 3}),
    ],
)
def test_corners_of_the_language(backend, shape, pattern, lengths):
    x = noise(prod(shape), "i4").reshape(shape)
    backend.check("rearrange", [x], pattern=pattern, **lengths)


@st.composite
def patterns(draw):
    """(the input's shape, options)"""
    sizes = draw(st.lists(st.sampled_from([2, 3, 4, 1, 5, 16, 9, 32]), min_size=1, max_size=6))
    while prod(sizes) > 5000:
        sizes.pop()
    lengths = {f"x{k}": size for k, size in enumerate(sizes)}

    def grouped(names):
        groups = []
        for name in names:
            if not groups or draw(st.booleans()):
                groups += [[]] * (draw(st.integers(0, 9)) == 9) + [[]]
            groups[-1] = [*groups[-1], name]
        return groups

    sides = grouped(lengths), grouped(draw(st.permutations([*lengths])))
    shape = tuple(prod(lengths[name] for name in group) for group in sides[0])
    for group in filter(None, sides[0]):
        lengths.pop(pick(draw, [*group, None]), None)
    pattern = " -> ".join(" ".join(f"({' '.join(x)})" for x in side) for side in sides)
    return shape, {"pattern": pattern, **lengths}


def as_list_sometimes(draw, shape, options):
    if shape[0] <= 20 and draw(st.integers(0, 3)) == 3:
        return [shape[1:]] * shape[0], options | {"listed": True}
    return [shape], options


def test_random_patterns(backend):
    @settings(max_examples=25 if type(backend).__name__ == "Jax" else 80)
    @given(patterns(), st.data())
    def run(drawn, data):
        shapes, options = as_list_sometimes(data.draw, *drawn)
        places, end = lay_out(data.draw, backend, shapes, 0, broadcast=True)
        backend.check("rearrange", views(make_buffer(data.draw, backend, end), places), **options)

    run()


@pytest.mark.writes
def test_random_patterns_with_guard_bytes_and_overlap(backend, little_scratch):  # noqa: F811
    @settings(max_examples=100)
    @given(patterns(), st.sampled_from(["in place", "anyhow", "apart"]), st.data())
    def run(drawn, overlap, data):
        shape, options = drawn
        final = einops.rearrange(np.empty(shape), **options).shape
        if overlap == "in place":
            offset, step = pick(data.draw, [(0, 1), (3, 1), (1, 2)])
            end, inputs, outs = offset + step * prod(shape), [], []
            for side, own in ((inputs, shape), (outs, final)):
                side.append((own, offset, [step * n for n in np.empty(own, "u1").strides]))
        else:
            shapes, options = as_list_sometimes(data.draw, shape, options)
            inputs, end = lay_out(data.draw, backend, shapes, 16, broadcast=True)
            start = end if overlap == "apart" else 8
            outs, last = lay_out(data.draw, backend, [final], start, broadcast=False)
            end = max(end, last)
        sides = (lambda x: views(x, inputs)), (lambda x: views(x, outs))
        check_in_buffer(
            backend, make_buffer(data.draw, backend, end), "rearrange", *sides, **options
        )

    run()


@pytest.mark.writes
def test_a_weight_and_its_scales_in_one_batch(backend):
    hosts = noise((8 * 3 * 16, 32)), noise((8 * 3, 2), "i4")
    options = {"pattern": "(h qkv d) c -> (qkv h d) c", "h": 8, "qkv": 3}
    both = [backend.put(x.copy()) for x in hosts]
    assert all(a is b for a, b in zip(gi.batch(gi.rearrange, both, out=both, **options), both))
    for x, host in zip(both, hosts):
        assert_same(backend.get(x), *reference.rearrange(host, **options))


@pytest.mark.parametrize(
    ("error", "message", "pattern", "lengths"),
    [
        (ValueError, "can't divide axis of length 6 in chunks of 4", "a (b c) -> c b a", {"c": 4}),
        (ValueError, "Shape mismatch, 4 != 5", "a b -> b a", {"a": 5}),
        (ValueError, "Could not infer sizes", "a (b c) -> a b c", {}),
        (ValueError, "only on one side", "a b -> a", {}),
        (ValueError, "expected 3 dims", "a b c -> c b a", {}),
        (ValueError, "z is not used", "a b -> b a", {"z": 2}),
        (ValueError, r"shape \(4, 6\).*axes of x -> axes", "a b", {}),
        (ValueError, "does not fit", "a (b c) -> c b a", {"c": 0}),
        (ValueError, "c=-1", "a (b c) -> c b a", {"c": -1}),
        (TypeError, r"c=2\.0", "a (b c) -> c b a", {"c": 2.0}),
        (TypeError, "pattern is a tuple", (1, 0), {}),
    ],
)
def test_a_bad_pattern_is_refused_with_einops_explanation(
    backend, error, message, pattern, lengths
):
    with pytest.raises(error, match=message):
        gi.rearrange(backend.put(noise((4, 6))), pattern, **lengths)


def test_lists_and_outputs_that_do_not_fit():
    x = noise((4, 6))
    with pytest.raises(ValueError, match=r"x\[1\] has shape \(3, 6\)"):
        gi.rearrange([x, x[1:]], "n a b -> a b n")
    with pytest.raises(TypeError, match=r"x\[1\] has dtype int8"):
        gi.rearrange([x, x.view("i1")], "n a b -> a b n")
    with pytest.raises(ValueError, match=r"out has shape \(4, 6\); pass shape \(6, 4\)"):
        gi.rearrange(x, "a b -> b a", out=x)


def test_einops_is_imported_on_first_use():
    code = """
    print("einops" in sys.modules, gi.rearrange([1], "a -> a 1").shape, "einops" in sys.modules)
    """
    assert python(code) == "False (1, 1) True\n"


def kernels_of(launches, name, shape, dtype, in_place, **options):
    from .cuda_on_host import as_cupy

    launches.clear()
    x = as_cupy(noise(shape, dtype))
    call(name, [x], out=[x] if in_place else None, **options)
    return [(made.name, made.grid) for made in launches]


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype", "axis", "ways", "block", "span"),
    [
        ((64, 512), "i2", 1, 2, 1, 64),
        ((64, 1536), "u1", 1, 3, 1, 1536),
        ((64, 512), "u1", 1, 4, 2, 512),
        ((64, 132), "u1", 1, 2, 1, 66),
        ((64, 1200), "i2", 1, 6, 1, 600),
        ((512, 1024), "i2", 0, 2, 1, 128),
        ((512, 1024), "i2", 0, 2, 32, 512),
    ],
)
def test_a_pattern_gets_the_kernel_of_the_function_that_it_spells(
    launches, shape, dtype, axis, ways, block, span, in_place
):
    planar, woven = (
        f"(s {x} b) c" if axis == 0 else f"r (s {x} b)" for x in ("ways rounds", "rounds ways")
    )
    lengths = {"ways": ways, "b": block, "rounds": span // ways // block}
    options = {"ways": ways, "axis": axis, "block": block, "span": span}
    for name, pattern in (
        ("to_interleaved", f"{planar} -> {woven}"),
        ("to_planar", f"{woven} -> {planar}"),
    ):
        wanted = kernels_of(launches, name, shape, dtype, in_place, **options)
        got = kernels_of(launches, "rearrange", shape, dtype, in_place, pattern=pattern, **lengths)
        assert got == wanted and len(got) == 1


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_few_channels_take_the_aligned_kernels(launches, channels):
    from .cuda_on_host import as_cupy

    images = as_cupy(noise((2, 6, 32, channels)))
    gi.rearrange(gi.rearrange(images, "b h w c -> b c h w"), "b c h w -> b h w c")
    gi.rearrange([*map(as_cupy, several(channels, (6, 32)))], "c h w -> h w c")
    gi.rearrange([images[0], images[1]], "b h w c -> b c h w")
    gi.weave([images.transpose(0, 3, 1, 2)])  # a view gains in any function
    verbs = "unweave", "weave", "weave", "unweave", "unweave"
    assert [x.name.partition("_unit")[0] for x in launches] == [
        f"{verb}{channels}_aligned16" for verb in verbs
    ]


def test_any_line_that_a_block_holds_is_one_pass_in_place(launches):
    options = {"pattern": "n (a b c) -> n (c b a)", "a": 5, "b": 7}
    ((name, _),) = kernels_of(launches, "rearrange", (40, 5 * 7 * 12), "i4", True, **options)
    assert name.startswith("tile")


def test_a_dask_array_stays_chunked_where_its_axes_go():
    da = pytest.importorskip("dask.array")
    x = da.zeros((4, 12, 16), chunks=(1, 4, 8))
    result = gi.rearrange(x, "c (h i) (w j) -> (c i j) w h", i=2, j=2)
    assert result.chunks == ((4, 4, 4, 4), (4, 4), (2, 2, 2))


@pytest.mark.backends("numpy", "numpy_fallback")
@pytest.mark.parametrize(("shape", "pattern"), [((), "->"), ((1, 1), "() () ->"), ((), "-> 1")])
def test_a_result_with_one_element_owns_its_data_on_either_route(backend, shape, pattern):
    result = gi.rearrange(np.full(shape, 7), pattern)
    assert type(result) is np.ndarray and result.item() == 7
    assert result.flags.owndata and result.flags.writeable
