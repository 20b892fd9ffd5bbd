"""Tensors whose bytes are not all there is to them: quantized, freed, or wrapped."""

import warnings

import pytest

import gpu_interleave as gi

from . import reference
from .arrays import assert_same
from .test_torch import SlicesAreCopies

torch = pytest.importorskip("torch")

PLANAR = [0, 2, 4, 1, 3, 5]


def imported(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip(name)


def values():
    return torch.randn(8, 64, generator=torch.Generator().manual_seed(0))


def int8_params():
    return imported("bitsandbytes").nn.Int8Params(values(), requires_grad=False).to("cpu")


def params_4bit():
    return imported("bitsandbytes").nn.Params4bit(values(), requires_grad=False).to("cpu")


def torchao_weight(config):
    quantization, layer = imported("torchao.quantization"), torch.nn.Linear(64, 8, bias=False)
    layer.weight.data = values()
    quantization.quantize_(layer, getattr(quantization, config)())
    return layer.weight


QUANTIZED = {
    "Int8Params": int8_params,
    "Params4bit": params_4bit,
    "torchao int8": lambda: torchao_weight("Int8WeightOnlyConfig"),
    "torchao fp8": lambda: torchao_weight("Float8WeightOnlyConfig"),
    "torchao groups": lambda: torchao_weight("IntxWeightOnlyConfig"),
}


def stored_bytes(x):
    return getattr(x, "qdata", x.data).view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("kind", QUANTIZED)
def test_a_quantized_weight_is_refused_before_any_write(kind):
    plain, weight = torch.arange(6), QUANTIZED[kind]()
    before = stored_bytes(weight)
    message = "entry 1: x is .* quantized.*reorder the data and the scales together"
    with torch.no_grad(), pytest.raises(TypeError, match=message):
        gi.batch(gi.to_planar, [plain, weight], axis=0, out=[plain, weight])
    with pytest.raises(TypeError, match="quantized"):
        gi.to_planar(weight, axis=0)
    with torch.no_grad(), pytest.raises(TypeError, match=r"out is .* quantized"):
        gi.to_planar(torch.zeros(weight.shape, dtype=weight.dtype), axis=0, out=weight)
    assert (plain.tolist(), stored_bytes(weight)) == ([0, 1, 2, 3, 4, 5], before)


@pytest.mark.parametrize("kind", ["Int8Params", "torchao int8"])
def test_it_is_refused_under_the_compiler_too(kind):
    torch.compiler.reset()
    weight = QUANTIZED[kind]()
    with torch.no_grad(), pytest.raises(TypeError, match="quantized"):
        torch.compile(lambda w: gi.to_planar(w, axis=0, out=w), backend="aot_eager")(weight)


def test_scales_that_need_not_move_are_no_obstacle():
    weight = int8_params()
    (wanted,), scales = reference.to_planar(weight.data.numpy()), weight.SCB.clone()
    gi.to_planar(weight, out=weight)  # within each row, which has one scale
    assert_same(weight.data.numpy(), wanted)
    assert torch.equal(weight.SCB, scales)
    with pytest.raises(TypeError, match="quantized"):
        gi.interleave(weight, int8_params())
    not_yet = imported("bitsandbytes").nn.Int8Params(torch.arange(6.0), requires_grad=False)
    assert gi.to_planar(not_yet, out=not_yet).tolist() == PLANAR


def test_the_cure_keeps_each_row_with_its_scale():
    weight = int8_params()
    (wanted,) = reference.to_planar((weight.data * weight.SCB[:, None]).numpy(), axis=0)
    both = [weight.data, weight.SCB]
    gi.batch(gi.to_planar, both, axis=0, out=both)
    assert_same((weight.data * weight.SCB[:, None]).numpy(), wanted)


@pytest.mark.parametrize("lacking", ["permute", "copy_"])
def test_nothing_is_written_until_every_entry_is_known_to_work(lacking):
    class Incomplete(SlicesAreCopies):
        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            if function.overloadpacket.__name__ == lacking:
                raise NotImplementedError(lacking)
            return super().__torch_dispatch__(function, types, args, kwargs)

    both = [torch.arange(6), Incomplete(torch.arange(6))]
    with pytest.raises(NotImplementedError, match=lacking):
        gi.batch(gi.to_planar, both, out=both)
    assert both[0].tolist() == both[1].inner.tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("left", [0, 40])
@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x[2:], lambda x: x[::2], lambda x: x.conj(), torch.nn.Parameter],
    ids=["whole", "offset", "strided", "conjugate", "parameter"],
)
def test_freed_storage_is_an_error_and_not_a_crash(view, left):
    base = torch.zeros(8, dtype=torch.complex64)
    x = view(base)
    base.untyped_storage().resize_(left)
    with pytest.raises(ValueError, match=f"x has shape .* freed or shrunk to {left} bytes"):
        gi.to_planar(x)
    with torch.no_grad(), pytest.raises(ValueError, match=r"out has shape .* freed"):
        gi.to_planar(torch.zeros(x.shape, dtype=x.dtype), out=x)


def test_a_broadcast_tensor_needs_only_the_storage_that_it_reads():
    assert gi.to_planar(torch.arange(6).expand(50, 6)).tolist() == [PLANAR] * 50


def test_lazy_tensors():
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()
    x = torch.arange(6.0).to("lazy")
    assert gi.weave(gi.deinterleave(x)[::-1]).cpu().tolist() == [1, 0, 3, 2, 5, 4]
    assert gi.to_planar(x, out=x).cpu().tolist() == PLANAR
