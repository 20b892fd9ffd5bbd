"""The targets, each a ratio of two times from one run."""

from typing import Any, NamedTuple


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
            and self.peer in case["times"]
        }


def speedup(case: dict[str, Any], ours: str, peer: str) -> float:
    return case["times"][peer]["seconds"] / case["times"][ours]["seconds"]


_ALIGNED, _BOTH = ("aligned",), ("aligned", "ways")
_SMALL = Target("A 16x64 call, against the idiom", ("small",), "ours", "stack", 1 / 1.5)
_ORDERS = [
    Target("q, k and v, against two ways", ("orders",), "ours out", "two ways out", 1, "q, k"),
    Target("Swapped halves, against two ways", ("orders",), "ours out", "two ways out", 1, "swap"),
    Target("YUYV, against two ways", ("orders",), "ours out", "two ways out", 1 / 1.3, "YUYV"),
]

GPU = [
    Target("Aligned, 2 ways, against a copy", _ALIGNED, "ours out", "copy out", 0.95),
    Target("3 and 4 ways, against a copy", ("ways",), "ours out", "copy out", 0.9),
    Target("Misaligned rows, against a copy", ("misaligned",), "ours out", "copy out", 0.85),
    Target("6 to 64 ways, against a copy", ("many ways",), "ours out", "copy out", 0.85),
    Target("Transposed sources, against a copy", ("transposed",), "ours out", "copy out", 0.8),
    Target("In place, against a copy", ("in place",), "ours out", "copy out", 0.9),
    Target("Their neighbours, against a copy", ("neighbours",), "ours out", "copy out", 0.7),
    Target("Against `cupy.stack`", _BOTH, "ours", "stack", 1.5),
    Target("Against strided assignment", _BOTH, "ours out", "assign out", 1.5),
    Target("Against `torch.stack`", _ALIGNED, "ours torch", "torch.stack", 1.5),
    Target("Against `torch.compile`", _ALIGNED, "ours torch", "torch.compile", 1),
    Target("Against `jax.jit`", _ALIGNED, "ours", "jax.jit", 1),
    Target("1000 pairs, against a loop", ("batch",), "ours", "stack", 5, " 1000 "),
    _SMALL,
    *_ORDERS,
]
CPU = [
    Target("NumPy only, 1 byte, against `np.stack`", _ALIGNED, "NumPy only", "stack", 2, "1-byte"),
    Target("NumPy only, any width, against `np.stack`", _BOTH, "NumPy only", "stack", 1),
    Target("`cpu` extra, `out=`, against `np.copyto`", _BOTH, "ours out", "copy out", 1),
    Target("`cpu` extra, `out=`, against OpenCV", _BOTH, "ours out", "cv2 out", 1),
    Target("torch tensors, against `torch.stack`", _ALIGNED, "ours torch", "torch.stack", 3),
    _SMALL,
    *_ORDERS,
]
