"""Finding out whether our kernels can run on this machine, and explaining why if they cannot."""

from types import ModuleType

from numpy.lib import NumpyVersion

from .._moves.moves import Move, View
from . import launch
from .choose import jobs
from .device import driver, on_device
from .kernels import PlacedMove
from .tuning import Tuning

OLDEST_CUPY = "14.0.1"
OLDEST_CAPABILITY = 75

_EXTRA = "the [cuda12] or [cuda13] extra that matches your driver"
# We test with the commonest move, a two-way weave. An empty kernel would compile even where ours do
# not.
_MOVE = Move(True, (8,), 2, (View(0, 0, (2,)), View(0, 16, (2,))), (View(1, 0, (4,), 2),))


def find_gpu() -> ModuleType:
    """CuPy, if the kernels load on the current device. Otherwise raises RuntimeError."""
    try:
        cupy = usable_cupy()
        try:
            cupy.cuda.runtime.getDeviceCount()
            device = cupy.cuda.runtime.getDevice()
        except Exception as error:
            raise RuntimeError(
                f"CUDA finds no usable GPU ({_summarize(error)}); check nvidia-smi and "
                "CUDA_VISIBLE_DEVICES, and that the NVIDIA driver is as new as CuPy's CUDA"
            ) from error
    except RuntimeError:
        try:
            driver()
        except OSError:
            raise RuntimeError(
                "there is no NVIDIA driver; install one if this machine has an NVIDIA GPU"
            ) from None
        raise
    load_kernel(cupy, device)
    return cupy


def usable_cupy(extra: str = _EXTRA) -> ModuleType:
    cure = f"install gpu_interleave with {extra}"
    try:
        import cupy
    except Exception as error:  # A CuPy built for another NumPy or CUDA fails in many ways.
        raise RuntimeError(f"CuPy cannot be imported ({_summarize(error)}); {cure}") from error
    if NumpyVersion(cupy.__version__) < OLDEST_CUPY:
        raise RuntimeError(f"CuPy {cupy.__version__} is older than {OLDEST_CUPY}; {cure}")
    return cupy  # type: ignore[no-any-return]


def load_kernel(cupy: ModuleType, device: int, extra: str = _EXTRA) -> None:
    try:
        (job,) = jobs(PlacedMove(_MOVE, (0, 0), Tuning()))
        on_device(device, launch.load, job.kernel, 1, device)
    except Exception as error:
        raise RuntimeError(
            f"CuPy cannot build our kernels ({_summarize(error)}); they need a GPU of compute "
            f"capability {OLDEST_CAPABILITY / 10} or later, and gpu_interleave installed with "
            f"{extra}, in an environment that holds no other version of CUDA"
        ) from error


def _summarize(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
