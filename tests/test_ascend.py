"""The strict stand-in for the Atlas 350."""

import numpy as np
import pytest

from gpu_interleave.ascend import (
    DeInterleave,
    Interleave,
    TDeInterleave,
    Tile,
    TInterleave,
    aligned_empty,
)

from . import reference
from .arrays import assert_same, noise, several

pytestmark = pytest.mark.backends("numpy", "cuda_on_host", "gpu", "torch", "torch_gpu")


def filled(backend, *rows, dtype="i4"):
    arrays = [noise(np.shape(row), dtype) for row in rows]
    for x, row in zip(arrays, rows):
        x[...] = row
    return [backend.put(x) for x in arrays]


def listed(backend, *arrays):
    return [backend.get(x).tolist() for x in arrays]


@pytest.mark.parametrize("dtype", ["u1", "i8"])
def test_count_forms(backend, dtype):
    rows = [[1, 2, 3, 4], [5, 6, 0, 0]], [7, 8, 9, 10, 11, 12], [99] * 7, [99] * 7
    a, b, c, d = filled(backend, *rows, dtype=dtype)
    assert Interleave(c, d, a, b, 6) is None
    assert listed(backend, c, d) == [[1, 7, 2, 8, 3, 9, 99], [4, 10, 5, 11, 6, 12, 99]]
    assert DeInterleave(c, d, a, b, 6) is None
    assert listed(backend, c, d) == [[1, 3, 5, 7, 9, 11, 99], [2, 4, 6, 8, 10, 12, 99]]
    DeInterleave(c, d, src=b, src_count=4)
    Interleave(c, d, a, b, 0)
    assert listed(backend, c, d) == [[7, 9, 5, 7, 9, 11, 99], [8, 10, 6, 8, 10, 12, 99]]


def test_tile_forms_take_the_reversed_order(backend):
    rows = [[1, 2, 3, 4, 0], [0] * 5], [[5, 6, 7, 8]], [[9] * 5] * 2, [[9] * 4]
    a, b, c, d = (Tile(x, (1, 4)) for x in filled(backend, *rows))
    assert TInterleave(d, c, b, a) is None
    assert listed(backend, c.data, d.data) == [[[1, 5, 2, 6, 9], [9] * 5], [[3, 7, 4, 8]]]
    assert TDeInterleave(d, c, b, a) is None
    assert listed(backend, c.data, d.data) == [[[1, 3, 5, 7, 9], [9] * 5], [[2, 4, 6, 8]]]
    TDeInterleave(Tile(d.data, (1, 2)), Tile(c.data, (1, 2)), Tile(b.data))
    assert listed(backend, c.data, d.data) == [[[5, 7, 5, 7, 9], [9] * 5], [[6, 8, 6, 8]]]


def test_what_the_card_forbids(backend):
    before = several(4, (4, 16), "i4")
    a, b, c, d = arrays = [backend.put(x) for x in several(4, (4, 16), "i4")]
    A, B, C, D = map(Tile, arrays)
    double, long, short = (backend.put(noise((4, 16), dtype)) for dtype in ("f8", "i8", "i2"))
    for error, message, attempt in [
        (ValueError, "count=7 is odd", lambda: Interleave(c, d, a, b, 7)),
        (ValueError, "count=-2", lambda: Interleave(c, d, a, b, -2)),
        (ValueError, "count=2147483648 is out", lambda: Interleave(c, d, a, b, 2**31)),
        (ValueError, "needs 64 elements of dst1", lambda: DeInterleave(c, d[:2], a, b, 64)),
        (ValueError, "src0 starts 4 bytes past", lambda: Interleave(c, d, a[0, 1:], b, 8)),
        (ValueError, "contiguous", lambda: Interleave(c, d, a, b[:, :8], 8)),
        (ValueError, "overlaps a source", lambda: Interleave(a, d, a, b, 8)),
        (ValueError, "overlaps a source", lambda: DeInterleave(c, a[1:], a, 32)),
        (ValueError, "shares memory", lambda: Interleave(c, c, a, b, 8)),
        (TypeError, "count=8.0", lambda: Interleave(c, d, a, b, 8.0)),
        (TypeError, "src0 has dtype .*float64", lambda: Interleave(c, d, double, b, 8)),
        (TypeError, "nothing is promoted", lambda: Interleave(c, d, a, short, 8)),
        (TypeError, "after the two destinations", lambda: DeInterleave(c, d, a)),
        (TypeError, "int64", lambda: Tile(long)),
        (TypeError, "wrap it in Tile", lambda: TInterleave(D, C, B, a)),
        (ValueError, "2-D", lambda: Tile(a[0])),
        (ValueError, "row-major", lambda: Tile(a.T)),
        (ValueError, "larger than the tile", lambda: Tile(a, (5, 2))),
        (ValueError, "even", lambda: TInterleave(*(Tile(x, (4, 3)) for x in arrays))),
        (ValueError, r"src1 has valid=\(4, 8\)", lambda: TInterleave(D, C, Tile(b, (4, 8)), A)),
        (ValueError, r"pass valid=\(4, 8\)", lambda: TDeInterleave(D, C, A)),
        (ValueError, "overlaps a source", lambda: TDeInterleave(B, A, B, A)),
    ]:
        with pytest.raises(error, match=message):
            attempt()
    for x, original in zip(arrays, before):
        assert_same(backend.get(x), original)


def test_aligned_empty(backend):
    like = backend.put(noise(1))
    for shape, expected in ((5, (5,)), ((3, 7), (3, 7)), ((2, 0), (2, 0))):
        x = aligned_empty(shape, "float16", like=like)
        assert (type(x), tuple(x.shape), backend.get(x).dtype) == (type(like), expected, "f2")
    Interleave(*(aligned_empty(6, np.int8, like=like) for _ in range(4)), 6)
    assert all(aligned_empty(n, "u1").ctypes.data % 32 == 0 for n in range(1, 99))


def test_aligned_empty_takes_the_vendors_names():
    made = [aligned_empty(4, name) for name in ("half", "int16_t", "uint8_t")]
    assert [x.dtype.name for x in made] == ["float16", "int16", "uint8"]
    with pytest.raises(ValueError, match="float32 to the vendor, but float64 to NumPy"):
        aligned_empty(4, "float")
    torch = pytest.importorskip("torch")
    assert aligned_empty(4, "bfloat16_t", like=torch.zeros(1)).dtype == torch.bfloat16
    assert aligned_empty(4, "float", like=torch.zeros(1)).dtype == torch.float32


def test_many_tiles_are_one_call(backend):
    a, b, c, d = arrays = [*several(2, (3, 2, 4, 16), "i2"), *several(2, (3, 2, 5, 12), "i2")]
    wanted = [x.copy() for x in (c, d)]
    for x, region in zip(wanted, reference.interleave(a[..., :3, :10], b[..., :3, :10])):
        x[..., :3, :10] = region
    A, B, C, D = (Tile(backend.put(x), (3, 10)) for x in arrays)
    TInterleave(D, C, B, A)
    assert_same(np.stack([backend.get(C.data), backend.get(D.data)]), np.stack(wanted))
    assert Tile(A.data).valid == (4, 16)
    with pytest.raises(ValueError, match=r"dst1 has batch axes \(2,\) but src0 has \(3, 2\)"):
        TInterleave(Tile(D.data[0], (3, 10)), C, B, A)


def test_alignment_counts_from_the_start_of_an_allocation_too(tmp_path):
    np.arange(16, dtype="i4").tofile(tmp_path / "dump")
    kept = []  # so that each lies somewhere else
    for size in range(1, 100):
        kept += np.empty(size, "u1"), np.fromfile(tmp_path / "dump", "i4"), np.empty(16, "i4")
        x, out, aligned = *kept[-2:], aligned_empty(16 + size, "i4")
        DeInterleave(out, aligned[8:], x[8:], 8)
        assert (out[:4].tolist(), aligned[8:12].tolist()) == ([8, 10, 12, 14], [9, 11, 13, 15])
        with pytest.raises(ValueError, match="dst1 starts 16 bytes past"):
            DeInterleave(out, aligned[4:], x, 8)
    assert any(x.ctypes.data % 32 for x in kept[1::3])


@pytest.mark.backends("numpy", "cuda_on_host", "torch")
def test_whole_arrays_are_aligned_wherever_they_lie(backend):
    a, b, c, d = (backend.put(x) for x in several(4, 8, "i4", offset=16))
    Interleave(c, d, a, b, 8)
    assert_same(backend.get(c), reference.interleave(backend.get(a), backend.get(b))[0])
