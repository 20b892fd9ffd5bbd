"""The IR of one loop: nested over a move's axes, with vector loads, shuffles and vector stores.

Every loop's last cell steps back to end with its axis, so there is no scalar tail. The IR names no
processor: only the width of its vectors is chosen for one.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from math import gcd
from typing import NamedTuple

from .cells import LINE, Cell, Form
from .shuffles import Network, pieces
from .writer import Value, Writer

# How far ahead a streaming loop asks for a lone source. Measured: 1.1 times as fast. With several
# sources, that far is slower than not asking.
_AHEAD = 4096
# In a row of fewer cells, one more to align the stores costs more than it saves.
ALIGNED_CELLS = 12


class _Run(NamedTuple):
    start: str
    strides: Sequence[Value]
    size: int  # bytes


def module(form: Form, prefix: str, features: Sequence[str]) -> str:
    """`loop(job, frames, its row of script)`"""
    w = Writer(f"void @{prefix}loop(ptr %job, ptr %frames, ptr %row)")
    source, target, frame, offset, halved = (w.read("%row", index) for index in range(1, 6))
    soon = w("alloca i64")
    w.do(f"store i64 {w.op('add', w.read('%frames', frame), offset)}, ptr {soon}")
    words = (w.read("%job", index) for index in range(1, 1 << 16))  # after the loop's own address
    *outer, (length, _) = [(next(words), next(words)) for _ in range(form.rank)]
    parts = []
    for cell in form.cells:
        runs = []
        for index, lanes in enumerate([*cell.loads, *map(len, cell.stores)]):
            frame = w.read("%frames", next(words), "ptr")
            offset = w.op("add", next(words), source if index < len(cell.loads) else target)
            strides: list[Value] = [next(words) for _ in range(form.rank)]
            if cell.dense[index]:
                strides[-1] = lanes * form.lane // form.step
            runs.append(_Run(w.at(frame, offset, "i8"), strides, lanes * form.lane))
        parts.append(runs)

    with ExitStack() as loops:
        at = [_clamped(w, loops.enter_context(w.loop(0, n, k)), n, k) for n, k in outer]
        for cell, runs in zip(form.cells, parts):
            rows = [run._replace(start=_moved(w, run.start, at, run.strides)) for run in runs]
            groups = _paced(form, cell, rows)
            firsts = [_first(w, form, own[len(cell.loads)], length) for _, own in groups]
            stop = w.op("sub", length, firsts[0] if len(groups) == 1 else 1 - form.step)
            with w.loop(0, stop, form.step) as counter:
                if form.hinted:
                    _follow_hint(w, soon, halved, sum(map(len, cell.stores)) * form.lane)
                for (share, own), first in zip(groups, firsts):
                    ahead = w.op("add", counter, first)
                    place = _clamped(
                        w, w.choose(w.op("icmp slt", ahead, 0), 0, ahead), length, form.step
                    )
                    starts = [_moved(w, run.start, [place], run.strides[-1:]) for run in own]
                    _cell(w, form, share, starts, _vector_bytes(form, features) // form.lane)
    if form.streamed:
        w.do("fence seq_cst")  # stores that bypass the cache are otherwise unordered
    return w.text() + "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)\n!0 = !{i32 1}\n"


def _vector_bytes(form: Form, features: Sequence[str]) -> int:
    """The widest vectors within which the processor can shuffle such lanes cheaply."""
    if ("+avx512vbmi" if form.lane == 1 else "+avx512bw") in features:
        return 64
    return 32 if "+avx2" in features else 16


def _clamped(w: Writer, index: str, length: str, step: Value) -> str:
    last = w.op("sub", length, step)
    return w.choose(w.op("icmp slt", index, last), index, last)


def _moved(w: Writer, start: str, indices: Sequence[str], strides: Sequence[Value]) -> str:
    for index, stride in zip(indices, strides):
        start = w.at(start, w.op("mul", index, stride), "i8")
    return start


def _paced(form: Form, cell: Cell, runs: Sequence[_Run]) -> list[tuple[Cell, Sequence[_Run]]]:
    """The cell; or one for each of a few streamed stores, since each is aligned differently."""
    if form.streamed < LINE or len(cell.stores) > 4:
        return [(cell, runs)]
    count = len(cell.loads)
    # Only the first asks for the sources ahead.
    return [
        (Cell(cell.loads, (taken,), (False,) * count if k else cell.dense), [*runs[:count], run])
        for k, (taken, run) in enumerate(zip(cell.stores, runs[count:]))
    ]


def _first(w: Writer, form: Form, run: _Run, length: str) -> Value:
    """An index, at most 0, from which whole steps align `run` on cache lines, if any can."""
    stride = run.strides[-1]
    if form.streamed == 16 or not isinstance(stride, int) or run.size % LINE:
        return 0
    common = gcd(stride, LINE)
    period = LINE // common
    past = w.op("udiv", w(f"ptrtoint ptr {run.start} to i64"), common)
    back = w.op("and", w.op("mul", past, pow(stride // common, -1, period)), period - 1)
    worthwhile = w.op("icmp sge", length, ALIGNED_CELLS * form.step)
    return w.choose(worthwhile, w.op("sub", 0, back), 0)


def _follow_hint(w: Writer, soon: str, halved: str, size: int) -> None:
    """Measured: it makes cycles of 8 KiB twice as fast."""
    start = w.read(soon, 0, "ptr")
    for at in range(0, size, LINE):
        _prefetch(w, w.at(start, w.op("lshr", at, halved), "i8"), 2)
    w.do(f"store ptr {w.at(start, w.op('lshr', size, halved), 'i8')}, ptr {soon}")


def _prefetch(w: Writer, pointer: str, locality: int) -> None:
    w.do(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 {locality}, i32 1)")


def _cell(w: Writer, form: Form, cell: Cell, starts: Sequence[str], widest: int) -> None:
    def kind(width: int) -> str:
        return f"<{width} x i{8 * form.lane}>"

    def pointer(start: str, lanes: int) -> str:
        return w.at(start, lanes * form.lane, "i8")

    vectors = []
    for start, length, dense in zip(starts, cell.loads, cell.dense):
        for at, width in pieces(length, widest):
            vectors.append(w(f"load {kind(width)}, ptr {pointer(start, at)}, align 1"))
        for at in range(0, length * form.lane * (dense and form.streamed > 0), LINE):
            _prefetch(w, w.at(start, max(4 * LINE, _AHEAD // len(cell.loads) ** 2) + at, "i8"), 3)
    values = [["zeroinitializer"] * len(taken) for taken in cell.stores]
    if cell.loads:
        network = Network.cheapest(cell, widest)
        for a, b, mask in network.shuffles:
            both = ", ".join([f"{kind(network.widths[k])} {vectors[k]}" for k in (a, b)])
            lanes = ", ".join([f"i32 {'poison' if lane is None else lane}" for lane in mask])
            vectors.append(w(f"shufflevector {both}, <{len(mask)} x i32> <{lanes}>"))
        values = [[vectors[k] for k in own] for own in network.stored]

    for start, taken, own in zip(starts[len(cell.loads) :], cell.stores, values):
        stores = [
            f"store {kind(width)} {value}, ptr {pointer(start, at)}"
            for value, (at, width) in zip(own, pieces(len(taken), widest))
        ]
        cached = [f"{store}, align 1" for store in stores]
        if not form.streamed:
            w.do(*cached)
            continue
        past = w.op("and", w(f"ptrtoint ptr {start} to i64"), form.streamed - 1)
        alignment = min(form.streamed, widest * form.lane)
        with w.when(w.op("icmp eq", past, 0)):
            w.do(*(f"{store}, align {alignment}, !nontemporal !0" for store in stores))
        with w.when(w.op("icmp ne", past, 0)):
            w.do(*cached)
