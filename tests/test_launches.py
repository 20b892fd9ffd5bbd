"""What reaches CuPy: launches, devices, streams and arguments. Needs no GPU."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cupy
import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._cuda import choose, device, launch, structs
from gpu_interleave._cuda.tuning import TUNINGS, Tuning
from gpu_interleave._libraries import host_bytes

from . import reference
from .arrays import assert_same, noise, several
from .backends import CudaOnHost, call
from .cuda_on_host import as_cupy, as_numpy
from .every_kernel import label
from .test_results import CALLS


@pytest.mark.parametrize("offset", [0, 1])
def test_one_launch_for_each_call(launches, offset):
    for done, (name, count, options) in enumerate(CALLS, 1):
        call(name, [as_cupy(x) for x in several(count, (70, 48), "u2", offset)], **options)
        assert len(launches) == done


@pytest.mark.parametrize(
    ("x", "pattern", "lengths"),
    [
        (noise((300, 90)), "(m a r) (k c) -> (m k r a c)", {"a": 4, "r": 32, "c": 4}),
        (noise((2, 20, 28, 28), "u2"), "b (g c) h w -> b g h w c", {"c": 16}),
    ],
)
def test_edges_and_pads_go_in_the_launch_of_the_whole_tiles(launches, x, pattern, lengths):
    CudaOnHost().check("repack", [x], pattern=pattern, pad=True, **lengths)
    assert len(launches) == 1


def test_empty_input_launches_nothing(launches):
    gi.interleave(*[as_cupy(noise((0, 4)))] * 2)
    assert not launches


@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        (noise((9, 16), "u2"), {}, "weave2_aligned16_unit2"),
        (noise((9, 200)), {}, "weave2_aligned8_unit1"),
        (noise((9, 66)), {}, "tile2_word1"),
        (noise(1100, "u2")[1:1025], {}, "tile4_word2"),
        (noise((9, 8), "c16"), {}, "tile4_word4"),
        (noise((64, 40), "u2").T, {}, "tile4_word2"),
        (noise((8, 64), "u2"), {"axis": 0}, "weave_words16"),
        (noise((8, 65)), {"axis": 0}, "tile2_word1"),
        (noise((9, 64), "u4")[:, ::2], {}, "weave_words4"),
    ],
)
def test_only_strided_data_goes_element_by_element(launches, x, options, expected):
    gi.interleave(as_cupy(x), as_cupy(x), **options)
    assert [label(made.name) for made in launches] == [expected]


@pytest.mark.parametrize(("pitch", "tiles"), [(1040, 2 * 8), (1024, 3 * 4)])
def test_a_tile_takes_fewer_rows_where_their_pitch_conflicts(launches, pitch, tiles):
    """128 rows of 128 bytes, or else 64 of 256."""
    x = noise((192, pitch))[:, :1024]
    assert_same(as_numpy(gi.rearrange(as_cupy(x), "m k -> k m")), x.T)
    assert [made.grid for made in launches] == [(tiles,)]


def test_the_arrays_device_and_the_current_stream(launches, monkeypatch):
    streams = {3: SimpleNamespace(ptr=77, is_capturing=lambda: False)}
    monkeypatch.setattr(cupy.cuda, "get_current_stream", streams.get)
    x = as_cupy(noise((4, 8)), device=3)
    assert gi.to_planar(x).device.id == 3
    gi.to_planar(x, out=x)
    assert [(made.device, made.stream) for made in launches] == [(3, 77)] * 2


@pytest.mark.parametrize(
    ("where", "contexts", "expected"), [(0, {0}, []), (1, {0, 1}, [1, 0]), (1, {1}, [1])]
)
def test_no_device_is_made_current_without_need(launches, monkeypatch, where, contexts, expected):
    runtime, chosen = cupy.cuda.runtime, []
    set_device = runtime.setDevice
    monkeypatch.setattr(runtime, "setDevice", lambda d: (chosen.append(d), set_device(d)))
    monkeypatch.setattr(device, "has_context", contexts.__contains__)
    x = as_cupy(noise(64), where)
    with ThreadPoolExecutor(1) as fresh_thread:
        fresh_thread.submit(gi.to_planar, x[:32], out=x[2:34]).result()
    assert chosen == expected
    assert {made.device for made in launches} == {where}


@pytest.mark.parametrize("capturing", [False, True])
def test_scratch_outlives_a_captured_call_and_no_other(launches, monkeypatch, capturing):
    stream = SimpleNamespace(ptr=5, is_capturing=lambda: capturing)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda device: stream)
    blocks = []

    def allocate(size):
        raw = np.empty(size, "u1")
        blocks.append(weakref.ref(raw))
        return as_cupy(raw).data

    x = as_cupy(noise(64))
    with cupy.cuda.using_allocator(allocate):
        gi.to_planar(x[:32], out=x[2:34])
    assert [block() is not None for block in blocks] == [capturing]


def test_a_failure_on_the_gpu_is_raised(launches, monkeypatch):
    def fail(*args, **options):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(cupy, "RawKernel", fail)
    with pytest.raises(RuntimeError, match="no compiler"):
        gi.to_planar(as_cupy(noise(8)))


def test_cupys_own_packer_takes_our_arguments(launches):
    x = as_cupy(noise(64))
    gi.interleave(x, x)
    gi.interleave_batch([x, x], [x, x])
    function = cupy.cuda.function.Function
    for made in launches:
        # With no module behind it, a launch fails only once the arguments are packed.
        with pytest.raises((cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)):
            function.__new__(function)((1,), (1,), made.args, stream=SimpleNamespace(ptr=0))
    with pytest.raises(TypeError):
        function.__new__(function)((1,), (1,), (np.zeros(2),), stream=SimpleNamespace(ptr=0))


def test_moves_past_the_counters_become_several_jobs(launches, monkeypatch):
    monkeypatch.setattr(choose, "COUNTER_LIMIT", 500)
    for shape, axis in [((9984,), 0), ((3000, 66), 1), ((2, 4001), 0), ((6, 4096), 0)]:
        for name in ("interleave", "deinterleave"):
            CudaOnHost().check(name, several(2, shape), axis=axis)
            assert any(made.name.endswith("_batch") for made in launches)
            launches.clear()


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "family"),
    [
        ((700, 256), "u2", {}, "aligned"),
        ((900, 88), "u1", {"span": 44}, "tile"),
        ((5, 1100, 1280), "u2", {"axis": 1}, "cycles"),
        ((1100, 4800), "u2", {"axis": 0}, "cycles"),
    ],
)
def test_in_place_past_the_counters_is_still_one_pass(
    launches, monkeypatch, shape, dtype, options, family
):
    monkeypatch.setattr(choose, "COUNTER_LIMIT", 500)
    x = as_cupy(noise(shape, dtype))
    with cupy.cuda.using_allocator(lambda size: pytest.fail("scratch")):
        gi.to_planar(x, out=x, **options)
    assert all(family in made.name and made.name.endswith("_batch") for made in launches)
    assert_same(as_numpy(x), *reference.to_planar(noise(shape, dtype), **options))


def test_a_line_past_the_counters_goes_through_scratch(launches, monkeypatch):
    monkeypatch.setattr(choose, "COUNTER_LIMIT", 50)
    x = as_cupy(noise((3, 2048)))
    gi.to_planar(x, out=x)
    assert not any("inplace" in made.name for made in launches)
    assert_same(as_numpy(x), *reference.to_planar(noise((3, 2048))))


@pytest.mark.parametrize("by", [1, 2, 3, 7, 641, 65537, 2**30 - 1, 2**30])
def test_division_by_multiplying(by):
    magic, shift = structs.divisor(by).magic, structs.divisor(by).shift
    last = (2**31 - 1) // by * by
    for n in (0, by - 1, by, last - 1, last, 2**31 - 1):
        assert (2 * n * magic >> 32) >> shift == n // by


def test_tuning_goes_by_compute_capability(monkeypatch):
    cards = [
        SimpleNamespace(compute_capability=name, attributes={"MultiProcessorCount": 7})
        for name in ("90", "120")
    ]
    monkeypatch.setattr(cupy.cuda, "Device", cards.__getitem__)
    assert [*map(launch.tuning_of.__wrapped__, (0, 1))] == [
        TUNINGS[90]._replace(multiprocessors=7),
        Tuning(multiprocessors=7),
    ]
    assert TUNINGS[90] != Tuning()


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "kernel"),
    [
        ((500, 256), "u2", {}, "unweave2_aligned16_unit2_inplace"),
        ((500, 160), "u2", {"span": 80}, "unweave2_aligned16_unit2_inplace"),
        ((500, 88), "u1", {"span": 44}, "tile2_word1"),
        ((500, 60), "V3", {"ways": 5}, "tile2_word1"),
        ((192, 1001), "u2", {"axis": 0, "span": 96}, "tile8_word2"),
        ((2, 5760, 72), "u2", {"axis": 1}, "cycles"),
    ],
)
def test_in_place_is_one_launch_with_no_scratch(launches, shape, dtype, options, kernel):
    x = as_cupy(noise(shape, dtype))
    with cupy.cuda.using_allocator(lambda size: pytest.fail("scratch")):
        gi.to_planar(x, out=x, **options)
    assert [label(made.name) for made in launches] == [kernel]
    assert_same(as_numpy(x), *reference.to_planar(noise(shape, dtype), **options))


def test_a_new_shape_or_count_of_ways_needs_no_new_kernel(launches):
    for ways, length in ((5, 1001), (7, 4096), (9, 333)):
        gi.unweave(as_cupy(noise((9, ways * length), "u2", offset=2)), ways)
    assert len({made.source for made in launches}) == 1


def test_a_program_that_asks_for_a_namespace_takes_its_gpu_branch(launches, monkeypatch):
    monkeypatch.delenv("GPU_INTERLEAVE_DEVICE", raising=False)
    xp = gi.get_namespace()
    assert xp is cupy
    a, out = xp.asarray(np.arange(8, dtype="i4")), xp.empty(8, "i4")
    assert xp.asnumpy(gi.to_planar(a, out=out)).tolist() == [0, 2, 4, 6, 1, 3, 5, 7]
    assert len(launches) == 1


def test_an_array_is_copied_to_the_host_on_its_own_devices_stream(launches, monkeypatch):
    """`cupy.asnumpy` takes the stream of whichever device is current when it is called."""
    current, asnumpy = [], cupy.asnumpy
    monkeypatch.setattr(
        cupy, "asnumpy", lambda x: (current.append(cupy.cuda.runtime.getDevice()), asnumpy(x))[1]
    )
    assert_same(host_bytes.to_host(as_cupy(noise(8), device=3)), noise(8))
    assert current == [3]
