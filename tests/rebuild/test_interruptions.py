"""A build that is killed, runs out of room or meets another leaves a whole wheel or none."""

import shlex
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.rebuild.conftest import contents

BUILD = ("build", "--stack", "sealed")


@pytest.fixture
def work(sealed, project):
    """The probe's work folder, gone, and its stored wheel corrupt."""
    folder = project.cache / "work/linux-x86_64/0.1.11/sealed"
    shutil.rmtree(folder, ignore_errors=True)
    for stored in project.cache.glob("wheels/*/probe-*.whl"):
        stored.write_bytes(stored.read_bytes()[:-100])
    return folder


def start(project, *arguments):
    return subprocess.Popen(
        **project.command(*BUILD, *arguments), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )


def programs_in(folder):
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                names.append((process / "exe").readlink().name)
    return names


def await_compiler(build, work):
    while not ("ninja" in (names := programs_in(work)) and any("clang" in name for name in names)):
        assert build.poll() is None, "the build ended before it compiled anything"
        time.sleep(0.05)


def test_killed_at_each_stage_it_resumes(sealed, project, work, tmp_path):
    for stage in ("source", "environment", "compile", "finish", "deploy", "audit"):
        with start(project, "-w", tmp_path) as build:
            seen = []
            for line in build.stderr:
                seen.append(line)
                if line.startswith(f"sealed: {stage}"):
                    build.kill()
        assert build.returncode == -signal.SIGKILL, seen
        assert contents(tmp_path).items() <= contents(sealed).items()
        assert ("sealed: source\n" in seen) == (stage in ("source", "environment", "compile"))

    project.run(*BUILD, "-w", tmp_path)
    assert contents(tmp_path) == contents(sealed)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_compiler_outlives_the_build(project, work, tmp_path, number, status):
    with start(project, "-w", tmp_path, "--no-compiler-cache") as build:
        await_compiler(build, work)
        build.send_signal(number)
        assert "Traceback" not in build.stderr.read()
    time.sleep(1)  # much less than the compile would take

    assert (build.returncode, programs_in(work)) == (status, [])
    assert not list(tmp_path.glob("probe*"))


def test_an_edit_in_the_work_folder_is_not_built(sealed, project, work, tmp_path):
    with start(project, "-w", tmp_path) as build:
        for line in build.stderr:
            if line.startswith("sealed: compile"):
                build.kill()
    header = work / "source/message.h"
    header.write_text(header.read_text().replace("not LLVM", "NOT LLVM"))
    project.run(*BUILD, "-w", tmp_path)

    assert contents(tmp_path) == contents(sealed)


def test_two_at_once_compile_once(sealed, project, work, tmp_path):
    with start(project, "-w", tmp_path) as first, start(project, "-w", tmp_path) as second:
        progress = first.stderr.read() + second.stderr.read()

    assert (first.returncode, second.returncode) == (0, 0), progress
    assert progress.count("sealed: compile\n") == 1
    assert "wait for another build" in progress
    assert contents(tmp_path) == contents(sealed)


@pytest.mark.parametrize("full", ["work", "output"])
def test_a_full_disk(sealed, project, work, tmp_path, full):
    """The folder is a small file system, which only the child sees."""
    work.mkdir()
    private = ["unshare", "--map-root-user", "--mount"]
    folder = work if full == "work" else tmp_path
    mount = ["mount", "-t", "tmpfs", "-o", "size=512k", "none", folder]
    if not shutil.which("unshare") or subprocess.run([*private, *mount]).returncode:
        pytest.skip("this machine allows no private mount")
    command = project.command(*BUILD, "-w", tmp_path)
    script = f'{shlex.join(map(str, mount))}; "$@" >&2; echo $?; ls -A {shlex.quote(str(tmp_path))}'
    command["args"] = [*private, "sh", "-c", script, "sh", *command["args"]]
    done = subprocess.run(**command, capture_output=True)

    status, *left = done.stdout.split()
    assert status == "2"
    assert [name for name in left if not name.startswith("apache_tvm_ffi-")] == []
    assert "No space left on device" in done.stderr
    assert "Traceback" not in done.stderr
    project.run(*BUILD, "-w", tmp_path)
    assert contents(tmp_path) == contents(sealed)
