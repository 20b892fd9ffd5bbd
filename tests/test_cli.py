"""The command line."""

import subprocess
import sys
import wave

import numpy as np
import pytest

from gpu_interleave._files import engine
from gpu_interleave._files.arrays import FileRuns

from . import reference
from .arrays import assert_same, noise, several
from .process import ROOT, contents, shell


@pytest.mark.parametrize(
    ("line", "count", "options"),
    [
        ("interleave a.npy b.npy -o 0.npy 1.npy --valid 3,10", 2, {"valid": (3, 10)}),
        ("deinterleave a.npy b.npy -o 0.npy 1.npy --axis 0", 2, {"axis": 0}),
        ("deinterleave a.npy -o 0.npy 1.npy", 1, {}),
        ("weave a.npy b.npy c.npy -o 0.npy --block 4", 3, {"block": 4}),
        ("unweave a.npy -o 0.npy 1.npy 2.npy 3.npy 4.npy --axis -2", 1, {"ways": 5, "axis": -2}),
        ("deinterleave a.npy -o 0.npy 1.npy --valid 3,22", 1, {"valid": (3, 22)}),
        ("weave a.npy b.npy -o 0.npy --order 1,0 --block 12", 2, {"order": (1, 0), "block": 12}),
        ("unweave a.npy -o 0.npy 1.npy 2.npy --block 2,1,1", 1, {"block": (2, 1, 1)}),
        ("unweave a.npy -o 0.npy 1.npy 2.npy --order 0,1,0,2", 1, {"order": (0, 1, 0, 2)}),
        ("to-interleaved a.npy -o 0.npy --ways 3 --span 12", 1, {"ways": 3, "span": 12}),
        ("to-interleaved a.npy -o 0.npy --axis 0 --order 1,0", 1, {"axis": 0, "order": (1, 0)}),
        ("to-planar a.npy -o 0.npy --block 7,1,4", 1, {"block": (7, 1, 4)}),
    ],
)
@pytest.mark.parametrize(("dtype", "order"), [("<i2", "C"), (">f8", "F")])
@pytest.mark.parametrize(("piece", "gap"), [(1, 0), (40, 8), (100, 64), (1 << 20, 4096)])
def test_npy_files(run, monkeypatch, line, count, options, dtype, order, piece, gap):
    monkeypatch.setattr(engine, "BUFFER_BYTES", piece)
    monkeypatch.setattr(engine, "MOST_GAP_BYTES", gap)
    inputs = several(count, (4, 24), dtype)
    for name, x in zip("abc", inputs):
        np.save(name, np.asarray(x, order=order))
    assert run(line) == (0, "")
    function = getattr(reference, line.split()[0].replace("-", "_"))
    for index, wanted in enumerate(function(*inputs, **options)):
        assert_same(np.load(f"{index}.npy"), wanted)
    assert run(line.replace("-o ", "--check ")) == (0, "")


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [("half", "f2"), ("float", "f4"), ("int16_t", "i2"), ("bfloat16", "V2"), ("V3", "V3")],
)
@pytest.mark.parametrize("shape", ["4,12", "4x12", "-1,12"])
def test_raw_files(run, tmp_path, dtype, stored, shape):
    a, b = several(2, (4, 12), stored)
    a.tofile("a.bin"), b.tofile("b.bin")
    assert run(f"interleave a.bin b.bin -o lo hi.NPY --dtype {dtype} --shape {shape}") == (0, "")
    lower, upper = reference.interleave(a, b)
    assert (tmp_path / "lo").read_bytes() == lower.tobytes()
    assert_same(np.load("hi.NPY"), upper)


def test_an_output_may_name_an_input_through_a_link(run, tmp_path):
    (tmp_path / "x").write_bytes(b"abcdefg")
    (tmp_path / "x").chmod(0o640)
    (tmp_path / "link").symlink_to("x")
    assert run("unweave x -o link y --dtype uint8") == (0, "")
    assert contents(tmp_path) == {"x": b"aceg", "link": b"aceg", "y": b"bdf"}
    assert (tmp_path / "x").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.npy -o old new", "missing.npy: No such file"),
        ("empty -o old new --dtype u1", "empty: is empty"),
        (". -o old new --dtype u1", ".: is not a regular file"),
        ("cut.npy -o old new", "cut.npy: is truncated"),
        ("vast.npy -o old new", "vast.npy: is truncated"),
        ("long.npy -o old new", "long.npy: holds 1 bytes more"),
        ("text.npy -o old new", "text.npy: is not a readable .npy file"),
        ("pickled.npy -o old new", "pickled.npy: is not a readable .npy file"),
        ("raw -o old new", "raw: is raw bytes"),
        ("raw -o old new --dtype int32", "raw: its 10 bytes are not a multiple of 4"),
        ("raw -o old new --dtype u1 --shape 3,-1", "raw: its 10 bytes"),
        ("raw -o old new --dtype u1 --shape 2,4", "raw: its 10 bytes"),
        ("raw -o old new --dtype u1 --shape -1,-1", "at most one -1"),
        ("raw -o old new --dtype u1 --shape big", "'big' is not like"),
        ("raw -o old new --dtype object", "not a fixed-size dtype"),
        ("raw -o old new --dtype int16", "raw: axis -1 of src0 (shape (5,)) has odd length"),
        ("good.npy raw -o old new --dtype u1", "raw: holds uint8, but good.npy holds int32"),
        ("good.npy -o old new --dtype float", "good.npy: its header says int32"),
        ("good.npy -o old ./old", "./old: is named twice"),
        ("good.npy -o old .", ".: is not a regular file"),
        ("good.npy -o old nowhere/new", "nowhere/new: No such file"),
        ("good.npy -o old nowhere/../new", "nowhere/../new: No such file"),
        ("good.npy -o old nowhere/.", "nowhere/.: names a directory"),
        ("good.npy -o new old/.", "old/.: names a directory"),
        ("good.npy -o - -", "-: is named twice"),
        ("good.npy -o old new --offset 4", "good.npy: its header says int32"),
        ("good.npy -o old new --check a b", "not allowed with"),
        ("raw -o old new --dtype u1 --offset 10", "raw: has nothing after --offset 10"),
        ("raw -o old new --dtype i2 --offset 1", "its 9 bytes after --offset 1 are not"),
        ("raw -o old new --dtype u1 --offset -1", "not a count of bytes"),
        ("raw -o old new --dtype S24_LE", "pass one such as uint8, int16"),
        ("raw -o old new --dtype u1 --dtype u1", "--dtype: is given more than once"),
        ("raw -o old new --dtype u1 --axis 0 --ax=-1", "--axis: is given more than once"),
        ("raw -o old new -o a b --dtype u1", "--output: is given more than once"),
        ("good.bak -o old new --dtype u1", "good.bak: starts as a .npy file does"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, tmp_path, arguments, message):
    np.save("good.npy", noise(64, "i4"))
    np.save("pickled.npy", np.array([None, None]))
    good = (tmp_path / "good.npy").read_bytes()
    vast = good.replace(b"(64,), }" + b" " * 20, b"(4294967296, 4294967296,), }")
    files = {
        "good.bak": good,
        "empty": b"",
        "raw": bytes(10),
        "old": b"old",
        "text.npy": b"1,2,3,4,5,6\n",
    }
    for name, data in (
        files | {"cut.npy": good[:-1], "long.npy": good + b"!", "vast.npy": vast}
    ).items():
        (tmp_path / name).write_bytes(data)
    before = contents(tmp_path)
    status, error = run(f"deinterleave {arguments}")
    assert status and error.count("\n") == 1 and message in error
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["a.wav", "A.WAV", "m.SafeTensors", "x.npz", "x.npy.gz", "x.zst"])
def test_a_container_is_refused_by_name_unless_its_header_is_skipped(run, tmp_path, name):
    (tmp_path / name).write_bytes(b"headAaBb")
    (tmp_path / "raw").write_bytes(b"AaBb")
    for line, cure in (
        (f"{name} -o x y", "--offset BYTES"),
        (f"raw --check {name} raw --shape 4", name),
        (f"raw -o x {name}", "name it .raw or .npy"),
        (f"{name} -o x {name} --offset 4", "name it .raw or .npy"),
    ):
        status, error = run(f"deinterleave {line} --dtype u1")
        assert status == 1 and f"{name}: " in error and cure in error
    assert run(f"deinterleave {name} -o x y --dtype u1 --offset 0x4") == (0, "")
    assert contents(tmp_path) == {name: b"headAaBb", "raw": b"AaBb", "x": b"AB", "y": b"ab"}


def test_the_samples_of_a_wav_file_whatever_its_name(run, tmp_path):
    with wave.open("stereo", "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(b"L0R0L1R1")
    status, error = run("unweave stereo -o l r --dtype s16le")
    assert status == 1 and "starts as a WAV file does" in error
    assert run("unweave stereo -o l r --dtype s16le --offset 44") == (0, "")
    assert (tmp_path / "l").read_bytes() + (tmp_path / "r").read_bytes() == b"L0L1R0R1"


@pytest.mark.parametrize(
    ("names", "stored"),
    [
        ("i16 INT16 s16le ri16_le S16_LE pcm_s16le I16 int16_T i2", "<i2"),
        ("s16be ri16_be >i2", ">i2"),
        ("u32 UINT32 ru32_le", "<u4"),
        ("f32 fp32 F32 rf32_le f32le FLOAT", "<f4"),
        ("fp16 F16 Float16 HALF", "<f2"),
        ("bf16 BF16 BFloat16", "V2"),
        ("s24le s24be int24 S24_3LE", "V3"),
        ("s8 I8 ri8", "i1"),
        ("<u8 uint64 u64", "<u8"),
        ("<f8 f64 DOUBLE", "<f8"),
        ("fp8 F8", "V1"),
    ],
)
def test_spellings_of_a_dtype(run, tmp_path, names, stored):
    (tmp_path / "x").write_bytes(bytes(48))
    for name in names.split():
        assert run(f"to-planar x -o y.npy --dtype {name}") == (0, "")
        assert np.load("y.npy").dtype.str == np.dtype(stored).str


@pytest.mark.parametrize(
    ("name", "both"),
    [
        ("u8", "uint8 or uint64"),
        ("i8", "int8 or int64"),
        ("f8", "fp8 or float64"),
        ("f16", "float16 or float128"),
        ("U8", "uint8 or V32"),
        ("S16", "int16 or V16"),
        ("u8_t", "uint8 or uint64"),
    ],
)
def test_a_width_that_could_count_bits_or_bytes_is_refused_with_both(run, tmp_path, name, both):
    (tmp_path / "x").write_bytes(bytes(64))
    status, error = run(f"to-planar x -o y.npy --dtype {name}")
    assert status == 2 and f"pass {both} " in error and [*contents(tmp_path)] == ["x"]


def test_a_header_from_python_2_gets_one_line(run, tmp_path):
    np.save("x.npy", np.arange(6, dtype="<i2"))
    (tmp_path / "x.npy").write_bytes(
        (tmp_path / "x.npy").read_bytes().replace(b"(6,), } ", b"(6L,), }")
    )
    status, error = run("to-planar x.npy -o y.npy")
    assert status == 0 and np.load("y.npy").tolist() == [0, 2, 4, 1, 3, 5]
    assert error.startswith("gpu-interleave: warning: x.npy: ") and error.count("\n") == 1


def test_more_files_than_may_be_open(tmp_path):
    (tmp_path / "x").write_bytes(data := noise(4096 * 3).tobytes())
    names = " ".join(map(str, range(4096)))
    done = shell(
        f"ulimit -n 64; gi unweave x -o {names} --dtype u1 && gi weave {names} -o y --dtype u1",
        tmp_path,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "7").read_bytes() == data[7::4096] and (tmp_path / "y").read_bytes() == data


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(4096, 4096), (1 << 21, 8), (8, 1 << 21), (256, 256, 256)])
@pytest.mark.parametrize("axis", [0, -1])
def test_pieces_are_small_and_have_long_runs_in_either_order(run, monkeypatch, order, shape, axis):
    monkeypatch.setattr(engine, "BUFFER_BYTES", 1 << 18)
    np.save("x.npy", np.zeros(shape, "u1", order))
    sizes, places = [], FileRuns.places

    def watched(self, memory):
        assert memory.nbytes <= 1 << 20
        sizes.extend([self.size] * (self.nbytes // self.size))
        return places(self, memory)

    monkeypatch.setattr(FileRuns, "places", watched)
    assert run(f"to-planar x.npy -o y.npy --axis {axis}") == (0, "")
    assert sum(sizes) == 2 << 24 and np.mean(sizes) >= 256


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("info", "numpy "), ("--help", "examples:"), ("weave -h", "--dtype V3")],
)
def test_as_a_module(arguments, expected):
    command = [sys.executable, "-m", "gpu_interleave", *arguments.split()]
    assert expected in subprocess.check_output(command, cwd=ROOT, text=True)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("name", ["sensor", "éééééééé", "温度传感器"])
def test_many_fields_named_in_any_script_are_saved_as_numpy_saves_them(run, tmp_path, name):
    """With the names escaped, the header would be too long for `np.load`."""
    dtype = np.dtype([(f"{name}{k}", "u1") for k in range(350)])
    x = np.arange(4 * 350).astype("u1").view(dtype)
    np.save("x.npy", x)
    np.save("wanted.npy", x[[0, 2, 1, 3]])
    assert run("to-planar x.npy -o y.npy") == (0, "")
    assert (tmp_path / "y.npy").read_bytes() == (tmp_path / "wanted.npy").read_bytes()
    assert np.load("y.npy").dtype == dtype
