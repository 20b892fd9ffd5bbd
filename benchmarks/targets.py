"""The targets, each a ratio of two times from one run."""

from typing import Any, NamedTuple

from .cases import HEADLINES


class Target(NamedTuple):
    text: str
    groups: tuple[str, ...]
    ours: str
    peer: str
    least: float  # the peer's time over ours
    only: str = ""  # part of a case's name

    def ratios(self, cases: list[dict[str, Any]]) -> dict[str, float]:
        return {
            case["name"]: speedup(case, self.ours, self.peer)
            for case in cases
            if case["group"] in self.groups
            and self.only in case["name"]
            and {self.ours, self.peer} <= case["times"].keys()
        }


def speedup(case: dict[str, Any], ours: str, peer: str) -> float:
    return case["times"][peer]["seconds"] / case["times"][ours]["seconds"]


_ALIGNED, _BOTH = ("aligned",), ("aligned", "ways")
_HEADLINE_GROUPS = tuple({title.partition(":")[0] for title in HEADLINES})
_SMALL = Target("A 16x64 call, against the idiom", ("small",), "ours", "stack", 1 / 1.5)
_ORDERS = [
    Target("q, k and v, against two ways", ("orders",), "ours out", "two ways out", 1, "q, k"),
    Target("Swapped halves, against two ways", ("orders",), "ours out", "two ways out", 1, "swap"),
    Target("YUYV, against two ways", ("orders",), "ours out", "two ways out", 1 / 1.3, "YUYV"),
]

GPU = [
    Target("Aligned, 2 ways, against a copy", _ALIGNED, "ours out", "copy out", 0.99),
    Target("3 and 4 ways, against a copy", ("ways",), "ours out", "copy out", 0.99),
    Target("Misaligned rows, against a copy", ("misaligned",), "ours out", "copy out", 0.85),
    Target("6 to 64 ways, against a copy", ("many ways",), "ours out", "copy out", 0.85),
    Target("Transposed sources, against a copy", ("transposed",), "ours out", "copy out", 0.85),
    Target("In place, against a copy", ("in place",), "ours out", "copy out", 0.95),
    Target("Their neighbours, against a copy", ("neighbours",), "ours out", "copy out", 0.7),
    Target("Against `cupy.stack`", _BOTH, "ours", "stack", 1.5),
    Target("Against strided assignment", _BOTH, "ours out", "assign out", 1.5),
    Target("Against `torch.stack`", _ALIGNED, "ours torch", "torch.stack", 1.5),
    Target("Against `torch.compile`", _HEADLINE_GROUPS, "ours torch", "torch.compile", 1),
    Target("Against `jax.jit`", _ALIGNED, "ours", "jax.jit", 1),
    Target("1000 pairs, against a loop", ("batch",), "ours", "stack", 5, " 1000 "),
    _SMALL,
    *_ORDERS,
]
_MIB, _ONE, _ALL = (
    (f"peers, {text}",)
    for text in ("1 MiB, one thread", "96 MiB, one thread", "96 MiB, all threads")
)
_NARROW, _CLIFFS = ("narrow", "misaligned"), ("cliffs, `cpu` extra",)
CPU = [
    Target("1 MiB, `out=`, against OpenCV", _MIB, "ours out", "cv2 out", 1 / 1.25),
    Target("1 MiB, new outputs, against OpenCV", _MIB, "ours", "cv2", 1 / 1.25),
    Target("96 MiB, one thread, `out=`, against OpenCV", _ONE, "ours out", "cv2 out", 1),
    Target("96 MiB, one thread, new outputs, against OpenCV", _ONE, "ours", "cv2", 1),
    Target("NumPy alone, one thread, against `np.stack`", _ONE, "NumPy only", "stack", 1),
    Target("NumPy alone, all threads, against `np.stack`", _ALL, "NumPy only", "stack", 1),
    Target("NumPy alone, 2 ways of 1 byte", _ONE, "NumPy only", "stack", 2, "2 ways, 1-byte"),
    Target("First call, against NumPy alone", ("first call",), "ours", "NumPy only", 1 / 2.5),
    Target("2 to 4 ways, against a copy", _BOTH, "ours out", "copy out", 1),
    Target(
        "Many ways, 3 bytes, short rows, against a copy", _NARROW, "ours out", "copy out", 1 / 1.5
    ),
    Target("In place, against a copy", ("in place",), "ours out", "copy out", 1 / 1.3),
    Target(
        "Long lines in place, against a copy",
        ("long lines", "growth"),
        "ours out",
        "copy out",
        1 / 1.3,
    ),
    _SMALL,
    Target(
        "A 16x64 call with `out=`, against one without", ("small",), "ours out", "ours", 1, "out="
    ),
    Target("A batch with `out=`, against assignments", ("batch",), "ours out", "assign out", 1 / 4),
    Target("Any layout and size, against plain NumPy", _CLIFFS, "ours", "plain", 1 / 1.5),
    Target("The same with NumPy alone", ("cliffs, NumPy alone",), "ours", "plain", 1 / 1.5),
    *_ORDERS,
]

# What the summary of a CPU's peers compares: (text, ours, the peer).
PEERS = [
    ("OpenCV, `out=`", "ours out", "cv2 out"),
    ("OpenCV, new outputs", "ours", "cv2"),
    ("torch, `out=`", "ours torch out", "torch out"),
    ("torch, new outputs, huge pages for both", "ours torch", "torch"),
    ("torch, new outputs, huge pages for neither", "ours torch, small pages", "torch, small pages"),
    ("Ourselves on torch tensors, with no huge pages", "ours torch", "ours torch, small pages"),
    ("NumPy, `out=`", "ours out", "stack out"),
    ("NumPy, new outputs", "ours", "stack"),
    ("NumPy, new outputs; ours without the extra", "NumPy only", "stack"),
    ("A plain copy, `out=`", "ours out", "copy out"),
]
