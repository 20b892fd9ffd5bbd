"""The CPU's loops: each kind of microtile, on each kind of processor; long lines; and boxes."""

import re
from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._common import cache
from gpu_interleave._common.layouts import Layout
from gpu_interleave._cpu import choose, executor, in_place, work_area
from gpu_interleave._cpu.compiled import compiler, loops, transposes
from gpu_interleave._moves.overlap import wholly_in_place
from gpu_interleave._moves.schedules import schedule_new, schedule_one_pass
from gpu_interleave._ops.pair import Deinterleave
from gpu_interleave._ops.regroup import ToPlanar

from .arrays import assert_same, noise, several
from .process import COMPILE_AT_ONCE, python
from .test_out import check_in_buffer

CPU = "numpy", "numpy_blocked", "compiled", "compiled_blocked"


def each_kind_of_microtile(backend):
    for ways, dtype in (
        (2, "u1"),
        (3, "u2"),
        (4, "u8"),
        (5, "u1"),
        (16, "u4"),
        (2, "V3"),
        (20, "u2"),
    ):
        woven = backend.check("weave", several(ways, (2, 259), dtype, offset=16))
        backend.check("unweave", woven, ways=ways)
    for name in ("interleave", "deinterleave"):
        for shape, dtype in (((99, 2), "u1"), ((99, 6), "u1"), ((9, 66), "u2"), ((9, 6), "V100")):
            backend.check(name, several(2, shape, dtype))
        backend.check(name, [x.T for x in several(2, (70, 37), "u2")])
        backend.check(name, [x[::-1, ::-3] for x in several(2, (5, 300), "u4")])
        backend.check(name, several(2, (5, 300), "u2"), valid=(3, 200))
    backend.check("unweave", [noise(1000)], order=(0, 1, 0, 2))
    planes, woven = lambda x: [x[:4096], x[4096:8192]], lambda x: [x[8192:]]
    check_in_buffer(backend, noise(16384, offset=16), "weave", planes, woven)
    check_in_buffer(backend, noise(16384, offset=16), "unweave", woven, planes)
    for dtype in ("u1", "u2", "u4", "u8"):
        backend.check("rearrange", [noise((150, 131), dtype)], pattern="m k -> k m")
    backend.check("repack", [noise((260, 70))], pattern="m k -> k m", bits=4)
    x = noise((101, 30, 10), "u2")
    check_in_buffer(backend, x, "to_planar", lambda x: [x], lambda x: [x], axis=1)


@pytest.mark.backends("compiled_blocked")
@pytest.mark.parametrize("width", [16, 32, 64])
def test_vectors_of_every_width(backend, width):
    from gpu_interleave._cpu.compiled import loop_ir

    with (
        mock.patch.object(loop_ir.Processor, "vector_bytes", return_value=width),
        mock.patch.object(compiler, "_loops", {}),
    ):
        each_kind_of_microtile(backend)


@pytest.mark.backends("compiled_blocked")
@pytest.mark.parametrize(
    ("triple", "cpu", "features", "wanted", "unwanted", "fence"),
    [
        ("aarch64-linux-gnu", "generic", "+neon", r"\b(zip1|st2)\b", r"\bz\d+\.", "dmb"),
        ("x86_64-linux-gnu", "haswell", "+avx2", "%ymm", "%zmm", "sfence"),
        ("x86_64-linux-gnu", "x86-64", "+sse2", "punpck", "%[yz]mm", "sfence"),
    ],
)
def test_the_ir_compiles_for_other_processors(
    backend, triple, cpu, features, wanted, unwanted, fence
):
    from llvmlite import binding

    from gpu_interleave._cpu.compiled import loop_ir, transpose_ir

    with mock.patch.object(compiler, "loop_address", wraps=compiler.loop_address) as asked:
        each_kind_of_microtile(backend)
    forms = {call.args[0] for call in asked.call_args_list}
    transposing = {form for form in forms if isinstance(form, transposes.TransposeForm)}
    forms -= transposing
    assert {form.streaming_alignment for form in forms} == {0, 16, 64}
    assert any(form.prefetches for form in forms)
    binding.initialize_all_targets(), binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)

    def assembly(text):
        module = binding.parse_assembly(text)
        module.verify()
        return machine.emit_assembly(module)

    code = assembly(loop_ir.driver_module())
    for form in forms:
        loop = assembly(loop_ir.loop_module(form, loop_ir.Processor(triple, [features])))
        # Without it, another thread may not see non-temporal stores.
        assert (fence in loop) == (form.streaming_alignment > 0)
        code += loop
    assert len(transposing) >= 5
    for form in transposing:
        loop = assembly(transpose_ir.transpose_module(form, loop_ir.Processor(triple, [features])))
        assert fence in loop
        code += loop
    assert re.search(wanted, code) and not re.search(unwanted, code)


@pytest.mark.backends("compiled_blocked")
@pytest.mark.parametrize("streaming", [True, False], ids=["past the cache", "in the cache"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
def test_transposes_in_one_pass_at_any_start_and_pitch(backend, monkeypatch, dtype, streaming):
    """Sides that are whole tiles or not; rows that are adjacent, apart or reversed."""
    monkeypatch.setattr(executor, "STREAMING_BYTES", 1 if streaming else 1 << 30)
    monkeypatch.setattr(transposes, "LEAST_CACHED_BYTES", 1)
    random, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    for _ in range(40):
        rows, columns = (int(random.choice([64, 65, 128, 232, 256, 511, 1700])) for _ in range(2))
        rows, columns = -(-rows // size), -(-columns // size)
        gap, step = random.choice([0, 0, 1, 24]), random.choice([1, 1, -1])
        x = noise((2, rows, columns), dtype, seed=1, offset=random.choice([0, 16, 3]))[:, ::step]
        whole = noise((2, columns + 2, rows + gap), dtype, offset=random.choice([0, 16, 48, 5]))
        wanted, window = whole.copy(), np.s_[:, 1:-1, :rows]
        wanted[window][:, ::step] = x.swapaxes(1, 2)
        with mock.patch.object(transposes, "fit_transpose", wraps=transposes.fit_transpose) as fit:
            cache.clear()
            gi.rearrange(x, "b m k -> b k m", out=whole[window][:, ::step])
        assert fit.called
        assert_same(whole, wanted)


@pytest.mark.backends("compiled_blocked")
@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        *(("m k -> k m", {"bits": bits}) for bits in (4, 2, 1, (4, 8), (8, 4), (1, 8), (8, 2))),
        ("(n b a) k -> k (n a b)", {"bits": 4, "a": 2, "b": 4}),
        ("(n b a) k -> k (n a b)", {"a": 2, "b": 4}),
    ],
    ids=str,
)
def test_packed_and_regrouped_transposes_in_one_pass(backend, pattern, options):
    with mock.patch.object(transposes, "fit_transpose", wraps=transposes.fit_transpose) as fit:
        backend.check("repack", [noise((1096, 140))], pattern=pattern, **options)
    assert fit.called


@pytest.mark.backends("compiled_blocked")
@pytest.mark.parametrize("offset", [0, 1, 16, 48])
@pytest.mark.parametrize(("ways", "dtype"), [(2, "u1"), (3, "u4"), (2, "V3"), (7, "u2")])
def test_streamed_stores_at_any_alignment(backend, ways, dtype, offset):
    buffer = noise((2, 2, ways * 1024 + 64), dtype, offset=offset)

    def planes(x):
        return [x[0, :, k * 1024 : k * 1024 + 1001] for k in range(ways)]

    def woven(x):
        return [x[1, :, : ways * 1001]]

    check_in_buffer(backend, buffer, "weave", planes, woven)
    check_in_buffer(
        backend, noise(buffer.shape, dtype, 1, offset), "unweave", woven, planes, ways=ways
    )


@pytest.mark.backends(*CPU)
@pytest.mark.parametrize(("dtype", "stride"), [("V32", 1), ("c16", 3), ("u4", 5), ("u8", -9)])
def test_strides_that_are_no_multiple_of_the_element(backend, dtype, stride):
    x = np.ndarray(320, dtype, noise(8000), 4000, (stride,))
    for ways in (2, 16):
        backend.check("unweave", [x], ways=ways)
        backend.check("to_interleaved", [x], ways=ways)


def test_no_load_leaves_its_operand():
    pytest.importorskip("llvmlite")
    code = """
    import ctypes, mmap
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * page), "u1")
    for start in (0, 2 * page):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + start), page, 0)
    calls = 0
    for dtype, row, step in zip("u1 u1 V3 u2 u4".split(), (6, 66, 70, 39, 4), (1, 1, 1, 2, 3)):
        size = 7 * row * np.dtype(dtype).itemsize
        for start in (page, 2 * page - size):
            x = pages[start : start + size].view(dtype).reshape(7, row)[:, ::step]
            for view in (x, x.T, x[::-1, ::-1]):
                calls += len([gi.unweave(view, 3), gi.weave([view, view])])
    print(calls, "llvmlite" in sys.modules)
    """
    assert python(COMPILE_AT_ONCE + code) == "60 True\n"


@pytest.mark.backends(*CPU)
@pytest.mark.parametrize("name", ["to_interleaved", "to_planar"])
@pytest.mark.parametrize(
    "options",
    [{}, {"ways": 3, "block": 2}, {"order": (1, 0)}, {"order": (1, 0, 2, 0)}, {"ways": 24}],
    ids=str,
)
def test_long_lines_in_place(backend, name, options):
    scale = 1 if "Blocked" in type(backend).__name__ else 130  # past the real thresholds
    for rounds, columns, view in (
        (101 * scale, 9, np.s_[...]),
        (128 * scale, 9, np.s_[::-1, 1:8:2]),
        (7, 70 * scale, np.s_[:, 1:]),
    ):
        x, side = noise((24 * rounds, columns), "u2"), lambda x, view=view: [x[view]]
        check_in_buffer(backend, x, name, side, side, axis=0, **options)


@pytest.mark.backends(*CPU)
@pytest.mark.parametrize("name", ["to_interleaved", "to_planar"])
@pytest.mark.parametrize("ways", [1, 80])
def test_a_long_line_in_place_where_nothing_moves(backend, name, ways):
    width = 67 if "Blocked" in type(backend).__name__ else 1 << 16
    x, side = noise((80, width)), lambda x: [x]
    check_in_buffer(backend, x, name, side, side, axis=0, ways=ways)


@pytest.mark.backends(*CPU)
@pytest.mark.parametrize("name", ["interleave", "deinterleave"])
@pytest.mark.parametrize("turn", [1, -1])
def test_a_pair_of_long_lines_in_place(backend, name, turn):
    rows = 1006 if "Blocked" in type(backend).__name__ else 200_006

    def pair(x):  # with a pitch for each
        return [x[: 3 * rows].reshape(rows, 3), x[3 * rows :].reshape(rows, 4)[:, 1:]]

    x = noise(7 * rows, "u4")
    check_in_buffer(backend, x, name, pair, lambda x: pair(x)[::turn], axis=0)


@pytest.mark.backends(*CPU)
@pytest.mark.parametrize("dtype", ["u1", "u2", "V3", "u8"])
def test_transposes_whose_rows_share_the_caches_sets(backend, dtype):
    x = noise((2, 150, 4096), dtype)
    for view in (x[..., :300], x[:, ::-1, 5:90:2]):
        backend.check("rearrange", [view], pattern="e n k -> e k n")


@pytest.mark.backends("numpy", "compiled")
@pytest.mark.parametrize("shape", [(2048, 2048), (1024, 2752), (2753, 1021)])
def test_a_large_transpose_in_place(backend, shape):
    """Its cycles are many and short, or few and long. NumPy takes their steps in batches."""
    x = noise(shape, "u2")
    wanted = x.T.copy()
    assert_same(gi.rearrange(x, "m k -> k m", out=x.reshape(wanted.shape)), wanted)


@pytest.mark.backends("compiled", "compiled_blocked")
@pytest.mark.parametrize("view", [np.s_[...], np.s_[::-1, 1:], np.s_[:, ::2]], ids=str)
@pytest.mark.parametrize(
    ("shape", "pattern", "options"),
    [
        ((9000, 90), "(m a r) (k c) -> (m k r a c)", {"a": 2, "r": 8, "c": 4}),
        ((700, 22, 30), "b (g c) h -> b g h c", {"c": 8}),
        ((9001, 21), "m (k c) -> m k c", {"c": 16, "bits": 4, "bitorder": ("big", "little")}),
    ],
)
def test_whole_tiles_edges_and_pads_go_together(backend, shape, pattern, options, view):
    x = noise(shape)[view]
    with mock.patch.object(choose, "grids_of_bands", wraps=work_area.grids_of_bands) as banded:
        backend.check("repack", [x], pattern=pattern, pad=True, fill=5, **options)
    assert banded.called


@pytest.mark.backends(*CPU)
@pytest.mark.parametrize("bits", [4, (4, 8), (8, 4), (32, 4), (1, 8), (8, 2), (4, 16)], ids=str)
def test_packed_transposes_of_several_panels(backend, bits):
    rows = 72 if "Blocked" in type(backend).__name__ else 1096
    backend.check("repack", [noise((2, rows, 544))], pattern="e m k -> e k m", bits=bits)


@pytest.mark.parametrize("mib", [128, 512, 8192])
def test_a_tall_array_in_place_is_passed_over_a_fixed_number_of_times(mib):
    layout = Layout((mib << 14, 16), (64, 4), 4)
    (move,) = schedule_one_pass(ToPlanar(0), [layout, layout], 1, wholly_in_place(1)).moves
    (grid,) = in_place.grids_in_place(move, loops.SIZES)
    moves, schedule, work_bytes, _ = grid.work
    assert sum(moves[number].nbytes for number in schedule["move"]) < 3.2 * move.nbytes
    assert work_bytes + schedule.nbytes < 8 << 20


@pytest.mark.parametrize(("rows", "box"), [(8, (8, 4096)), (4096, (128, 128))])
def test_a_box_of_a_transpose_has_long_runs_on_both_sides(rows, box):
    (move,) = schedule_new(Deinterleave(-1), [Layout((rows, 1 << 20), (4, 4 * rows), 4)]).moves
    assert move.box_within(256 << 10) == box


@pytest.mark.backends("numpy", "compiled")
def test_one_large_pair_leaves_the_loops_of_small_ones_alone(backend):
    small, large = several(2, (4, 16)), several(2, (1024, 4096))
    with mock.patch.object(executor, "_share", wraps=executor._share) as share:
        gi.interleave_batch(*([a] * 9 + [b] for a, b in zip(small, large)))
    assert sum(loop.nbytes for loop, _ in share.call_args.args[0]) == 2 * large[0].nbytes
