"""A corrupt, full or read-only kernel cache neither changes results nor raises."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from vicino.kernels import jit
from vicino.utils import kernel_cache


def add_one(value):
    return value + 1


def call_kernel(value):
    """Return the result, and whether it was cached, from a dispatcher with nothing in memory."""
    dispatcher = jit.kernel(add_one)
    return dispatcher(value), bool(dispatcher.stats.cache_hits)


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "primary"))
    monkeypatch.setattr(jit.numba.config, "CACHE_DIR", str(tmp_path / "primary"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "fallback"))
    return tmp_path / "primary"


def invert_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "corrupt", [lambda _: b"", lambda content: content[:-1], lambda _: b"garbage" * 99, invert_bit]
)
def test_corrupt_entry_is_recompiled_and_replaced(cache_root, corrupt):
    assert call_kernel(1) == (2, False)
    (path,) = cache_root.rglob("*.kernel")
    path.write_bytes(corrupt(path.read_bytes()))
    assert call_kernel(1) == (2, False)
    assert call_kernel(1) == (2, True)


def test_entry_of_another_signature_is_rejected(cache_root):
    call_kernel(1), call_kernel(1.5)
    first_path, second_path = cache_root.rglob("*.kernel")
    first_content = first_path.read_bytes()
    first_path.write_bytes(second_path.read_bytes())
    second_path.write_bytes(first_content)
    assert [call_kernel(1), call_kernel(1.5)] == [(2, False), (2.5, False)]


def test_interleaved_writes_keep_both_signatures(cache_root, monkeypatch):
    replace = Path.replace

    def compile_other_signature_first(source, destination):
        monkeypatch.setattr(Path, "replace", replace)
        call_kernel(1.5)
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", compile_other_signature_first)
    call_kernel(1)
    assert [call_kernel(1), call_kernel(1.5)] == [(2, True), (2.5, True)]


def test_full_disk_leaves_no_file(cache_root, monkeypatch):
    def raise_disk_full_error(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full_error)
    assert call_kernel(1) == (2, False)
    assert not [path for path in cache_root.parent.rglob("*") if path.is_file()]


def test_unwritable_directory_falls_back_to_user_cache(cache_root):
    cache_root.write_text("not a directory")
    assert not kernel_cache.has_entries(str(cache_root))
    assert [call_kernel(1), call_kernel(1)] == [(2, False), (2, True)]
    assert kernel_cache.has_entries(str(cache_root))


def test_read_only_cache_is_used(cache_root, monkeypatch):
    def raise_read_only_error(*arguments, **options):  # file modes do not apply to root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    call_kernel(1)
    monkeypatch.setattr(os, "mkdir", raise_read_only_error)
    monkeypatch.setattr(Path, "write_bytes", raise_read_only_error)
    assert kernel_cache.has_entries(str(cache_root))
    assert [call_kernel(1), call_kernel(np.float32(1))] == [(2, True), (2, False)]


def test_source_hash_covers_subdirectories(tmp_path):
    for name in "ab":
        (tmp_path / name / "codegen").mkdir(parents=True)
        (tmp_path / name / "codegen" / "vector.py").write_text(name)
    assert kernel_cache.hash_sources(tmp_path / "a") != kernel_cache.hash_sources(tmp_path / "b")


FORK_SCRIPT = """
import os, signal, sys, threading, time
from vicino import NearestNeighbors

def compile_kernel():
    from vicino.kernels.scan import kernel  # also imports Numba and creates dispatchers
    return kernel(lambda value: value + 1)(1)

def is_importing():
    return "numba" in sys.modules

def is_compiling():
    frame = sys._current_frames().get(thread.ident)
    while frame and frame.f_code.co_name not in ("load_overload", "compile_extra"):
        frame = frame.f_back
    return frame is not None

thread = threading.Thread(target=compile_kernel)
thread.start()
while thread.is_alive() and not globals()[sys.argv[1]]():
    time.sleep(0.001)
if not (pid := os.fork()):
    signal.alarm(30)
    os._exit(compile_kernel())
thread.join()
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("condition", ["is_importing", "is_compiling"])
def test_child_forked_during_compilation_can_compile(cache_root, condition):
    command = [sys.executable, "-W", "ignore", "-c", FORK_SCRIPT, condition]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (process.stdout, process.stderr) == ("2\n", "")
