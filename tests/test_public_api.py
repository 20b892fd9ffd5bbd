"""The names and signatures that programs rely on. Add to these; never change or remove one."""

import inspect

import gpu_interleave as gi
from gpu_interleave import checkpoints

SIGNATURES = {
    "interleave": "(src0, src1, /, *, axis=-1, valid=None, out=None)",
    "deinterleave": "(src0, src1=None, /, *, axis=-1, valid=None, out=None)",
    "interleave_batch": "(src0s, src1s, /, *, axis=-1, out=None)",
    "deinterleave_batch": "(src0s, src1s, /, *, axis=-1, out=None)",
    "weave": "(arrays, /, *, axis=-1, block=1, out=None)",
    "unweave": "(x, /, ways=2, *, axis=-1, block=1, out=None)",
    "to_interleaved": "(x, /, ways=2, *, axis=-1, block=1, span=None, out=None)",
    "to_planar": "(x, /, ways=2, *, axis=-1, block=1, span=None, out=None)",
    "get_namespace": "(device='auto')",
}
# Wider forms, which take every call that those above do.
_ROUNDS = "axis=-1, block=1, order=None"
SIGNATURES |= {
    "weave": f"(arrays, /, *, {_ROUNDS}, out=None)",
    "unweave": f"(x, /, ways=None, *, {_ROUNDS}, out=None)",
    "to_interleaved": f"(x, /, ways=None, *, {_ROUNDS}, span=None, out=None)",
    "to_planar": f"(x, /, ways=None, *, {_ROUNDS}, span=None, out=None)",
    "batch": "(function, /, *columns, out=None, **options)",
    "plan": "(function, /, *arguments, out=None, **options)",
    "rearrange": "(x, /, pattern, *, out=None, **lengths)",
    "repack": (
        "(x, /, pattern='... -> ...', *, bits=None, bitorder='little', pad=False, fill=0, "
        "crop=None, out=None, **lengths)"
    ),
    "mimic": "(function, /, *, bits=None)",
    "find_pattern": "(function, /, *examples, bits=None)",
}
ASCEND = {
    "Interleave": "(dst0, dst1, src0, src1, count)",
    "DeInterleave": "(dst0, dst1, *args, **kwargs)",
    "Tile": "(data, valid=None)",
    "TInterleave": "(dst1, dst0, src1, src0)",
    "TDeInterleave": "(dst1, dst0, *args, **kwargs)",
    "aligned_empty": "(shape, dtype, *, like=None)",
}


def bare(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def signatures(module, names):
    return {name: bare(getattr(module, name)) for name in names}


def test_the_package():
    assert set(gi.__all__) == {*SIGNATURES, "ascend"}
    assert signatures(gi, SIGNATURES) == SIGNATURES


def test_checkpoints():
    assert signatures(checkpoints, ["read", "edit", "create"]) == {
        "read": "(source, *, framework='numpy', device=None)",
        "edit": (
            "(source, target, *, max_shard_bytes=5000000000, leave=(), metadata=None, "
            "framework='numpy', device=None)"
        ),
        "create": "(target, *, max_shard_bytes=5000000000, metadata=None)",
    }


def test_ascend():
    assert signatures(gi.ascend, gi.ascend.__all__) == ASCEND
