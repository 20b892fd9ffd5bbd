"""A NumPy call that keeps coming skips the general checks; what differs must still be noticed."""

from unittest import mock

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave import _dispatch
from gpu_interleave._cpu import executor
from gpu_interleave._views import ArrayFields, address

from . import reference
from .arrays import assert_same, noise, several
from .backends import call
from .test_out import check_in_buffer
from .test_results import CALLS

pytestmark = pytest.mark.backends("numpy", "compiled")


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(executor, "COMPILED_BYTES", 1)


def only_quickly():
    return mock.patch.object(_dispatch.numpy_repeat, "one", side_effect=AssertionError)


def test_the_fields_of_an_array_are_where_they_are_read():
    x = np.zeros((4, 6), "u2")[::-1, 1:]
    fields = ArrayFields.from_address(id(x))
    assert address(x) == fields.data == x.ctypes.data
    assert (fields.type, fields.rank, fields.dtype) == (id(np.ndarray), 2, id(x.dtype))
    assert fields.flags == x.flags.num


@pytest.mark.parametrize("dtype", ["f4", "V3", ">i2"])
@pytest.mark.parametrize(("name", "count", "options"), CALLS)
def test_repeats_are_quick_and_right(backend, name, count, options, dtype):
    for axis, shape in ((-1, (3, 24)), (0, (24, 3))):
        arrays, own = several(count, shape, dtype), options | {"axis": axis}
        out = call(name, arrays, **own)
        call(name, arrays, **own, out=out)
        arrays = [noise(shape, dtype, 9 + k) for k in range(count)]
        with only_quickly():
            backend.check(name, arrays, **own)
            call(name, arrays, **own, out=out)
        for got, wanted in zip(out, getattr(reference, name)(*arrays, **own)):
            assert_same(got, wanted)


@pytest.mark.parametrize("dtype", ["u2", "V3"])
def test_every_overlap_after_every_other(backend, dtype):
    def windows(*starts):
        return lambda x: [x[start : start + 64].reshape(4, 16)[:, :8] for start in starts]

    usual = [(200, 300), (200, 208), (0, 100)]
    for first in usual:
        for second in (*usual, (100, 0), (0, 300), (200, 1), (55, 300), (56, 300), (8, 108)):
            for starts in (first, second):
                x = noise(400, dtype)
                check_in_buffer(backend, x, "interleave", windows(0, 100), windows(*starts))
        with pytest.raises(ValueError, match="shares memory"):
            gi.interleave(*windows(0, 100)(x), out=windows(200, 207)(x))


def test_in_place_is_quick(backend):
    a, b = several(2, (3, 8), "u2")
    gi.interleave(a, b, out=(a, b))
    wanted = reference.interleave(a, b)
    with only_quickly():
        gi.interleave(a, b, out=(a, b))
    assert_same(np.stack([a, b]), np.stack(wanted))
    with pytest.raises(ValueError, match="shares memory"):
        gi.interleave(a, a, out=(a, a))


def test_refusals_still_come(backend):
    a, b, c, d = several(4, (4, 8), "u2")
    locked = d.copy()
    locked.flags.writeable = False
    for function in (gi.interleave, gi.deinterleave):
        function(a, b), function(a, b, out=(c, d))
        before = c.copy()
        for error, second, out in (
            (TypeError, b.view("i2"), None),
            (TypeError, np.ma.array(b), None),
            (ValueError, b[:3], None),
            (ValueError, b[None], None),
            (TypeError, b, (c, d.view("f2"))),
            (TypeError, b, (c, "text")),
            (ValueError, b, (c, d[:, :6])),
            (ValueError, b, (c, locked)),
            (ValueError, b, (c, c)),
            (ValueError, b, (c,)),
            (ValueError, b, (c, d, d.copy())),
            (ValueError, b, c),
        ):
            with pytest.raises(error):
                function(a[::-1].copy(), second, out=out)
        assert_same(c, before)
        backend.check(function.__name__, [a, noise((8, 4), "u2").T])
        backend.check(function.__name__, [noise((8, 4), "u2").T, b])
