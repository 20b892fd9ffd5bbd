"""`-`: standard input and output."""

import os
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from tempfile import TemporaryFile

import numpy as np
import pytest

from gpu_interleave._files import engine, streams

from . import reference
from .arrays import assert_same, noise, several
from .process import ROOT, contents, shell


@pytest.fixture
def piped(run, monkeypatch):
    """Run a command with these chunks coming down a pipe; give its status, errors and output."""

    def command(line, *chunks):
        reading, writing = os.pipe()

        def feed():
            with open(writing, "wb", buffering=0) as pipe:
                for chunk in chunks:
                    pipe.write(chunk)

        (feeder := threading.Thread(target=feed)).start()
        with open(reading) as stdin, TemporaryFile("w+") as stdout, monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", stdin), patch.setattr(sys, "stdout", stdout)
            outcome = run(line)
            stdin.buffer.read(), feeder.join(), stdout.seek(0)
            return *outcome, stdout.buffer.read()

    return command


@pytest.mark.parametrize("piece", [1, 100, 1 << 20])
@pytest.mark.parametrize("source", ["-", "a"])
@pytest.mark.parametrize(
    ("line", "shape", "options"),
    [
        ("deinterleave {} -o - y.npy", (240,), {}),
        ("deinterleave {} -o - y.npy --shape -1,4,6 --valid 3,4", (10, 4, 6), {"valid": (3, 4)}),
        ("interleave {} b -o - y.npy", (240,), {}),
        ("interleave {} b -o - y.npy --shape -1,24", (10, 24), {}),
        ("interleave {} b -o - y.npy --shape -1,24 --valid 7,20", (10, 24), {"valid": (7, 20)}),
        ("weave {} b -o - --block 3", (240,), {"block": 3}),
        ("weave {} b -o - --shape 10,-1 --axis 0", (10, 24), {"axis": 0}),
        ("unweave {} -o - y.npy --order 0,1,0", (240,), {"order": (0, 1, 0)}),
        ("unweave {} -o - y.npy --shape 5,48 --axis 0", (5, 48), {"axis": 0}),
        ("to-planar {} -o - --ways 3 --span 24", (240,), {"ways": 3, "span": 24}),
        ("to-interleaved {} -o -", (240,), {}),
    ],
)
def test_results(piped, monkeypatch, line, shape, options, source, piece):
    monkeypatch.setattr(engine, "BUFFER_BYTES", piece)
    monkeypatch.setattr(streams, "TRANSFER_BYTES", 7)
    inputs = several(1 + (" b " in line), shape, "i2")
    for name, x in zip("ab", inputs):
        with open(name, "wb") as file:
            file.write(b"header" + x.tobytes())
    wanted = getattr(reference, line.split()[0].replace("-", "_"))(*inputs, **options)
    outcome = piped(f"{line.format(source)} --dtype i2 --offset 6", b"header", inputs[0].tobytes())
    assert outcome == (0, "", wanted[0].tobytes())
    if "y.npy" in line:
        assert_same(np.load("y.npy"), wanted[1])


@pytest.mark.parametrize(
    ("line", "data", "message"),
    [
        (
            "unweave - -o old new",
            bytes(1002),
            "-: ends in the middle of a round, 2 byte(s) into one of 4",
        ),
        ("to-planar - -o old --span 8", bytes(1000), "-: ends in the middle of a round"),
        ("to-planar - -o old", bytes(1001), "-: its 1001 bytes are not a multiple of 2"),
        ("to-planar - -o old --shape 4,4", bytes(30), "do not make --shape"),
        ("to-planar - -o old --shape 4,4", bytes(34), "-: holds more than int16 of shape (4, 4)"),
        ("unweave - -o old new", b"", "-: is empty"),
        ("unweave - -o old new --offset 9", bytes(8), "-: has nothing after --offset 9"),
        ("unweave - -o old new", b"RIFF1234WAVEfmt ", "-: starts as a WAV file does"),
        ("weave - old -o old", bytes(402), "-: is longer than old"),
        ("weave - old -o old", bytes(398), "-: ends before old does"),
        ("weave - - -o old", bytes(4), "-: is named twice"),
        ("unweave - -o old new --axis 1", bytes(4), "axis=1 is out of range"),
    ],
    ids=lambda x: len(x) if isinstance(x, bytes) else x,
)
def test_a_bad_stream_leaves_old_files_whole(piped, tmp_path, line, data, message):
    (tmp_path / "old").write_bytes(b"o" * 400)
    status, error, _ = piped(f"{line} --dtype i2", data)
    assert status == 1 and message in error and error.count("\n") == 1
    assert contents(tmp_path) == {"old": b"o" * 400}


def test_a_long_stream_needs_neither_memory_nor_a_temporary_file(piped, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "BUFFER_BYTES", 1 << 18)
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    chunk = noise(1 << 16).tobytes()
    tracemalloc.start()
    outcome = piped("deinterleave - -o x y --dtype u1", *[chunk] * 512)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome == (0, "", b"") and peak < 16 << 20
    assert (tmp_path / "y").read_bytes() == chunk[1::2] * 512


def test_a_live_stream_is_passed_on_before_it_ends():
    line = "-m gpu_interleave to-planar - -o - --dtype u1 --span 6"
    command = [sys.executable, *line.split()]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        for sent, wanted in ((b"AaBbCcDdEeFfGg", b"ABCabcDEFdef"), (b"HhIi", b"GHIghi")):
            process.stdin.write(sent)
            assert process.stdout.read(99) == wanted
    assert process.returncode == 0


@pytest.mark.parametrize("command", ["deinterleave - -o - y --dtype u1 </dev/zero", "info"])
def test_a_closed_pipe_ends_quietly(tmp_path, command):
    done = shell(f"gi {command} | true; exit $PIPESTATUS", tmp_path)
    assert (done.returncode, done.stderr, contents(tmp_path)) == (141, b"", {})


def test_a_pipe_that_does_not_block(tmp_path):
    (tmp_path / "x").write_bytes(b"Aa" * (1 << 20))
    unblock = (
        f"{sys.executable} -c 'import os; os.set_blocking(0, False); os.set_blocking(1, False)'"
    )
    line = "gi to-planar - -o - --dtype u1 --span 4"
    done = shell(f"(sleep 1; cat x) | ({unblock}; {line}) | (sleep 2; cat)", tmp_path)
    assert (done.stderr, done.stdout) == (b"", b"AAaa" * (1 << 19))


def test_errors_name_the_stream(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((2, 4), "u1"))
    for line, message in (
        ("to-planar x.npy -o - >/dev/full", b"error: -: No space left"),
        ("to-planar - -o y --dtype u1 <&-", b"error: -: standard input is closed"),
        ("weave - x.npy -o y --dtype u1 </dev/zero", b"give - as many axes with --shape"),
    ):
        done = shell(f"gi {line}", tmp_path)
        assert done.returncode == 1 and message in done.stderr


def test_more_pipes_than_select_takes(tmp_path):
    pipes = " ".join([f"<(printf {k % 10})" for k in range(1100)])
    done = shell(f"ulimit -n 4096 && gi weave {pipes} -o - --dtype uint8", tmp_path)
    assert (done.stderr, done.stdout) == (b"", b"0123456789" * 110)
