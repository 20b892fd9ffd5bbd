"""Arrays known only by a protocol, and lists where an array belongs."""

import array
from types import SimpleNamespace

import numpy as np
import pytest

import gpu_interleave as gi

PLANAR = [0, 2, 4, 1, 3, 5]


class WithArray:
    def __init__(self, x, copying=False):
        self.x, self.copying = x, copying

    def __array__(self, dtype=None, copy=None):
        return self.x.copy() if self.copying else self.x


def with_dlpack(x):
    return SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)


def with_interface(x):
    return SimpleNamespace(__array_interface__=x.__array_interface__)


@pytest.mark.parametrize("wrap", [memoryview, WithArray, with_dlpack, with_interface])
def test_host_objects_are_read_and_written_where_they_are(wrap):
    x = np.arange(12, dtype="i2")[::2] // 2
    given = wrap(x)
    result = gi.to_planar(given)
    assert (type(result), result.dtype, result.tolist()) == (np.ndarray, x.dtype, PLANAR)
    assert gi.to_planar(given, out=given) is given
    assert x.tolist() == PLANAR


def test_bytes_and_the_standard_librarys_arrays():
    assert gi.to_planar(b"AaBbCc").tobytes() == b"ABCabc"
    samples, line = array.array("h", range(6)), bytearray(b"AaBbCc")
    assert gi.batch(gi.to_planar, [samples, line], out=[samples, line])[1] is line
    assert (samples.tolist(), line) == (PLANAR, b"ABCabc")
    line += b"no view of it is left"


def test_what_cannot_be_written_is_refused():
    with pytest.raises(ValueError, match="read-only"):
        gi.to_planar(b"AaBb", out=b"....")
    with pytest.raises(ValueError, match="only copies"):
        gi.to_planar(np.arange(4), out=WithArray(np.arange(4), copying=True))
    with pytest.raises(TypeError, match="x is a str"):
        gi.to_planar("AaBb")


def test_a_list_of_tensors_warns_and_keeps_its_result():
    torch = pytest.importorskip("torch")
    for given in ([torch.arange(6)] * 2, [[torch.arange(6)]] * 2):
        with pytest.warns(UserWarning, match="gpu_interleave.batch") as caught:
            assert gi.to_planar(given).reshape(2, 6).tolist() == [PLANAR] * 2
        assert [warning.filename for warning in caught] == [__file__]
    assert gi.to_planar([np.arange(6)] * 2).tolist() == [PLANAR] * 2
    for xp in (np, torch):
        with pytest.raises(TypeError, match="dtypes float32 and int64"):
            gi.to_planar([xp.zeros(2, dtype=xp.int64), xp.zeros(2, dtype=xp.float32)])


def on_device(x, **more):
    return SimpleNamespace(__cuda_array_interface__=x.__array_interface__ | more)


@pytest.mark.parametrize(("stream", "waits"), [(None, []), (1, []), (77, [(0, 1, 77), (1, 77, 1)])])
def test_the_stream_of_a_device_array_is_honoured_both_ways(launches, stream, waits):
    from .cuda_on_host import as_numpy

    x = np.arange(6)[::-1]
    assert as_numpy(gi.to_planar(on_device(x, stream=stream))).tolist() == [5, 3, 1, 4, 2, 0]
    assert launches.waits == waits


def test_a_device_array_as_out(launches):
    x = np.arange(6)
    with pytest.raises(ValueError, match="read-only"):
        gi.to_planar(on_device(x), out=on_device(x, data=(x.ctypes.data, True)))
    given = on_device(x)
    assert gi.to_planar(given, out=given) is given
    assert x.tolist() == PLANAR
