"""Kernels compiled by NVRTC, and what cuobjdump says of them."""

import functools
import os
import re
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path


@functools.cache
def cubin(source, arch):
    from cuda.core import Program, ProgramOptions

    # CuPy adds the last two options itself.
    options = ProgramOptions(
        arch=arch, std="c++17", ftz=True, device_as_default_execution_space=True
    )
    return bytes(Program(source, code_type="c++", options=options).compile("cubin").code)


def disassemble(source, arch="sm_90"):
    """The names of the instructions."""
    text = _dump("--dump-sass", cubin(source, arch))
    names = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)", text)
    return [name for name in names if name != "NOP"]


def resources(source, arch="sm_90"):
    """Registers, and bytes of stack, local and shared memory."""
    text = _dump("--dump-resource-usage", cubin(source, arch))
    return {key: int(n) for key, n in re.findall(r"\b(REG|STACK|LOCAL|SHARED):(\d+)", text)}


@functools.cache
def _cuobjdump():
    files = metadata.files("nvidia-cuda-cuobjdump")
    return Path(next(file for file in files if file.name == "cuobjdump").locate())


def _dump(option, code):
    path = f"{_cuobjdump().parent}{os.pathsep}{os.environ['PATH']}"  # where nvdisasm is too
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(code)
        file.flush()
        command = [_cuobjdump(), option, file.name]
        return subprocess.check_output(command, env={**os.environ, "PATH": path}, text=True)
