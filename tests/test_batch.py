"""Many entries in one call."""

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._moves import overlap

from . import reference
from .arrays import assert_same, noise, several
from .test_results import CALLS

SHAPES = [((4, 16), "i2"), ((6,), "i4"), ((0, 4), "u1"), ((2, 3, 66), "u1"), ((4, 16), "i2")]


@pytest.mark.parametrize("name", ["interleave", "deinterleave"])
def test_pairs_of_different_shapes_and_dtypes(backend, name):
    pairs = [[noise(*kind, seed=2 * k + j) for j in (0, 1)] for k, kind in enumerate(SHAPES)]
    results = getattr(gi, f"{name}_batch")(*([backend.put(x) for x in xs] for xs in zip(*pairs)))
    assert [type(side) for side in results] == [list, list]
    for pair, *got in zip(pairs, *results, strict=True):
        for result, wanted in zip(got, getattr(reference, name)(*pair)):
            assert_same(backend.get(result), wanted)


def test_empty_batches():
    assert gi.interleave_batch([], []) == gi.deinterleave_batch((), (), out=([], [])) == ([], [])


@pytest.mark.writes
@pytest.mark.parametrize("outs", [[0, 1, 2, 3], [1, 2, 3, 0], [4, 0, 2, 1], [1, 4, 2, 3]])
def test_outputs_may_lie_on_the_inputs_of_other_pairs(backend, outs):
    buffer = noise((2, 5, 3, 40), "i2")
    expected = buffer.copy()
    expected[:, outs] = reference.interleave(*buffer[:, :4])
    whole = backend.put(buffer)
    a, b = ([backend.put(x) for x in side] for side in buffer)
    out = [a[k] for k in outs], [b[k] for k in outs]
    returned = gi.interleave_batch(a[:4], b[:4], out=out)
    assert all(x is y for side in zip(returned, out) for x, y in zip(*side))
    assert_same(backend.get(whole), expected)


def test_300_aligned_pairs_take_few_launches(launches):
    from .cuda_on_host import as_cupy, as_numpy

    pairs = [several(2, (1 + k % 7, 16 * (1 + k % 11))[k % 3 == 0 :], "u2") for k in range(300)]
    results = gi.interleave_batch(*([as_cupy(x) for x in side] for side in zip(*pairs)))
    assert len(launches) <= 15
    for pair, *got in zip(pairs, *results):
        for result, wanted in zip(got, reference.interleave(*pair)):
            assert_same(as_numpy(result), wanted)


def test_blocks_follow_the_work_when_one_pair_is_huge(launches):
    from .cuda_on_host import as_cupy

    huge, tiny = as_cupy(noise(1 << 22)), as_cupy(noise(64))
    gi.interleave(huge, huge)
    gi.interleave_batch([tiny, huge] + [tiny] * 9, [tiny, huge] + [tiny] * 9)
    alone, together = launches
    assert together.grid[0] == alone.grid[0] + 10


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_overlap_checks_grow_linearly(monkeypatch, layout):
    compared = []
    share = overlap.share_a_byte
    monkeypatch.setattr(overlap, "share_a_byte", lambda a, b: compared.append(1) or share(a, b))
    source = noise((2, 2000, 3, 4)) if layout == "rows" else noise((2, 3, 2000, 4)).swapaxes(1, 2)
    out = np.zeros_like(source)
    gi.interleave_batch(*source, out=tuple(out))
    assert len(compared) <= 8 * 2000
    assert_same(out, np.array(reference.interleave(*source)))


@pytest.mark.parametrize(("name", "count", "options"), CALLS)
def test_a_batch_of_any_function(backend, name, count, options):
    entries = [several(count, *kind) for kind in (((3, 24), "i2"), ((48,), "u1"), ((0, 24), "i4"))]
    placed = [[*map(backend.put, arrays)] for arrays in entries]
    results = gi.batch(
        getattr(gi, name), *([placed] if name == "weave" else zip(*placed)), **options
    )
    for arrays, got in zip(entries, results, strict=True):
        wanted = getattr(reference, name)(*arrays, **options)
        assert (type(got) is tuple) == (len(wanted) > 1)
        for result, expected in zip(got if len(wanted) > 1 else [got], wanted, strict=True):
            assert_same(backend.get(result), expected)


@pytest.mark.writes
def test_entries_may_differ_in_their_ways_and_in_having_out(backend):
    x, y = backend.put(np.arange(6)), backend.put(np.arange(6))
    first, second = gi.batch(gi.to_planar, [x, x], [2, 3], out=[x, None])
    assert first is x
    assert [backend.get(z).tolist() for z in (x, second)] == [
        [0, 2, 4, 1, 3, 5],
        [0, 3, 1, 4, 2, 5],
    ]
    woven = gi.batch(gi.weave, [[y, y], [y, y, y]])
    assert [backend.get(z).tolist()[:4] for z in woven] == [[0, 0, 1, 1], [0, 0, 0, 1]]


@pytest.mark.writes
def test_tied_weights_and_bad_entries_are_refused_before_any_write(backend):
    a, b, odd = (backend.put(np.arange(n)) for n in (6, 6, 5))
    for weights, message in (
        ([a, b, a], "entry 2.* memory|memory.*entry 2"),
        ([a, b, odd], "entry 2"),
    ):
        with pytest.raises(ValueError, match=message):
            gi.batch(gi.to_planar, weights, out=weights)
    assert backend.get(a).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("options", [{"axis": 0, "span": 16}, {"axis": 0}, {}], ids=str)
def test_200_weights_in_place_take_at_most_24_launches(launches, options):
    from .cuda_on_host import as_cupy, as_numpy

    shapes = [(16 * (1 + k % 9), 2 * (4 + 7 * k % 150)) for k in range(200)]
    hosts = [noise(shape, ("u2", "u4")[k % 5 == 0], k) for k, shape in enumerate(shapes)]
    weights = [as_cupy(x.copy()) for x in hosts]
    gi.batch(gi.to_interleaved, weights, out=weights, **options)
    assert len(launches) <= 24
    for got, host in zip(weights, hosts):
        assert_same(as_numpy(got), *reference.to_interleaved(host, **options))


@pytest.mark.backends("numpy")
@pytest.mark.parametrize("written", [False, True])
def test_overlap_is_found_among_columns_that_run_over_the_end_of_a_row(backend, written):
    """Nine windows of 4 columns, and one that takes a row's last two and the next row's first."""
    buffer = noise(5 * 48)
    windows = [
        buffer[start : start + 4 * 48].reshape(4, 48)[:, :4] for start in (*range(0, 36, 4), 46)
    ]
    if written:
        with pytest.raises(ValueError, match="shares memory"):
            gi.batch(gi.to_planar, windows, out=windows)
        return
    before, result = windows[-1].copy(), np.zeros((4, 4), "u1")
    gi.batch(gi.to_planar, [*several(9, (4, 4)), windows[-1]], out=[*windows[:-1], result])
    assert_same(result, *reference.to_planar(before))
