"""Kernels compiled by NVRTC, and what cuobjdump says of them."""

import functools
import hashlib
import os
import re
import subprocess
from importlib import metadata
from pathlib import Path

from .kept_files import drafting
from .process import ROOT

CACHE = ROOT / ".cache" / "cubins"


def cubin(source, arch, optimised):
    """The path of the compiled program, which is kept for later runs."""
    from cuda.bindings import nvrtc
    from cuda.core import Program, ProgramOptions

    key = repr((source, arch, optimised, nvrtc.nvrtcVersion(), Path(__file__).read_text()))
    path = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.cubin"
    if not path.exists():
        # CuPy adds the last two options itself.
        options = ProgramOptions(
            arch=arch, std="c++17", ftz=True, device_as_default_execution_space=True
        )
        options.ofast_compile = None if optimised else "max"
        code = Program(source, code_type="c++", options=options).compile("cubin").code
        with drafting(path) as draft:
            draft.write_bytes(bytes(code))
    return path


def disassemble(sources, arch="sm_90"):
    """For each kernel, the names of its instructions."""
    found = {}
    for name, text in _dump_each("--dump-sass", sources, arch, optimised=True):
        names = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)", text)
        found[name] = [name for name in names if name != "NOP"]
    return found


def resources(sources, arch="sm_90", optimised=True):
    """For each kernel, its registers, and bytes of stack, local and shared memory."""
    return {
        name: {key: int(n) for key, n in re.findall(r"\b(REG|STACK|LOCAL|SHARED):(\d+)", text)}
        for name, text in _dump_each("--dump-resource-usage", sources, arch, optimised)
    }


def _dump_each(option, sources, arch, optimised):
    """Kernels of one family are compiled as one program: starting the tools is most of the time."""
    programs = {}
    for source in sources:
        templates, marker, entry = source.rpartition('extern "C"')
        programs[templates] = programs.get(templates, templates) + marker + entry
    for program in programs.values():
        text = _dump(option, cubin(program, arch, optimised))
        _, *parts = re.split(r"Function (?:: )?(\w+)", text)
        yield from zip(parts[0::2], parts[1::2])


@functools.cache
def _cuobjdump():
    files = metadata.files("nvidia-cuda-cuobjdump")
    return Path(next(file for file in files if file.name == "cuobjdump").locate())


def _dump(option, file):
    path = f"{_cuobjdump().parent}{os.pathsep}{os.environ['PATH']}"  # where nvdisasm is too
    command = [_cuobjdump(), option, file]
    return subprocess.check_output(command, env={**os.environ, "PATH": path}, text=True)
