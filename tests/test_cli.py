"""The command line."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from gpu_interleave._cli import convert, demo, main

from . import reference
from .arrays import assert_same, noise, several
from .process import ROOT


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty directory; give its exit status and its error output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(convert, "PIECE_BYTES", 100)

    def command(line):
        try:
            status = main(line.split())
        except SystemExit as leaving:
            status = leaving.code
        return status, capsys.readouterr().err

    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield command
    for number, handler in handlers.items():
        signal.signal(number, handler)


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("line", "count", "options"),
    [
        ("interleave a.npy b.npy -o 0.npy 1.npy --valid 3,10", 2, {"valid": (3, 10)}),
        ("deinterleave a.npy b.npy -o 0.npy 1.npy --axis 0", 2, {"axis": 0}),
        ("deinterleave a.npy -o 0.npy 1.npy", 1, {}),
        ("weave a.npy b.npy c.npy -o 0.npy --block 4", 3, {"block": 4}),
        ("unweave a.npy -o 0.npy 1.npy 2.npy 3.npy 4.npy --axis -2", 1, {"ways": 5, "axis": -2}),
    ],
)
@pytest.mark.parametrize(("dtype", "order"), [("<i2", "C"), (">f8", "F")])
def test_npy_files(run, line, count, options, dtype, order):
    inputs = several(count, (4, 24), dtype)
    for name, x in zip("abc", inputs):
        np.save(name, np.asarray(x, order=order))
    assert run(line) == (0, "")
    for index, wanted in enumerate(getattr(reference, line.split()[0])(*inputs, **options)):
        assert_same(np.load(f"{index}.npy"), wanted)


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
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, tmp_path, arguments, message):
    np.save("good.npy", noise(64, "i4"))
    np.save("pickled.npy", np.array([None, None]))
    good = (tmp_path / "good.npy").read_bytes()
    vast = good.replace(b"(64,), }" + b" " * 20, b"(4294967296, 4294967296,), }")
    files = {"empty": b"", "raw": bytes(10), "old": b"old", "text.npy": b"1,2,3,4,5,6\n"}
    for name, data in (
        files | {"cut.npy": good[:-1], "long.npy": good + b"!", "vast.npy": vast}
    ).items():
        (tmp_path / name).write_bytes(data)
    before = contents(tmp_path)
    status, error = run(f"deinterleave {arguments}")
    assert status and error.count("\n") == 1 and message in error
    assert contents(tmp_path) == before


def full_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("where", "event", "expected"),
    [
        (
            "os.posix_fallocate",
            full_disk,
            (1, "gpu-interleave: error: x: No space left on device\n"),
        ),
        ("os.fsync", full_disk, (1, "gpu-interleave: error: x: No space left on device\n")),
        ("tqdm.tqdm.update", signal.SIGINT, (130, "gpu-interleave: interrupted\n")),
        ("tqdm.tqdm.update", signal.SIGTERM, (143, "")),
    ],
)
def test_a_full_disk_or_a_signal_leaves_old_files_whole(
    run, tmp_path, monkeypatch, where, event, expected
):
    (tmp_path / "x").write_bytes(bytes(range(256)))
    monkeypatch.setattr(where, event if callable(event) else lambda *_: signal.raise_signal(event))
    assert run("deinterleave x -o x y --dtype u1") == expected
    assert contents(tmp_path) == {"x": bytes(range(256))}


def test_ctrl_c_between_renames_waits_for_them_all(run, tmp_path, monkeypatch):
    (tmp_path / "x").write_bytes(b"abcd")
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *a: (replace(*a), signal.raise_signal(signal.SIGINT)))
    assert run("deinterleave x -o x y --dtype u1")[0] == 130
    assert contents(tmp_path) == {"x": b"ac", "y": b"bd"}


def test_the_demo_verifies_and_fails_on_a_mismatch(monkeypatch, capsys):
    monkeypatch.setattr(demo, "BATCH", (8, 16, 256))
    monkeypatch.setenv("GPU_INTERLEAVE_DEVICE", "cpu")
    assert demo.run() == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("on the CPU", "is 'cpu'", "10 22 11 23", "GB/s"))
    monkeypatch.setattr(demo, "interleave", demo.deinterleave)
    assert demo.run() == 1
    assert "MISMATCH" in capsys.readouterr().out


@pytest.mark.gpu
def test_the_demo_on_a_gpu(cupy, capsys):
    assert demo.run() == 0
    assert "on the GPU" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("info", "numpy "), ("--help", "examples:"), ("weave -h", "--dtype V3")],
)
def test_as_a_module(arguments, expected):
    command = [sys.executable, "-m", "gpu_interleave", *arguments.split()]
    assert expected in subprocess.check_output(command, cwd=ROOT, text=True)
