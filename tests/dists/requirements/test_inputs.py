"""The kinds of file that `-r` takes or refuses, and what it fetches for them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests import gate
from tests.dists.source.archives import make_sdist, make_tree
from tests.wheels import make_wheel

run = gate.run
MINE = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.11"\n'
SETUP = "from setuptools import setup\nsetup(name='{}', install_requires=['base'])"


@pytest.fixture
def server(index_server, tmp_path, monkeypatch):
    """Both installers are set to use the index, and uv decides."""
    for name, version in (("base", "1"), ("tool", "1"), ("tool", "2")):
        wheel = make_wheel(tmp_path / "made", name=name, version=version, tag="py3-none-any")
        index_server.publish(name, wheel)
    monkeypatch.setenv("UV_DEFAULT_INDEX", index_server.url)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "users-uv-cache"))
    return index_server


@pytest.fixture(params=["pip", "uv"])
def installer(request, monkeypatch):
    monkeypatch.setenv("TVMBUILD_INSTALLER", request.param)
    return request.param


def uv(*arguments):
    subprocess.run([find_uv_bin(), "-q", *arguments, "--python", sys.executable], check=True)


def audit(run, files, *options):
    """Write the files, audit the first, and return the status with the report or the error."""
    make_tree(Path(), files)
    status, out, err = run("-r", next(iter(files)), *options, "--format", "json")
    return status, json.loads(out) if out else err


def releases(report):
    assert isinstance(report, dict), report
    return {"-".join(artifact["name"].split("-")[:2]) for artifact in report["artifacts"]}


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("environment.yml", "name: x\ndependencies:\n  - numpy\n", "conda env create"),
        ("pixi.lock", "version: 6\nenvironments:\n  default: {}\npackages: []\n", "pixi install"),
        ("Pipfile.lock", '{\n "_meta": {}, "default": {}}', "pipenv requirements"),
        ("poetry.lock", '[[package]]\nname = "x"\n[metadata]\ncontent-hash = "0"', "poetry export"),
        ("list.txt", "Package Version\n------- -------\npip     26.0\n", "pip freeze"),
        ("job.py", "import torch\n", "no `# /// script` block"),
        ("uv.lock", "", "is empty"),
        ("requirements.lock", "\n", "is empty"),
        ("uv.lock", 'version = 1\nrequires-python = ">=3.11"\n', "cut off"),
        ("pylock.toml", 'lock-version = "1.0"\ncreated-by = "uv"\n', "packages"),
        ("r.txt", "base==1 \\\n", "cut off"),
        ("r.txt", f"base==1 --hash=sha256:{'0' * 64} --hash=sha256:0f", "middle of a hash"),
        ("uv.lock", 'version = 1\n[[package]]\nname = "base"\nversion = "1"\n', "needs base"),
        ("r.txt", "-e ./mistyped\n", "r.txt:1: there is no file or folder ./mistyped"),
        ("r.txt", "-e mistyped\n", "there is no file or folder"),
    ],
)
def test_a_refusal_says_what_the_file_is(server, run, name, text, said):
    status, err = audit(run, {name: text})
    assert (status, said in err) == (2, True), err


def test_a_script(server, run, installer):
    script = '\ufeff# /// script\r\n# dependencies = [\r\n#   "tool<2",\r\n# ]\r\n# ///\r\n'
    _, report = audit(run, {"job.py": script})
    assert (releases(report), report["artifacts"][0]["line"]) == ({"tool-1"}, 3)


def test_a_project_gives_what_its_lock_gives(server, run):
    text = f"{MINE}dependencies = [\"tool<2; python_version < '3.14'\", 'tool']\n"
    text += '[dependency-groups]\ndev = ["base"]\n'
    assert releases(audit(run, {"pyproject.toml": text})[1]) == {"base-1", "tool-1"}
    assert [path.name for path in Path().glob("*.lock")] == []
    uv("lock")
    lock = Path("uv.lock").read_text()
    for files in ({"uv.lock": lock}, {"alone/uv.lock": lock}):
        assert releases(audit(run, files)[1]) == {"base-1", "tool-1"}
    assert releases(audit(run, {"uv.lock": lock, ".python-version": "3.14\n"})[1]) >= {"base-1"}

    status, err = audit(run, {"uv.lock": lock, "pyproject.toml": f'{MINE}dependencies = ["base"]'})
    assert (status, "is out of date" in err, "tool" in err) == (2, True, True), err
    assert releases(audit(run, {"pyproject.toml": Path("pyproject.toml").read_text()})[1]) == {
        "base-1"
    }
    assert Path("uv.lock").read_text() == lock


def test_a_project_for_a_python_that_is_not_here(server, run):
    text = MINE.replace("3.11", "3.30") + "dependencies = [\"base; python_version == '3.31'\"]"
    status, err = audit(run, {"pyproject.toml": text})
    assert (status, "--python" in err) == (2, True), err
    assert releases(audit(run, {"pyproject.toml": text, ".python-version": "3.31"})[1]) == {
        "base-1"
    }


def test_an_sdist_passes_if_it_is_plain_or_accepted(server, run, installer, tmp_path):
    for name, more in (("plain", {}), ("native", {"core.c": ""})):
        files = {"setup.py": SETUP.format(name), **more}
        server.publish(name, make_sdist(tmp_path / "made", name, files))
    status, report = audit(run, {"r.txt": "plain"})
    assert (status, releases(report), report["findings"]) == (0, {"plain", "base-1"}, [])

    Path("r.txt").write_text("native")
    status, out, err = run("-r", "r.txt", "--constraints", "c.txt")
    assert (status, Path("c.txt").exists(), "passes" in err) == (1, False, False)
    assert 'accept-unread = ["native"]' in out and "not read: native" in out.splitlines()[0]
    Path("tvmbuild.toml").write_text('schema = 1\naccept-unread = ["Native"]')
    status, out, err = run("-r", "r.txt", "--constraints", "c.txt")
    assert (status, "not read: native" in out.splitlines()[0]) == (0, True)
    assert "native could not be read" in err and "install passes" not in Path("c.txt").read_text()


def test_the_projects_own_code_does_not_fail_it(server, run, installer):
    files = {"requirements/dev.txt": "-e .", "setup.py": SETUP.format("mine"), "core.c": ""}
    status, report = audit(run, files)
    assert (status, releases(report)) == (0, {"mine", "base-1"})


def test_an_install_after_the_audit_downloads_nothing(server, run, installer):
    server.max_age = 600
    assert audit(run, {"r.txt": "base\ntool"})[0] == 0
    server.requests.clear()
    uv("pip", "install", "--target", "site", "base==1", "--no-deps")
    assert server.downloads == []


def test_a_constraint_of_pips_settings_is_named_before_any_download(server, run, monkeypatch):
    monkeypatch.setenv("TVMBUILD_INSTALLER", "pip")
    monkeypatch.setenv("PIP_CONSTRAINT", "caps.txt")
    for text in ("base==1\ntool==2", "tool>1"):
        status, err = audit(run, {"r.txt": text, "caps.txt": "tool<2"})
        assert (status, "caps.txt" in err, server.downloads) == (2, True, []), err


def test_it_says_when_uv_answers_for_pip(server, run, monkeypatch):
    monkeypatch.setenv("TVMBUILD_INSTALLER", "pip")
    assert audit(run, {"r.txt": "tool"})[1]["resolution_note"] is None
    _, report = audit(run, {"r.txt": "--prefer-binary\ntool"}, "--platform", "win_amd64")
    assert "uv's answer" in report["resolution_note"]


def test_a_package_that_uv_is_told_to_leave_out_of_its_answer(server, run):
    files = {"r.txt": "base\ntool", "uv.toml": '[pip]\nno-emit-package = ["tool"]'}
    status, err = audit(run, files)
    assert (status, "no-emit-package" in err) == (2, True)


def test_the_users_constraints_hold_in_the_search(server, run, installer):
    _, report = audit(run, {"r.txt": "tool", "c.txt": "tool<2\n"}, "--constraints", "c.txt")
    assert releases(report) == {"tool-1"}


def test_paths_with_spaces_and_a_pipe(server, run, installer):
    make_wheel(Path("my wheels"), name="local", version="1", tag="py3-none-any")
    files = {
        "r.txt": '-e "./my tree"\n./my wheels/local-1-py3-none-any.whl\n-c "my caps.txt"\ntool'
    }
    files |= {
        "my tree/setup.py": SETUP.format("tree"),
        "my caps.txt": "tool<2\r\n".encode("utf-16"),
    }
    assert releases(audit(run, files)[1]) == {"tree", "base-1", "local-1", "tool-1"}
    command = [sys.executable, "-m", "tvmbuild", "audit", "-r", "/dev/stdin", "--format", "json"]
    piped = subprocess.run(command, input=b"tool", capture_output=True, check=True)
    assert releases(json.loads(piped.stdout)) == {"tool-2"}


def test_a_member_whose_requirements_only_a_build_would_tell(server, run):
    root = f'{MINE}dependencies = ["part"]\n[tool.uv]\nworkspace.members = ["part"]\n'
    part = '[project]\nname = "part"\ndynamic = ["version", "dependencies"]'
    files = {"pyproject.toml": f"{root}sources.part.workspace = true", "part/pyproject.toml": part}
    status, report = audit(run, files)
    assert (status, [(f["artifact"], f["severity"]) for f in report["findings"]]) == (
        0,
        [("part", "warning")],
    )


def test_settings_that_uv_cannot_read_stop_the_audit(server, run):
    status, err = audit(
        run, {"r.txt": "base", "pyproject.toml": "[tool.uv]\nindex-strategy = 'future'"}
    )
    assert (status, "future" in err) == (2, True)


def test_pins_for_a_project_and_a_script(server, run):
    script = '# /// script\n# dependencies = ["tool"]\n# ///\n'
    for files in ({"job.py": script}, {"pyproject.toml": f'{MINE}dependencies = ["tool"]'}):
        _, report = audit(run, files | {"c.txt": "tool<2\n"}, "--constraints", "c.txt")
        assert releases(report) == {"tool-1"}


def test_several_files_make_one_install(server, run, installer):
    text = f'{MINE}optional-dependencies.x = ["tool"]\n[dependency-groups]\ng = ["base"]'
    files = {"pyproject.toml": text, "r.txt": "tool<2"}
    _, report = audit(run, files, "-r", "r.txt", "--extra", "x", "--group", "g")
    assert releases(report) == {"base-1", "tool-1"}


def test_a_lock_that_uv_could_check_only_with_a_build(server, run):
    backend = Path("backend.py")
    backend.write_text(
        "from pathlib import Path\n"
        "def prepare_metadata_for_build_editable(folder, config_settings=None):\n"
        "    (info := Path(folder, 'mine-1.dist-info')).mkdir()\n"
        "    lines = 'Metadata-Version: 2.1', 'Name: mine', 'Version: 1', 'Requires-Dist: base'\n"
        "    (info / 'METADATA').write_text('\\n'.join(lines))\n"
        "    return info.name\n"
    )
    head = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    head += MINE.replace('version = "1"', 'dynamic = ["version"]')
    Path("pyproject.toml").write_text(f'{head}dependencies = ["base"]')
    uv("lock", "--no-cache")
    backend.unlink()
    lock = {"uv.lock": Path("uv.lock").read_text()}
    assert releases(audit(run, lock)[1]) == {"base-1"}

    for needs, said in (('["base", "tool"]', "Add tool 2"), ("[]", "Remove base 1")):
        status, err = audit(run, lock | {"pyproject.toml": f"{head}dependencies = {needs}"})
        assert (status, "is out of date" in err, said in err) == (2, True, True), err


def test_a_minor_version_stands_for_a_release_that_the_project_admits(server, run):
    text = MINE.replace("3.11", "3.30.2") + 'dependencies = ["base"]'
    assert releases(audit(run, {"pyproject.toml": text, ".python-version": "3.30"})[1]) == {
        "base-1"
    }
    assert audit(run, {"pyproject.toml": text}, "--python", "3.30.1")[0] == 2


@pytest.mark.parametrize("python", ["python3.30", "env"])
def test_uv_python_as_a_program_or_an_environment(server, run, monkeypatch, python):
    make_tree(Path(), {"env/bin/python3.30": ""})
    Path("env/bin/python").symlink_to("python3.30")
    monkeypatch.setenv("UV_PYTHON", python)
    text = MINE + "dependencies = [\"base; python_version == '3.30'\"]"
    assert releases(audit(run, {"pyproject.toml": text})[1]) == {"base-1"}


def test_uvs_variables_do_not_change_pips_answer(server, run, monkeypatch):
    for name, value in {"TVMBUILD_INSTALLER": "pip", "UV_OVERRIDE": "o.txt"}.items():
        monkeypatch.setenv(name, value)
    assert releases(audit(run, {"r.txt": "tool==2", "o.txt": "tool==1"})[1]) == {"tool-2"}


def test_pip_that_is_set_to_install_for_the_user(server, run, monkeypatch):
    for name, value in {"TVMBUILD_INSTALLER": "pip", "PIP_USER": "yes"}.items():
        monkeypatch.setenv(name, value)
    assert releases(audit(run, {"r.txt": "tool"})[1]) == {"tool-2"}


def test_a_project_that_requires_another_uv(server, run):
    status, err = audit(run, {"pyproject.toml": f'{MINE}[tool.uv]\nrequired-version = "0.9.1"'})
    assert (status, "pip install 'uv==0.9.1'" in err) == (2, True), err


def test_the_files_that_the_users_constraints_include_hold_too(server, run):
    files = {"r.txt": "tool", "c.txt": "-c base.txt\n", "base.txt": "tool<2\n"}
    assert releases(audit(run, files, "--constraints", "c.txt")[1]) == {"tool-1"}


@pytest.mark.parametrize("option", ["--extra", "--group"])
def test_a_mistyped_extra_or_group(server, run, installer, option):
    project = f'{MINE}optional-dependencies.gpu = ["tool"]\n[dependency-groups]\ngpu = ["tool"]'
    lock = 'lock-version = "1.0"\ncreated-by = "x"\nextras = ["gpu"]\npackages = []'
    for files in ({"pyproject.toml": project}, {"pylock.toml": lock}):
        status, err = audit(run, files, option, "gup")
        assert (status, "gup" in err) == (2, True), err


def test_a_project_that_another_tool_manages(server, run):
    text = f'{MINE}dependencies = ["tool"]\n[tool.uv]\nmanaged = false'
    _, report = audit(run, {"pyproject.toml": text, "poetry.lock": ""})
    assert releases(report) == {"tool-2"}
    assert "poetry.lock was not followed" in report["resolution_note"]


@pytest.mark.parametrize(
    ("pin", "release"), [("my-env", "tool-2"), ("cpython-3.30.1-linux-x86_64-gnu", "tool-1")]
)
def test_other_spellings_in_python_version(server, run, pin, release):
    needs = ["tool<2; python_version == '3.30'", "tool>1; python_version != '3.30'"]
    text = f"{MINE}dependencies = {needs}"
    assert releases(audit(run, {"pyproject.toml": text, ".python-version": pin})[1]) == {release}
