"""Real NVTX ranges, seen as a profiler sees them."""

import subprocess

import numpy as np
import pytest

from .process import COMPILE_AT_ONCE, ROOT, python

pytest.importorskip("nvtx")

POP = "pop gpu_interleave"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    library = tmp_path_factory.mktemp("nvtx") / "recorder.so"
    source = ROOT / "tests" / "nvtx_recorder.c"
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    return lambda code, **more: python(
        code, NVTX_INJECTION64_PATH=str(library), **more
    ).splitlines()


def ranges(*opened):
    return [line for text in opened for line in (f"push gpu_interleave {text}", POP)]


def test_one_range_for_each_call_with_its_bytes(recorded):
    assert recorded("""
        x = np.zeros((4, 6), "i2")
        gi.interleave(x, x)
        gi.deinterleave(x)
        gi.interleave(x, x, valid=(2, 2), out=(x.copy(), x.copy()))
        gi.weave([x, x, x])
        gi.unweave(x, 3)
        gi.to_interleaved(x, out=x)
        gi.to_planar(x)
        gi.interleave_batch([x, x[0]], [x, x[0]])
        gi.deinterleave_batch([x], [x])
        gi.ascend.Interleave(*(gi.ascend.aligned_empty(8, "i4") for _ in range(4)), 8)
        gi.to_planar(np.zeros(6 << 20, "u1"))
        gi.rearrange(x, "a b -> b a")
        gi.repack(x, "a b -> b a", a=8, bits=4, pad=True, out=np.zeros((24, 2), "i2"))
    """) == ranges(
        *("interleave 192", "deinterleave 96", "interleave 32", "weave 288", "unweave 96"),
        *("to_interleaved 96", "to_planar 96", "interleave_batch 240", "deinterleave_batch 192"),
        *("Interleave 128", "to_planar 12582912", "rearrange 96", "repack 144"),
    )


def test_compile_is_nested_and_happens_once(recorded):
    assert recorded("""
        from tests.cuda_on_host import as_cupy, cuda_on_host
        with cuda_on_host():
            for _ in range(2):
                gi.to_planar(as_cupy(np.zeros(4, "u8")))
    """) == [
        "push gpu_interleave to_planar 64",
        *ranges("compile -1"),
        POP,
        *ranges("to_planar 64"),
    ]


def test_a_replay_has_the_same_range(recorded):
    code = """
    x, y = np.zeros((2, 4, 6), "i2")
    for k in range(3):
        if k == 2:
            gi._run.by_address.run = None
        gi.weave([x, x]), gi.batch(gi.to_planar, [x, y], out=[x, y])
    """
    printed = recorded(COMPILE_AT_ONCE + code, GPU_INTERLEAVE_NO_JIT="1")
    assert printed == ranges("weave 192", "to_planar_batch 192") * 3


def test_ranges_close_on_errors(recorded):
    assert recorded("""
        import contextlib
        x = np.broadcast_to(np.zeros(1, "u1"), 4)
        with contextlib.suppress(ValueError):
            gi.deinterleave([1, 2, 3])
        with contextlib.suppress(ValueError):
            gi.to_planar(x, out=x)
    """) == ranges("deinterleave 0", "to_planar 8")


def test_nvtx_disable_silences_them(recorded):
    assert recorded("print(gi.to_planar([1, 2]))", NVTX_DISABLE="1") == ["[1 2]"]


def test_compiling_a_cpu_loop_has_a_range(recorded):
    pytest.importorskip("llvmlite")
    code = "    for _ in range(2): gi.to_planar(np.zeros(64, 'u1'))"
    assert recorded(COMPILE_AT_ONCE + code) == [
        "push gpu_interleave to_planar 128",
        *ranges("compile -1"),
        POP,
        *ranges("to_planar 128"),
    ]


def test_a_backward_pass_has_a_range(recorded):
    pytest.importorskip("torch")
    assert recorded("""
        import torch
        gi.to_planar(torch.zeros(1 << 20, requires_grad=True)).sum().backward()
    """) == ranges("to_planar 8388608", "to_planar_backward 8388608")


def test_a_checkpoints_reads_and_writes_have_ranges(recorded, tmp_path):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    save_file({"a": np.zeros(4, "i2"), "b": np.zeros(3, "f8")}, tmp_path / "x.safetensors")
    assert recorded(f"""
        from gpu_interleave import checkpoints
        with checkpoints.edit("{tmp_path}/x.safetensors", "{tmp_path}/y.safetensors") as model:
            model["c"] = model.pop("a")[:3]
    """) == ranges(
        "checkpoints.open -1", "checkpoints.read 8", "checkpoints.write 6", "checkpoints.copy 24"
    )


def test_a_file_command_has_a_range(recorded, tmp_path):
    assert recorded(f"""
        import os
        from gpu_interleave._cli import main
        os.chdir({str(tmp_path)!r})
        np.save("x.npy", np.zeros(6, "i2"))
        main(["unweave", "x.npy", "-o", "a.npy", "b.npy"])
    """) == ranges("unweave 24")
