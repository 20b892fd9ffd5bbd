"""`rearrange` and `repack` on files, in tiny pieces."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from . import reference
from .arrays import assert_same, noise
from .process import contents, shell
from .test_repack import JOBS

MORE = {
    "no axis to cut": ((600,), "i2", "(a b) -> (b a)", {"a": 24}),
    "to no axes": ((1, 1), "i4", "1 1 ->", {}),
    "to a shape": ((5, 6), "i2", "m (a b) -> b (m a)", {"a": 2, "pad": (-1, 8), "fill": -1}),
    "unpacked": ((6, 10), "i4", "m k -> k m", {"bits": (4, 8)}),
    "packed": ((6, 40), "i4", "m k -> k m", {"bits": (32, 4)}),
    "to wide elements": ((6, 10), "u1", "m k -> m k", {"bits": (4, 32)}),
    "wide units": ((3, 4, 200), "i2", "a b c -> b a c", {}),
}


def line_for(pattern, options):
    flags = {"bits", "bitorder", "fill", "crop"}
    words = [f"{name}={value}" for name, value in options.items() if name not in flags | {"pad"}]
    for name in flags & {*options}:
        words.append(f"--{name} {','.join(map(str, np.atleast_1d(options[name])))}")
    command = "repack" if (flags | {"pad"}) & {*options} else "rearrange"
    if pad := options.get("pad"):
        words.append("--pad" if pad is True else f"--pad-to {','.join(map(str, pad))}")
    return f"{command} x.npy '{pattern}' {' '.join(words)}"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("job", JOBS | MORE)
def test_every_job_is_written_and_checked(run, monkeypatch, job, order):
    shape, dtype, pattern, options = (JOBS | MORE)[job]
    x, line = noise(shape, dtype), line_for(pattern, options)
    monkeypatch.setattr("gpu_interleave._files.engine.BUFFER_BYTES", max(40, x.nbytes // 40))
    np.save("x.npy", np.asarray(x, order=order))
    (wanted,) = reference.repack(x, pattern=pattern, **options)
    assert run(f"{line} -o y.npy") == (0, "")
    assert_same(np.load("y.npy"), wanted)
    assert (run(f"{line} --check y.npy"), run.printed) == (
        (0, ""),
        f"All {wanted.size} cells match.\n",
    )
    raw = bytearray(wanted.tobytes())
    raw[-1] ^= 1
    Path("dump").write_bytes(raw)
    assert run(f"{line} --check dump") == (1, "") and run.printed.startswith("1 of ")


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ("'(t c) -> (c t)' c=3", b"RrGgBb"),
        ("'(c t) -> (t c)' c=2", b"RrGgBb"),
        ("'(f c) -> f c' --shape 6 c=3", b"RGBrgb"),
        ("'f (a b) -> f (b a)' --shape -1,6 a=2", b"RrGgBb"),
        ("'(a f b) -> (a b f)' a=1 b=3", b"RrGgBb"),
    ],
)
def test_from_a_pipe_to_a_pipe(tmp_path, arguments, wanted):
    done = shell(f"gi rearrange - {arguments} -o - --dtype uint8", tmp_path, input=b"RGBrgb")
    assert (done.stdout, done.stderr) == (wanted, b"")


@pytest.mark.parametrize("pattern", ["", "'k -> k'"])
def test_two_widths_from_a_pipe_need_no_pattern(tmp_path, pattern):
    done = shell(f"yes a | gi repack - --bits 4,8 {pattern} -o - --dtype i2 | head -c 4", tmp_path)
    assert done.stdout == bytes([1, 6, 10, 0])


def test_an_endless_stream_flows(tmp_path):
    line = "gi repack - 'n -> n' --bits 4 --bitorder big,little -o - --dtype uint8"
    assert shell(f"yes a | {line} | head -c 4", tmp_path).stdout == b"\x16\xa0" * 2


def test_a_file_to_a_pipe_where_the_outermost_length_is_given(tmp_path):
    x = noise((5, 4 << 20))
    np.save(tmp_path / "x.npy", x)
    done = shell("gi rearrange x.npy 'h (a b) -> h (b a)' h=5 a=2 -o -", tmp_path)
    assert done.stdout == x.reshape(5, 2, -1).swapaxes(1, 2).tobytes()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("rearrange x.npy 'a b c -> a b c'", 1, "x.npy: pattern='a b c -> a b c' does not fit"),
        ("rearrange x.npy a b to b a", 2, "quote the whole pattern"),
        ("rearrange x.npy 'a b -> a b' a=1 a=1", 2, "not a new NAME=LENGTH"),
        ("rearrange x.npy 'a b -> a b' --bits 4", 2, "unrecognized"),
        ("repack x.npy 'a b -> b a' --bits 3", 1, "bits=3"),
        ("repack x.npy 'a b -> b a' --fill 1", 1, "nothing to fill"),
    ],
)
def test_refusals(run, tmp_path, arguments, status, message):
    np.save("x.npy", noise((4, 6)))
    Path("old").write_bytes(b"old")
    before, (found, error) = contents(tmp_path), run(f"{arguments} -o old")
    assert found == status and message in error and contents(tmp_path) == before


@pytest.mark.parametrize(
    "arguments", ["'(a b) -> (b a)' a=9216 --bits 4", "'(m k) -> m k' k=90 --pad --crop 500000,89"]
)
def test_memory_does_not_grow_with_the_file(run, monkeypatch, arguments):
    monkeypatch.setattr("gpu_interleave._files.engine.BUFFER_BYTES", 1 << 19)
    monkeypatch.setenv("GPU_INTERLEAVE_NO_JIT", "1")
    np.ones(9216 * 5000, "u1").tofile("x")
    tracemalloc.start()
    assert run(f"repack x {arguments} -o y --dtype uint8") == (0, "")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20


@pytest.mark.parametrize("command", ["rearrange", "repack"])
@pytest.mark.parametrize("name", ["out", "fill", "bits"])
def test_a_factor_may_have_the_name_of_a_keyword(run, command, name):
    np.save("x.npy", np.arange(6, dtype="u1"))
    assert run(f"{command} x.npy '({name} k) -> k {name}' {name}=2 -o y.npy") == (0, "")
    assert np.load("y.npy").tolist() == [[0, 3], [1, 4], [2, 5]]
    status, errors = run(f"{command} x.npy 'k -> k' {name}=4 -o z.npy")
    assert status == 1 and name in errors


def test_pads_that_lie_in_each_others_gaps_at_the_real_thresholds(tmp_path):
    """Two fills of one shape are written together. Writing one's gaps back would undo the other."""
    x, options = noise((1, 9, 1), "V512"), {"a": 2, "d": 5, "b": 2, "c": 2}
    pattern = "a (d b) c -> (b a c) d"
    np.save(tmp_path / "x.npy", x)
    lengths = " ".join([f"{name}={n}" for name, n in options.items()])
    line = f"gi repack x.npy '{pattern}' {lengths} --pad-to 2,10,2 --fill -1 -o y.npy"
    assert shell(line, tmp_path).stderr == b""
    (wanted,) = reference.repack(x, pattern=pattern, pad=(2, 10, 2), fill=-1, **options)
    assert_same(np.load(tmp_path / "y.npy"), wanted)
