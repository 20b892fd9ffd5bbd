import gc
import os
import shlex
import signal

import pytest
from hypothesis import HealthCheck, settings

from .backends import BACKENDS, need_gpu
from .loops_on_disk import share_loops
from .process import ROOT

# Before JAX loads: devices to shard over, and no grab of most of a GPU's memory.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The idle threads of OpenBLAS and OpenMP spin, in each of the many processes that tests start.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Or Inductor tries each of the processor's instruction sets in a process of its own.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
# JAX compiles a program for each new shape, which later runs need not repeat.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / ".cache" / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

OPT_IN = ("huge", "model")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_addoption(parser):
    for name in OPT_IN:
        parser.addoption(f"--{name}", action="store_true", help=f"run the tests marked {name}")
    parser.addoption("--weights", help=f"with --model, a local model.safetensors of {MODEL}")
    parser.addoption("--no-pool", action="store_true", help="turn off CuPy's memory pool")
    parser.addoption("--report-at-once", action="store_true", help="print failures as they happen")


def pytest_configure(config):
    share_loops()
    if config.getoption("no_pool"):
        import cupy

        cupy.cuda.set_allocator(None)


def pytest_collection_finish():
    """A full collection of garbage goes through all of torch and JAX, so make those few."""
    gc.freeze()
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 200)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """pytest keeps the details for its end, which a run that is killed never reaches."""
    report = yield
    if report.failed and item.config.getoption("report_at_once"):
        with item.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)
    return report


def pytest_runtest_setup(item):
    for name in OPT_IN:
        if item.get_closest_marker(name) and not item.config.getoption(name):
            pytest.skip(f"needs --{name}")


def pytest_generate_tests(metafunc):
    """A test that takes `backend` runs on all of them, or on those that its marks select."""
    if "backend" not in metafunc.fixturenames:
        return
    mark = metafunc.definition.get_closest_marker("backends")
    names = mark.args if mark else BACKENDS
    if metafunc.definition.get_closest_marker("writes"):
        names = [name for name in names if BACKENDS[name].mutable]
    marked = [pytest.param(n, marks=[pytest.mark.gpu] * n.endswith("gpu")) for n in names]
    metafunc.parametrize("backend", marked, indirect=True)


@pytest.fixture(autouse=True)
def signals_are_heard():
    """A background job starts with some of them ignored, as would the processes that it starts."""
    numbers = signal.SIGINT, signal.SIGQUIT, signal.SIGHUP
    before = [signal.signal(number, signal.default_int_handler) for number in numbers]
    yield
    for number, handler in zip(numbers, before):
        signal.signal(number, handler)


@pytest.fixture
def backend(request):
    chosen = BACKENDS[request.param]()
    with chosen.active():
        yield chosen


@pytest.fixture
def cupy():
    """CuPy on a real GPU."""
    return need_gpu()


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty directory, in tiny pieces; give its exit status and its errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpu_interleave._files.engine.BUFFER_BYTES", 100)
    monkeypatch.setattr("gpu_interleave._files.engine.MOST_GAP_BYTES", 16)
    monkeypatch.setattr("gpu_interleave._files.engine.COPY_BYTES", 7)

    def command(line):
        from gpu_interleave._cli import main

        try:
            status = main(shlex.split(line))
        except SystemExit as leaving:
            status = leaving.code
        command.printed, errors = capsys.readouterr()
        return status, errors

    return command


@pytest.fixture
def launches():
    from .cuda_on_host import cuda_on_host

    with cuda_on_host() as made:
        yield made


@pytest.fixture(scope="session")
def model_file(request):
    """For tests marked `model`."""
    if local := request.config.getoption("weights"):
        return local
    from huggingface_hub import hf_hub_download

    return hf_hub_download(MODEL, "model.safetensors")


@pytest.fixture(scope="session")
def weight(model_file):
    import ml_dtypes  # noqa: F401  (which tells NumPy of bfloat16)
    from safetensors import safe_open

    with safe_open(model_file, "numpy") as file:
        yield lambda layer, name: file.get_tensor(f"model.layers.{layer}.{name}_proj.weight").copy()
