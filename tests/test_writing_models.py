"""Writing a model beside other processes and threads, after a kill, and on lesser file systems."""

import errno
import json
import mmap
import os
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gpu_interleave import checkpoints
from gpu_interleave._files import replace
from gpu_interleave.checkpoints import _reading

from .arrays import assert_same, noise
from .process import ROOT, python, shell
from .test_cli_checkpoints import load_file, save_file, tree

SHARDS = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
INDEX = "model/model.safetensors.index.json"
TENSORS = {"a.weight": noise((2, 4), seed=1), "b.weight": noise((2, 4), seed=2)}
TRANSPOSE = "'m k -> k m' --tensors '*.weight'"


@pytest.fixture(autouse=True)
def model(in_an_empty_folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    os.makedirs("model/extra")
    for shard, name in zip(SHARDS, TENSORS):
        save_file({name: TENSORS[name]}, f"model/{shard}")
    Path(INDEX).write_text(json.dumps({"weight_map": dict(zip(TENSORS, SHARDS))}))
    Path("model/extra/notes.txt").write_text("notes")


def edit(source="model", target="out"):
    with checkpoints.edit(source, target):
        pass


def leftovers():
    return [*Path().rglob(".gpu-interleave-*")]


def test_a_forked_worker_can_read_but_not_write_or_end_the_edit():
    code = """
    import os
    from gpu_interleave import checkpoints
    with checkpoints.edit("model", "out") as model:
        if os.fork() == 0:
            print(model["a.weight"].shape)
            for change in (
                lambda: model.update(x=np.zeros(8)),
                lambda: model.stack("x", [np.zeros(8)]),
                lambda: model.pop("a.weight"),
            ):
                try:
                    change()
                except ValueError as error:
                    print("forked" in str(error))
            sys.exit()
        os.wait()
        model["own"] = np.ones(8)
    """
    assert python(code, ".") == "(2, 4)\nTrue\nTrue\nTrue\n"
    assert load_file("out/model.safetensors").keys() == {*TENSORS, "own"}


@pytest.mark.parametrize("size", [8, 3], ids=["in the shard", "in a spool"])
def test_a_tensor_is_read_back_while_another_thread_ends_its_shard(monkeypatch, size):
    """The writer stops where the shard's files are closed, and their new place is not yet known."""
    move_to, reads = _reading.Data.move_to, []

    def read_meanwhile(data, file):
        reads.append(reader.submit(model.__getitem__, "first"))
        threading.Event().wait(0.05)
        move_to(data, file)

    with (
        ThreadPoolExecutor(1) as reader,
        checkpoints.edit("model", "out", max_shard_bytes=1) as model,
    ):
        model["first"] = noise(size)
        with monkeypatch.context() as patch:
            patch.setattr(_reading.Data, "move_to", read_meanwhile)
            model["second"] = noise(8)
        assert reads
        for read in reads:
            assert_same(read.result(), noise(size))


IN_PLACE = {
    "a raw file": "to-planar raw -o raw --dtype uint8",
    "a folder": f"rearrange model {TRANSPOSE} -o model",
}


@pytest.mark.parametrize("line", IN_PLACE.values(), ids=IN_PLACE)
def test_a_second_conversion_in_place_is_refused_while_the_first_writes(run, monkeypatch, line):
    Path("raw").write_bytes(b"AaBbCc")
    second = []
    monkeypatch.setattr(
        "tqdm.tqdm.update", lambda *_: second or second.append(shell(f"gi {line}", "."))
    )
    assert run(line) == (0, "")
    assert second[0].returncode == 1 and b"being written by another run" in second[0].stderr
    assert not leftovers()


@pytest.mark.parametrize("line", IN_PLACE.values(), ids=IN_PLACE)
def test_a_conversion_that_another_has_overtaken_is_refused(run, monkeypatch, line):
    Path("raw").write_bytes(b"AaBbCc")
    replacing, after_the_other = replace.replacing, []

    def overtaken(*arguments):
        assert shell(f"gi {line}", ".").returncode == 0
        after_the_other.append(tree())
        return replacing(*arguments)

    monkeypatch.setattr(replace, "replacing", overtaken)
    status, error = run(line)
    assert status == 1 and "was changed by another program" in error
    assert [tree()] == after_the_other


@pytest.mark.parametrize("target", ["new", "empty", "made since", "file.safetensors"])
def test_the_next_run_removes_what_a_killed_one_left(target):
    source = f"model/{SHARDS[0]}" if "." in target else "model"
    if target == "empty":
        os.mkdir(target)
    code = f"""if True:
        from gpu_interleave import checkpoints
        with checkpoints.edit({source!r}, {target!r}):
            print(flush=True), input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as first:
        first.stdout.readline()
        with pytest.raises(ValueError, match="being written by another run"):
            edit(source, target)
        edit("model", "elsewhere")
        first.terminate()
        assert first.wait() == -signal.SIGTERM and leftovers()
    if target == "made since":
        os.mkdir(target)
    edit(source, target)
    assert os.path.exists(target) and not leftovers()


@pytest.mark.parametrize("target", ["new/out", "empty", "file.safetensors"])
@pytest.mark.parametrize("by_command", [False, True])
def test_files_are_synced_before_they_appear_and_folders_after(
    run, monkeypatch, target, by_command
):
    os.mkdir("empty")
    source, synced = f"model/{SHARDS[0]}" if "." in target else "model", {}

    def note(descriptor):
        status = os.fstat(descriptor)
        synced[status.st_ino] = os.path.isfile(target) or any(Path(target).glob("*.safetensors"))

    monkeypatch.setattr(os, "fsync", note)
    if by_command:
        assert run(f"rearrange {source} {TRANSPOSE} -o {target}") == (0, "")
    else:
        edit(source, target)
    for path in (Path(target), *Path(target).rglob("*"), *Path(target).parents):
        has_appeared = synced[path.stat().st_ino]
        assert not has_appeared if path.is_file() else has_appeared or target == "new/out"
    assert synced[Path(target).parent.stat().st_ino]


def save_ranks():
    for shard in (*SHARDS, os.path.basename(INDEX)):
        os.remove(f"model/{shard}")
    for rank in (1, 2):
        path = f"model/shard-0000{rank}-model-00001-of-00001.safetensors"
        save_file(TENSORS, path, {"DCP_SHARDING_INFO": "{}"})
    return path


def name_another_tensor():
    Path(INDEX).write_text(Path(INDEX).read_text().replace("b.weight", "c.weight"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (save_ranks, "one rank's pieces"),
        (name_another_tensor, "names the tensor c.weight, which no shard holds"),
        (lambda: (os.remove(INDEX), os.remove(f"model/{SHARDS[1]}")), "only 1 of 2 shards"),
        (Path("model/extra/.gpu-interleave-0123456789abcdef.old").touch, "run that was killed"),
    ],
    ids=["ranks", "an index", "a lone shard", "half converted"],
)
def test_a_folder_that_is_no_whole_model_is_refused(run, spoil, cause):
    spoil()
    before = tree()
    for target in ("out", "model"):
        status, error = run(f"rearrange model {TRANSPOSE} -o {target}")
        assert status == 1 and cause in error
    for block in (checkpoints.read("model"), checkpoints.edit("model", "out")):
        with pytest.raises(ValueError, match=cause):
            block.__enter__()
    assert tree() == before


def test_one_ranks_file_can_only_be_read(run):
    path = save_ranks()
    with checkpoints.read(path) as rank:
        assert_same(rank["a.weight"], TENSORS["a.weight"])
    assert "one rank's pieces" in run(f"rearrange {path} {TRANSPOSE} -o out")[1]
    with pytest.raises(ValueError, match="one rank's pieces"):
        edit(path, "out.safetensors")


def test_one_shard_of_two_goes_only_to_a_new_file(run):
    path = f"model/{SHARDS[0]}"
    assert "only one of 2 shards" in run(f"rearrange {path} {TRANSPOSE} -o {path}")[1]
    with pytest.raises(ValueError, match="only one of 2 shards"):
        edit(path, "out")
    assert run(f"rearrange {path} {TRANSPOSE} -o new.safetensors") == (0, "")


def lacking(number):
    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    return refuse


@pytest.mark.parametrize("number", [errno.ENOTSUP, errno.ENOSYS, errno.EPERM])
@pytest.mark.parametrize("target", ["new/out", "empty"])
def test_a_file_system_that_only_reads_writes_and_renames_files(run, monkeypatch, number, target):
    rename, real_map = os.replace, mmap.mmap

    def private_only(*arguments, flags=mmap.MAP_SHARED, **options):
        is_private = flags == mmap.MAP_PRIVATE
        return (real_map if is_private else lacking(errno.ENODEV))(*arguments, flags, **options)

    for name in ("os.chmod", "os.chown", "os.utime", "os.posix_fallocate", "fcntl.flock"):
        monkeypatch.setattr(name, lacking(number))
    monkeypatch.setattr(
        os,
        "replace",
        lambda old, new: (lacking(number) if os.path.isdir(old) else rename)(old, new),
    )
    monkeypatch.setattr(mmap, "mmap", private_only)
    os.mkdir("empty")
    with checkpoints.edit("model", target) as model:
        model["c.weight"] = model.pop("a.weight")
    assert run(f"rearrange {target} {TRANSPOSE} -o again") == (0, "")
    assert_same(load_file("again/model.safetensors")["c.weight"], TENSORS["a.weight"].T)
    assert Path("again/extra/notes.txt").read_text() == "notes" and not leftovers()


def test_copies_of_read_only_blobs_can_be_written(run):
    os.rename(f"model/{SHARDS[0]}", "blob"), os.symlink("../blob", f"model/{SHARDS[0]}")
    for path in ("blob", "model/extra/notes.txt"):
        os.chmod(path, 0o444)
    edit("model", "edited")
    for target in ("converted", "model"):
        assert run(f"rearrange model {TRANSPOSE} -o {target}") == (0, "")
    written = "edited/model.safetensors", "edited/extra/notes.txt", f"converted/{SHARDS[0]}"
    for path in (*written, f"model/{SHARDS[0]}"):
        assert stat.S_IMODE(os.stat(path).st_mode) == 0o644, path


def test_holding_more_shards_than_may_be_open_names_the_limit_and_leaves_nothing():
    with checkpoints.edit("model", "many", max_shard_bytes=1) as model:
        model.update({f"x{k}": noise(8) for k in range(400)})
    before = tree()
    code = """
    import resource
    from gpu_interleave import checkpoints
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    held = {}
    try:
        with checkpoints.edit("many", "out") as model:
            held.update(model)
    except OSError as error:
        print(error)
    """
    assert "Too many open files; raise the limit with ulimit -n" in python(code, ".")
    assert tree() == before


def test_popitem_does_not_look_at_what_was_assigned():
    with checkpoints.edit("model", "out") as model:
        model.update({f"x{k}": np.zeros(1) for k in range(300)})
        lines = []
        sys.settrace(trace := lambda *_: lines.append(1) or trace)
        name, _ = model.popitem()
        sys.settrace(None)
    assert name == "b.weight" and len(lines) < 300
