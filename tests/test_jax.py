"""What is particular to JAX."""

import numpy as np
import pytest

import gpu_interleave as gi

from . import reference
from .arrays import assert_same, noise, several
from .backends import Jax, call, need_gpu
from .test_results import CALLS

jax = pytest.importorskip("jax")


@pytest.mark.parametrize(("name", "count", "options"), CALLS)
def test_jit_and_vmap(name, count, options):
    inputs = several(count, (3, 24), "i4")
    results = jax.jit(jax.vmap(lambda *xs: call(name, xs, **options)))(*inputs)
    for result, wanted in zip(results, getattr(reference, name)(*inputs, **options), strict=True):
        assert_same(np.asarray(result), wanted)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_grad(dtype):
    weights = jax.numpy.arange(1, 9, dtype=dtype).reshape(1, 8)

    def loss(a, b):
        return (gi.interleave(a, b, valid=(1, 6))[1] * weights).sum()

    grads = jax.grad(loss, (0, 1))(weights, weights)
    assert [g[0].tolist() for g in grads] == [[0, 0, 0, 1, 3, 5, 0, 0], [0, 0, 0, 2, 4, 6, 0, 0]]


def test_an_eager_call_is_one_computation():
    x = jax.numpy.zeros((4, 8))
    (equation,) = jax.make_jaxpr(gi.interleave)(x, x).eqns
    assert equation.primitive.name in ("jit", "pjit")


def test_the_device_is_kept():
    device = jax.devices("cpu")[2]
    assert gi.to_planar(jax.device_put(np.zeros(4, "i4"), device)).devices() == {device}


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize("spec", [("x", None), (None, "x")])
def test_the_sharding_is_kept(kind, spec):
    types = (getattr(jax.sharding.AxisType, kind),)
    mesh = jax.make_mesh((4,), ("x",), types, devices=jax.devices("cpu"))
    sharding = jax.NamedSharding(mesh, jax.P(*spec))
    host = noise((8, 24), "i4")
    x = jax.device_put(host, sharding)
    for name, count, options in CALLS[:4]:
        expected = getattr(reference, name)(*[host] * count, **options)
        for result, wanted in zip(call(name, [x] * count, **options), expected):
            assert result.sharding.is_equivalent_to(sharding, 2)
            assert_same(np.asarray(result), wanted)


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (1, {"pattern": "(m i) (k j) -> m k i j", "i": 4, "j": 7, "pad": True}),
        (1, {"pattern": "(m i) k -> k m i", "i": 7, "pad": True}),
        (1, {"pad": (36, 98)}),
        (2, {"pattern": "n a (b c) -> n b a c", "c": 7, "pad": True, "listed": True}),
    ],
)
@pytest.mark.parametrize(("dtype", "nan"), [("bfloat16", 0x7F81), ("float16", 0x7C01)])
def test_a_pad_leaves_signalling_nans_as_they_are(dtype, nan, count, options):
    Jax().check("repack", [np.full((33, 96), nan, "u2").view(dtype)] * count, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["int32", "bfloat16", "float8_e4m3fn"])
def test_on_a_gpu_every_bit_survives(dtype):
    need_gpu()
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    for name, count, options in [*CALLS, ("interleave", 2, {"valid": (30, 22)})]:
        inputs = several(count, (40, 24), dtype)
        results = call(name, [*map(jax.numpy.asarray, inputs)], **options)
        for result, wanted in zip(results, getattr(reference, name)(*inputs, **options)):
            assert result.device.platform == "gpu"
            assert_same(np.asarray(result), wanted)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_derivatives_through_a_pad_and_a_crop(dtype):
    def tiles(x):
        return gi.repack(x, "(m i) -> i m", i=3, pad=True, fill=-1, crop=(2, 2))

    x = jax.numpy.arange(1, 5, dtype=dtype)
    assert jax.jvp(tiles, (x,), (x,))[1].tolist() == [[1, 4], [2, 0]]
    assert jax.vjp(tiles, x)[1](x.reshape(2, 2))[0].tolist() == [1, 3, 0, 2]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_bits_work_under_jit_and_vmap_but_have_no_gradient(dtype):
    def transposed(x):
        return gi.repack(x, "m k -> k m", bits=4)

    host = noise((3, 8, 2), dtype)
    wanted = reference.repack(host, pattern="e m k -> e k m", bits=4)
    assert_same(np.asarray(jax.jit(jax.vmap(transposed))(host)), *wanted)
    with pytest.raises(ValueError, match=r"bits=4 .* no gradient"):
        jax.grad(lambda x: transposed(x).sum())(jax.numpy.asarray(host[0]))
