"""What is particular to torch. Its plain results are tested with the other back ends."""

import sys
import warnings

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._run import by_address

from . import reference
from .arrays import assert_same, noise
from .backends import call, cpu_with

torch = pytest.importorskip("torch")
vmap_views_dtypes = pytest.mark.skipif(torch.__version__ < "2.12", reason="vmap has no such view")

CALLS = [
    ("interleave", [6, 6], {}),
    ("interleave", [7, 7], {"valid": (1, 6)}),
    ("deinterleave", [6, 6], {}),
    ("deinterleave", [7, 7], {"valid": (1, 6)}),
    ("deinterleave", [6], {}),
    ("deinterleave", [7], {"valid": (1, 4)}),
    ("weave", [3, 2, 2], {}),
    ("weave", [3, 3], {"axis": 0, "block": 2}),
    ("unweave", [7], {"ways": 3}),
    ("to_interleaved", [12], {"span": 6}),
    ("to_planar", [6], {"ways": 3}),
    ("weave", [4, 2, 2], {"order": (1, 0, 2, 0)}),
    ("unweave", [8], {"block": (2, 1, 1)}),
    ("to_interleaved", [12], {"block": (2, 1), "order": (1, 0), "span": 6}),
    ("rearrange", [12], {"pattern": "r (a b c) -> (c r) b a", "a": 2, "c": 3}),
    ("rearrange", [3] * 4, {"pattern": "(i j) r n -> (n i) (r j)", "i": 2, "listed": True}),
    ("repack", [7], {"pattern": "r (k c) -> k r c", "c": 3, "pad": True}),
    ("repack", [3] * 2, {"pattern": "n r c -> c (r n)", "c": 4, "pad": True, "listed": True}),
]
each_call = pytest.mark.parametrize(("name", "lengths", "options"), CALLS)


def tensors(lengths, *batch, **options):
    random = torch.Generator().manual_seed(0)
    return [
        torch.rand(*batch, 2, n, generator=random, dtype=torch.float64, **options) for n in lengths
    ]


def assert_reference(results, name, inputs, options):
    expected = getattr(reference, name)(*(x.detach().numpy() for x in inputs), **options)
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result.detach().numpy(), wanted)


@each_call
def test_gradients(name, lengths, options):
    def function(*inputs):
        return tuple(call(name, inputs, **options))

    inputs = tensors(lengths, requires_grad=True)
    modes = {"check_batched_grad": True, "check_forward_ad": True}
    assert torch.autograd.gradcheck(function, inputs, **modes, check_batched_forward_grad=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True)
    assert torch.autograd.gradcheck(lambda *xs: function(*xs)[-1], inputs)


def test_backward_from_one_output_of_one_pair():
    a, b, c = (torch.zeros(6, requires_grad=True) for _ in range(3))
    gi.interleave_batch([a, c], [b, c])[1][0].backward(torch.arange(1.0, 7))
    assert (a.grad.tolist(), b.grad.tolist(), c.grad) == (
        [0, 0, 0, 1, 3, 5],
        [0, 0, 0, 2, 4, 6],
        None,
    )


@each_call
def test_vmap_and_meta(name, lengths, options):
    inputs = tensors(lengths, 3)
    mapped = torch.vmap(lambda *xs: call(name, xs, **options))(*inputs)
    assert_reference([x[1] for x in mapped], name, [x[1] for x in inputs], options)
    meta = call(name, [x[1].to("meta") for x in inputs], **options)
    assert [(x.shape, x.is_meta) for x in meta] == [(x.shape[1:], True) for x in mapped]


@pytest.mark.parametrize(("dtype", "nan"), [("bfloat16", 0x7F81), ("float16", 0x7C01)])
@pytest.mark.parametrize("name", ["to_interleaved", "to_planar"])
def test_a_long_order_under_vmap_leaves_signalling_nans_as_they_are(name, dtype, nan):
    bits, order = torch.arange(nan, nan + 120).short().reshape(3, 40), [*range(20)][::-1]
    mapped = torch.vmap(lambda x: getattr(gi, name)(x, order=order))
    result = mapped(bits.view(getattr(torch, dtype))).view(torch.int16)
    assert_same(result.numpy(), *getattr(reference, name)(bits.numpy(), order=order))


@each_call
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_to_one_graph(name, lengths, options, dynamic):
    torch.compiler.reset()
    inputs = tensors(lengths, requires_grad=True)
    compiled = torch.compile(
        lambda *xs: call(name, xs, **options), fullgraph=True, dynamic=dynamic, backend="aot_eager"
    )
    results = compiled(*inputs)
    assert_reference(results, name, inputs, options)
    # A gradient equal to each result comes back as the input, wherever that was used.
    rows, columns = options.get("valid", (None, None))
    for grad, x in zip(torch.autograd.grad(results, inputs, results), inputs):
        wanted = torch.zeros_like(x)
        wanted[:rows, :columns] = x[:rows, :columns]
        assert torch.equal(grad, wanted)


def test_inductor_with_a_batch_and_out():
    def function(a, b):
        (lower,), (upper,) = gi.interleave_batch([a], [b])
        return gi.to_planar(lower, out=b), upper

    a, b = torch.arange(12.0).reshape(2, 6).to(torch.bfloat16)
    b = b.clone()
    _, upper = torch.compile(function, fullgraph=True)(a, b)
    assert (b.tolist(), upper.tolist()) == ([0, 1, 2, 6, 7, 8], [3, 9, 4, 10, 5, 11])


@pytest.mark.parametrize("portable", [False, pytest.param(True, marks=vmap_views_dtypes)])
def test_packed_fp4(portable):
    host = noise((3, 2, 12))
    x = torch.from_numpy(host).view(torch.float4_e2m1fn_x2)
    results = (torch.vmap(gi.interleave) if portable else gi.interleave)(x, x)
    for result, wanted in zip(results, reference.interleave(host, host)):
        assert result.dtype == x.dtype
        assert_same(result.view(torch.uint8).numpy(), wanted)


@pytest.mark.parametrize(
    "route", ["fallback", "planned", pytest.param("vmap", marks=vmap_views_dtypes), "compiled"]
)
def test_a_bool_keeps_its_byte_on_every_route(route):
    def both(x):
        y = gi.weave(gi.unweave(gi.rearrange(x, "a b -> b a")), order=(1, 0))
        return gi.to_planar(y, block=(2, 1, 1), out=y)

    host = np.arange(24, dtype="u1").reshape(4, 6)
    y = reference.weave(*reference.unweave(host.T), order=(1, 0))
    x = torch.from_numpy(host).view(torch.bool)
    with cpu_with("1", pays_off=route == "planned"):
        if route == "vmap":
            result = torch.vmap(both)(x[None])[0]
        else:
            result = (torch.compile(both, fullgraph=True) if route == "compiled" else both)(x)
    assert result.dtype == torch.bool
    assert_same(result.view(torch.uint8).numpy(), *reference.to_planar(*y, block=(2, 1, 1)))


def test_a_tensor_may_be_an_order_or_a_length_but_a_bool_is_neither():
    x = torch.arange(6)
    assert gi.to_interleaved(x, order=torch.tensor([1, 0])).tolist() == [3, 0, 4, 1, 5, 2]
    assert gi.to_planar(x, block=torch.tensor([2, 1])).tolist() == [0, 1, 3, 4, 2, 5]
    assert gi.rearrange(x, "(a b) -> (b a)", a=torch.tensor(2)).tolist() == [0, 3, 1, 4, 2, 5]
    with pytest.raises(TypeError, match=r"a=tensor\(True\) is a torch.Tensor; pass an integer"):
        gi.rearrange(x, "(a b) -> (b a)", a=torch.tensor(True))
    for order in (torch.tensor([True, False]), torch.tensor([1.0, 0.0])):
        with pytest.raises(TypeError, match=r"order\[0\]=.*pass an integer"):
            gi.to_planar(x, order=order)


@pytest.mark.parametrize("route", ["fallback", "planned", "compiled"])
def test_cropped_cells_get_no_gradient_and_pads_no_tangent(route):
    def tiles(x):
        return gi.repack(x, "(m i) -> i m", i=3, pad=True, fill=-1, crop=(2, 2))

    x = torch.ones(4, requires_grad=True)
    with cpu_with("1", pays_off=route == "planned"):
        function = (
            torch.compile(tiles, fullgraph=True, backend="aot_eager")
            if route == "compiled"
            else tiles
        )
        result = function(x)
        result.backward(torch.tensor([[1.0, 2], [3, 4]]))
    assert result.view(torch.int32)[1, 1] == -1 and x.grad.tolist() == [1, 3, 0, 2]
    _, tangent = torch.func.jvp(tiles, (x.detach(),), (torch.arange(1.0, 5),))
    assert tangent.tolist() == [[1, 4], [2, 0]]


def test_a_crop_may_drop_whole_arrays_of_a_list_and_has_second_derivatives():
    def function(*xs):
        return gi.repack(list(xs), "n r (k c) -> r k (n c)", c=2, pad=True, crop=(2, 2, 3))

    inputs = tensors([3] * 3, requires_grad=True)
    with cpu_with("1"):
        assert torch.autograd.gradcheck(function, inputs)
        assert torch.autograd.gradgradcheck(function, inputs)


def test_bits_have_no_gradient():
    def swap(x):
        return gi.repack(x, "(a b) -> (b a)", bits=16, a=2)

    x = torch.ones(4, requires_grad=True)
    for work in (
        lambda: swap(x),
        lambda: torch.compile(swap, backend="eager")(x),
        lambda: torch.func.grad(lambda y: swap(y).sum())(x),
        lambda: torch.func.jvp(swap, (x.detach(),), (x.detach(),)),
    ):
        with pytest.raises(ValueError, match=r"bits=16 .* no gradient.*detach x"):
            work()
    with torch.no_grad():
        assert swap(x).view(torch.int16).tolist() == [0, 0, 0x3F80, 0x3F80] * 2


@pytest.mark.parametrize(
    "route", ["eager", "compiled", pytest.param("vmap", marks=vmap_views_dtypes)]
)
def test_packed_fp4_is_transposed_value_by_value(route):
    def transposed(x):
        return gi.repack(x, "... m k -> ... k m", bits=4)

    host = noise((3, 6, 4))
    wrap = {"eager": lambda f: f, "compiled": torch.compile, "vmap": torch.vmap}[route]
    result = wrap(transposed)(torch.from_numpy(host).view(torch.float4_e2m1fn_x2))
    assert result.dtype == torch.float4_e2m1fn_x2
    assert_same(
        result.view(torch.uint8).numpy(), *reference.repack(host, pattern="e m k -> e k m", bits=4)
    )


def test_lazy_conjugate_and_negation():
    z = torch.arange(6) * (1 + 1j)
    order = [0, 2, 4, 1, 3, 5]
    assert gi.to_planar(z.conj()).tolist() == [k - k * 1j for k in order]
    assert gi.to_planar(z.conj().imag).tolist() == [-k for k in order]
    out = torch.zeros_like(z).conj()
    gi.to_planar(z, out=out)
    assert out.tolist() == [k + k * 1j for k in order]
    gi.to_planar(z, out=z.conj())
    assert z.tolist() == [k - k * 1j for k in order]


def test_subclasses():
    from torch.testing._internal.two_tensor import TwoTensor

    class Tagged(torch.Tensor):
        pass

    x = torch.arange(6)
    assert type(gi.to_planar(x.as_subclass(Tagged))) is Tagged
    assert gi.to_planar(TwoTensor(x, -x)).b.tolist() == [0, -2, -4, -1, -3, -5]
    with pytest.raises(TypeError, match="sparse"):
        gi.to_planar(x.to_sparse())
    with pytest.raises(ValueError, match="device meta"):
        gi.interleave(x, x.to("meta"))


def test_out_follows_torchs_rules():
    weight = torch.nn.Parameter(torch.arange(6.0))
    for source, out in ((weight, torch.zeros(6)), (torch.zeros(6), weight)):
        with pytest.raises(RuntimeError, match="no_grad"):
            gi.to_planar(source, out=out)
    loss = (weight * weight).sum()
    with torch.no_grad():
        assert gi.to_planar(weight, out=weight) is weight
    assert weight.tolist() == [0, 2, 4, 1, 3, 5]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        x = torch.arange(6)
        assert gi.to_planar(x, out=x).tolist() == [0, 2, 4, 1, 3, 5]
    with pytest.raises(RuntimeError, match="inference"):
        gi.to_planar(x, out=x)


class OnGpu(torch.Tensor):
    """Host memory that claims to be on GPU 1."""

    is_cpu, is_cuda, device = False, True, torch.device("cuda:1")


def test_cuda_tensors_go_by_address_on_torchs_stream(launches, monkeypatch):
    """The last two calls are replays."""
    from gpu_interleave._libraries.torch import kinds

    streams = {}
    monkeypatch.setattr(kinds, "PLAIN_TYPES", (OnGpu,))
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", streams.get, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    for handle in (0x10, 0x20, 0x30):
        streams[OnGpu.device.index], host = handle, noise((40, 9), "i2", seed=handle)
        x = torch.from_numpy(host).view(torch.bfloat16)[4:, 1:].T.as_subclass(OnGpu)
        result = gi.to_planar(x)
        assert_same(result.view(torch.int16).numpy(), *reference.to_planar(host[4:, 1:].T))
    assert [(made.device, made.stream) for made in launches] == [(1, 0x10), (1, 0x20), (1, 0x30)]
    assert len(gi._replays.RECORDINGS) == 1


def fail_to_compile(*arguments, **options):
    raise RuntimeError("CUDA_ERROR_INVALID_IMAGE")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda patch: patch.setitem(sys.modules, "cupy", None), "CuPy cannot be imported"),
        (lambda patch: patch.setattr("cupy.__version__", "13.6.0"), "older than 14.0.1"),
        (lambda patch: patch.setattr("cupy.__version__", "14.0.0"), "older than 14.0.1"),
        (lambda patch: patch.setattr("cupy.RawKernel", fail_to_compile), "INVALID_IMAGE"),
    ],
)
def test_cuda_tensors_without_a_working_cupy_warn_once(launches, monkeypatch, spoil, cause):
    from gpu_interleave._libraries.torch.eager import _has_kernels, _warn_once

    spoil(monkeypatch)
    _has_kernels.cache_clear(), _warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert gi.to_planar(torch.arange(6).as_subclass(OnGpu)).tolist() == [0, 2, 4, 1, 3, 5]
    _has_kernels.cache_clear()
    (warning,) = caught
    assert cause in str(warning.message) and "[cuda1" in str(warning.message)
    assert warning.filename == __file__
    assert not launches


@pytest.mark.parametrize("compiled", [False, True])
@each_call
def test_nothing_is_promoted_under_autocast(name, lengths, options, compiled):
    def function(*xs):
        return call(name, xs, **options)

    torch.compiler.reset()
    run = (
        torch.compile(function, fullgraph=True, backend="aot_eager")
        if compiled
        else torch.vmap(function)
    )
    inputs = [x.half().requires_grad_() for x in tensors(lengths, *[2] * (not compiled))]
    with torch.autocast("cpu", torch.bfloat16):
        results = run(*inputs)
    first = (lambda xs: xs) if compiled else (lambda xs: [x[0] for x in xs])
    assert_reference(first(results), name, first(inputs), options)


def test_a_batch_in_place_compiles_to_one_graph():
    def function(a, b):
        made = [a + 1, b + 1]
        return gi.batch(gi.to_planar, made, out=made)

    a, b = torch.compile(function, fullgraph=True, backend="aot_eager")(
        torch.arange(6), torch.arange(4)
    )
    assert (a.tolist(), b.tolist()) == ([1, 3, 5, 2, 4, 6], [1, 3, 2, 4])


class SlicesAreCopies(torch.Tensor):
    """A wrapper like a sharded tensor, whose slices cannot be views."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        made = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        each = torch.utils._pytree.tree_map_only
        result = function(*each(cls, lambda x: x.inner, args), **(kwargs or {}))
        copied = function == torch.ops.aten.slice.Tensor
        return each(torch.Tensor, lambda x: cls(x.clone() if copied else x), result)


def test_out_is_written_though_its_slices_are_copies():
    host = noise((512, 4096), "i2")
    x = SlicesAreCopies(torch.from_numpy(host.copy()))
    gi.to_interleaved(x, axis=0, span=64, out=x)
    assert_same(x.inner.numpy(), *reference.to_interleaved(host, axis=0, span=64))
    a, b, c, d = (SlicesAreCopies(torch.full((2, 5), k)) for k in range(4))
    gi.interleave(a, b, valid=(1, 4), out=(c, d))
    assert c.inner.tolist() == [[0, 1, 0, 1, 2], [2] * 5]


@pytest.mark.parametrize("length", [6, 6 << 17])
def test_numpy_arrays_inside_a_compiled_function(length):
    def function(a, b, out):
        (lower,), (upper,) = gi.interleave_batch([a + 1], [b])
        return gi.to_planar(lower, out=out), gi.unweave(upper, 3)[1]

    torch.compiler.reset()
    compiled, a = torch.compile(function, backend="eager"), np.arange(length)
    lower, upper = reference.interleave(a + 1, -a)
    for _ in range(2):
        planar, second = compiled(a, -a, np.zeros_like(a))
        assert_same(planar, reference.to_planar(lower)[0])
        assert_same(second, upper[1::3])


@pytest.mark.parametrize("length", [6, 1 << 20])
def test_torchs_profiler_shows_a_call_by_name(length):
    x = torch.zeros(length)
    with torch.profiler.profile(acc_events=True) as profile:
        gi.to_planar(x, out=x), gi.batch(gi.unweave, [x, x])
    names = [event.name for event in profile.events() if "gpu_interleave" in event.name]
    assert names == ["gpu_interleave::to_planar", "gpu_interleave::unweave_batch"]


@each_call
def test_gradients_of_large_calls(name, lengths, options, monkeypatch):
    """Small ones are differentiated by torch. This makes any call a node of our own."""
    monkeypatch.setattr(by_address, "_SCHEDULING", -1)
    with cpu_with("1"):
        inputs = tensors(lengths, requires_grad=True)
        assert "Reorder" in call(name, inputs, **options)[0].grad_fn.name()
        test_gradients(name, lengths, options)
