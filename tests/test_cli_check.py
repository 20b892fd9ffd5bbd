"""`--check`: a result against the files that a device wrote."""

import numpy as np
import pytest

from . import reference
from .arrays import several
from .process import contents, shell

LINE = "interleave a b --check d0 d1 --dtype half --shape -1,4,16 --valid 3,10"


@pytest.fixture
def dumps(run):
    """As a device leaves them, with junk in the masked cells."""
    a, b, *junk = several(4, (5, 4, 16), "<u2")
    a.tofile("a"), b.tofile("b")
    for x, right in zip(junk, reference.interleave(a[:, :3, :10], b[:, :3, :10])):
        x[:, :3, :10] = right
    return junk


@pytest.mark.parametrize("piece", [1, 100, 1 << 20])
def test_the_count_and_the_first_cell(run, dumps, tmp_path, monkeypatch, piece):
    monkeypatch.setattr("gpu_interleave._cli.pieces.PIECE_BYTES", piece)
    d0, d1 = dumps
    d0.tofile("d0"), d1.tofile("d1")
    before = contents(tmp_path)
    assert (run(LINE), run.printed) == ((0, ""), "All 300 cells match.\n")
    assert contents(tmp_path) == before
    right = d0[3, 1, 9]
    for x, cell in ((d1, (0, 0, 0)), (d0, (3, 2, 0)), (d0, (3, 1, 9))):
        x[cell] ^= 0x8001
    d0.tofile("d0"), d1.tofile("d1")
    assert run(LINE) == (1, "")
    assert run.printed == (
        "3 of 300 cells differ. The first is in d0 at tile 3, row 1, column 9: "
        f"expected {right:#06x}, found {right ^ 0x8001:#06x}.\n"
    )


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_bits_are_compared_and_not_values(run, dtype):
    np.save("x.npy", np.array([np.nan, 1, 0.0, 2], dtype))
    np.save("y.npy", np.array([np.nan, -0.0, 1, 2], dtype))
    assert run("to-planar x.npy --check y.npy") == (1, "")
    assert run.printed == (
        "1 of 4 cells differ. The first is in y.npy at row 0, column 1: "
        "expected 0x00000000, found 0x80000000.\n"
    )


def test_dumps_with_another_shape_order_or_header(run, dumps, tmp_path):
    np.save("d0.npy", np.asfortranarray(dumps[0][:, :3, :12]))
    for header in (b"", b"head"):
        (tmp_path / "d1").write_bytes(header + dumps[1].tobytes())
        for name in "ab":
            (tmp_path / f"{name}2").write_bytes(b"head" + (tmp_path / name).read_bytes())
        assert run(LINE.replace("a b", "a2 b2").replace("d0", "d0.npy") + " --offset 4") == (0, "")


def test_a_dump_from_a_pipe(dumps, tmp_path):
    dumps[0].tofile("d0")
    done = shell(f"gi {LINE.replace('d1', '-')}", tmp_path, input=dumps[1].tobytes())
    assert (done.returncode, done.stdout) == (0, b"All 300 cells match.\n")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("d1", lambda x: x[1:], "d1: has 512 bytes, but the result has 640"),
        ("d1.npy", lambda x: x[1:], "d1.npy: has shape (4, 4, 16)"),
        ("d1.npy", lambda x: x[..., :8], "d1.npy: has shape (5, 4, 8)"),
        ("d1.npy", lambda x: x.astype("u4"), "d1.npy: holds uint32"),
        ("d1.npy", lambda x: x.astype(">u2"), "d1.npy: holds >u2"),
    ],
)
def test_a_dump_that_cannot_be_compared(run, dumps, name, change, message):
    dumps[0].tofile("d0")
    np.save(name, change(dumps[1])) if "." in name else change(dumps[1]).tofile(name)
    status, error = run(LINE.replace("d1", name))
    assert status == 1 and message in error and not run.printed
