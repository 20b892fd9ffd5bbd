"""Writing a function of LLVM IR as text. Integers and addresses are all i64."""

import contextlib
from collections.abc import Iterator
from itertools import count

Value = str | int


class Writer:
    def __init__(self, signature: str) -> None:
        self._lines, self._names = [f"define {signature} nounwind {{"], count()

    def __call__(self, instruction: str) -> str:
        """Add an instruction, and give the name of its result."""
        name = f"%v{next(self._names)}"
        self.do(f"{name} = {instruction}")
        return name

    def do(self, *lines: str) -> None:
        self._lines += lines

    def text(self, result: str = "void") -> str:
        return "\n".join([*self._lines, f"ret {result}", "}", ""])

    def leave(self, result: str) -> None:
        """Return early. What follows in the same branch is never reached."""
        self.do(f"ret {result}", f"dead{next(self._names)}:")

    def op(self, name: str, a: Value, b: Value) -> str:
        return self(f"{name} i64 {a}, {b}")

    def choose(self, condition: str, a: Value, b: Value) -> str:
        return self(f"select i1 {condition}, i64 {a}, i64 {b}")

    def at(self, pointer: str, index: Value, kind: str = "i64") -> str:
        return self(f"getelementptr {kind}, ptr {pointer}, i64 {index}")

    def read(self, pointer: str, index: Value = 0, kind: str = "i64") -> str:
        """The word at that index."""
        return self(f"load {kind}, ptr {self.at(pointer, index)}")

    @contextlib.contextmanager
    def loop(self, start: Value, stop: Value, step: Value = 1) -> Iterator[str]:
        """As `range`, for a positive step."""
        name = f"loop{next(self._names)}"
        entered = self.op("icmp slt", start, stop)
        self.do(f"br i1 {entered}, label %{name}.in, label %{name}.out")
        self.do(f"{name}.in:", f"br label %{name}", f"{name}:")
        index = self(f"phi i64 [{start}, %{name}.in], [%{name}.next, %{name}.end]")
        yield index
        self.do(f"br label %{name}.end", f"{name}.end:", f"%{name}.next = add i64 {index}, {step}")
        again = self.op("icmp slt", f"%{name}.next", stop)
        self.do(f"br i1 {again}, label %{name}, label %{name}.out", f"{name}.out:")

    @contextlib.contextmanager
    def when(self, condition: str) -> Iterator[None]:
        name = f"when{next(self._names)}"
        self.do(f"br i1 {condition}, label %{name}, label %{name}.out", f"{name}:")
        yield
        self.do(f"br label %{name}.out", f"{name}.out:")
