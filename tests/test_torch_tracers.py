"""Compiled or traced, a call does what it does eagerly."""

import io
from itertools import product
from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._cpu import executor

from . import reference
from .arrays import assert_same, noise
from .backends import call, cpu_with
from .process import python

torch = pytest.importorskip("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

INTERLEAVED = [0, 4, 1, 5, 2, 6, 3, 7]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def in_place(x):
    return gi.to_interleaved(x, out=x)


def rotary(w):
    return gi.to_interleaved(w, axis=0, span=64, out=w)


def weight():
    return torch.arange(576.0 * 576).reshape(576, 576)


def assert_rotated(w):
    assert_same(w.numpy(), *reference.to_interleaved(weight().numpy(), axis=0, span=64))


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    "inductor": lambda f, x: torch.compile(f, fullgraph=True),
    "inductor, dynamic": lambda f, x: torch.compile(f, fullgraph=True, dynamic=True),
    "aot_eager": lambda f, x: torch.compile(f, fullgraph=True, backend="aot_eager"),
    "make_fx": lambda f, x: make_fx(f)(x),
    "make_fx, pre-dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "make_fx, symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "symbolic_trace": lambda f, x: torch.fx.symbolic_trace(Module(f)),
    "export": lambda f, x: torch.export.export(Module(f), (x,)).module(),
    "export, strict": lambda f, x: torch.export.export(Module(f), (x,), strict=True).module(),
    "jit.trace": lambda f, x: torch.jit.trace(f, x, check_trace=False),
    "functionalize": lambda f, x: torch.func.functionalize(f),
}
if not hasattr(torch.jit, "trace"):  # as from torch 2.16
    del TRACERS["jit.trace"]
each_tracer = pytest.mark.parametrize("tracer", TRACERS)
pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace"
)


@each_tracer
def test_a_replay_on_new_data(tracer):
    def both(x):
        even, odd = gi.deinterleave(x)
        in_place(x)
        return gi.weave([odd, even])

    traced, x = TRACERS[tracer](both, torch.zeros(8)), torch.arange(8.0)
    assert traced(x).tolist() == [1, 0, 3, 2, 5, 4, 7, 6]
    assert x.tolist() == INTERLEAVED


@pytest.mark.parametrize("tracer", ["inductor", "make_fx", "symbolic_trace", "export"])
def test_a_weight_in_place_under_inductor_whoever_traced_it(tracer):
    w = weight()
    torch.compile(TRACERS[tracer](rotary, weight()), fullgraph=True)(w)
    assert_rotated(w)


def test_a_compiled_call_runs_our_loops_in_place_with_no_copy():
    w = weight()
    with cpu_with("1"), mock.patch.object(executor, "bind", wraps=executor.bind) as run:
        assert torch.compile(rotary, fullgraph=True)(w) is w
    (((plan, addresses),),) = run.call_args.args[0]
    assert (plan.scratch, addresses) == (0, [w.data_ptr()] * 2)
    assert_rotated(w)


OVERLAPS = {
    "shifted": lambda x: gi.to_planar(x[:, :-2], out=x[:, 2:]),
    "transposed": lambda x: gi.to_planar(x, out=x.T),
    "swapped halves": lambda x: gi.interleave(x[:32], x[32:], out=(x[32:], x[:32])),
    "over its inputs": lambda x: gi.weave([x[:32], x[32:]], axis=0, out=x),
    "valid": lambda x: gi.interleave(x[:32], x[32:], valid=(9, 50), out=(x[:32], x[32:])),
    "across a batch": lambda x: gi.batch(gi.to_planar, [x[:32], x[32:]], out=[x[32:], x[:32]]),
}


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("overlap", OVERLAPS)
def test_views_made_inside_the_program(overlap, exported):
    def program(x):
        OVERLAPS[overlap](x)
        return x[0, 0]

    host = noise((64, 64), "i4")
    x = torch.from_numpy(host.copy())
    traced = TRACERS["export"](program, x.clone()) if exported else program
    torch.compile(traced, fullgraph=True)(x)
    OVERLAPS[overlap](host)  # which test_out.py holds to the reference
    assert_same(x.numpy(), host)


def test_views_passed_in_after_compiling_for_tensors_that_lie_apart():
    compiled = torch.compile(lambda x, out: gi.to_interleaved(x, out=out), fullgraph=True)
    assert compiled(torch.arange(8.0), torch.zeros(8)).tolist() == INTERLEAVED
    x = torch.arange(10.0)
    compiled(x[:8], x[2:])
    assert x.tolist() == [0, 1, *INTERLEAVED]


def test_a_transform_or_a_wrapper_under_inductor():
    from torch.testing._internal.two_tensor import TwoTensor

    x = torch.arange(8.0).repeat(3, 1)
    torch.compile(torch.vmap(in_place), fullgraph=True)(x)
    assert x.tolist() == [INTERLEAVED] * 3
    pair = TwoTensor(torch.arange(8.0), torch.arange(8.0))
    torch.compile(in_place, fullgraph=True)(pair)
    assert pair.a.tolist() == pair.b.tolist() == INTERLEAVED


@pytest.mark.parametrize("tracer", [x for x in TRACERS if x not in ("export, strict", "jit.trace")])
def test_tied_weights_are_refused(tracer):
    def tied(w):
        weights = [w, w.detach()]
        return gi.batch(gi.to_interleaved, weights, out=weights)[0]

    w = torch.arange(8.0)
    with pytest.raises(ValueError, match=r"entry 1 shares memory|shares memory.*entry 1"):
        TRACERS[tracer](tied, w)(w)
    assert w.tolist() == list(range(8))


def test_tied_weights_that_are_passed_in_are_refused():
    w = torch.arange(8.0)
    compiled = torch.compile(lambda ws: gi.batch(gi.to_interleaved, ws, out=ws), fullgraph=True)
    with pytest.raises(ValueError, match="shares memory"):
        compiled([w, w.detach()])
    assert w.tolist() == list(range(8))


def test_an_export_stays_in_torchs_operations():
    exported = torch.export.export(Module(gi.to_planar), (torch.zeros(8),))
    targets = {str(x.target) for x in exported.graph.nodes}
    assert "aten.clone.default" in targets and not any("gpu_interleave" in x for x in targets)


# Each gives something of the shape of `x`, which is 8 by 8, by the library or by its reference.
RESULTS = [
    lambda f, x: f("to_planar", [x])[0],
    lambda f, x: f("to_interleaved", [x], axis=0, order=(1, 0))[0],
    lambda f, x: f("to_planar", [x], block=(2, 1, 1))[0],
    lambda f, x: f("rearrange", [x], pattern="a b -> b a")[0],
    lambda f, x: f("weave", [x[:4], x[4:]], axis=0)[0],
    lambda f, x: f("interleave", [x, x])[1],
    lambda f, x: f("deinterleave", [x, x], valid=(7, 6))[1],
    lambda f, x: f("unweave", [x.T], ways=1)[0],
]


def by_reference(name, arrays, **options):
    return getattr(reference, name)(*arrays, **options)


def write_back(f, xs):
    """Every result is assigned or added to its source, or to a part of it."""
    for (result, how), x in zip(product(RESULTS, range(3)), xs):
        if how == 0:
            x[...] = result(f, x)
        elif how == 1:
            x += result(f, x)
        else:
            x[1:, 2:] = result(f, x)[:-1, :-2]


@pytest.mark.backends("torch", "torch_gpu")
@pytest.mark.parametrize("first", [None, "make_fx", "export", "strict export"])
def test_a_result_written_into_its_source_under_inductor(backend, first):
    hosts = [np.arange(64, dtype="f4").reshape(8, 8) + k for k in range(3 * len(RESULTS))]
    xs = [backend.put(x.copy()) for x in hosts]

    def program(*xs):
        write_back(call, xs)

    examples = tuple([x.clone() for x in xs])
    if first == "make_fx":
        program = make_fx(program)(*examples)
    elif first:
        module = Module(lambda xs: write_back(call, xs) or xs[0][0, 0])
        exported = torch.export.export(module, (examples,), strict=first != "export").module()
        program = lambda *xs: exported(xs)  # noqa: E731
    torch.compile(program, fullgraph=True)(*xs)
    write_back(by_reference, hosts)
    assert hosts[0][0].tolist() == [0, 2, 4, 6, 1, 3, 5, 7]
    for x, wanted in zip(xs, hosts):
        assert_same(backend.get(x), wanted)


@pytest.mark.backends("torch", "torch_gpu")
def test_a_weight_in_place_under_inductor(backend):
    w = backend.put(weight().numpy())
    assert torch.compile(rotary, fullgraph=True)(w) is w
    assert_rotated(w.cpu())


def test_a_result_written_into_its_source_keeps_gradients_and_vmap():
    def reordered(x):
        y = x * 1
        return y.copy_(gi.to_planar(y))

    x = torch.arange(64.0).reshape(8, 8).requires_grad_()
    (planar,), (gradient,) = (
        function(x.detach().numpy()) for function in (reference.to_planar, reference.to_interleaved)
    )
    result = torch.compile(reordered, fullgraph=True)(x)
    result.backward(x.detach())
    assert_same(result.detach().numpy(), planar)
    assert_same(x.grad.numpy(), gradient)

    rows = x.detach().clone()
    torch.compile(torch.vmap(lambda row: row.copy_(gi.to_planar(row))), fullgraph=True)(rows)
    assert_same(rows.numpy(), planar)


# Each takes `x` of 6h by 4, and a height.
WITH_A_LENGTH = {
    "pattern": lambda f, x, h: f("rearrange", [x], pattern="(h w) c -> c h w", h=h),
    "span": lambda f, x, h: f("to_planar", [x], axis=0, span=2 * h),
    "block": lambda f, x, h: f("to_interleaved", [x], axis=0, block=h, order=(2, 0, 1)),
    "valid": lambda f, x, h: f("interleave", [x, x], valid=(h, 2)),
}


class WithALength(torch.nn.Module):
    def forward(self, x, like):
        return tuple([work(call, x, like.shape[0])[0] for work in WITH_A_LENGTH.values()])


@pytest.mark.parametrize("tracer", ["compile", "export", "make_fx", "symbolic_trace", "jit.trace"])
def test_a_length_from_a_shape_stays_symbolic(tracer):
    def arguments(height):
        return torch.from_numpy(noise((6 * height, 4), "i4")), torch.zeros(height)

    counter, module, example = CompileCounterWithBackend("inductor"), WithALength(), arguments(5)
    if tracer == "compile":
        traced = torch.compile(module, fullgraph=True, dynamic=True, backend=counter)
    elif tracer == "export":
        height = torch.export.Dim("height", min=2, max=99)
        shapes = {0: 6 * height}, {0: height}
        traced = torch.export.export(module, example, dynamic_shapes=shapes).module()
    elif tracer == "make_fx":
        traced = make_fx(module, tracing_mode="symbolic")(*example)
    elif tracer == "symbolic_trace":
        traced = torch.fx.symbolic_trace(module)
    elif tracer in TRACERS:
        traced = torch.jit.trace(module, example, check_trace=False)
    else:
        pytest.skip("this torch has no jit.trace")
    for height in range(5, 23):
        x, like = arguments(height)
        for result, work in zip(traced(x, like), WITH_A_LENGTH.values(), strict=True):
            assert_same(result.numpy(), work(by_reference, x.numpy(), height)[0])
    assert counter.frame_count == (tracer == "compile")


def test_a_long_order_is_one_gather():
    order = [k for pair in zip(range(32), range(63, 31, -1)) for k in pair]

    def zigzag(x):
        return gi.to_interleaved(x, block=2, order=order)

    x = torch.arange(128)
    assert len(make_fx(zigzag)(x).graph.nodes) < 20
    result = torch.compile(zigzag, fullgraph=True, backend="aot_eager")(x)
    assert result[:8].tolist() == [0, 1, 126, 127, 2, 3, 124, 125]


def test_an_exported_program_runs_without_this_package(tmp_path):
    torch.export.save(torch.export.export(Module(in_place), (torch.zeros(8),)), tmp_path / "x.pt2")
    code = f"""
    import torch
    print(torch.export.load({str(tmp_path / "x.pt2")!r}).module()(torch.arange(8.0)).int().tolist())
    print(any("torch" in name for name in sys.modules if name.startswith("gpu_interleave")))
    """
    assert python(code) == f"{INTERLEAVED}\nFalse\n"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export(dynamo):
    if not (dynamo or "jit.trace" in TRACERS):
        pytest.skip("this torch has no jit.trace")
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")

    def program(x):
        return gi.weave([in_place(x + 0), x])

    file = io.BytesIO()
    torch.onnx.export(Module(program).eval(), (torch.zeros(8),), file, dynamo=dynamo, verbose=False)
    session = runtime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    (result,) = session.run(None, {session.get_inputs()[0].name: torch.arange(8.0).numpy()})
    assert (result[0::2].tolist(), result[1::2].tolist()) == (INTERLEAVED, list(range(8)))


def test_the_first_call_of_a_process_may_be_compiled():
    code = """
    import torch
    x = torch.arange(8)
    torch.compile(lambda x: gi.to_interleaved(x, out=x), fullgraph=True, backend="aot_eager")(x)
    print(x.tolist())
    """
    assert python(code) == f"{INTERLEAVED}\n"


def transposed_in_place(x):
    gi.rearrange(x, "(a b) -> b a", a=2, out=x.reshape(-1, 2))
    return gi.rearrange([x, -x], "n (a b) -> (a n b)", b=4)


@each_tracer
def test_a_pattern(tracer):
    traced, x = TRACERS[tracer](transposed_in_place, torch.zeros(8)), torch.arange(8.0)
    assert traced(x).tolist() == [0, 4, 1, 5, 0, -4, -1, -5, 2, 6, 3, 7, -2, -6, -3, -7]
    assert x.tolist() == INTERLEAVED


def test_a_pattern_compiles_once_for_any_length_and_refuses_as_it_does_eagerly():
    graphs = []

    def count(graph, inputs):
        graphs.append(graph)
        return graph

    def patches(x):
        return gi.rearrange(x, "b (h p) -> h (b p)", p=2)

    compiled = torch.compile(patches, dynamic=True, backend=count)
    for shape in ((3, 8), (5, 12), (7, 20)):
        host = noise(shape)
        (wanted,) = reference.rearrange(host, pattern="b (h p) -> h (b p)", p=2)
        assert_same(compiled(torch.from_numpy(host)).numpy(), wanted)
    assert len(graphs) == 1
    with pytest.raises(ValueError, match="can't divide axis of length 7"):
        compiled(torch.zeros(3, 7))


AWQ_TO_GPTQ = {"pattern": "(k i) (n a b) -> k (n b a i)", "bits": 4, "i": 8, "a": 2, "b": 4}
PADDED = {"pattern": "(m i) k -> k (m i)", "i": 3, "pad": True, "fill": -1, "crop": (15, 2)}


def repacked(x):
    gi.repack(x, **AWQ_TO_GPTQ, out=x.view(2, 16))
    return gi.repack(x.view(2, 16), **PADDED), gi.repack(
        x, "m (k c) -> c m k", c=4, pad=True, fill=-1
    )


def check_repacked(traced):
    host = noise((16, 2), "i4")
    (gptq,) = reference.repack(host, **AWQ_TO_GPTQ)
    cropped, padded = traced(host.copy())
    assert_same(cropped, gptq.T[:15])
    assert_same(padded[:2, :, 0], gptq.reshape(16, 2).T)
    assert (padded[2:] == -1).all()


@each_tracer
def test_bits_pads_and_crops(tracer):
    traced = TRACERS[tracer](repacked, torch.zeros(16, 2, dtype=torch.int32))
    check_repacked(lambda host: [x.numpy() for x in traced(torch.from_numpy(host))])


@each_tracer
def test_two_widths_and_a_shape_to_pad_to(tracer):
    def program(words):
        codes = gi.repack(words, "m k -> k m", bits=(4, 8), pad=(4, -1), fill=0x35)
        gi.repack(codes, "k m -> m k", bits=(8, 4), crop=(2, 16), out=words)
        return codes

    host = noise((2, 2), "i4")
    words = torch.from_numpy(host.copy())
    codes = TRACERS[tracer](program, torch.zeros_like(words))(words)
    wanted = reference.repack(host, pattern="m k -> k m", bits=(4, 8), pad=(4, -1), fill=0x35)
    assert_same(codes.numpy(), *wanted)
    assert_same(words.numpy(), host)


@pytest.mark.filterwarnings("ignore")
def test_bits_pads_and_crops_in_onnx():
    runtime, file = pytest.importorskip("onnxruntime"), io.BytesIO()
    example = (torch.zeros(16, 2, dtype=torch.int32),)
    torch.onnx.export(Module(lambda x: repacked(x + 0)).eval(), example, file, verbose=False)
    session = runtime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    check_repacked(lambda host: session.run(None, {session.get_inputs()[0].name: host}))


@pytest.mark.parametrize("tracer", ["compile", "export"])
def test_padding_and_cropping_serve_every_length_with_one_trace(tracer):
    def there_and_back(x):
        tiles = gi.repack(x, "(m i) k -> m (k i)", bits=4, i=8, pad=True)
        return gi.repack(tiles, "m (k i) -> (m i) k", bits=4, i=8, crop=(x.shape[0], 6))

    counter = CompileCounterWithBackend("aot_eager")
    if tracer == "compile":
        traced = torch.compile(there_and_back, fullgraph=True, dynamic=True, backend=counter)
    else:
        rows = {0: torch.export.Dim.DYNAMIC}
        example = (torch.zeros(20, 3, dtype=torch.uint8),)
        traced = torch.export.export(
            Module(there_and_back), example, dynamic_shapes=(rows,)
        ).module()
    for count in (20, 22, 34, 44):
        host = noise((count, 3))
        assert_same(traced(torch.from_numpy(host)).numpy(), host)
    assert counter.frame_count == (tracer == "compile")
