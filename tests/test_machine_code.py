"""What NVIDIA's compiler makes of every kernel. Needs no GPU."""

import ctypes
import re
import subprocess

import cupy
import numpy as np
import pytest

import gpu_interleave as gi
from benchmarks import throughput
from benchmarks.cases import GPU_CASE_BYTES, all_cases
from benchmarks.throughput import SWEEP
from gpu_interleave._cuda import kernels, launch, structs
from gpu_interleave._cuda.tuning import TUNINGS, Tuning

from .arrays import assert_same, noise
from .backends import CudaOnHost
from .cuda_on_host import HEADER, as_cupy, as_numpy, cuda_on_host
from .every_kernel import ALIGNED, LABELS, label, list_launches
from .machine_code import disassemble, resources
from .reference import to_planar

pytest.importorskip("cuda.core")


@pytest.fixture(scope="module")
def sources():
    """Each kernel's source by name."""
    launches = list_launches()
    assert {label(made.name) for made in launches} == LABELS
    return {made.name: made.source for made in launches}


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_nvrtc_compiles_every_kernel_with_no_stack(sources, arch):
    usages = resources(sources.values(), arch)
    assert usages.keys() == sources.keys()
    for name, usage in usages.items():
        assert (usage["STACK"], usage["LOCAL"]) == (0, 0), name


def test_a_kernel_with_too_few_registers_would_be_noticed(sources):
    starved = sources["tile2_word1_views4_rank4"].replace("bounds__(288, 3)", "bounds__(288, 5)")
    assert resources([starved], "sm_120")["tile2_word1_views4_rank4"]["STACK"] > 0


def test_wide_accesses(sources):
    disassembled, usages = disassemble(sources.values()), resources(sources.values())
    for name in sources:
        instructions, usage = disassembled[name], usages[name]
        has_shared = name.startswith(("tile", "weave3", "weave_000045")) or "shared" in name
        assert (usage["SHARED"] > 0) == has_shared and usage["SHARED"] <= 48 << 10
        loads, stores = ([i for i in instructions if i.startswith(op)] for op in ("LDG", "STG"))
        woven = stores if name.startswith("weave") else loads
        if label(name).removesuffix("_inplace") in ALIGNED:
            assert woven and all(".128" in access for access in woven), name
        if name.startswith(("tile", "cycles")) or re.search("words16|load16_store16", name):
            assert all(any(".128" in access for access in side) for side in (loads, stores)), name


def field_checks(struct):
    """C++ assertions of the offset and the size of each field, in nested structs too."""
    name = struct.__name__
    yield f'static_assert(sizeof({name}) == {ctypes.sizeof(struct)}, "{name}");'
    for field, kind in struct._fields_:
        place, member = getattr(struct, field), f"(({name}*)0)->{field}"
        yield f'static_assert(sizeof({member}) == {place.size}, "{field}");'
        offset = f"__builtin_offsetof(Same<{name}>, {field})"
        yield f'static_assert({offset} == {place.offset}, "{field}");'
        while issubclass(kind, ctypes.Array):
            kind = kind._type_
        if issubclass(kind, ctypes.Structure):
            yield from field_checks(kind)


@pytest.mark.parametrize("rank", [1, 4, 7])
def test_each_field_of_a_job_lies_where_the_compiler_has_it(rank):
    jobs = [structs.flat_job(rank, 0), structs.flat_job(rank, 3), structs.cycle_job(rank)]
    jobs += [structs.tile_job(rank + 3, views) for views in (2, 10)]
    jobs += [structs.square_job(rank, views) for views in (2, 4)]
    files = "common.cuh", "edges.cuh", "tile.cu", "cycles.cu", "index_bits.cuh", "squares.cu"
    source = "\n".join([HEADER, *[(kernels.DIRECTORY / name).read_text() for name in files]])
    checks = "\n".join([line for job in jobs for line in field_checks(job)])

    def errors(checks):
        program = f"{source}\ntemplate <class T> using Same = T;\n{checks}"
        command = ["g++", "-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"]
        return subprocess.run(command, input=program, capture_output=True, text=True).stderr

    assert not errors(checks)
    assert "static assertion failed" in errors(checks.replace(", slice_step)", ", slice_extent)"))


@pytest.mark.parametrize("change", [*SWEEP, "other cards"])
def test_every_tuning_gives_the_same_results(launches, monkeypatch, change):
    tuning = TUNINGS[90]._replace(**SWEEP[change]) if change in SWEEP else Tuning()
    monkeypatch.setattr(launch, "tuning_of", lambda device: tuning)
    for width in (128, 66):
        CudaOnHost().check("interleave", [noise((300, width))] * 2)
    for shape, axis in (((300, 128), 1), ((1100, 128), 0), ((2, 20_002), 1)):
        x = as_cupy(noise(shape))
        gi.to_planar(x, axis=axis, out=x)
        assert_same(as_numpy(x), *to_planar(noise(shape), axis=axis))
    CudaOnHost().check("repack", [noise((300, 144))], pattern="m k -> k m", bits=4)
    threads = {tuning.square_threads, tuning.threads, tuning.tile_threads, tuning.cycle_threads}
    assert {made.block[0] for made in launches} == threads


def sources_at_the_sweeps_size(tuning):
    """The arrays are never touched, so they take no memory."""
    pool = np.empty(GPU_CASE_BYTES + (40 << 20), "u1")
    with (
        cuda_on_host(dry=True, tuning=tuning._replace(multiprocessors=132)) as launches,
        cupy.cuda.using_allocator(lambda size: as_cupy(np.empty(size, "u1")).data),
    ):
        for case in all_cases():
            if case.is_swept:
                inputs = throughput.inputs(case, aligned(pool), case.size or GPU_CASE_BYTES)
                arrays = [*map(as_cupy, inputs)]
                throughput.ours(case, arrays, arrays if case.in_place else None)
    return {made.source for made in launches}


def aligned(pool):
    return pool[-pool.ctypes.data % 256 :]


# Beyond the sweep: the largest blocks that CUDA has.
LARGEST = {"threads": 1024, "tile_threads": 1024, "square_threads": 1024, "square_bytes": 128}


def test_every_tuning_compiles_at_the_sweeps_own_size():
    """Not optimised, which is quicker and can only leave more shared memory in use."""
    changes = *SWEEP.values(), LARGEST | {"tile_resident": 1024, "held": 8}
    tunings = [TUNINGS[90]._replace(**change) for change in changes]
    sources = sorted(set().union(*map(sources_at_the_sweeps_size, tunings)))
    assert any("move_squares<256, 32," in source for source in sources)  # the largest tile
    # They are compiled together, where no two may have one name.
    named = [x.replace("(const __grid_c", f"_{k}(const __grid_c") for k, x in enumerate(sources)]
    usages = resources(named, optimised=False)
    reported = {name.rpartition("_")[2] for name in usages}  # among functions that they call
    assert {*map(str, range(len(sources)))} <= reported
    assert not [name for name, usage in usages.items() if usage["SHARED"] > 49 << 10]


def test_too_much_shared_memory_would_be_noticed(sources):
    greedy = sources["tile2_word1_views4_rank4"].replace("Held * SliceBytes", "9 * SliceBytes")
    with pytest.raises(Exception, match="too much shared"):
        resources([greedy], optimised=False)
