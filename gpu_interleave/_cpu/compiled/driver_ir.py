"""The IR that Python calls: one function runs a sweep, and one checks arrays and then does.

A sweep's record is (frames, axes, rows of script, address of script), then each axis's count, then
each frame's (operand, offset, *strides). A row of script names its move by the address of its
job, and a job starts with the address of its loop.

A guard's record is (operands, inputs, rank, sweeps, pairs, bytes of work area), then each sweep's
(address, blocks), each pair (as in `overlap.Pair`), and each operand's (*shape, *strides).
"""

from collections.abc import Sequence

from ..._views import ArrayFields
from .writer import Writer

_WRITEABLE = 0x400


def module(prefix: str, features: Sequence[str]) -> str:
    return _sweep(prefix) + _run(prefix) + _guarded(prefix)


def _run(prefix: str) -> str:
    """Takes (work area, first block, last, *addresses) as one argument, since each is dear."""
    w = Writer(f"void @{prefix}run(ptr %sweep, ptr %given)")
    words = ", ".join([f"i64 {w.read('%given', index)}" for index in range(3)])
    w.do(f"call void @{prefix}sweep(ptr %sweep, ptr {w.at('%given', 3)}, {words})")
    return w.text()


def _sweep(prefix: str) -> str:
    w = Writer(f"void @{prefix}sweep(ptr %sweep, ptr %addresses, i64 %work, i64 %first, i64 %last)")
    count, rank, rows = (w.read("%sweep", index) for index in range(3))
    script, counts = w.read("%sweep", 3, "ptr"), w.at("%sweep", 4)
    described, pitch = w.at(counts, rank), w.op("add", rank, 2)
    frames, left = w(f"alloca i64, i64 {count}"), w("alloca i64")
    with w.loop("%first", "%last") as block:
        # The last frame is the work area.
        moving = w.op("sub", count, 1)
        w.do(f"store i64 %work, ptr {w.at(frames, moving)}", f"store i64 {block}, ptr {left}")
        with w.loop(0, moving) as frame:
            own = w.at(described, w.op("mul", frame, pitch))
            start = w.op("add", w.read("%addresses", w.read(own)), w.read(own, 1))
            w.do(f"store i64 {start}, ptr {w.at(frames, frame)}")
        with w.loop(0, rank) as inward:
            axis = w.op("sub", w.op("sub", rank, 1), inward)
            length, rest = w.read(counts, axis), w.read(left)
            index = w.op("urem", rest, length)
            w.do(f"store i64 {w.op('udiv', rest, length)}, ptr {left}")
            with w.loop(0, moving) as frame:
                stride = w.read(w.at(described, w.op("mul", frame, pitch)), w.op("add", axis, 2))
                moved = w.op("add", w.read(frames, frame), w.op("mul", index, stride))
                w.do(f"store i64 {moved}, ptr {w.at(frames, frame)}")
        with w.loop(0, w.op("mul", rows, 6), 6) as at:
            row = w.at(script, at)
            job = w.read(row, 0, "ptr")
            w.do(f"call void {w.read(job, 0, 'ptr')}(ptr {job}, ptr {frames}, ptr {row})")
    return w.text()


def _guarded(prefix: str) -> str:
    """Gives 0, with nothing written, unless the tuple holds arrays as described that lie apart."""
    w = Writer(f"i32 @{prefix}guarded(ptr %guard, ptr %arrays)")

    def require(comparison: str, a: str, b: str | int) -> None:
        with w.when(w(f"xor i1 {w.op(f'icmp {comparison}', a, b)}, true")):
            w.leave("i32 0")

    def field(x: str, name: str, kind: str = "i64") -> str:
        value = w(f"load {kind}, ptr {w.at(x, getattr(ArrayFields, name).offset, 'i8')}")
        return w(f"sext i32 {value} to i64") if kind == "i32" else value

    count, inputs, rank, sweeps, pairs, size = (w.read("%guard", index) for index in range(6))
    listed, area = w.at("%guard", 6), w(f"alloca i8, i64 {size}, align 64")
    work = w(f"ptrtoint ptr {area} to i64")
    paired = w.at(listed, w.op("mul", sweeps, 2))
    described, pitch = w.at(paired, w.op("mul", pairs, 5)), w.op("mul", rank, 2)
    items, addresses = w.at("%arrays", tuple.__basicsize__, "i8"), w(f"alloca i64, i64 {count}")
    first = w.read(items, 0, "ptr")
    require("eq", w(f"load i64, ptr {w.at('%arrays', object.__basicsize__, 'i8')}"), count)
    with w.loop(0, count) as index:
        x, own = w.read(items, index, "ptr"), w.at(described, w.op("mul", index, pitch))
        for name in ("type", "dtype"):
            require("eq", field(x, name), field(first, name))
        require("eq", field(x, "rank", "i32"), rank)
        for name, skipped in (("shape", 0), ("strides", rank)):
            with w.loop(0, rank) as axis:
                wanted = w.read(w.at(own, skipped), axis)
                require("eq", w.read(field(x, name, "ptr"), axis), wanted)
        address = field(x, "data")
        w.do(f"store i64 {address}, ptr {w.at(addresses, index)}")
        with w.when(w.op("icmp sge", index, inputs)):
            require("ne", w.op("and", field(x, "flags", "i32"), _WRITEABLE), 0)
    with w.loop(0, w.op("mul", pairs, 5), 5) as at:
        later, earlier, low, high, safe = (w.read(w.at(paired, at), index) for index in range(5))
        distance = w.op("sub", w.read(addresses, later), w.read(addresses, earlier))
        with w.when(w.op("icmp slt", low, distance)), w.when(w.op("icmp slt", distance, high)):
            require("eq", distance, safe)
    with w.loop(0, w.op("mul", sweeps, 2), 2) as at:
        sweep, blocks = w.read(listed, at, "ptr"), f"i64 0, i64 {w.read(w.at(listed, at), 1)}"
        w.do(f"call void @{prefix}sweep(ptr {sweep}, ptr {addresses}, i64 {work}, {blocks})")
    return w.text("i32 1")
