"""A call that overwrites its own inputs finishes before a signal's exception is raised."""

import builtins
import signal
from types import SimpleNamespace
from unittest import mock

import pytest

import gpu_interleave as gi
from gpu_interleave._common import cache, signals
from gpu_interleave._cpu import choose, numpy_loops
from gpu_interleave._cpu.compiled.loops import CompiledLoop
from gpu_interleave._cuda import launch
from gpu_interleave._moves import schedules
from gpu_interleave._run import fallback

from . import cuda_on_host, reference
from .arrays import assert_same, several
from .process import python

pytestmark = pytest.mark.writes


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def interrupted(request):
    """A signal comes after each step that writes, or before it. Its handler raises, as Ctrl-C's."""
    handler = signal.signal(request.param, signal.default_int_handler)
    when = SimpleNamespace(before=False)

    def with_a_signal(owner, name):
        real = getattr(owner, name, None) or getattr(builtins, name)

        def step(*given, **options):
            if not when.before:
                real(*given, **options)
            signal.raise_signal(request.param)

        return mock.patch.object(owner, name, step, create=True)

    with (
        with_a_signal(numpy_loops, "_assign"),
        with_a_signal(numpy_loops, "any"),
        with_a_signal(CompiledLoop, "run"),
        with_a_signal(cuda_on_host._Kernel, "__call__"),
        with_a_signal(launch, "launch_all"),  # for a real GPU
        with_a_signal(fallback, "assign"),
        mock.patch.object(fallback, "_rehearse"),  # which assigns only to copies
    ):
        yield when
    assert signal.signal(request.param, handler) is signal.default_int_handler


@pytest.mark.parametrize("shift", [0, 1], ids=["in place", "onto each other"])
def test_a_batch_is_done_first(backend, interrupted, shift):
    hosts = several(3, (8, 12), "i2")
    wanted = [reference.to_planar(x, axis=0)[0] for x in hosts]
    arrays = [*map(backend.put, hosts)]
    out = arrays[shift:] + arrays[:shift]
    with pytest.raises(KeyboardInterrupt):
        gi.batch(gi.to_planar, arrays, axis=0, out=out)
    for x, right in zip(out, wanted):
        assert_same(backend.get(x), right)


def test_so_is_a_call_of_a_plan(backend, interrupted):
    (host,) = several(1, (8, 12), "i2")
    (wanted,), x = reference.to_planar(host), backend.put(host)
    planned = gi.plan(gi.to_planar, x, out=x)
    with pytest.raises(KeyboardInterrupt):
        planned(x, out=x)
    assert_same(backend.get(x), wanted)


@pytest.mark.backends("numpy", "compiled", "cuda_on_host", "cuda_staged", "gpu", "torch")
@pytest.mark.parametrize("step", ["planning", "compiling"])
def test_a_call_in_place_can_be_stopped_until_its_first_write(backend, monkeypatch, step):
    steps = {
        "planning": [(schedules, "schedule_one_pass")],
        "compiling": [(launch, "load"), (choose.LoopChoice, "choose")],
    }
    for owner, name in steps[step]:
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner,
            name,
            lambda *given, real=real: signal.raise_signal(signal.SIGINT) or real(*given),
        )
    (host,) = several(1, (8, 14), "i2")
    x = backend.put(host.copy())
    cache.clear()
    with pytest.raises(KeyboardInterrupt):
        gi.to_planar(x, out=x)
    assert_same(backend.get(x), host)


def test_a_call_that_leaves_its_inputs_alone_stops_at_once(backend, interrupted):
    x, out = several(2, (8, 12), "i2")
    before, placed, interrupted.before = out.copy(), backend.put(out), True
    with pytest.raises(KeyboardInterrupt):
        gi.to_planar(backend.put(x), out=placed)
    assert_same(backend.get(placed), before)


@pytest.mark.backends("numpy")
def test_each_deferred_signal_is_delivered_though_the_first_raises(backend):
    heard = []
    before = signal.signal(signal.SIGUSR1, lambda number, _: heard.append(number))
    with pytest.raises(KeyboardInterrupt), signals.deferred():
        for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR1):
            signal.raise_signal(number)
        heard.append("the block's end")
    signal.signal(signal.SIGUSR1, before)
    assert heard == ["the block's end", signal.SIGUSR1, signal.SIGUSR1]


@pytest.mark.backends("numpy")
def test_handlers_that_c_code_installed_survive(backend, tmp_path):
    code = f"""
    import faulthandler, signal
    from safetensors.numpy import save_file
    from gpu_interleave import checkpoints
    signal.signal(signal.SIGUSR2, lambda *_: print("Python's"))
    faulthandler.register(signal.SIGUSR1, sys.stdout, all_threads=False)
    faulthandler.register(signal.SIGUSR2, sys.stdout, all_threads=False, chain=True)
    save_file({{"x": np.arange(8)}}, "{tmp_path}/a.safetensors")
    with checkpoints.edit("{tmp_path}/a.safetensors", "{tmp_path}/b") as model:
        x = model["x"].copy()
    gi.to_planar(x, out=x)
    signal.raise_signal(signal.SIGUSR1), signal.raise_signal(signal.SIGUSR2)
    """
    printed = python(code)
    assert (printed.count("most recent call first"), printed.count("Python's")) == (2, 1)
