"""What a run answers: comparisons, each a ratio of two times from that run, and their targets."""

from typing import Any, NamedTuple

from .cases import HEADLINES


class Comparison(NamedTuple):
    text: str
    groups: tuple[str, ...]
    ours: str
    peer: str
    target: float = 0  # the least speed-up wanted of each case: the peer's time over ours
    only: str = ""  # part of a case's name

    def speedups(self, cases: list[dict[str, Any]]) -> dict[str, float]:
        """By each case's title."""
        return {
            f"{case['group']}: {case['name']}": (
                case["times"][self.peer]["seconds"] / case["times"][self.ours]["seconds"]
            )
            for case in cases
            if case["group"] in self.groups
            and self.only in case["name"]
            and {self.ours, self.peer} <= case["times"].keys()
        }


def _against_a_copy(text: str, groups: tuple[str, ...], target: float) -> Comparison:
    return Comparison(f"{text}, against a copy", groups, "ours out", "copy out", target)


_ALIGNED, _FEW_WAYS, _PATTERNS = ("aligned",), ("aligned", "ways"), ("patterns",)
_WIDTHS = ("widths",)
_REPACK = ("repack", "repack in words")
_AUTOAWQ = Comparison("AWQ to GPTQ, against AutoAWQ", ("AutoAWQ",), "ours", "AutoAWQ", 20)
_HEADLINE_GROUPS = tuple({title.partition(":")[0] for title in HEADLINES})
_SMALL = Comparison(
    "A repeated 16x64 call, against the idiom", ("small",), "ours", "stack", 1 / 1.5
)
_TINY = [
    Comparison(f"A tiny `{name}`, against {idiom}", ("tiny",), "ours", "idiom", 1 / 1.5, name)
    for name, idiom in (("weave", "`stack`"), ("rearrange", "einops"))
]
_REPLAYS = [
    Comparison(
        f"CuPy, replayed against not: {name}", ("replayed",), "ours", "route", 1 / part, name
    )
    for name, part in (
        ("interleave, new", 0.6),
        ("interleave, out=", 0.5),
        ("rearrange", 0.5),
        ("in place", 0.3),
        ("batch of 400", 0.5),
    )
]
_ORDERS = [
    Comparison(f"{name}, against two ways", ("orders",), "ours out", "two ways out", target, name)
    for name, target in (("q, k and v", 1), ("swapped halves", 1), ("YUYV", 1 / 1.3))
]

GPU_ON_PAGE = [
    _against_a_copy("Aligned rows, 2 ways", _ALIGNED, 0.99),
    _against_a_copy("3 and 4 ways", ("ways",), 0.99),
    _against_a_copy(
        "Odd rows, many ways, transposes", ("misaligned", "many ways", "transposed"), 0.85
    ),
    _against_a_copy("In place", ("in place",), 0.95),
    _against_a_copy("`rearrange`", _PATTERNS, 0.9),
    Comparison("`rearrange`, against einops on torch", _PATTERNS, "ours torch", "torch.stack", 1),
    _against_a_copy("`repack`, within a word or a group", ("repack in words",), 0.97),
    _against_a_copy("Other `repack` jobs", ("repack",), 0.85),
    Comparison("`repack`, against unpacking in torch", _REPACK, "ours torch", "torch.stack", 1),
    Comparison("The same, compiled", _REPACK, "ours torch", "torch.compile", 1),
    _AUTOAWQ,
    _against_a_copy("Packing and unpacking", _WIDTHS, 0.75),
    Comparison("Against `cupy.stack`", _FEW_WAYS, "ours", "stack", 1.5),
    Comparison("Against `torch.stack`", _ALIGNED, "ours torch", "torch.stack", 1.5),
    Comparison("Against `torch.compile`", _HEADLINE_GROUPS, "ours torch", "torch.compile", 1),
    Comparison("Against `jax.jit`", _ALIGNED, "ours", "jax.jit", 1),
    *_TINY,
    Comparison("A batch of 1000 pairs, against a loop", ("batch",), "ours", "stack", 5, " 1000 "),
]
GPU = [
    *GPU_ON_PAGE,
    _against_a_copy("Neighbours of the tuned cases", ("neighbours",), 0.7),
    Comparison("Against strided assignment", _FEW_WAYS, "ours out", "assign out", 1.5),
    _SMALL,
    *_REPLAYS,
    *_ORDERS,
]

_MIB, _ONE, _ALL = (
    (f"peers, {text}",)
    for text in ("1 MiB, one thread", "96 MiB, one thread", "96 MiB, all threads")
)
_NEW = ("new lengths",)
CPU_ON_PAGE = [
    _against_a_copy("`rearrange`, 64 MiB", _PATTERNS, 1 / 2.5),
    Comparison("The same, against torch's `copy_`", _PATTERNS, "ours out", "torch out", 1.25),
    Comparison("The same into new arrays, against einops on NumPy", _PATTERNS, "ours", "stack"),
    Comparison("Large matrices, against `cv2.transpose`", ("matrices",), "ours out", "cv2 out", 2),
    Comparison("The same for images in the cache", ("images",), "ours out", "cv2 out", 1 / 1.25),
    _against_a_copy("`repack`, 64 MiB", _REPACK, 1 / 3),
    Comparison(
        "With no `cpu` extra, against unpacking in NumPy", _REPACK, "NumPy only", "stack", 1
    ),
    _AUTOAWQ,
    *[
        Comparison(
            f"`mimic`, learning included, against {name}", ("mimic",), "ours", "packer", 1, name
        )
        for name in ("AutoAWQ's reorder", "compressed-tensors' packer", "torchao's to_blocked")
    ],
    _against_a_copy("Packed and padded transposes, 32 MiB", ("packed transposes",), 1 / 2),
    _against_a_copy("Packing and unpacking, 64 MiB", _WIDTHS, 1 / 2.5),
    Comparison("The same into new arrays, against NumPy", _WIDTHS, "ours", "stack", 1),
    Comparison("The same, against compressed-tensors", _WIDTHS, "ours", "compressed-tensors", 1),
    _against_a_copy("Packing and unpacking with a transpose", ("widths, transposed",), 1 / 4),
    _against_a_copy("2 to 4 ways, 128 MiB", _FEW_WAYS, 1),
    _against_a_copy("Many ways, 3 bytes, short rows", ("narrow", "misaligned"), 1 / 1.5),
    _against_a_copy("In place", ("in place",), 1 / 1.3),
    _against_a_copy("Long lines in place", ("long lines", "growth"), 1 / 1.3),
    Comparison("2 to 4 ways, 1 MiB, against OpenCV", _MIB, "ours out", "cv2 out", 1 / 1.25),
    Comparison("96 MiB, against OpenCV", _ONE, "ours out", "cv2 out", 1),
    Comparison("96 MiB, against torch", _ONE, "ours torch out", "torch out"),
    Comparison("96 MiB, all threads, against torch", _ALL, "ours torch out", "torch out"),
    Comparison("96 MiB, new arrays, against `np.stack`", _ONE, "ours", "stack"),
    Comparison("The same with no `cpu` extra", _ONE, "NumPy only", "stack", 1),
    Comparison(
        "Awkward layouts, 4 KiB to 64 MiB, against NumPy", ("cliffs",), "ours", "plain", 1 / 1.5
    ),
    Comparison("Lists of 400 to 40,000 arrays, against einops", ("lists",), "ours", "plain", 1 / 3),
    Comparison("Long orders, against a gather", ("long orders",), "ours", "plain", 1 / 2),
    Comparison(
        "The first five transposes, against torch", ("first transposes",), "ours", "plain", 1 / 2
    ),
    _SMALL,
    Comparison(
        "A plan of a tiny `weave`, against `np.stack`", ("plan",), "plan", "stack out", 1 / 2
    ),
    Comparison("The same, against `torch.stack`", ("plan, torch",), "plan", "stack out", 1 / 1.5),
    *_TINY,
    Comparison("A long list, against `torch.stack`", ("long list",), "ours", "idiom", 1 / 5),
    *_REPLAYS,
    Comparison(
        "A `(1, 8, 64)` weave, against `torch.stack`", ("small torch",), "ours", "stack", 1 / 2.5
    ),
    Comparison(
        "A new length each call, 4 KiB, against slices", _NEW, "ours", "plain", 1 / 6, " 4 KiB"
    ),
    Comparison("The same, 128 KiB", _NEW, "ours", "plain", 1 / 2, "128 KiB"),
    Comparison("The same, 1 MiB", _NEW, "ours", "plain", 1 / 1.3, "1024 KiB"),
    Comparison(
        "A fresh process, against no `cpu` extra", ("fresh process",), "ours", "NumPy only", 1 / 2.5
    ),
    Comparison(
        "1 to 32 calls in place, at worst, against compiling at once or never",
        ("repeated calls",),
        "ours",
        "better plan",
        1 / 2.5,
    ),
    Comparison(
        "Batches of transposes with no `cpu` extra, against `np.copyto`",
        ("uncompiled transposes",),
        "NumPy only out",
        "assign out",
        1 / 1.2,
    ),
]
CPU = [
    *CPU_ON_PAGE,
    Comparison("1 MiB, new arrays, against OpenCV", _MIB, "ours", "cv2", 1 / 1.25),
    Comparison("96 MiB, new arrays, against OpenCV", _ONE, "ours", "cv2", 1),
    Comparison("No extra, all threads, against `np.stack`", _ALL, "NumPy only", "stack", 1),
    Comparison("No extra, 2 ways of bytes", _ONE, "NumPy only", "stack", 2, "2 ways, 1-byte"),
    Comparison("No extra, awkward layouts", ("cliffs, no extra",), "ours", "plain", 1 / 1.5),
    Comparison("A list with one odd array, against none", ("odd list",), "ours", "plain", 1 / 2),
    Comparison("No extra, unequal blocks", ("unequal blocks",), "NumPy only", "plain", 1 / 1.5),
    Comparison(
        "A batch into `out`, against assignments", ("batch",), "ours out", "assign out", 1 / 4
    ),
    Comparison(
        "The first jitted call, against flip and stack", ("first jit",), "ours", "plain", 1 / 3
    ),
    Comparison(
        "A tile's job, against an aligned one", ("new kernel jobs",), "ours", "aligned", 1 / 3
    ),
    *_ORDERS,
]
