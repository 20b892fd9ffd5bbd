"""Signals, `fork` and lack of memory at the worst moments. Each test has a process of its own."""

import pytest

from .process import COMPILE_AT_ONCE, LARGE, python

pytest.importorskip("llvmlite")

# Calls `midway()` once, when llvmlite is half imported or is about to compile.
MIDWAY = """
    import signal, threading, time
    def hook(moment):
        def watch(event, arguments):
            if event == moment[0] and moment[1] in str(arguments[:2]) and not seen:
                seen.append(True)
                midway()
        sys.addaudithook(watch)
    seen = []
"""
moments = pytest.mark.parametrize(
    "moment", [("import", "llvmlite.binding.module"), ("ctypes.dlsym", "FinalizeObject")], ids=str
)


@moments
def test_ctrl_c_during_the_first_large_call(moment):
    code = f"""
    def midway():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)
    hook({moment})
    try:
        large()
    except KeyboardInterrupt:
        print("interrupted")
    large()
    other = threading.Thread(target=lambda: print(gi.to_planar(np.arange(1 << 20), 4)[:3]))
    other.start(), other.join()
    """
    assert python(LARGE + MIDWAY + code, PYTHONWARNINGS="error") == "interrupted\n[0 4 8]\n"


@moments
def test_fork_while_another_thread_is_in_its_first_large_call(moment):
    code = f"""
    reached = threading.Event()
    def midway():
        reached.set()
        time.sleep(0.3)
    hook({moment})
    threading.Thread(target=large).start()
    assert reached.wait(60)
    if not os.fork():
        signal.alarm(60)
        large()
        os._exit(int(gi.to_planar(np.arange(1 << 20), 4)[1]))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(LARGE + MIDWAY + code) == "4\n"


@pytest.mark.parametrize("no_jit", ["0", "1"])
def test_fork_after_threads_have_started(no_jit):
    code = """
    import multiprocessing
    large()
    child = multiprocessing.get_context("fork").Process(target=large)
    child.start(), child.join(100)
    print(child.exitcode)
    """
    assert python(LARGE + code, GPU_INTERLEAVE_NO_JIT=no_jit) == "0\n"


def test_a_call_writes_no_file_and_imports_only_where_fork_waits():
    code = """
    from gpu_interleave._common.signals import FORK_LOCK
    def watch(event, arguments):
        if event == "import" and not FORK_LOCK._is_owned():
            print("imports", arguments[0])
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            print("writes", arguments[0])
    x = np.ones((1 << 18, 16), "f4")
    sys.addaudithook(watch)
    large(), gi.to_planar(x, axis=0, out=x), gi.weave([x.T, x.T]), gi.to_planar(x[1:], out=x[:-1])
    print("llvmlite" in sys.modules)
    """
    assert python(LARGE + code, PYTHONDONTWRITEBYTECODE="1") == "True\n"


def test_no_helper_outlives_a_call_however_many_signals_come():
    code = """
    import signal, threading, time
    from gpu_interleave._cpu.threads import share
    begun, done = threading.Event(), []
    def do(task, thread):
        if not thread:
            begun.wait(), time.sleep(60)
        begun.set()
        for _ in range(20):
            time.sleep(0.002)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        done.append(task)
    def interrupt(*_):
        if not done:
            raise KeyboardInterrupt
    signal.signal(signal.SIGUSR1, interrupt)
    try:
        share(range(10), do, 2)
    except KeyboardInterrupt:
        print(done)
    """
    assert python(code) == "[5]\n"


@pytest.mark.parametrize("no_jit", ["0", "1"])
def test_nothing_is_written_once_a_call_has_raised(no_jit):
    code = """
    import signal, time
    from gpu_interleave._cpu import threads
    threads.count = lambda: 4
    x = np.ones((2, 16 << 20), "u1")
    out = gi.weave(x)
    def interrupt(_, frame):
        while frame and "gpu_interleave" not in frame.f_globals["__name__"]:
            frame = frame.f_back
        if frame:
            raise KeyboardInterrupt
    signal.signal(signal.SIGALRM, interrupt)
    cut = 0
    for delay in np.linspace(1e-5, 2e-3, 40):
        out[::4096] = 0
        signal.setitimer(signal.ITIMER_REAL, delay, 1e-4)
        try:
            gi.weave(x, out=out)
        except KeyboardInterrupt:
            written = out[::4096].sum()
            cut += written < len(out) // 4096
            time.sleep(0.01)
            assert out[::4096].sum() == written
        signal.setitimer(signal.ITIMER_REAL, 0)
    print(cut > 0, gi.weave(x, out=out).all())
    """
    assert python(COMPILE_AT_ONCE + code, GPU_INTERLEAVE_NO_JIT=no_jit) == "True True\n"


WARNED = """
    import warnings
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for ways in (2, 4, 8):
            assert gi.to_planar(x, ways, out=out)[:3].tolist() == [0, ways, 2 * ways]
    print(*(f"{w.category.__name__}: {w.message}" for w in caught), sep="\\n")
"""
ARRAYS = "    x = np.arange(1 << 20); out = x.copy()\n"


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("mib", [2, 20, 100, 200, 300, 2000])
def test_a_tight_limit_on_address_space(mib, loaded):
    code = f"""
    import resource
    if {loaded}:
        large()
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + ({mib} << 20),) * 2)
    """
    lines = python(LARGE + ARRAYS + code + WARNED.lstrip(" ")).strip().splitlines()
    assert all(line.startswith("RuntimeWarning: NumPy's slower loops") for line in lines)
    assert len(lines) in ({0} if mib == 2000 else {1} if mib <= 20 or not loaded else {0, 1})


def test_a_compiler_that_cannot_be_loaded(tmp_path):
    (tmp_path / "llvmlite.py").write_text("raise OSError('no such library\\nsecond line')")
    (line,) = python(COMPILE_AT_ONCE + ARRAYS + WARNED, PYTHONPATH=str(tmp_path)).splitlines()
    assert "(OSError: no such library)" in line and "GPU_INTERLEAVE_NO_JIT=1" in line
