"""LLVM's machine code for the CPU's loops, shared between the tests' processes and runs.

Each loop's IR is still written and parsed. Only a text that was compiled before, by the same LLVM
for the same processor, is not compiled again.
"""

import hashlib
from importlib.util import find_spec

from .kept_files import drafting
from .process import ROOT

CACHE = ROOT / ".cache" / "loops"


def share_loops():
    """For the rest of this process."""
    if not find_spec("llvmlite"):
        return
    from llvmlite import binding

    target = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    compiler = (ROOT / "gpu_interleave" / "_cpu" / "compiled" / "compiler.py").read_text()
    key = repr((target, binding.llvm_version_info, compiler))
    folder = CACHE / hashlib.sha256(key.encode()).hexdigest()[:16]

    def store(module, code):
        with drafting(folder / module.name) as draft:
            draft.write_bytes(code)

    def load(module):
        path = folder / module.name  # which is a digest of its text
        return path.read_bytes() if path.exists() else None

    def create_compiler(*arguments, real=binding.create_mcjit_compiler):
        jit = real(*arguments)
        jit.set_object_cache(store, load)
        return jit

    binding.create_mcjit_compiler = create_compiler
