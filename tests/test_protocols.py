"""Arrays known only by a protocol, and lists where an array belongs."""

import array
import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._libraries import device_protocols

from . import reference
from .arrays import assert_same, noise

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


@pytest.mark.parametrize(
    "dtype",
    [
        [("i", "<i2"), ("q", "<i2")],
        np.dtype([("a", "u1"), ("b", ">i4", 2)], align=True),
        *("V3", ">i2", "M8[s]", "S5", "U2"),
    ],
    ids=str,
)
@pytest.mark.parametrize("length", [0, 6])
def test_a_device_array_keeps_its_dtype(launches, dtype, length):
    from .cuda_on_host import as_numpy

    x = noise(length, dtype)
    for _ in range(2):
        assert_same(as_numpy(gi.to_planar(on_device(x))), *reference.to_planar(x))


def test_a_device_array_of_references_is_refused(launches):
    with pytest.raises(TypeError, match="holds references"):
        gi.to_planar(on_device(np.zeros(4, object)))


@pytest.fixture
def stream_5(launches, monkeypatch):
    stream = SimpleNamespace(ptr=5, is_capturing=lambda: 5 in launches.capturing)
    stream.synchronize = lambda: launches.host_waits.append(len(launches))
    monkeypatch.setattr("cupy.cuda.get_current_stream", lambda device: stream)


@pytest.mark.parametrize(
    ("theirs", "capturing", "waits"),
    [(77, {5}, []), (1, {5}, []), (77, {5, 77}, [(0, 5, 77), (1, 77, 5)])],
)
def test_no_event_crosses_the_edge_of_a_capture(launches, stream_5, theirs, capturing, waits):
    launches.capturing.update(capturing)
    gi.to_planar(on_device(np.arange(6), stream=theirs))
    assert (len(launches), launches.waits) == (1, waits)


def test_the_default_stream_stays_out_of_anothers_capture(launches):
    launches.capturing.add(77)
    with pytest.raises(ValueError, match="x is on stream 0x4d, which is being captured"):
        gi.to_planar(on_device(np.arange(6), stream=77))
    assert (launches, launches.waits) == ([], [])


class DeviceDLPack:
    """NumPy's own capsules, from an object that says that it is on a GPU."""

    def __init__(self, x, copying=None, versioned=True):
        self.x, self.copying, self.versioned, self.streams = x, copying, versioned, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **options):
        if options and not self.versioned:
            raise TypeError("unexpected keyword argument")
        self.streams.append(stream)
        if self.copying == "flagged":
            return self.x.__dlpack__(**options, copy=True)
        return (self.x.copy() if self.copying else self.x).__dlpack__(**options)


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "c16"])
def test_device_dlpack_is_read_and_written_where_it_is(launches, dtype, versioned):
    from .cuda_on_host import as_numpy

    x = noise((12, 5), dtype)[::-2, 1:].T
    (wanted,), given = reference.to_planar(x), DeviceDLPack(x, versioned=versioned)
    assert_same(as_numpy(gi.to_planar(given)), wanted)
    assert gi.to_planar(given, out=given) is given
    assert_same(x, wanted)


def test_device_dlpack_that_cannot_be_written_is_refused(launches):
    from .cuda_on_host import as_numpy

    x, locked = np.arange(6), np.arange(6)
    locked.flags.writeable = False
    for given, message in (
        (DeviceDLPack(locked), "out .* read-only"),
        (DeviceDLPack(x, "flagged"), "out .* only copies"),
        (DeviceDLPack(x, "unflagged"), "out .* only copies"),
        (DeviceDLPack(x, "unflagged", versioned=False), "out .* only copies"),
    ):
        with pytest.raises(ValueError, match=message):
            gi.to_planar(given, out=given)
        assert as_numpy(gi.to_planar(given)).tolist() == PLANAR
    assert x.tolist() == locked.tolist() == [0, 1, 2, 3, 4, 5]


def test_device_dlpack_is_given_our_stream_unless_that_is_captured(launches, stream_5):
    given = DeviceDLPack(np.arange(6))
    gi.to_planar(given)
    launches.capturing.add(5)
    gi.to_planar(given)
    assert given.streams == [5, -1]


def test_only_a_call_on_dlpack_outside_a_capture_waits_for_its_work(launches, stream_5):
    from .cuda_on_host import as_cupy

    gi.weave([DeviceDLPack(np.arange(6)), DeviceDLPack(np.arange(6))])
    gi.to_planar(as_cupy(np.arange(6)), out=DeviceDLPack(np.arange(6)))
    gi.to_planar(on_device(np.arange(6), stream=77))
    launches.capturing.add(5)
    gi.to_planar(DeviceDLPack(np.arange(6)))
    assert (len(launches), launches.host_waits) == (4, [1, 2])


def test_a_nested_list_of_tensors_that_numpy_cannot_hold():
    torch = pytest.importorskip("torch")
    x = torch.zeros(4, dtype=torch.bfloat16)
    for call in (lambda: gi.rearrange([[x, x]], "a b c -> c b a"), lambda: gi.to_planar([x, x])):
        with pytest.raises(TypeError, match=r"x is a list .* bfloat16.* stack it with its own"):
            call()


def test_device_dlpack_of_narrow_floats(launches):
    torch = pytest.importorskip("torch")

    def exported(x):
        return SimpleNamespace(
            __dlpack_device__=lambda: (2, 0), __dlpack__=lambda stream, **kw: x.__dlpack__(**kw)
        )

    assert gi.to_planar(exported(torch.zeros(6, dtype=torch.bfloat16))).dtype.name == "bfloat16"
    with pytest.raises(TypeError, match="view it as unsigned integers"):
        gi.to_planar(exported(torch.zeros(6, dtype=torch.float8_e4m3fn)))


def test_device_dlpack_of_another_major_version_is_refused(launches):
    class Future(DeviceDLPack):
        def __dlpack__(self, **options):
            capsule = super().__dlpack__(**options)
            pointer = device_protocols._capsule_pointer(capsule, b"dltensor_versioned")
            ctypes.c_uint32.from_address(pointer).value = 2
            return capsule

    with pytest.raises(TypeError, match=r"x is given in DLPack 2\.\d+, though version 1"):
        gi.to_planar(Future(np.arange(6)))
    assert not launches


@pytest.mark.parametrize("claimed", [(2, 1), (13, 0)], ids=["on device 1", "managed"])
def test_device_dlpack_is_exported_and_moved_on_its_own_device(launches, monkeypatch, claimed):
    from cupy.cuda import runtime

    current_devices = set()

    class Elsewhere(DeviceDLPack):
        def __dlpack_device__(self):
            return claimed

        def __dlpack__(self, *, stream, **options):
            if stream != device_protocols.NO_STREAM:
                current_devices.add(runtime.getDevice())
            return super().__dlpack__(stream=stream, **options)

    monkeypatch.setattr(runtime, "pointerGetAttributes", lambda _: SimpleNamespace(device=1))
    given = Elsewhere(np.arange(6))
    gi.to_planar(given, out=given)
    assert given.x.tolist() == PLANAR
    assert (current_devices, launches[0].device, runtime.getDevice()) == ({1}, 1, 0)
