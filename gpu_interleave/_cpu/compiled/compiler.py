"""LLVM IR to machine code, by llvmlite. Nothing is kept on disk: a loop takes about 0.01 s."""

import importlib.util
import mmap
import os
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from ..._arguments import warn
from ..._forks import HELD_OFF
from .. import threads

# LLVM ends the process when it runs out of memory, so this much address space is tried first.
_LOADING_BYTES, _COMPILING_BYTES = 320 << 20, 32 << 20
_SWITCHES = "GPU_INTERLEAVE_NO_JIT", "GPU_INTERLEAVE_NO_NUMBA"

# Writes a module, given a prefix for its symbols and the processor's features.
Source = Callable[[str, Sequence[str]], str]


class UnavailableError(Exception):
    """There is no compiler, or it has failed."""


class _Engine:
    def __init__(self) -> None:
        mmap.mmap(-1, _LOADING_BYTES).close()
        from llvmlite import binding

        binding.check_jit_execution()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        self.parse, self.numbers = binding.parse_assembly, count()
        self.features = binding.get_host_cpu_features().flatten().split(",")
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), ",".join(self.features), jit=True
        )
        self.jit: Any = binding.create_mcjit_compiler(self.parse(""), machine)

    def compile(self, source: Source, names: Sequence[str]) -> list[int]:
        mmap.mmap(-1, _COMPILING_BYTES).close()
        prefix = f"gpu_interleave_{next(self.numbers)}_"
        module = self.parse(source(prefix, self.features))
        self.jit.add_module(module)
        self.jit.finalize_object()
        addresses = [self.jit.get_function_address(prefix + name) for name in names]
        self.jit.remove_module(module)
        module.close()
        return addresses


_engine: _Engine | None = None
_absent = False


def enabled() -> bool:
    return not _absent and all(os.environ.get(name, "") in ("", "0") for name in _SWITCHES)


def functions(source: Source, *names: str) -> list[int]:
    """The addresses of those that `source` defines. They last as long as the process."""
    # An exception in the middle of llvmlite's import, or of its lock, would break it for good.
    found = threads.unbroken(lambda: _compile(source, names))
    if isinstance(found, list):
        return found
    if found:
        cause = f"{type(found).__name__}: {found}".partition("\n")[0]
        warn(
            f"NumPy's slower loops are used, because llvmlite failed ({cause}); raise any limit on "
            f"memory, or reinstall the [cpu] extra, or set {_SWITCHES[0]}=1",
            RuntimeWarning,
        )
    raise UnavailableError


def _compile(source: Source, names: Sequence[str]) -> list[int] | Exception | None:
    """An exception is given only once; there is none if llvmlite is simply not installed."""
    global _engine, _absent
    with HELD_OFF:
        try:
            if not _absent and (_engine or importlib.util.find_spec("llvmlite")):
                _engine = _engine or _Engine()
                return _engine.compile(source, names)
        except Exception as error:  # short of memory, an import fails in many ways
            _absent = True
            return error
        _absent = True
        return None
