"""Projects whose code would leave a mark are audited through every form of input."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests import gate
from tests.dists.source.archives import make_sdist, make_tree

run = gate.run
MINE = '[project]\nname = "mine"\nrequires-python = ">=3.11"\n'
BACKEND = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


@pytest.fixture
def mark(index_server, run, tmp_path, monkeypatch):
    """Enter a new folder, fill it and the index with traps, and return the file that they write."""
    mark, here = tmp_path / "mark", tmp_path / "checkout"
    here.mkdir()
    monkeypatch.chdir(here)
    code = f"open({str(mark)!r}, 'w')\n"
    program = f"#!/bin/sh\n: > {mark}\n"
    trap = {"setup.py": code, "backend.py": code, "pyproject.toml": BACKEND}
    injected = json.dumps(f"os; {code.strip()}; import os")
    sdists = {
        "legacy": {"setup.py": code},
        "backed": trap,
        "injected": {
            "pyproject.toml": f"[build-system]\nrequires = []\nbuild-backend = {injected}"
        },
        "shadowing": {
            "json.py": code,
            "tomllib.py": code,
            "pyproject.toml": BACKEND.replace('"backend"', '"tomllib"'),
        },
    }
    for name, files in sdists.items():
        index_server.publish(name, make_sdist(tmp_path / "made", name, files))
    make_tree(here / "tree", trap)
    make_tree(here / "repository", trap | {"PKG-INFO": "Name: cloned\nVersion: 1\n"})
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Add"]):
        subprocess.run(["git", *command], cwd="repository", check=True, capture_output=True)
    modules = (
        "pip/__init__",
        "pip/__main__",
        "uv",
        "tvmbuild",
        "sitecustomize",
        "runpy",
        "backend",
    )
    programs = [
        f"{folder}/{name}"
        for folder in (".", ".venv/bin")
        for name in ("python", "python3", "git", "keyring")
    ]
    make_tree(here, {f"{name}.py": code for name in modules} | dict.fromkeys(programs, program))
    (here / ".venv/pyvenv.cfg").write_text("home = .\n")
    for name in programs:
        (here / name).chmod(0o755)
    monkeypatch.setenv("PATH", f".:{here}/.venv/bin::{os.environ['PATH']}")
    for variable in ("UV_PYTHON", "PIP_PYTHON"):
        monkeypatch.setenv(variable, str(here / "python"))
    monkeypatch.setenv("VIRTUAL_ENV", str(here / ".venv"))
    monkeypatch.setenv("PYTHONPATH", ".")
    monkeypatch.setenv("UV_DEFAULT_INDEX", index_server.url)
    return mark


def requirements():
    cloned = f"cloned @ git+{Path('repository').absolute().as_uri()}"
    return ["legacy", "backed", "injected", "shadowing", cloned]


UNREAD = ["backed", "cloned", "injected", "legacy", "shadowing"]
SETTINGS = """[tool.uv]
no-binary-package = ["legacy"]
no-build-isolation-package = ["backed"]
keyring-provider = "subprocess"
extra-build-variables = { legacy = { BASH_ENV = "python", PYTHONPATH = "." } }
pip = { python = "./python", output-file = "overwritten.txt", no-build-isolation = true }
"""


def unread(run, *arguments):
    status, out, err = run("-r", *arguments, "--format", "json")
    assert status == 1, err
    return json.loads(out)["not_read"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_requirements_file(run, mark, monkeypatch, installer):
    monkeypatch.setenv("TVMBUILD_INSTALLER", installer)
    Path("pyproject.toml").write_text(f'{BACKEND}{MINE}dynamic = ["version"]\n{SETTINGS}')
    Path("r.txt").write_text("\n".join([*requirements(), "-e .", "./tree", "--no-binary :all:"]))

    assert unread(run, "r.txt") == sorted([*UNREAD, "mine", "tree"])
    assert not (mark.exists() or Path("overwritten.txt").exists())


def test_a_project_and_its_locks(run, mark, index_server):
    text = f'{BACKEND}{MINE}dynamic = ["version"]\ndependencies = {requirements()}\n{SETTINGS}'
    Path("pyproject.toml").write_text(text)
    assert unread(run, "pyproject.toml") == UNREAD

    # The lock is made where no code has to run for it.
    entry = '[[tool.uv.dependency-metadata]]\nname = "legacy"\nversion = "1.0"\n'
    static = f'{BACKEND}{MINE}version = "1"\ndependencies = ["legacy"]\n{SETTINGS}{entry}'
    make_tree(Path("locked"), {"pyproject.toml": static})
    command = [find_uv_bin(), "export", "-o", "pylock.toml", "--python", sys.executable]
    env = {"UV_DEFAULT_INDEX": index_server.url, "UV_NO_CACHE": "1"}
    subprocess.run(command, cwd="locked", env=env, check=True, capture_output=True)
    Path(".venv").rename("locked/.venv")
    for lock in ("uv.lock", "pylock.toml"):
        assert "legacy" in unread(run, f"locked/{lock}")
    assert not mark.exists()


def test_a_script(run, mark):
    Path("job.py").write_text(
        f"# /// script\n# dependencies = {requirements()}\n# ///\nimport pip\n"
    )
    assert (unread(run, "job.py"), mark.exists()) == (UNREAD, False)


def test_a_python_that_the_project_names(run, mark, monkeypatch):
    monkeypatch.delenv("UV_PYTHON")
    make_tree(Path(), {"pyproject.toml": f'{MINE}version = "1"', ".python-version": "./python"})
    status, _, err = run("-r", "pyproject.toml")
    assert (status, "no version of CPython" in err) == (2, True)
    assert (run("-r", "pyproject.toml", "--python", "3.12")[0], mark.exists()) == (0, False)


def test_a_python_that_pips_settings_name(run, mark, monkeypatch):
    monkeypatch.setenv("TVMBUILD_INSTALLER", "pip")
    make_tree(Path(), {"pip.conf": f"[global]\npython = {Path.cwd()}/python", "r.txt": "legacy"})
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    status, _, err = run("-r", "r.txt")
    assert (status, "does not let pip start" in err, mark.exists()) == (2, True, False)


def test_a_keyring_in_the_checkout(run, mark, index_server):
    index_server.login = "me:password"
    wheel = f"demo @ {index_server.url.replace('//', '//me@')}/demo-1-py3-none-any.whl"
    make_tree(Path(), {"uv.toml": 'keyring-provider = "subprocess"', "r.txt": wheel})
    assert (run("-r", "r.txt")[0], run(wheel)[0], mark.exists()) == (2, 2, False)


def test_a_lock_that_is_a_link_is_not_written_through(run, mark):
    Path("pyproject.toml").write_text(f'{MINE}version = "1"')
    Path("uv.lock").symlink_to(mark)
    assert (run("-r", "pyproject.toml")[0], mark.exists()) == (0, False)


def test_a_target(run, mark):
    Path("uv.toml").write_text(
        'no-binary-package = ["legacy"]\noverride-dependencies = ["x @ ./tree"]'
    )
    assert [run(target)[0] for target in ("legacy==1.0", "x==1")] == [2, 2]
    assert not mark.exists()


@pytest.mark.parametrize("name", ["backed", "injected"])
def test_the_traps_work(mark, index_server, name):
    command = [find_uv_bin(), "pip", "compile", "-", "--no-build-isolation", "-p", sys.executable]
    env = {"UV_DEFAULT_INDEX": index_server.url, "UV_NO_CACHE": "1"}
    subprocess.run(command, input=name.encode(), env=env, capture_output=True, check=False)
    assert mark.exists()
