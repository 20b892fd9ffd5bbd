"""What only a real GPU shows: streams, a second device and graph capture."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import gpu_interleave as gi
from gpu_interleave import checkpoints
from gpu_interleave._cuda import device as device_module

from . import reference
from .arrays import assert_same, noise, several
from .process import python

pytestmark = pytest.mark.gpu

SPIN = """extern "C" __global__ void spin() {
  for (long long start = clock64(); clock64() - start < 2000000000ll;) {}
}"""


def test_a_call_queues_on_the_current_stream_and_does_not_wait(cupy):
    host = noise((64, 256), "u2")
    late, x = cupy.asarray(host), cupy.zeros(host.shape, "u2")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        # Once for nothing, so that no kernel is loaded and no memory mapped below.
        gi.to_planar(x), gi.to_planar(x, out=x), gi.interleave_batch([x, x], [x, x])
        cupy.copyto(x, x[::-1].copy())
        cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
        x.data.copy_from_device_async(late.data, x.nbytes, stream)
        result = gi.to_planar(x)
        gi.interleave_batch([x, x], [x, x])
        gi.to_planar(x, out=x)
        assert not stream.done
        stream.synchronize()
    for got in (result, x):
        assert_same(got.get(), *reference.to_planar(host))


def test_work_happens_on_the_arrays_device(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("only one GPU")
    host = noise((64, 256), "u2")
    with cupy.cuda.Device(1):
        x = cupy.asarray(host)
    result = gi.to_planar(x)
    assert (result.device.id, cupy.cuda.Device().id) == (1, 0)
    assert_same(result.get(), *reference.to_planar(host))
    with pytest.raises(ValueError, match="device"):
        gi.interleave(x, cupy.asarray(host))


@pytest.mark.parametrize("batch", [False, True])
def test_a_captured_graph_replays_on_new_input(cupy, batch):
    a, b, c, d = (cupy.zeros((2, 64, 66), "u1") for _ in range(4))
    function = gi.interleave_batch if batch else gi.interleave
    function(a, b, out=(c, d))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        function(a, b, out=(c, d))
        graph = stream.end_capture()
        hosts = several(2, a.shape)
        a.set(hosts[0]), b.set(hosts[1])
        graph.launch(stream)
        stream.synchronize()
    for got, wanted in zip((c, d), reference.interleave(*hosts)):
        assert_same(got.get(), wanted)


@pytest.mark.parametrize("length", [4096, 1 << 21])
@pytest.mark.parametrize("shift", [0, 2], ids=["in place", "overlapping"])
def test_a_replay_writes_to_no_array_made_since_the_capture(cupy, length, shift):
    host = noise(length + 2, "u2")
    x = cupy.asarray(host)
    source, out = x[:length], x[shift : length + shift]
    gi.to_planar(source, out=out)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        gi.to_planar(source, out=out)
        graph = stream.end_capture()
        newcomers = [cupy.zeros(length, "u2") for _ in range(4)]
        x.set(host)
        graph.launch(stream)
        stream.synchronize()
    assert_same(out.get(), *reference.to_planar(host[:length]))
    assert not any(newcomer.get().any() for newcomer in newcomers)


def test_a_thread_that_has_never_used_the_gpu(cupy):
    host = noise((64, 256), "u2")
    x = cupy.asarray(host)
    gi.to_planar(gi.to_interleaved(x), out=x)
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(gi.to_planar, x).result()
    assert_same(result.get(), *reference.to_planar(host))


def test_the_driver_tells_whether_a_device_has_a_context(cupy):
    assert python("""
        import cupy
        from gpu_interleave._cuda.device import has_context
        cupy.cuda.runtime.getDevice()
        print(has_context(0))
        cupy.cuda.runtime.setDevice(0)
        print(has_context(0))
    """).split() == ["False", "True"]


def cuda_torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch


def test_torch_stream_and_graph(cupy):
    torch = cuda_torch()
    host = noise((640, 256), "i2")
    x = torch.zeros(host.shape, dtype=torch.int16, device="cuda")
    flat = x.view(-1)
    gi.to_planar(x), gi.to_planar(flat, out=flat)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # on a side stream: a launch on any other would not be captured
        result = gi.to_planar(x)
        gi.to_planar(flat, out=flat)  # one long line, which needs scratch
    newcomer = torch.zeros_like(x)
    x.copy_(torch.from_numpy(host))
    graph.replay()
    assert_same(result.cpu().numpy(), *reference.to_planar(host))
    assert_same(flat.cpu().numpy(), *reference.to_planar(host.ravel()))
    assert not newcomer.any()


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("device", [0, 1])
def test_a_checkpoint_gets_what_the_arrays_stream_has_yet_to_write(cupy, tmp_path, library, device):
    safetensors = pytest.importorskip("safetensors.numpy")
    if device >= cupy.cuda.runtime.getDeviceCount():
        pytest.skip("only one GPU")
    source, target, host = tmp_path / "a.safetensors", tmp_path / "b.safetensors", noise((64, 256))
    safetensors.save_file({"kept": host}, source)
    with contextlib.ExitStack() as stack:
        with cupy.cuda.Device(device):
            late, x = cupy.asarray(host), cupy.zeros(host.shape, "u1")
            gi.rearrange(x.T, "... -> ..."), cupy.cuda.Device().synchronize()
            stream = cupy.cuda.Stream(non_blocking=True).use()
            stack.callback(device_module.on_device, device, cupy.cuda.Stream.null.use)
            assigned = x
            if library == "torch":
                torch = cuda_torch()
                assigned = torch.from_dlpack(x)
                torch.cuda.set_stream(torch.cuda.ExternalStream(stream.ptr, device))
                stack.callback(torch.cuda.set_stream, torch.cuda.default_stream(device))
                torch.cuda.set_device(0)
            cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
            x.data.copy_from_device_async(late.data, x.nbytes, stream)
        with checkpoints.edit(source, target) as model:
            assert not stream.done
            model["whole"], model["turned"] = assigned, assigned.T
    saved = safetensors.load_file(target)
    assert_same(saved["whole"], host)
    assert_same(saved["turned"], host.T)


def test_dask_with_cupy_chunks(cupy):
    da = pytest.importorskip("dask.array")
    host = noise((6, 50), "i2")
    x = da.from_array(cupy.asarray(host), chunks=(4, 17), asarray=False)
    assert_same(gi.to_planar(x).compute().get(), *reference.to_planar(host))


def test_a_foreign_array_waits_for_its_own_stream(cupy):
    host = noise((64, 256), "u2")
    late, x = cupy.asarray(host), cupy.zeros(host.shape, "u2")
    gi.to_planar(x, out=x), cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
        x.data.copy_from_device_async(late.data, x.nbytes, theirs)
        foreign = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    with cupy.cuda.Stream(non_blocking=True):
        gi.to_planar(foreign, out=foreign)
    assert not theirs.done
    assert_same(x.get(theirs), *reference.to_planar(host))
    by_dlpack = SimpleNamespace(
        __dlpack__=late.__dlpack__, __dlpack_device__=late.__dlpack_device__
    )
    assert_same(gi.to_planar(by_dlpack).get(), *reference.to_planar(host))


@pytest.mark.parametrize("protocol", ["interface", "dlpack"])
def test_a_capture_survives_a_foreign_array_on_another_stream(cupy, protocol):
    host = noise((64, 256), "u2")
    x = cupy.zeros(host.shape, "u2")
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        foreign = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)

    def exported(**options):
        with theirs:
            return x.__dlpack__(**options)

    if protocol == "dlpack":
        foreign = SimpleNamespace(__dlpack__=exported, __dlpack_device__=x.__dlpack_device__)
    gi.to_planar(foreign, out=foreign), cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        gi.to_planar(foreign, out=foreign)
        graph = stream.end_capture()
        x.set(host)
        graph.launch(stream)
        stream.synchronize()
    assert_same(x.get(), *reference.to_planar(host))
