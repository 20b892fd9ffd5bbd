"""Interleave, rearrange and repack arrays where they are: with CUDA kernels, or on the CPU."""

from . import ascend
from ._find.mimic import mimic
from ._find.search import find_pattern
from ._namespace import get_namespace
from ._ops.batch import batch, deinterleave_batch, interleave_batch
from ._ops.pair import deinterleave, interleave
from ._ops.plan import plan
from ._ops.rearrange import rearrange, repack
from ._ops.regroup import to_interleaved, to_planar
from ._ops.ways import unweave, weave

__version__ = "0.3.0"

__all__ = [
    "ascend",
    "batch",
    "deinterleave",
    "deinterleave_batch",
    "find_pattern",
    "get_namespace",
    "interleave",
    "interleave_batch",
    "mimic",
    "plan",
    "rearrange",
    "repack",
    "to_interleaved",
    "to_planar",
    "unweave",
    "weave",
]
