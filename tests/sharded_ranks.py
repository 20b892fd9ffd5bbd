"""Four ranks that check sharded tensors together, over gloo on loopback."""

import gc
import sys
import tracemalloc
from datetime import timedelta
from itertools import product
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.placement_types import _StridedShard

import gpu_interleave as gi

from . import reference
from .arrays import assert_same, noise
from .backends import call

CALLS = [
    ("to_interleaved", [(16, 6)], {"axis": 0, "span": 4}),
    ("to_interleaved", [(8, 4)], {"axis": 0, "span": 4}),  # a head on two ranks
    ("to_planar", [(30, 5)], {"axis": 0, "span": 6}),  # heads that ranks do not divide
    ("to_planar", [(3, 6)], {}),  # an empty shard
    ("to_planar", [(32, 6)], {"axis": 0, "block": (2, 1, 1)}),
    ("interleave", [(7, 8)] * 2, {}),
    ("interleave", [(7, 9)] * 2, {"valid": (5, 6)}),
    ("deinterleave", [(7, 16)], {}),
    ("deinterleave", [(7, 9)], {"valid": (3, 4)}),
    ("weave", [(5, 3), (4, 3)], {"axis": 0}),
    ("weave", [(8, 3), (4, 3)], {"axis": 0, "order": (0, 1, 0)}),
    ("unweave", [(32, 3)], {"axis": 0, "block": (2, 1, 1)}),
    ("unweave", [(10, 7)], {"axis": 0}),
    ("rearrange", [(16, 6)], {"pattern": "(h two d) c -> (h d two) c", "h": 4, "two": 2}),
    ("rearrange", [(12, 6)], {"pattern": "(h qkv) (a b) -> (qkv h) (b a)", "qkv": 3, "a": 2}),
    ("rearrange", [(7, 3)] * 2, {"pattern": "n r c -> r (c n)", "listed": True}),
    ("repack", [(14, 5)], {"pattern": "(m i) (k j) -> (m i) (j k)", "i": 4, "j": 2, "pad": True}),
]


def placed(x, mesh, placements):
    return distribute_tensor(torch.from_numpy(x.copy()), mesh, placements, src_data_rank=None)


def whole(x):
    return x.full_tensor().detach().numpy()


def check_results(mesh, placements, name, shapes, options):
    hosts = [noise(shape, "u1", k).astype("f4") for k, shape in enumerate(shapes)]
    expected = getattr(reference, name)(*hosts, **options)
    inputs = [placed(x, mesh, placements).requires_grad_() for x in hosts]
    results = call(name, inputs, **options)
    for result, wanted in zip(results, expected, strict=True):
        assert result.placements == placements
        assert_same(whole(result), wanted)
    # A gradient equal to each result comes back as the input, wherever that was used.
    rows, columns = options.get("valid", (None, None))
    for grad, host in zip(
        torch.autograd.grad(results, inputs, [x.detach() for x in results]), hosts
    ):
        wanted = 0 * host
        wanted[:rows, :columns] = host[:rows, :columns]
        assert_same(whole(grad), wanted)
    inputs = [x.detach() for x in inputs]
    outs = [
        [placed(0 * x - 1, mesh, own) for x in expected]
        for own in (placements, [Replicate()] * mesh.ndim)
    ]
    for out in outs + [inputs] * ([x.shape for x in expected] == shapes):
        before = [whole(x).copy() for x in out]
        call(name, inputs, out=out, **options)
        for result, wanted, old in zip(out, expected, before):
            region = slice(rows), slice(columns and columns * len(hosts) // 2)
            old[region] = wanted[region]
            assert_same(whole(result), old)


def check_nothing_is_exchanged(mesh, placements):
    host = noise((512, 4096), "i8")
    weights = [placed(host, mesh, placements) for _ in range(2)]
    with CommDebugMode() as seen:
        new = gi.to_interleaved(weights[0], axis=0, span=64)
        gi.batch(gi.to_interleaved, weights, axis=0, span=64, out=weights)
        pattern = "(l h two d) c -> (l h d two) c"  # whose first factor is longer than a shard
        spelled = gi.rearrange(placed(host, mesh, placements), pattern, l=2, two=2, d=32)
        gi.unweave(new, axis=0, block=(32, 16, 16))
        gi.deinterleave(new, new, valid=(300, 64) * (len(placements) == 1) or None)
    assert seen.get_total_counts() == 0
    for x in (new, spelled, *weights):
        assert_same(whole(x), *reference.to_interleaved(host, axis=0, span=64))
    tracemalloc.start()
    gi.to_planar(new, axis=0, span=64, out=new)
    assert 0 < tracemalloc.get_traced_memory()[1] <= 64 << 20
    tracemalloc.stop()
    assert_same(whole(new), host)


def check_a_sharding_follows_its_axis(line):
    host = noise((2, 5, 8, 4), "i2").astype("i4")
    with CommDebugMode() as seen:
        result = gi.rearrange(placed(host, line, [Shard(2)]), "b s h d -> b h s d")
    assert (seen.get_total_counts(), result.placements) == (0, (Shard(1),))
    assert_same(whole(result), host.swapaxes(1, 2))
    flat = gi.rearrange(placed(host, line, [Shard(2)]), "b s h d -> (d h s b)")
    assert_same(whole(flat), host.T.reshape(-1))


def check_partial_and_refusals(line, grid):
    term = torch.arange(6.0, requires_grad=True)
    result = gi.to_planar(DTensor.from_local(term, line, [Partial()]))
    assert result.placements == (Partial(),)
    assert result.full_tensor().tolist() == [0, 8, 16, 4, 12, 20]
    (result.full_tensor() * torch.arange(6.0)).sum().backward()
    assert term.grad.tolist() == [0, 3, 1, 4, 2, 5]
    x = placed(noise((8, 6)), line, [Shard(0)])
    with pytest.raises(TypeError, match="one mesh"):
        gi.interleave(x, x.full_tensor())
    with pytest.raises(ValueError, match="one mesh"):
        gi.interleave(x, placed(noise((8, 6)), grid, [Shard(0), Shard(0)]))
    with pytest.raises(ValueError, match="shares memory"):
        gi.batch(gi.to_planar, [x, x], out=[x, x])
    compiled = torch.compile(lambda w: gi.to_planar(w), fullgraph=True, backend="aot_eager")(x)
    assert compiled.placements == x.placements
    assert_same(whole(compiled), *reference.to_planar(noise((8, 6))))


def check_packed_and_cropped(line):
    host = noise((32, 4), "i4")
    awq = {"pattern": "(k i) (n a b) -> k (n b a i)", "bits": 4, "i": 8, "a": 2, "b": 4}
    for axis, options, exchanges in (
        (0, awq, False),
        (1, awq, False),
        (0, {"pattern": "m k -> k m", "bits": 4}, False),
        (0, {"pattern": "m k -> k m", "bits": 1}, True),  # an item takes rows of all ranks
        (0, {"pattern": "m k -> k m", "crop": (3, 32)}, False),
        (0, {"pattern": "m k -> k m", "crop": (3, 30)}, True),
    ):
        with CommDebugMode() as seen:
            result = gi.repack(placed(host, line, [Shard(axis)]), **options)
        assert bool(seen.get_total_counts()) == exchanges, options
        assert_same(whole(result), *reference.repack(host, **options))
    # Neither a pad nor a nibble of a sum is the sum of its terms'.
    terms = DTensor.from_local(torch.tensor([5, 6], dtype=torch.uint8), line, [Partial()])
    assert whole(gi.repack(terms, "n -> n", n=3, pad=True, fill=1)).tolist() == [20, 24, 1]
    swapped = gi.repack(terms, "n -> n", bits=4, bitorder=("big", "little"))
    assert whole(swapped).tolist() == [0x41, 0x81]


def check_inductor_in_place(line):
    host = noise((256, 64), "i4")
    for span in (64, 128):  # within a shard, and across two
        w = placed(host, line, [Shard(0)])
        torch.compile(lambda w, n=span: gi.to_planar(w, axis=0, span=n, out=w), fullgraph=True)(w)
        assert_same(whole(w), *reference.to_planar(host, axis=0, span=span))


def check_freed_and_offloaded_shards(line):
    freed = placed(noise((8, 6)), line, [Shard(0)]).clone()
    freed.to_local().untyped_storage().resize_(0)
    for axis in (0, 1):
        with pytest.raises(ValueError, match="freed"):
            gi.to_planar(freed, axis=axis)

    x = placed(noise((8, 6)).astype("f4"), line, [Shard(0)]).requires_grad_()
    # As FSDP has it when it offloads. A move to the mesh's device would fail here.
    with mock.patch.object(type(line), "device_type", "cuda"):
        result = gi.to_planar(x)
        (grad,) = torch.autograd.grad(result, x, result.detach())
    assert (result.to_local().device.type, result.placements) == ("cpu", x.placements)
    assert_same(whole(result), *reference.to_planar(whole(x)))
    assert_same(whole(grad), whole(x))


def check_all(rank, store):
    options = {"rank": rank, "world_size": 4, "timeout": timedelta(seconds=120)}
    dist.init_process_group("gloo", f"file://{store}", **options)
    line, grid = (dist.init_device_mesh("cpu", shape) for shape in ((4,), (2, 2)))
    nested = _StridedShard(0, split_factor=2), Shard(0)  # as FSDP over tensor parallelism has it
    by_rows = [
        (line, (Shard(0),)),
        (grid, (Shard(0), Shard(0))),
        (grid, (Shard(0), Shard(1))),
        (grid, nested),
    ]
    others = [(line, (Shard(1),)), (grid, (Replicate(), Shard(0)))]
    for sharding, case in product(by_rows + others, CALLS):
        print(sharding[1], case, flush=True)
        check_results(*sharding, *case)
    for sharding in (by_rows[0], by_rows[1], by_rows[3]):
        check_nothing_is_exchanged(*sharding)
    check_a_sharding_follows_its_axis(line)
    check_partial_and_refusals(line, grid)
    check_packed_and_cropped(line)
    check_inductor_in_place(line)
    check_freed_and_offloaded_shards(line)
    dist.destroy_process_group()
    print("done", flush=True)


if __name__ == "__main__":
    # The ranks are forked, so that torch is imported, and its compiler started, only once.
    torch.compile(gi.to_planar, fullgraph=True)(torch.zeros(4))
    gc.freeze()
    torch.multiprocessing.start_processes(check_all, (sys.argv[1],), nprocs=4, start_method="fork")
