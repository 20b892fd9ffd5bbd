"""llvmlite's IR builder, with helpers for loops and records. All integers and addresses are i64."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir

Record = TypeVar("Record", bound=tuple[Any, ...])
Value = Any  # This is a value of the IR, or a Python int.

I8, I32, I64, POINTER = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()
INTO_L2, INTO_L1 = 2, 3  # These are values for the `locality` of a prefetch.


class Processor(NamedTuple):
    triple: str
    features: Sequence[str]

    def vector_bytes(self, lane_bytes: int, longest_run_bytes: int) -> int:
        """The size of the widest vector in which lanes of `lane_bytes` shuffle cheaply."""
        if ("+avx512vbmi" if lane_bytes == 1 else "+avx512bw") in self.features:
            return 64
        # AVX2 shuffles bytes only within each 16-byte half. So if runs are no longer than that,
        # joining two in one vector costs more than it saves.
        return 32 if "+avx2" in self.features and longest_run_bytes > 16 else 16


def i64(value: Value) -> Value:
    return ir.Constant(I64, value) if isinstance(value, int) else value


def function_type(pointers: int) -> Any:
    return ir.FunctionType(ir.VoidType(), [POINTER] * pointers)


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """Builds a module with one function, which takes pointers and returns nothing."""

    def __init__(self, pointers: int) -> None:
        function = ir.Function(ir.Module(), function_type(pointers), "main")
        function.attributes.add("nounwind")
        # Without this, vectors that are spilled to the stack are misaligned. At some stack depths
        # one of them then spans two pages, which on an EPYC makes the whole loop up to four times
        # as slow.
        function.attributes.alignstack = 64
        super().__init__(function.append_basic_block())

    def finish(self) -> str:
        self.ret_void()
        return str(self.module)

    def stack_words(self, count: Value) -> Value:
        return self.bitcast(self.alloca(I64, i64(count)), POINTER)

    def byte_at(self, pointer: Value, index: Value) -> Value:
        return self.gep(pointer, [i64(index)], source_etype=I8)

    def word_at(self, pointer: Value, index: Value) -> Value:
        return self.gep(pointer, [i64(index)], source_etype=I64)

    def read(self, pointer: Value, index: Value = 0) -> Value:
        return self.load(self.word_at(pointer, index), typ=I64)

    def write(self, value: Value, pointer: Value, index: Value = 0) -> None:
        self.store(value, self.word_at(pointer, index))

    def to_pointer(self, address: Value) -> Value:
        return self.inttoptr(address, POINTER)

    def less(self, a: Value, b: Value) -> Value:
        return self.icmp_signed("<", i64(a), i64(b))

    def minimum(self, a: Value, b: Value) -> Value:
        return self.select(self.less(a, b), i64(a), i64(b))

    def maximum(self, a: Value, b: Value) -> Value:
        return self.select(self.less(a, b), i64(b), i64(a))

    def shuffle(self, first: Value, second: Value, mask: Sequence[int | None]) -> Value:
        """Emit a shuffle. A lane of None in `mask` is undefined, so LLVM may choose it.

        llvmlite rejects undefined lanes, so the real mask is put in after its check.
        """
        kind = ir.VectorType(I32, len(mask))
        shuffle = self.shuffle_vector(first, second, ir.Constant(kind, 0))
        lanes = [ir.Undefined if lane is None else lane for lane in mask]
        shuffle.replace_usage(shuffle.operands[2], ir.Constant(kind, lanes))
        return shuffle

    def call_intrinsic(self, name: str, *arguments: Value) -> None:
        if name not in self.module.globals:
            ir.Function(
                self.module, ir.FunctionType(ir.VoidType(), [x.type for x in arguments]), name
            )
        self.call(self.module.globals[name], arguments)

    def prefetch(self, pointer: Value, locality: int) -> None:
        for_reading, data_cache = 0, 1
        options = [ir.Constant(I32, n) for n in (for_reading, locality, data_cache)]
        self.call_intrinsic("llvm.prefetch.p0", pointer, *options)

    def stream(self, vector: Value, pointer: Value, alignment: int) -> None:
        """Emit a non-temporal store, which goes past the cache."""
        store = self.store(vector, pointer, align=alignment)
        store.set_metadata("nontemporal", self.module.add_metadata([ir.Constant(I32, 1)]))

    def fence_streamed_stores(self, processor: Processor) -> None:
        """Emit a fence, without which another thread could miss the non-temporal stores."""
        if processor.triple.startswith("x86_64"):
            # LLVM's own fence may become a locked instruction, which does not order such stores.
            self.call_intrinsic("llvm.x86.sse.sfence")
        else:
            self.fence("seq_cst")

    @contextlib.contextmanager
    def for_range(self, start: Value, stop: Value, step: Value = 1) -> Iterator[Value]:
        """Emit a loop as Python's `for ... in range` runs it, for a positive step."""
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.less(start, stop), body, after)
        self.position_at_end(body)
        index = self.phi(I64)
        index.add_incoming(i64(start), before)
        yield index
        following = self.add(index, i64(step))
        index.add_incoming(following, self.block)
        self.cbranch(self.less(following, stop), body, after)
        self.position_at_end(after)


class RecordReader:
    """Emits loads of consecutive 64-bit words, starting at `pointer`."""

    def __init__(self, builder: Builder, pointer: Value) -> None:
        self._builder, self._pointer, self._index = builder, pointer, 0

    def words(self, count: int) -> list[Value]:
        self._index += count
        return [
            self._builder.read(self._pointer, k) for k in range(self._index - count, self._index)
        ]

    def record(self, kind: type[Record]) -> Record:
        return kind(*self.words(len(kind._fields)))  # type: ignore[attr-defined]

    def rest(self) -> Value:
        """A pointer to what has not been read."""
        return self._builder.word_at(self._pointer, self._index)
