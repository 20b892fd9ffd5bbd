"""`--check`: a result against the files that a device wrote."""

from pathlib import Path

import numpy as np
import pytest

from . import reference
from .arrays import assert_same, several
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
    monkeypatch.setattr("gpu_interleave._files.engine.BUFFER_BYTES", piece)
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
    assert [line.partition(": expected")[0] for line in run.printed.splitlines()] == [
        "3 of 300 cells differ. The first is in d0 at tile 3, row 1, column 9",
        "d0: 2 of 150 cells differ.",
        "  tile 3, row 1, column 9",
        "  tile 3, row 2, column 0",
        "d1: 1 of 150 cells differ.",
        "  tile 0, row 0, column 0",
    ]
    assert f"expected {right:#06x}, found {right ^ 0x8001:#06x}." in run.printed


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_bits_are_compared_and_not_values(run, dtype):
    np.save("x.npy", np.array([np.nan, 1, 0.0, 2], dtype))
    np.save("y.npy", np.array([np.nan, -0.0, 1, 2], dtype))
    assert run("to-planar x.npy --check y.npy") == (1, "")
    assert run.printed == (
        "1 of 4 cells differ. The first is in y.npy at row 0, column 1: "
        "expected 0x00000000, found 0x80000000.\n"
        "y.npy: 1 of 4 cells differ.\n"
        "  row 0, column 1: expected 0.0 (0x00000000), found -0.0 (0x80000000)\n"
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


@pytest.mark.parametrize(
    ("dtype", "right", "wrong", "shown"),
    [
        ("half", "003e", "00fc", "1.5 (0x3e00), found -inf (0xfc00)"),
        ("bf16", "c03f", "20c1", "1.5 (0x3fc0), found -10.0 (0xc120)"),
        ("s24le", "feffff", "010000", "-2 (0xfffffe), found 1 (0x000001)"),
        ("s24be", "fffffe", "000100", "-2 (0xfffffe), found 256 (0x000100)"),
        ("V2", "0102", "0304", "0x0201, found 0x0403"),
    ],
)
def test_cells_are_shown_as_numbers(run, dtype, right, wrong, shown):
    Path("x").write_bytes(bytes.fromhex(right) * 8)
    Path("y").write_bytes(bytes.fromhex(wrong) * 8)
    assert run(f"to-planar x --check y --dtype {dtype}") == (1, "")
    assert run.printed.splitlines()[2:] == [
        f"  row 0, column {column}: expected {shown}" for column in range(5)
    ]


@pytest.mark.parametrize("piece", [1, 1 << 20])
@pytest.mark.parametrize("name", ["interleave", "deinterleave"])
@pytest.mark.parametrize(
    ("mistake", "kernel"),
    [
        ("the outputs swapped", lambda f, a, b: f(a, b, valid=(3, 10))[::-1]),
        ("the sources swapped", lambda f, a, b: f(b, a, valid=(3, 10))),
        ("an even/odd split in place of halves", lambda f, a, b: (a, b)),
        ("the split at the tile's width in place of the valid columns", lambda f, a, b: f(a, b)),
    ],
    ids=["outputs", "sources", "even and odd", "width"],
)
def test_a_usual_mistake_is_named_if_it_is_exactly_that(
    run, monkeypatch, name, mistake, kernel, piece
):
    monkeypatch.setattr("gpu_interleave._files.engine.BUFFER_BYTES", piece)
    a, b = several(2, (5, 4, 16), "<u2")
    d0, d1 = (x.copy() for x in kernel(getattr(reference, name), a, b))
    a.tofile("a"), b.tofile("b"), d0.tofile("d0"), d1.tofile("d1")
    line = LINE.replace("interleave", name)
    assert run(line) == (1, "")
    assert run.printed.endswith(f"The dump is exactly the result with {mistake}.\n")
    d1[4, 2, 9] ^= 1
    d1.tofile("d1")
    assert run(line) == (1, "") and "exactly" not in run.printed


@pytest.mark.parametrize("piece", [1, 100, 1 << 20])
def test_fill_is_written_and_a_write_past_the_region_is_caught(run, dumps, monkeypatch, piece):
    monkeypatch.setattr("gpu_interleave._files.engine.BUFFER_BYTES", piece)
    line = f"{LINE} --fill 0x7e01"
    assert run(line.replace("--check", "-o")) == (0, "")
    for name, x in zip(("d0", "d1"), dumps):
        x[:, 3:] = x[:, :, 10:] = 0x7E01
        assert_same(np.fromfile(name, "<u2").reshape(x.shape), x)
    assert (run(line), run.printed) == ((0, ""), "All 640 cells match.\n")
    dumps[1][2, 0, 10] = dumps[1][4, 3, 0] = 0x3C00
    dumps[1].tofile("d1")
    assert run(LINE) == (0, "") and run(line) == (1, "")
    assert run.printed.splitlines()[1:] == [
        "d0: all 320 cells match.",
        "d1: 2 of 320 cells differ, 2 of them outside --valid.",
        "  tile 2, row 0, column 10: expected nan (0x7e01), found 1.0 (0x3c00)",
        "  tile 4, row 3, column 0: expected nan (0x7e01), found 1.0 (0x3c00)",
    ]


@pytest.mark.parametrize("shape", ["", "--shape 2x4"])
@pytest.mark.parametrize(
    ("command", "first", "second"),
    [
        ("interleave a b", b"AaBbCc..", b"DdEeFf.."),
        ("deinterleave a b", b"ACEace..", b"BDFbdf.."),
        ("deinterleave a", b"ACE.", b"BDF."),
    ],
)
def test_count(run, shape, command, first, second):
    Path("a").write_bytes(b"ABCDEFGH"), Path("b").write_bytes(b"abcdefgh")
    line = f"{command} -o x y --dtype uint8 --count 6 {shape}"
    assert run(line) == (0, "") and Path("x").read_bytes() == first.replace(b".", b"\0")
    assert run(f"{line} --fill 46") == (0, "")
    assert (Path("x").read_bytes(), Path("y").read_bytes()) == (first, second)
    line = line.replace("-o", "--check")
    Path("x").write_bytes(first.rstrip(b"."))  # a dump of only the counted elements
    Path("y").write_bytes(second[:-1] + b"!")
    assert run(line) == (0, "") and run(f"{line} --fill 0x2e") == (1, "")
    last = f"  element {len(second) - 1}: expected 46 (0x2e), found 33 (0x21)\n"
    assert run.printed.endswith(f"1 of them past --count.\n{last}")


def test_count_keeps_the_shape_and_byte_order_of_a_npy_file(run):
    np.save("a.npy", np.arange(8, dtype=">i2").reshape(2, 4))
    line = "interleave a.npy a.npy -o x.npy y.npy --count 6 --fill -2"
    assert run(line) == run(line.replace("-o", "--check")) == (0, "")
    assert_same(np.load("y.npy"), np.array([[3, 3, 4, 4], [5, 5, -2, -2]], ">i2"))


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--count 5", 2, "not an even number"),
        ("--count 10", 1, "a: has 8 elements, fewer than --count 10"),
        ("--count 4 --valid 1,4", 2, "not allowed with"),
        ("--count 4 --axis 0", 2, "takes no --axis"),
        ("--fill 0", 2, "--fill is for the cells past --count"),
        ("--count 4 --fill 0x100", 1, "does not fit a cell of 1 byte"),
        ("--count 4 --fill 1.5", 2, "is not the bits of a cell"),
    ],
)
def test_a_count_or_a_fill_that_makes_no_sense(run, tmp_path, options, status, message):
    Path("a").write_bytes(b"ABCDEFGH")
    outcome = run(f"interleave a a -o x y --dtype uint8 {options}")
    assert outcome[0] == status and message in outcome[1] and [*contents(tmp_path)] == ["a"]


@pytest.mark.parametrize(
    ("dump", "passes"),
    [
        ([("i", "<i2"), ("q", ">i2", (1,))], True),
        ("V4", True),
        ([("i", ">i2"), ("q", ">i2")], False),
        ([("i", "<i2"), ("nested", [("q", "<i2")])], False),
        ("<u4", False),
    ],
    ids=str,
)
def test_the_byte_order_of_each_field_counts(run, dump, passes):
    x = np.frombuffer(b"IiQq" * 4, [("i", "<i2"), ("q", ">i2")])
    np.save("x.npy", x), np.save("y.npy", x.view(dump))
    status, error = run("to-planar x.npy --check y.npy")
    assert (status, "y.npy: holds" in error) == ((0, False) if passes else (1, True))


def test_dumps_from_pipes_with_the_inputs_header(dumps, tmp_path):
    for name, x in zip("ab01", (*(np.fromfile(x, "u1") for x in "ab"), *dumps)):
        Path(name).write_bytes(b"head" + x.tobytes())
    line = LINE.replace("d0 d1", "- <(tail -c +5 1)") + " --offset 4"
    done = shell(f"cat 0 | gi {line}", tmp_path)
    assert (done.stderr, done.stdout) == (b"", b"All 300 cells match.\n")
    done = shell(f"gi {line} </dev/zero", tmp_path)
    assert done.returncode == 1 and b"-: has more bytes, but the result has 640" in done.stderr


@pytest.mark.parametrize("suffix", ["", ".npy"])
def test_an_empty_output_of_our_own(run, suffix):
    Path("a").write_bytes(b"AB")
    line = f"unweave a -o x y z{suffix} --dtype uint8"
    assert run(line) == run(line.replace("-o", "--check")) == (0, "")
    assert run.printed == "All 2 cells match.\n"


@pytest.mark.parametrize(
    ("wrong", "report"),
    [
        (np.s_[:, :3, 8:10], "rows 0-2 and columns 8-9: only the tail, the last 2 of 10 columns."),
        (np.s_[1, 2, :10], "row 2 and columns 0-9: only the tail, the last 1 of 3 rows."),
        (np.s_[:, 0:3:2, 3:7:3], "rows 0, 2 and columns 3, 6: not the tail alone."),
        (np.s_[:, 1, 1:10:2], "row 1 and columns between 1 and 9: not the tail alone."),
    ],
)
def test_it_says_where_the_wrong_cells_lie(run, dumps, wrong, report):
    dumps[1][wrong] ^= 1
    dumps[0].tofile("d0"), dumps[1].tofile("d1")
    assert run(LINE) == (1, "")
    assert run.printed.splitlines()[0].endswith(f". In d1 they lie in {report}")


def test_the_tail_of_a_long_row(run, monkeypatch):
    monkeypatch.setattr("gpu_interleave._files.engine.BUFFER_BYTES", 1 << 16)
    np.zeros(400_000, "u1").tofile("x"), np.repeat(np.uint8([0, 1]), [300_000, 100_000]).tofile("y")
    assert run("to-planar x --check y --dtype u1") == (1, "")
    assert "between 300000 and 399999: only the tail, the last 100000 of 400000" in run.printed


def test_count_reads_fortran_order_as_the_same_array_in_c_order(run):
    np.save("x.npy", np.asfortranarray(np.arange(12, dtype="i2").reshape(3, 4)))
    assert run("deinterleave x.npy --count 8 -o even.npy odd.npy") == (0, "")
    assert np.load("odd.npy").tolist() == [[1, 3], [5, 7], [0, 0]]
    np.save("odd.npy", np.asfortranarray(np.load("odd.npy")))
    assert run("deinterleave x.npy --count 8 --check even.npy odd.npy") == (0, "")
