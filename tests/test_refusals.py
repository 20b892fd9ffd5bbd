"""Bad input gets a clear error, before anything is written."""

import array

import numpy as np
import pytest

import gpu_interleave as gi

from .arrays import assert_same, noise

BAD_VALUES = [
    (lambda z: gi.interleave(z(5), z(5)), "odd length 5.*weave and unweave"),
    (lambda z: gi.deinterleave(z(2, 7)), "odd length 7.*weave and unweave"),
    (lambda z: gi.deinterleave(z(4, 4), z(4, 4), valid=(2, 3)), r"valid=\(2, 3\) has odd"),
    (lambda z: gi.interleave(z(4), z(6)), r"src0 has shape \(4,\) but src1 has shape \(6,\)"),
    (lambda z: gi.interleave(z(4, 4), z(4, 4), valid=(5, 4)), "larger than the tile"),
    (lambda z: gi.interleave(z(4, 4), z(4, 4), valid=(-1, 4)), r"valid\[0\]=-1"),
    (lambda z: gi.interleave(z(4, 4), z(4, 4), valid=(2, 2, 2)), "3 entries"),
    (lambda z: gi.interleave(z(4, 4), z(4, 4), valid=(2, 2), axis=0), "axis=0"),
    (lambda z: gi.interleave(z(4), z(4), valid=(1, 2)), "two or more axes"),
    (lambda z: gi.interleave(z(4), z(4), axis=1), "axis=1 is out of range"),
    (lambda z: gi.to_planar(z(4), axis=-2), "axis=-2 is out of range"),
    (lambda z: gi.unweave(z()), "x is 0-d"),
    (lambda z: gi.weave([z(2), z(3)]), r"arrays\[1\] has length 3"),
    (lambda z: gi.weave([z(4), z(2)]), r"arrays\[1\] has length 2"),
    (lambda z: gi.weave([z(3), z(2), z(3)]), r"arrays\[2\] has length 3"),
    (lambda z: gi.weave([z(2, 4), z(3, 4)]), "agree on every axis"),
    (lambda z: gi.weave([z(4), z(3)], block=2), "pass equal lengths"),
    (lambda z: gi.weave([z(3), z(3)], block=2), "block=2 does not divide length 3"),
    (lambda z: gi.weave([]), r"len\(arrays\)=0"),
    (lambda z: gi.weave([z(1)] * 4097), "4097.*from 1 to 4096"),
    (lambda z: gi.unweave(z(8), 0), "ways=0"),
    (lambda z: gi.unweave(z(8), 4097), "ways=4097"),
    (lambda z: gi.unweave(z(6), block=2), "does not divide length 6"),
    (lambda z: gi.unweave(z(6), block=0), "block=0"),
    (lambda z: gi.to_planar(z(8), 3), "ways=3"),
    (lambda z: gi.to_planar(z(8), span=0), "span=0"),
    (lambda z: gi.to_planar(z(8), span=6), "span=6 does not divide length 8"),
    (lambda z: gi.to_interleaved(z(6), span=3), "span=3 is not a multiple"),
    (lambda z: gi.unweave(z(8), 2, block=(2, 1, 1)), "3 entries, but there are 2 arrays"),
    (lambda z: gi.unweave(z(8), 2, order=(0, 1, 2)), "does not match 2 arrays"),
    (lambda z: gi.unweave(z(8), order=(0, 2)), "name each of 0 to 2"),
    (lambda z: gi.unweave(z(8), order=(0, -1)), r"order\[1\]=-1"),
    (lambda z: gi.unweave(z(8), order=()), r"len\(order\)=0"),
    (lambda z: gi.unweave(z(8), order=[0] * 4097), r"len\(order\)=4097"),
    (lambda z: gi.unweave(z(8), order=range(2**70)), rf"len\(order\)={2**70}"),
    (lambda z: gi.unweave(z(8), block=range(1, 2**70)), r"len\(block\)=.*from 1 to 4096"),
    (lambda z: gi.weave(range(2**70)), rf"len\(arrays\)={2**70}"),
    (lambda z: gi.interleave(z(4, 4), z(4, 4), valid=range(2**70)), f"{2**70} entries"),
    (lambda z: gi.unweave(z(8), block=(1, 0)), r"block\[1\]=0"),
    (lambda z: gi.unweave(z(7), order=(0, 1)), "a round of 2 elements.* does not divide length 7"),
    (lambda z: gi.weave([z(3), z(2)], order=(1, 0)), "pass length 3, for as many rounds"),
    (lambda z: gi.weave([z(4), z(4)], block=(2, 1)), "pass length 2"),
    (lambda z: gi.to_planar(z(8), block=(2, 1), span=4), "span=4 is not a multiple"),
    (lambda z: gi.batch(gi.to_planar, [z(2), z(3)]), "entry 1: .*length 3"),
    (lambda z: gi.batch(gi.to_planar, [z(2)], span=0), "entry 0: span=0"),
    (lambda z: gi.batch(gi.interleave, [z(2)], []), "column 1 holds 0"),
    (lambda z: gi.interleave_batch([z(2)], []), "src1s holds 0"),
    (lambda z: gi.interleave_batch([z(2), z(3)], [z(2), z(3)]), "pair 1: .*odd"),
]
BAD_TYPES = [
    (lambda z: gi.interleave(z(4, dtype="i8"), z(4, dtype="f4")), "src1 has dtype .*float32"),
    (lambda z: gi.weave([z(4), z(4, dtype="u4")]), r"arrays\[1\] has dtype"),
    (lambda z: gi.interleave(z(4), z(4), axis=0.0), "axis=0.0"),
    (lambda z: gi.interleave(z(4), z(4), axis=None), "axis=None"),
    (lambda z: gi.interleave(z(4, 4), z(4, 4), valid=(2, 2.0)), r"valid\[1\]=2.0"),
    (lambda z: gi.interleave(z(4, 4), z(4, 4), valid=2), "not a pair"),
    (lambda z: gi.unweave(z(4), "2"), "ways='2'"),
    (lambda z: gi.unweave(z(4), True), "ways=True"),
    (lambda z: gi.to_planar(z(4), span=2.0), "span=2.0"),
    (lambda z: gi.interleave(z(4), None), "src1 is a NoneType"),
    (lambda z: gi.unweave(z(4), order=1), "order=1 is an int"),
    (lambda z: gi.unweave(z(4), block=(1, 1.0)), r"block\[1\]=1.0"),
    (lambda z: gi.batch(gi.to_planar, {"w": z(2)}), r"column 0 is a dict.*\.values\(\)"),
    (lambda z: gi.batch(print, [z(2)]), "cannot be batched"),
    (lambda z: gi.batch(gi.to_planar), "no column"),
    (lambda z: gi.deinterleave_batch([z(2)], [None]), "src1 is a NoneType"),
    (lambda z: gi.weave(3), "arrays is an int; pass a sequence of arrays"),
    (lambda z: gi.unweave(z(4), array.array("b")), "is an array.array; pass an integer"),
]


def test_bad_arguments(backend):
    def zeros(*shape, dtype="i4"):
        return backend.put(np.zeros(shape, dtype))

    for error, cases in ((ValueError, BAD_VALUES), (TypeError, BAD_TYPES)):
        for attempt, message in cases:
            with pytest.raises(error, match=message):
                attempt(zeros)


def test_numpy_integers_are_integers():
    assert gi.to_planar(range(6), np.int8(3), axis=np.int64(0)).tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.backends("array_api_strict", "cuda_on_host", "gpu", "torch", "jax", "dask")
def test_mixed_libraries(backend):
    x = np.zeros(4, "i4")
    for pair in ((x, backend.put(x)), (backend.put(x), x)):
        with pytest.raises(TypeError, match=r"src1 is .*one library"):
            gi.interleave(*pair)


BAD_OUTS = [
    (lambda b: [b[2]], ValueError, "holds 1 array"),
    (lambda b: [b[2], b[3, :, :6]], ValueError, r"out\[1\] has shape \(4, 6\)"),
    (lambda b: [b[2], b[2]], ValueError, "shares memory"),
    (lambda b: [b[2], b.reshape(-1, 8)[11:15]], ValueError, "shares memory"),
    (lambda b: [b[2], np.ndarray((4, 8), "i4", b, 384, (0, 4))], ValueError, "broadcast"),
    (lambda b: [b[2], np.ndarray((4, 8), "i4", b, 384, (8, 4))], ValueError, "overlaps itself"),
    (lambda b: [b[2], b[3].view("f4")], TypeError, r"out\[1\] has dtype"),
]


@pytest.mark.writes
def test_bad_out_is_refused_before_any_write(backend):
    buffer = noise((6, 4, 8), "i4")
    before, whole = buffer.copy(), backend.put(buffer)
    a, b, *_, c, d = map(backend.put, buffer)
    for make, error, message in BAD_OUTS:
        out = [backend.put(x) for x in make(buffer)]
        with pytest.raises(error, match=message):
            gi.interleave(a, b, out=out)
        if len(out) == 2:
            with pytest.raises(error, match=message):
                gi.interleave_batch([a, a], [b, b], out=([c, out[0]], [d, out[1]]))
    with pytest.raises(ValueError, match=r"of pair \d shares memory"):
        gi.interleave_batch([a, a], [b, b], out=([c, d], [b, c]))
    with pytest.raises(ValueError, match="does not hold valid"):
        gi.interleave(a, b, valid=(4, 8), out=(c, backend.put(buffer[2, :3])))
    assert_same(backend.get(whole), before)


@pytest.mark.backends("jax", "dask")
def test_immutable_libraries_refuse_out(backend):
    x = backend.put(np.zeros(4, "i4"))
    with pytest.raises(TypeError, match="cannot be written in place; leave out= off"):
        gi.to_planar(x, out=x)


@pytest.mark.backends("numpy", "array_api_strict")
def test_read_only_out(backend):
    x = np.frombuffer(bytes(range(6)), "u1")
    with pytest.raises(ValueError, match=r"out .* is read-only"):
        gi.to_planar(backend.put(x), out=backend.put(x))
    assert backend.get(gi.to_planar(backend.put(x))).tolist() == [0, 2, 4, 1, 3, 5]


def test_out_must_be_an_array():
    with pytest.raises(TypeError, match=r"out\[0\] is a list"):
        gi.interleave([1, 2], [3, 4], out=([0, 0], [0, 0]))


@pytest.mark.parametrize("dtype", [object, np.dtypes.StringDType(), [("a", object)]])
def test_dtypes_that_hold_references(dtype):
    with pytest.raises(TypeError, match="holds references"):
        gi.to_planar(np.zeros(4, dtype))


def test_masked_and_sparse_arrays():
    with pytest.raises(TypeError, match="MaskedArray"):
        gi.interleave(np.zeros(4), np.ma.zeros(4))
    with pytest.raises(TypeError, match="sparse"):
        gi.to_planar(pytest.importorskip("scipy.sparse").eye_array(4))


def test_mixed_devices(launches):
    from .cuda_on_host import as_cupy

    with pytest.raises(ValueError, match="src1 is on device 1, but the first array is on device 0"):
        gi.interleave(as_cupy(noise(4), 0), as_cupy(noise(4), 1))
    assert not launches


@pytest.mark.backends("array_api_strict")
def test_an_old_dlpack_does_not_make_out_read_only(backend, monkeypatch):
    monkeypatch.setattr(np, "from_dlpack", lambda x: np.broadcast_to(x._array, x.shape))
    x = backend.put(np.arange(6))
    assert backend.get(gi.to_planar(x, out=x)).tolist() == [0, 2, 4, 1, 3, 5]
