"""The disk cache, and the C compiler behind it."""

import itertools
import os
import pathlib
import shutil
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
import treadle as tr


def compile_and_check(shift):
    knl = tr.make_kernel("{[i]: 0 <= i < 4}", f"out[i] = i + {shift}")
    assert knl("cpu")[1][0].get().tolist() == [shift + i for i in range(4)]


class Cache:
    """An empty cache, and a compiler that counts its runs."""

    def __init__(self, tmp_path, monkeypatch):
        self.folder = tmp_path / "the cache"
        self._tally = tmp_path / "runs"
        self._tally.touch()
        compiler = tmp_path / "counting cc"
        compiler.write_text(f'#!/bin/sh\necho >> "{self._tally}"\nexec {shutil.which("cc")} "$@"\n')
        compiler.chmod(0o755)
        monkeypatch.setenv("TREADLE_CC", str(compiler))
        monkeypatch.setenv("TREADLE_CACHE_DIR", str(self.folder))
        monkeypatch.delenv("TREADLE_NO_CACHE", raising=False)

    def runs(self):
        return len(self._tally.read_text())

    def entries(self):
        return [path for path in self.folder.rglob("*") if path.is_file()]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    return Cache(tmp_path, monkeypatch)


def in_processes(count, shift, before=""):
    code = f"from test_cache import *\n{before}\ncompile_and_check({shift})"
    command = [sys.executable, "-c", code]
    started = [subprocess.Popen(command, cwd=os.path.dirname(__file__)) for _ in range(count)]
    assert [process.wait() for process in started] == [0] * count


def test_processes_share_a_cold_cache_and_a_warm_hit_starts_no_compiler(cache):
    in_processes(3, 1)
    runs = cache.runs()
    in_processes(1, 1)
    assert cache.runs() == runs > 0 and len(cache.entries()) == 1


def test_cache_is_private(cache):
    compile_and_check(2)
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in cache.folder.rglob("*"))
    cache.entries()[0].chmod(0o666)
    in_processes(1, 2)
    assert cache.runs() == 2


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-99] + b"\1" * 99], ids=["cut", "changed"]
)
def test_damaged_entry_is_replaced(cache, damage):
    in_processes(1, 3)
    (entry,) = cache.entries()
    size = entry.stat().st_size
    entry.write_bytes(damage(entry.read_bytes()))
    in_processes(1, 3)
    assert cache.runs() == 2 and entry.stat().st_size == size


def test_cache_that_cannot_be_written(cache, monkeypatch):
    cache.folder.write_text("a file in its place")
    compile_and_check(4)
    monkeypatch.setenv("TREADLE_CACHE_DIR", "/proc/no/such/place")
    compile_and_check(5)


@pytest.mark.parametrize("reaction", ["SIG_DFL", "SIG_IGN"], ids=["killed", "write fails"])
def test_a_write_that_stops_halfway_leaves_no_entry(cache, reaction):
    # Once the compiler is done, its caller may write no file past 1,000 bytes.
    compiler = pathlib.Path(os.environ["TREADLE_CC"])
    script = compiler.read_text().replace("exec ", "")
    compiler.write_text(script + '[ -z "$LIMIT" ] || prlimit --pid $PPID --fsize=1000 --core=0\n')
    code = f"from test_cache import *\nsignal.signal(signal.SIGXFSZ, signal.{reaction})\n"
    stopped = subprocess.run(
        [sys.executable, "-B", "-c", code + "compile_and_check(12)"],
        cwd=os.path.dirname(__file__),
        env=os.environ | {"LIMIT": "1"},
        capture_output=True,
    )
    is_killed = stopped.returncode == -signal.SIGXFSZ
    assert is_killed == (reaction == "SIG_DFL")
    assert [entry.stat().st_size for entry in cache.entries()] == [1000] * is_killed
    in_processes(1, 12)
    assert cache.runs() == 2


@pytest.mark.parametrize("options", ["size=4k", "ro"], ids=["full", "read-only"])
def test_cache_and_temporary_files_on_a_disk_that_takes_nothing(cache, options):
    cache.folder.mkdir()
    mount = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {options} none "$0" && "$@"']
    mount.append(cache.folder)
    if not shutil.which("unshare") or subprocess.run([*mount, "true"]).returncode:
        pytest.skip("no mount namespaces")
    command = [*mount, sys.executable, "-c", "from test_cache import *; compile_and_check(13)"]
    environment = os.environ | {"TMPDIR": str(cache.folder)}
    assert subprocess.run(command, cwd=os.path.dirname(__file__), env=environment).returncode == 0


def test_cache_can_be_turned_off(cache):
    in_processes(1, 6, before="os.environ['TREADLE_NO_CACHE'] = '1'")
    with tr.CacheMode(False):
        compile_and_check(7)
    assert tr.caching_enabled() and cache.entries() == []


def test_oldest_files_go_when_the_cache_is_full(cache, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_SIZE", "1")
    compile_and_check(8)
    own = cache.entries()[0].parents[1]
    for digit, number in itertools.product("0123456789abcdef", range(3)):
        (own / digit).mkdir(0o700, exist_ok=True)
        leftover = own / digit / f"left by a killed writer {number}"
        leftover.write_bytes(np.zeros(40000, np.uint8))
        os.utime(leftover, (1, 1))
    compile_and_check(9)
    newest = max(cache.entries(), key=lambda path: path.stat().st_mtime)
    assert "left by" not in newest.name
    assert sum(path.stat().st_size for path in newest.parent.iterdir()) <= 2**20 / 16


def test_missing_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("TREADLE_CC", "no-such-compiler")
    with pytest.raises(tr.Error, match="no-such-compiler.*TREADLE_CC"):
        compile_and_check(10)
    monkeypatch.delenv("TREADLE_CC")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tr.Error, match="needs a C compiler"):
        compile_and_check(11)
