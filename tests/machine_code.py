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
    """(the instructions' names, resources such as REG and STACK)"""
    files = metadata.files("nvidia-cuda-cuobjdump")
    tool = Path(next(file for file in files if file.name == "cuobjdump").locate())
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin(source, arch))
        file.flush()
        text = subprocess.check_output(
            [tool, "--dump-sass", "--dump-resource-usage", file.name],
            env={**os.environ, "PATH": f"{tool.parent}{os.pathsep}{os.environ['PATH']}"},
            text=True,
        )
    names = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)", text)
    usage = {key: int(n) for key, n in re.findall(r"\b(REG|STACK|LOCAL|SHARED):(\d+)", text)}
    return [name for name in names if name != "NOP"], usage
