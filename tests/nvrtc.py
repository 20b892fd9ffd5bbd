"""Compile one kernel with a chosen NVRTC: `python nvrtc.py FOLDER CAPABILITY SECONDS < kernel.cu`.

`compilers.py` runs this as a child process. It imports neither CuPy nor the package, so the only
NVRTC that it loads is the one in FOLDER. The system kills it after SECONDS of processor time.
"""

import ctypes
import resource
import sys
from pathlib import Path

# What CuPy adds to the options of every RawKernel, apart from the architecture and include paths.
CUPY_OPTIONS = "-ftz=true", "--device-as-default-execution-space"


def load(folder):
    """Load NVRTC from an unpacked wheel. It looks for its builtins by name, so those go first."""
    for pattern in ("libnvrtc-builtins.so.*", "libnvrtc.so.*"):
        (path,) = Path(folder).rglob(pattern)
        library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    return library


def errors(nvrtc, source, options):
    """Compile `source` to machine code. Return the compiler's log if that fails, or else None."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None)
    flags = (ctypes.c_char_p * len(options))(*[option.encode() for option in options])
    status = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    if status == 0 and size.value > 0:
        return None
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    return f"status {status}: {log.value.decode()}"


if __name__ == "__main__":
    _, folder, capability, seconds, *own_options = sys.argv
    resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds)))
    options = *own_options, *CUPY_OPTIONS, f"-arch=sm_{capability}"
    sys.exit(errors(load(folder), sys.stdin.buffer.read(), options))
