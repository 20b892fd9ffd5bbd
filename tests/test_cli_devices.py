"""Names that stand for a stream or a device, as a shell gives them."""

import io
import os
import stat
import subprocess
import sys

import numpy as np
import pytest

from gpu_interleave._files import outputs

from .arrays import assert_same, noise
from .process import ROOT, contents, shell

PLANAR = "gi to-planar a --dtype uint8 -o"


@pytest.fixture(autouse=True)
def source(tmp_path):
    (tmp_path / "a").write_bytes(b"AaBb")


@pytest.mark.parametrize(
    "script",
    [
        f"{PLANAR} /dev/stdout >>log; {PLANAR} /proc/self/fd/1 >>log",
        f"{{ {PLANAR} /dev/fd/3; {PLANAR} /proc/$$/fd/3; }} 3>>log",
        f"ln -s /dev/stdout o; {{ printf old; {PLANAR} o; {PLANAR} /dev/stdout; }} >log; rm o",
    ],
)
def test_the_file_behind_a_descriptor_keeps_what_it_had(tmp_path, script):
    (tmp_path / "log").write_bytes(b"old")
    assert shell(script, tmp_path).stderr == b""
    assert contents(tmp_path) == {"a": b"AaBb", "log": b"oldABabABab"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("- log", b"-: is also log"),
        ("log /dev/stdout", b"/dev/stdout: is also log"),
        ("- /dev/fd/1", b"/dev/fd/1: is also -"),
        ("- -", b"-: is named twice"),
        ("x /dev/fd/3", b"/dev/fd/3: No such file"),  # which would have come to mean the input
    ],
)
def test_two_outputs_that_are_one_file(tmp_path, names, message):
    (tmp_path / "log").write_bytes(b"old")
    done = shell(f"gi unweave a --dtype uint8 -o {names} >>log", tmp_path)
    assert done.returncode == 1 and message in done.stderr
    assert contents(tmp_path) == {"a": b"AaBb", "log": b"old"}


def test_one_channel_of_many_and_nothing_written_for_the_others(run, tmp_path, monkeypatch):
    x = noise((7, 385), "i2")
    x.tofile("a")
    for unused in ("temporary_zeros", "OutputStream.__init__"):
        monkeypatch.setattr(f"{outputs.__name__}.{unused}", None)
    names = ["/dev/null"] * 384
    names.insert(200, "kept")
    assert run(f"unweave a --dtype i2 -o {' '.join(names)}") == (0, "")
    assert contents(tmp_path) == {"a": x.tobytes(), "kept": x[:, 200].tobytes()}
    assert stat.S_ISCHR(os.stat("/dev/null").st_mode)


def test_pipes_in_and_out_that_must_keep_step(tmp_path):
    x = noise(20 << 20)
    x.tofile(tmp_path / "a")
    script = """
    mkfifo p q
    gi unweave <(cat a) -o p q --dtype uint8 --block 3,1 &
    gi weave q p -o /dev/stdout --dtype uint8 --block 1,3; wait
    """
    done = shell(script, tmp_path)
    assert done.stderr == b"" and (tmp_path / "p").is_fifo()
    assert done.stdout == x.reshape(-1, 4)[:, [3, 0, 1, 2]].tobytes()


@pytest.mark.parametrize(
    ("line", "printed", "error"),
    [
        ("interleave <(printf AB) <(printf ab) -o - >(cat >&2)", b"Aa", b"Bb"),
        ("weave <(printf ABC) <(printf ab) -o x", b"", b"ends before /dev/fd/"),
        ("weave - /dev/stdin -o x < <(cat a)", b"", b"a stream can be read only once"),
        ("to-planar /dev/stdin -o - <a", b"ABab", b""),
    ],
)
def test_process_substitution(tmp_path, line, printed, error):
    done = shell(f"gi {line} --dtype uint8", tmp_path)
    assert done.stdout == printed and error in done.stderr and bool(error) == bool(done.stderr)


def test_npy_through_named_pipes(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6, dtype=">i2"))
    script = "mkfifo p.npy q.npy; cat x.npy >p.npy & cat q.npy & gi to-planar p.npy -o q.npy; wait"
    assert_same(
        np.load(io.BytesIO(shell(script, tmp_path).stdout)), np.array([0, 2, 4, 1, 3, 5], ">i2")
    )


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_field_names_outside_latin_1_in_a_file_that_grows(tmp_path):
    x = noise(9 << 20, [("\u6e29", "u1")])
    np.save(tmp_path / "x.npy", x)
    done = shell("gi deinterleave x.npy -o - y.npy", tmp_path)
    assert (done.stderr, done.stdout) == (b"", x[::2].tobytes())
    assert_same(np.load(tmp_path / "y.npy"), x[1::2])


def test_the_first_round_of_a_live_stream_is_not_held_back():
    command = [
        sys.executable,
        *["-m", "gpu_interleave", "to-planar", "-", "-o", "-", "--dtype", "u1", "--span", "4"],
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        process.stdin.write(b"RIFA")
        assert process.stdout.read(99) == b"RFIA"
