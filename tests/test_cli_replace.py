"""The command line never loses a file, and leaves none behind."""

import errno
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpu_interleave._files.replace import replacing

from .process import ROOT, contents, python

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


def full_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


FULL = 1, "gpu-interleave: error: x: No space left on device\n"


@pytest.mark.parametrize("again", [None, signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("where", "event", "expected"),
    [
        ("os.posix_fallocate", full_disk, FULL),
        ("os.fsync", full_disk, FULL),
        ("tqdm.tqdm.update", signal.SIGINT, (130, "gpu-interleave: interrupted\n")),
        ("tqdm.tqdm.update", signal.SIGTERM, (143, "")),
        ("tqdm.tqdm.update", signal.SIGQUIT, (131, "")),
        ("tqdm.tqdm.update", signal.SIGVTALRM, (154, "")),
        ("tqdm.tqdm.update", signal.SIGRTMIN + 1, (129 + signal.SIGRTMIN, "")),
        ("shutil.copystat", signal.SIGHUP, (129, "")),
    ],
)
def test_a_full_disk_or_signals_leave_old_files_whole(
    run, tmp_path, monkeypatch, where, event, expected, again
):
    (tmp_path / "x").write_bytes(bytes(range(256)))
    monkeypatch.setattr(where, event if callable(event) else lambda *_: signal.raise_signal(event))
    if again:  # at every step of the clean-up
        remove = os.remove
        monkeypatch.setattr(os, "remove", lambda x: (signal.raise_signal(again), remove(x)))
    outcome = run("deinterleave x -o x y --dtype u1")
    assert outcome[0] == 128 + again if again and expected == FULL else outcome == expected
    assert contents(tmp_path) == {"x": bytes(range(256))}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGRTMIN])
def test_a_signal_between_renames_does_not_undo_their_success(run, tmp_path, monkeypatch, number):
    (tmp_path / "x").write_bytes(b"abcd")
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *a: (replace(*a), signal.raise_signal(number)))
    assert run("deinterleave x -o x y --dtype u1") == (0, "")
    assert contents(tmp_path) == {"x": b"ac", "y": b"bd"}


def test_a_signal_while_python_exits_does_not_either(tmp_path):
    (tmp_path / "x").write_bytes(b"AaBb")
    code = """
    import atexit, os, signal
    from gpu_interleave._cli import main
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        atexit.register(os.kill, os.getpid(), number)
    sys.argv[1:] = "to-planar x -o x --dtype u1".split()
    sys.exit(main())
    """
    assert python(code, tmp_path, PYTHONPATH=str(ROOT)) == ""
    assert contents(tmp_path) == {"x": b"ABab"}


REPLACING = """
    import os, signal
    from gpu_interleave._files.replace import replacing
    real = os.replace
    os.replace = lambda *names: (real(*names), signal.raise_signal(signal.{}))
    with replacing(["a", "b"]) as temporaries:
        for path in temporaries:
            with open(path, "w") as file:
                file.write("new")
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_library_call_finishes_its_renames_before_a_signal_ends_it(tmp_path, name):
    for old in "ab":
        (tmp_path / old).write_text("old")
    with pytest.raises(AssertionError, match="KeyboardInterrupt" if name == "SIGINT" else "-15"):
        python(REPLACING.format(name), tmp_path, PYTHONPATH=str(ROOT))
    assert contents(tmp_path) == {"a": b"new", "b": b"new"}


@pytest.mark.parametrize("failing", range(3))
def test_any_exception_on_any_thread_replaces_all_or_none(tmp_path, monkeypatch, failing):
    paths = [str(tmp_path / name) for name in "ab"]
    for path in paths:
        Path(path).write_text("old")
    replace, calls = os.replace, iter(range(99))
    monkeypatch.setattr(os, "replace", lambda *a: 1 / 0 if next(calls) == failing else replace(*a))

    def work():
        with replacing(paths):
            pass

    with ThreadPoolExecutor(1) as pool, pytest.raises(ZeroDivisionError):
        pool.submit(work).result()
    assert contents(tmp_path) == {"a": b"old", "b": b"old"}


@pytest.mark.parametrize("failing", range(6))
def test_when_any_rename_fails_no_output_is_replaced(run, tmp_path, monkeypatch, failing):
    before = {"a": b"abcdefgh", "c": b"old c", "d": b"old d"}
    for name, data in before.items():
        (tmp_path / name).write_bytes(data)
    replace, calls = os.replace, iter(range(99))
    monkeypatch.setattr(
        os, "replace", lambda *a: (full_disk if next(calls) == failing else replace)(*a)
    )
    status, error = run("unweave a -o a b c d --dtype u1")
    assert status == 1 and error.endswith("no output was replaced\n")
    assert contents(tmp_path) == before


def test_an_old_file_that_cannot_be_put_back_is_named(run, tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"abcd")
    replace, calls = os.replace, iter(range(99))
    monkeypatch.setattr(os, "replace", lambda *a: (full_disk if next(calls) else replace)(*a))
    status, error = run("unweave a -o a b --dtype u1")
    assert status == 1 and Path(error.rpartition(" is now ")[2].strip()).read_bytes() == b"abcd"


def as_user(folder, line, groups=()):
    """Everything is imported first, since that user may not be able to read it."""
    code = f"""
    import os
    from gpu_interleave._cli import main
    os.chdir({folder!r})
    main("to-planar a -o /nowhere/x --dtype u1".split())
    os.setgroups({groups}), os.setgid(1001), os.setuid(1001)
    sys.stderr = sys.stdout
    print(main({line.split()}))
    """
    return python(code)


def owned(path, data, owner, group, mode):
    path.write_bytes(data)
    os.chown(path, owner, group), path.chmod(mode)


def rights(path):
    return path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o7777


@as_root
@pytest.mark.parametrize("outputs", ["a b", "b a"])
def test_someone_elses_file_in_a_sticky_folder(outputs):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        owned(Path(folder, "a"), b"ABCD", 1001, 1001, 0o666)
        owned(Path(folder, "b"), b"abcd", 1002, 1002, 0o666)
        printed = as_user(folder, f"interleave a b -o {outputs} --dtype u1")
        assert printed.endswith("b: Operation not permitted; no output was replaced\n1\n")
        assert contents(Path(folder)) == {"a": b"ABCD", "b": b"abcd"}


@as_root
def test_a_replaced_file_keeps_its_owner_and_group_where_that_is_allowed(run):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        owned(a := Path(folder, "a"), b"ABCD", 1002, 1003, 0o660)
        assert run(f"to-planar {a} -o {a} --dtype u1") == (0, "")
        assert rights(a) == (1002, 1003, 0o660)
        assert as_user(folder, "to-planar a -o a --dtype u1", [1003]) == "0\n"
        assert rights(a) == (1001, 1003, 0o660) and a.read_bytes() == b"ABCD"
        assert "warning: a: loses its group (1003)" in as_user(
            folder, "to-planar a -o a --dtype u1"
        )
        assert rights(a) == (1001, 1001, 0o600)  # the new group gains nothing


def test_a_hard_link_keeps_the_old_data(run, tmp_path):
    (tmp_path / "x").write_bytes(b"AaBb")
    os.link("x", "link")
    assert run("to-planar x -o x --dtype u1") == (0, "")
    assert contents(tmp_path) == {"x": b"ABab", "link": b"AaBb"}


@pytest.mark.parametrize(
    ("count", "change", "message"),
    [
        (2, lambda: os.truncate("x", 200), "x: was cut short"),
        (40, lambda: os.truncate("x", 200), "x: was cut short"),
        (40, lambda: os.path.exists("y") and os.rename("y", "x"), "x: was replaced"),
    ],
)
def test_an_input_that_changes_during_the_run(run, tmp_path, monkeypatch, count, change, message):
    for name in "xy":
        (tmp_path / name).write_bytes(bytes(4000))
    monkeypatch.setattr("tqdm.tqdm.update", lambda *_: change())
    status, error = run(f"unweave x -o {' '.join(map(str, range(count)))} --dtype u1")
    assert status == 1 and message in error and error.count("\n") == 1
    assert set(contents(tmp_path)) <= {"x", "y"}


def test_another_program_keeps_its_own_ctrl_c():
    assert (
        python("import signal; print(signal.getsignal(2) is signal.default_int_handler)")
        == "True\n"
    )
