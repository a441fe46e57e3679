"""A repair that is killed, runs out of room or meets another leaves a whole wheel or none."""

import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from itertools import count

import pytest

from tests.wheels import make_wheel
from tvmbuild.repair import repair

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has nameless files"),
    # The children wait for no other thread.
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]

CHANGES = ("os.mkdir", "os.rename", "os.link", "os.remove", "shutil.rmtree")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def leaky(tmp_path, with_llvm):
    members = {"demo/lib1.so": with_llvm(1), "demo/noise": random.Random(0).randbytes(200_000)}
    return make_wheel(tmp_path, members)


@pytest.fixture
def expected(leaky, tmp_path, temporary):
    return contents(repair(leaky, tmp_path / "undisturbed").wheel.parent)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*")}


def signalled(wheel, folder, step, number):
    """A child that repairs, and gets the signal just before its `step`th change to any file."""
    if child := os.fork():
        return child, os.waitpid(child, os.WUNTRACED)[1]
    steps = count(1)

    def watch(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in CHANGES) and next(steps) == step:
            os.kill(os.getpid(), number)

    status = 1
    try:
        sys.addaudithook(watch)
        status = repair(wheel, folder).exit_status()
    finally:
        os._exit(status)


def test_killed_at_any_step(leaky, expected, temporary, tmp_path):
    outcomes, littered = [], False
    for step in count(1):
        out = tmp_path / f"out{step}"
        if (status := signalled(leaky, out, step, signal.SIGKILL)[1]) == 0:
            break
        assert os.waitstatus_to_exitcode(status) == -signal.SIGKILL
        outcomes.append(contents(out))
        littered |= any(temporary.glob("*/*"))

        repair(leaky, out)
        assert contents(out) == expected
        assert not list(temporary.glob("*/*"))

    assert littered
    assert {} in outcomes and expected in outcomes
    assert all(outcome in ({}, expected) for outcome in outcomes)


def test_without_nameless_files_only_a_hidden_one_is_left(leaky, expected, tmp_path, monkeypatch):
    """A kernel that does not know O_TMPFILE sees O_DIRECTORY, which is a part of it."""
    monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)
    left = set()
    for step in count(1):
        out = tmp_path / f"out{step}"
        if signalled(leaky, out, step, signal.SIGKILL)[1] == 0:
            break
        left |= {path.suffix for path in out.glob(".*")}
        assert all(path.read_bytes() == expected[path.name] for path in out.glob("*.whl"))

    assert (left, contents(out)) == ({".partial"}, expected)


def test_a_second_run_at_any_step_of_the_first(leaky, expected, temporary, tmp_path):
    for step in count(1):
        out = tmp_path / f"out{step}"
        child, status = signalled(leaky, out, step, signal.SIGSTOP)
        if not os.WIFSTOPPED(status):
            break
        try:
            assert repair(leaky, out).exit_status() == 0
            assert contents(out) == expected
        finally:
            os.kill(child, signal.SIGCONT)
            status = os.waitpid(child, 0)[1]
        assert (status, contents(out)) == (0, expected)

    assert (status, list(temporary.iterdir())) == (0, [])
    assert step > 5


@pytest.mark.parametrize("full", ["out", "temporary"])
def test_a_full_disk(leaky, expected, temporary, tmp_path, full):
    """The folder is a file system of 64 KiB, which only the child sees."""
    (tmp_path / "out").mkdir()
    private = ["unshare", "--map-root-user", "--mount"]
    mount = ["mount", "-t", "tmpfs", "-o", "size=64k", "none", tmp_path / full]
    if not shutil.which("unshare") or subprocess.run([*private, *mount]).returncode:
        pytest.skip("this machine allows no private mount")
    command = [sys.executable, "-m", "tvmbuild", "repair", leaky, "-w", "out"]
    script = f'{shlex.join(map(str, mount))}; "$@"; echo $?; find out temporary -mindepth 1'
    done = subprocess.run(
        [*private, "sh", "-c", script, "sh", *command], cwd=tmp_path, capture_output=True, text=True
    )

    assert done.stdout == "2\n"
    assert "No space left on device" in done.stderr
    assert ("set TMPDIR" if full == "temporary" else "cannot write out/demo-") in done.stderr
    assert contents(repair(leaky, tmp_path / "out").wheel.parent) == expected
