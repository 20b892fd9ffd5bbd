"""What is particular to Dask."""

import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave._libraries import numpy as adapter

from . import reference
from .arrays import assert_same, several
from .backends import Dask, call
from .test_results import CALLS

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


def chunked(hosts):
    return [da.from_array(x, chunks=(2 + k, 37 + 4 * k)) for k, x in enumerate(hosts)]


@pytest.mark.parametrize(("name", "count", "options"), CALLS)
def test_lazy_and_never_gathers_the_axis(name, count, options, monkeypatch):
    lengths, run = [], adapter.run

    def spy(entries):
        lengths.append(max(x.shape[-1] for x in entries[0].inputs))
        return run(entries)

    monkeypatch.setattr(adapter, "run", spy)
    hosts = several(count, (5, 24 * 25), "i2")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too soon")):
        results = call(name, chunked(hosts), **options)
    assert not lengths
    for result, wanted in zip(results, getattr(reference, name)(*hosts, **options)):
        assert max(result.chunks[-1]) <= 90
        assert_same(Dask().get(result), wanted)
    assert lengths and max(lengths) <= 90


def test_unknown_chunk_sizes():
    x = da.arange(8, chunks=4)
    with pytest.raises(ValueError, match=r"unknown chunk sizes.*compute_chunk_sizes"):
        gi.to_planar(x[x > 1])


def test_graphs_of_different_calls_do_not_collide():
    x = da.arange(12, chunks=12)
    two, three = dask.compute(gi.to_planar(x, 2, span=6), gi.to_planar(x, 3, span=6))
    assert (two[:6].tolist(), three[:6].tolist()) == ([0, 2, 4, 1, 3, 5], [0, 3, 1, 4, 2, 5])


def test_on_a_cluster_of_two_processes():
    from distributed import Client, LocalCluster

    hosts = several(2, (5, 602), "i4")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **local) as cluster, Client(cluster) as client:
        halves = gi.interleave(*chunked(hosts))
        results = dask.compute(*halves, *gi.deinterleave(*halves))
        assert len(client.nthreads()) == 2
    for result, wanted in zip(results, [*reference.interleave(*hosts), *hosts]):
        assert_same(np.asarray(result), wanted)
