"""What users copy from ci/, run on the branches of a real repository."""

import importlib.resources
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests import servers
from tests.compiling import MACOS, SOURCES
from tests.rebuild.checkouts import checkout, only_wheel
from tests.report.readers import commands, sarif_run
from tests.wheels import make_wheel
from tvmbuild import api
from tvmbuild.cli import make_parser
from tvmbuild.dists.wheel import provenance_files

CI = Path(__file__).parents[2] / "ci"
SCRIPTS = sysconfig.get_path("scripts")
LINK = "-shared\n--version-script=exports.map\n"


def read(name):
    return YAML(typ="safe", pure=True).load(CI / name)


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def commit(folder, subject):
    git(folder, "add", ".")
    git(folder, "commit", "-m", subject)


def shell(script, folder, **variables):
    """As a runner starts a step, without what a runner of these tests has set."""
    own = ("GITHUB_", "TVMBUILD_")
    env = {k: v for k, v in os.environ.items() if not k.startswith(own) or "CACHE" in k}
    env |= {"TVMBUILD_COMMAND": f"{SCRIPTS}/tvmbuild", **variables}
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)


@pytest.fixture
def project(tmp_path):
    """`main` links with an export list, `leak` drops it, and `fixed` brings it back."""
    folder = tmp_path / "dé mo"
    folder.mkdir()
    git(folder, "init", "-b", "main")
    shutil.copy(SOURCES / "sealed.map", folder / "exports.map")
    (folder / ".gitignore").write_text("/dist\n/libx.so\n/tvmbuild-reports\n")
    (folder / "link.rsp").write_text(LINK)
    commit(folder, "Link with an export list")
    git(folder, "switch", "-c", "leak")
    (folder / "link.rsp").write_text("-shared\n")
    git(folder, "rm", "exports.map")
    commit(folder, "Drop the export list")
    git(folder, "switch", "-c", "fixed")
    git(folder, "revert", "--no-edit", "HEAD")
    return folder


@pytest.fixture
def build(project, compiler):
    def wheel(branch):
        git(project, "switch", branch)
        link = [compiler.tools / "ld.lld", "@link.rsp", compiler.object("leaky.cc")]
        subprocess.run([*link, "-o", "libx.so"], cwd=project, check=True)
        return make_wheel(project / "dist", {"demo/libx.so": project / "libx.so"})

    return wheel


@pytest.fixture
def action(project, tmp_path):
    """The action's own step, with its inputs put where GitHub would put them."""
    definition = read("action.yml")
    step = definition["runs"]["steps"][-1]

    def run(variables=(), python=sys.executable, **given):
        values = {
            f"inputs.{k}": given.get(k, v["default"]) for k, v in definition["inputs"].items()
        }
        values["steps.python.outputs.python-path"] = str(python)
        env = {name: values[value.strip("${} ")] for name, value in step["env"].items()}
        for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
            (tmp_path / name).write_text("")
            env[name] = str(tmp_path / name)
        env |= {"GITHUB_ACTIONS": "true", "GITHUB_ACTION_PATH": str(CI), **dict(variables)}
        return shell(step["run"], project, **env)

    return run


def test_the_action_blocks_the_branch_that_leaks(project, build, action, tmp_path):
    build("leak")
    done = action()
    ((level, _, message),) = commands(done.stdout)
    name, _, path = (tmp_path / "GITHUB_OUTPUT").read_text().strip().partition("=")

    assert (done.returncode, level, name) == (1, "error", "sarif")
    assert message.startswith("demo/libx.so exports 5 LLVM symbols")
    assert len(sarif_run((project / path).read_text())["results"]) == 1
    assert "audit: failed" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()

    build("fixed")
    done = action()
    assert (done.returncode, commands(done.stdout)) == (0, [])
    assert "audit: passed" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()


def test_the_actions_inputs(project, build, action):
    wheel = build("leak")
    shutil.copytree(project / "dist", project / "last release")
    shutil.copy(wheel, project / "-x $(touch ran).whl")
    done = action(
        wheels="dist/*.whl\n\n-x $(touch ran).whl\n",
        baseline="last release/*.whl",
        options="--fail-on warning\n--no-cache",
    )

    assert (done.returncode, done.stderr, (project / "ran").exists()) == (0, "", False)
    assert "in 2 artifacts; 2 in the baseline" in done.stdout


def test_the_action_takes_a_requirements_file(project, action, tmp_path):
    wheel = make_wheel(tmp_path, {"demo/libx.so": b"\x7fELF cut short"})
    (project / "my requirements.txt").write_text(f"# A local wheel\n{wheel}\n")
    done = action(requirements="my requirements.txt")
    ((level, place, _),) = commands(done.stdout)

    assert (done.returncode, level) == (1, "error")
    assert (place["file"], place["line"]) == ("my requirements.txt", "2")


def test_the_pre_commit_hook_is_valid_and_takes_requirements_and_locks():
    (hook,) = read("../.pre-commit-hooks.yaml")
    names = ["requirements-dev.txt", "a/uv.lock", "pylock.gpu.toml", "notes.txt", "poetry.lock"]
    assert [name for name in names if re.search(hook["files"], name)] == names[:3]
    assert make_parser().parse_args([*hook["entry"].split()[1:], *names]).each


def test_a_gate_that_cannot_run_does_not_pass(project, build, action, tmp_path):
    build("main")
    done = action(wheels="wheelhouse/*.whl")
    assert (done.returncode, "no such file" in done.stderr) == (2, True)

    (project / "tvmbuild.toml").write_text("not TOML")
    assert action().returncode == 2
    assert [*(project / "tvmbuild-reports").iterdir()] == []
    assert (tmp_path / "GITHUB_OUTPUT").read_text() == ""

    done = action({"TVMBUILD_COMMAND": "", "TVMBUILD_PYTHON": "false"})
    assert (done.returncode, "false cannot be started" in done.stderr) == (2, True)


def test_a_command_that_audits_nothing_does_not_pass(build, action):
    build("leak")
    done = action(options="--help")

    assert (done.returncode, "left no report" in done.stderr) == (2, True)


def test_a_file_with_a_reports_name_is_kept(project, action):
    (project / "audit.md").write_text("Our security audit\n")

    assert action({"TVMBUILD_REPORTS": "."}).returncode == 2
    assert (project / "audit.md").read_text() == "Our security audit\n"


def test_requirements_are_judged_for_the_jobs_python(project, action, tmp_path):
    (python := tmp_path / "python3").write_text("#!/bin/sh\necho 3.14\n")
    python.chmod(0o755)
    wheel = make_wheel(tmp_path, {"demo.py": ""}, tag="py3-none-any")
    broken = make_wheel(tmp_path, {"x.so": b"\x7fELF cut short"}, name="old", tag="py3-none-any")
    (project / "r.txt").write_text(f"{wheel}\n{broken} ; python_version < '3.14'\n")
    job = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}

    assert action(job, requirements="r.txt").returncode == 0
    assert action(job, requirements="r.txt", options="--python 3.12").returncode == 1


def test_a_cancelled_job_ends_the_audit(tmp_path):
    (slow := tmp_path / "slow").write_text("#!/bin/sh\necho $$\nexec sleep 60\n")
    slow.chmod(0o755)
    env = {"PATH": os.environ["PATH"], "TVMBUILD_COMMAND": str(slow)}
    command = ["bash", CI / "audit.sh"]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as script:
        audit = int(script.stdout.readline())
        script.terminate()

    assert (script.returncode, Path(f"/proc/{audit}").exists()) == (143, False)


def test_the_action_starts_a_python_that_was_moved(compiler, action, tmp_path):
    """As in a container job: the interpreter's run path does not lead to its libpython."""
    library = compiler.library("libpython3.moved.so", "model.c")
    python = tmp_path / "moved/bin/python"
    for folder in ("bin", "lib"):
        (tmp_path / "moved" / folder).mkdir(parents=True)
    shutil.copy(library, tmp_path / "moved/lib")
    shutil.copy(compiler.hosted("python", "model_host.c", "-DFILL", library), python)

    assert subprocess.run([python], capture_output=True, check=False).returncode == 127
    # The stand-in succeeds at whatever it is asked, so the script gets as far as the install.
    assert "cannot install tvmbuild" in action({"TVMBUILD_COMMAND": ""}, python).stderr


@pytest.mark.real
def test_the_action_installs_tvmbuild_from_its_own_checkout(project, build, action):
    build("leak")
    for module in ("venv", "pip"):
        (project / f"{module}.py").write_text("raise SystemExit(9)")
    done = action({"TVMBUILD_COMMAND": ""})

    assert (done.returncode, len(commands(done.stdout))) == (1, 1), done.stderr


def test_a_build_that_cannot_run_does_not_pass(project, build, action):
    build("main")
    done = action(project="tvm")
    assert (done.returncode, "tvm does not exist" in done.stderr) == (2, True)

    done = action(project=".", wheels="dist/*.whl")
    assert (done.returncode, "must be one folder" in done.stderr) == (2, True)


@pytest.mark.real
def test_the_action_builds_a_project_and_audits_it(project, action, tmp_path):
    inputs = {"project": checkout("with_meson", project).name, "build-options": "--ffi 0.1.11"}
    done = action({"TVMBUILD_COMMAND": ""}, **inputs)

    assert done.returncode == 0, done.stderr
    assert provenance_files.read(only_wheel(project / "dist")).tvm_ffi == "0.1.11"
    assert "audit: passed" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()


def test_the_gitlab_job_blocks_the_branch_that_leaks(project, build, tmp_path):
    tvmbuild = tmp_path / "tvmbuild"
    shutil.copytree(CI, tvmbuild / "ci")
    git(tvmbuild, "init")
    commit(tvmbuild, "Add the gate")
    (job,) = read("gitlab-job.yml").values()
    variables = {
        "TVMBUILD_REPOSITORY": tvmbuild.as_uri(),
        "TVMBUILD_REF": git(tvmbuild, "rev-parse", "HEAD").strip(),
        "TMPDIR": str(tmp_path),
    }

    for branch, status in (("leak", 1), ("fixed", 0)):
        build(branch)
        done = shell("\n".join(job["script"]), project, **variables)
        assert done.returncode == status, done.stderr
        assert (
            f'failures="{status}"' in (project / job["artifacts"]["reports"]["junit"]).read_text()
        )


def test_cibuildwheels_line_blocks_the_branch_that_leaks(project, build):
    settings = tomllib.loads((CI / "cibuildwheel.toml").read_text())["tool"]["cibuildwheel"]
    path = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"

    for branch, status in (("leak", 1), ("fixed", 0)):
        # cibuildwheel puts the path in unquoted, and gives the line to a shell.
        line = settings["audit-command"][-1].format(wheel=build(branch))
        assert shell(line, project, PATH=path).returncode == status


@pytest.mark.parametrize(
    ("platform", "target", "interpreter"),
    [
        ("android_21_arm64_v8a", "aarch64-linux-android", "libpython3.13.so"),
        ("ios_13_0_arm64_iphoneos", MACOS, "Python.framework/Python"),
    ],
)
def test_a_mobile_module_may_link_its_interpreter(
    compiler, tmp_path, platform, target, interpreter
):
    naming = ("-install_name", f"@rpath/{interpreter}") if target == MACOS else ()
    python = compiler.library(Path(interpreter).name, "supplier.c", *naming, target=target)
    members = {"demo/user.so": compiler.library("user.so", "user.c", python, target=target)}
    desktop = "macosx_11_0_arm64" if target == MACOS else "linux_aarch64"
    wheels = [make_wheel(tmp_path, members, tag=f"cp313-cp313-{p}") for p in (platform, desktop)]

    assert [[found.rule for found in api.audit(wheel).findings] for wheel in wheels] == [
        [],
        ["missing-library"],
    ]


def test_what_the_examples_must_set_beyond_their_schemas():
    settings = tomllib.loads((CI / "cibuildwheel.toml").read_text())["tool"]["cibuildwheel"]
    (job,) = read("github-workflow.yml")["jobs"].values()

    assert settings["pyodide"]["audit-command"] == ""
    assert job["permissions"] == {"actions": "read", "contents": "read", "security-events": "write"}


@pytest.mark.parametrize(
    ("name", "schema"), [("action.yml", "github-actions"), ("gitlab-job.yml", "gitlab-ci")]
)
def test_valid_against_the_forges_schema(name, schema):
    folder = importlib.resources.files("check_jsonschema.builtin_schemas.vendor")
    jsonschema.validate(read(name), json.loads((folder / f"{schema}.json").read_bytes()))


def test_actionlint_and_shellcheck(project, tmp_path):
    tools = servers.programs(tmp_path / "tools", "actionlint 1.7.*", "shellcheck 0.11.*")
    # As a local action, its inputs and outputs are checked against their uses too.
    shutil.copytree(CI, project / "ci")
    workflow = project / ".github/workflows/wheels.yml"
    workflow.parent.mkdir(parents=True)
    published = (CI / "github-workflow.yml").read_text()
    local, count = re.subn(r"OWNER/tvmbuild/ci@REF", "./ci", published)
    assert count == 1

    def lint(text):
        workflow.write_text(text)
        path = f"{tools}{os.pathsep}{os.environ['PATH']}"
        done = shell("actionlint", project, PATH=path)
        return done.returncode, done.stdout + done.stderr

    for other in CI.glob("*-workflow.yml"):
        assert lint(other.read_text()) == (0, "")
    assert lint(local) == (0, "")
    assert 'input "wheel" is not defined' in lint(local.replace("wheels: dist", "wheel: dist"))[1]
    subprocess.run([tools / "shellcheck", CI / "audit.sh"], check=True)
