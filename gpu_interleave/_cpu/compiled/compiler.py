"""Compiling LLVM IR to machine code with llvmlite. Nothing is kept on disk, or ever freed."""

import ctypes
import hashlib
import importlib.util
import mmap
import os
from collections.abc import Callable, Iterable
from typing import Any

from ..._common import cache, nvtx
from ..._common.arguments import warn
from ..._common.signals import FORK_LOCK
from .. import threads
from .microtiles import LoopForm
from .transposes import TransposeForm

Form = LoopForm | TransposeForm

# Each loop takes about 30 KiB, and a few of the 65,530 mappings that a process may have. Past this
# number, new schedules use NumPy's loops.
MOST_LOOPS = 512
# LLVM ends the process if it runs out of memory, so we first test that this much address space is
# free.
_LOADING_BYTES, _COMPILING_BYTES = 320 << 20, 32 << 20
_SWITCH = "GPU_INTERLEAVE_NO_JIT"


class UnavailableError(Exception):
    """There is no compiler, or it has failed, or it has made all the loops that it may."""


class _Engine:
    def __init__(self) -> None:
        mmap.mmap(-1, _LOADING_BYTES).close()
        from llvmlite import binding

        from . import builder
        from .loop_ir import driver_module

        binding.check_jit_execution()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        triple, features = binding.get_process_triple(), binding.get_host_cpu_features().flatten()
        machine = binding.Target.from_triple(triple).create_target_machine(
            binding.get_host_cpu_name(), features, jit=True
        )
        self._parse = binding.parse_assembly
        self._processor = builder.Processor(triple, features.split(","))
        self._jit: Any = binding.create_mcjit_compiler(self._parse(""), machine)
        # ctypes releases the GIL while it runs.
        signature = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)
        self.driver = signature(self._compile(driver_module()))

    def compile_loop(self, form: Form) -> int:
        from . import loop_ir, transpose_ir

        if isinstance(form, TransposeForm):
            return self._compile(transpose_ir.transpose_module(form, self._processor))
        return self._compile(loop_ir.loop_module(form, self._processor))

    def _compile(self, text: str) -> int:
        mmap.mmap(-1, _COMPILING_BYTES).close()
        module = self._parse(text)
        (function,) = [x for x in module.functions if not x.is_declaration]
        # All loops share one symbol table, so each is named after a digest of its text.
        name = f"gpu_interleave_{hashlib.sha256(text.encode()).hexdigest()[:32]}"
        module.name = function.name = name
        self._jit.add_module(module)
        self._jit.finalize_object()
        address: int = self._jit.get_function_address(name)
        self._jit.remove_module(module)
        module.close()
        return address


_engine: _Engine | None = None
_has_failed = False
# The address of each compiled loop. The key is a digest of its form, as a form can take 50 KiB.
_loops: dict[bytes, int] = {}


def is_enabled() -> bool:
    return not _has_failed and os.environ.get(_SWITCH, "") in ("", "0")


def seconds_to_compile(form: Form) -> float:
    """Estimate the time to compile a loop, on a 2.5 GHz EPYC."""
    if isinstance(form, TransposeForm):
        return 0.02 + 0.03 / form.unit + 0.003 * form.source_members * form.target_members
    runs = sum([len(tile.continues) for tile in form.microtiles])
    return 0.008 + 15e-6 * runs * sum([tile.stored_lanes for tile in form.microtiles])


def missing_loops(forms: Iterable[Form]) -> list[Form]:
    missing = [form for form in forms if _digest(form) not in _loops]
    if missing and len(_loops) + len(missing) > MOST_LOOPS:
        raise UnavailableError
    return missing


def loop_address(form: Form) -> int:
    if _digest(form) not in _loops:
        # A KeyboardInterrupt during llvmlite's import, or while it holds its lock, would break it
        # for good.
        with nvtx.named_range("compile"):
            error = threads.run_uninterrupted(lambda: _compile_loop(form))
        if error:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            warn(
                f"NumPy's slower loops are used, because llvmlite failed ({cause}); raise any "
                f"limit on memory, or reinstall the [cpu] extra, or set {_SWITCH}=1",
                RuntimeWarning,
            )
        if _digest(form) not in _loops:
            raise UnavailableError
    return _loops[_digest(form)]


def driver() -> Callable[[bytes, bytes], None]:
    """The compiled `run(grid, call)`. It exists once any loop has been compiled."""
    assert _engine is not None
    return _engine.driver


@cache.cached(lambda _: 1000)  # The form's microtiles are counted where they are made.
def _digest(form: Form) -> bytes:
    return hashlib.sha256(repr(form).encode()).digest()


def _compile_loop(form: Form) -> Exception | None:
    """Compile a loop into `_loops`, or set `_has_failed`.

    Return the error of the first failure, for a warning. A missing llvmlite is not an error.
    """
    global _engine, _has_failed
    with FORK_LOCK:
        try:
            if _has_failed or not (_engine or importlib.util.find_spec("llvmlite")):
                _has_failed = True
            elif _digest(form) not in _loops:  # Another thread may have compiled it meanwhile.
                _engine = _engine or _Engine()
                _loops[_digest(form)] = _engine.compile_loop(form)
        except Exception as error:  # When memory is short, an import fails in many ways.
            _has_failed = True
            return error
    return None
