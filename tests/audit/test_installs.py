"""`audit -r` and `--constraints`, against an index on loopback, with the real pip and uv."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests import gate
from tests.audit.packages import executed, install, package
from tests.report.readers import commands, json_report, sarif_run
from tests.wheels import make_wheel
from tvmbuild import api

run = gate.run
PURE = "py3-none-any"


@pytest.fixture
def published(index_server, compiler, facts, tmp_path):
    """`one` 2 and 3 crash `two`, and `one` 1 does not. `app` requires both."""

    def publish(wheel):
        digests[wheel.name.rsplit("-", 3)[0]] = index_server.publish(
            wheel.name.split("-")[0], wheel
        )

    digests, folder = {}, tmp_path / "made"
    first, second = (
        compiler.library(f"lib{name}.so", "registry.cc", defines=(f"ASK=ask_{name}",))
        for name in ("one", "two")
    )
    for version, mode in (("1", "LOCAL"), ("2", "GLOBAL"), ("3", "GLOBAL")):
        publish(package(folder, "one", first, mode=f"os.RTLD_{mode}", version=version))
    publish(package(folder, "two", second, version="1"))
    requires = ["two", "one; extra == 'all'"]
    publish(make_wheel(folder, name="app", version="1", tag=PURE, requires=requires))
    return digests


def write(name, text):
    Path(name).write_text(text, "utf-8", newline="")
    return name


def audited(out):
    """Return the line that asks for each release."""
    return {"-".join(a["name"].split("-")[:2]): a["line"] for a in json_report(out)["artifacts"]}


def uv(*arguments):
    subprocess.run([find_uv_bin(), "-q", *arguments, "--python", sys.executable], check=True)


def test_a_file_as_people_write_it(published, run):
    write("base.txt", "App[all] \\\r\n  >=1  # with its extra\r\n")
    write("caps.txt", "one<3\nunused==1\n")
    text = "\ufeff# Mine\r\n-c caps.txt\r\n\r\n-r base.txt\r\nabsent; os_name == 'nt'\r\nTWO\r\n"
    reports = ("--output", "sarif=audit.sarif", "--output", "github=annotations")
    status, out, err = run("-r", write("requirements.txt", text), "--format", "json", *reports)

    assert (status, audited(out)) == (1, {"app-1": 1, "one-2": 1, "two-1": 6})
    assert "downloading 3 files" in err and "--constraints" in err
    (error,) = [
        r for r in sarif_run(Path("audit.sarif").read_text())["results"] if r["level"] == "error"
    ]
    assert error["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "requirements.txt"},
        "region": {"startLine": 6},
    }
    places = [p for level, p, _ in commands(Path("annotations").read_text()) if level == "error"]
    assert [(place["file"], place["line"]) for place in places] == [("requirements.txt", "6")]


def test_the_constraints_end_a_real_crash(published, index_server, run, tmp_path):
    status, _, err = run("-r", write("r.txt", "app[all]"), "--constraints", "c.txt")
    pins = [line for line in Path("c.txt").read_text().splitlines() if not line.startswith("#")]

    assert (status, pins) == (0, ["one==1"]), err
    for name, options, crashes in (("plain", [], True), ("pinned", ["-c", "c.txt"], False)):
        uv(
            "pip",
            "install",
            "--index-url",
            index_server.url,
            "--target",
            name,
            "-r",
            "r.txt",
            *options,
        )
        assert (executed(tmp_path / name, "import one, two").returncode < 0) == crashes


def test_it_says_when_no_pins_help(published, run):
    status, _, err = run("-r", write("r.txt", "one>=2\ntwo"), "--constraints", "c.txt")

    assert (status, Path("c.txt").exists()) == (1, False)
    assert "c.txt was not written: no releases that your requirements admit" in err


def test_no_pin_is_sought_for_a_source_tree(published, index_server, run):
    Path("tree").mkdir()
    write("tree/setup.py", "from setuptools import setup\nsetup(name='tree')")
    write("tree/core.c", "")
    options = ("--constraints", "c.txt")
    status, _, err = run("-r", write("r.txt", "./tree\none\ntwo"), *options)

    assert (status, "was not written" in err, "trying" in err) == (1, True, False)
    assert not any("tree" in path for path in index_server.requests)


@pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml", "hashes.txt"])
def test_a_lock_is_taken_as_it_stands(published, index_server, run, monkeypatch, lock):
    monkeypatch.setenv("UV_DEFAULT_INDEX", index_server.url)
    project = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.11"\n'
    write("pyproject.toml", f'{project}dependencies = ["one<3", "two"]\n')
    uv("lock" if lock == "uv.lock" else "export", *(() if lock == "uv.lock" else ("-o", lock)))
    status, out, _ = run("-r", lock, "--format", "json")
    lines = Path(lock).read_text().splitlines()

    assert (status, audited(out).keys()) == (1, {"one-2", "two-1"})
    assert "two" in lines[audited(out)["two-1"] - 1]
    index_server.requests.clear()
    assert (run("-r", lock, "--format", "json")[1], index_server.requests) == (out, [])

    write(lock, Path(lock).read_text().replace(published["two-1"], "0" * 64))
    status, _, err = run("-r", lock)
    assert (status, "hash mismatch" in err, f"{lock}:" in err) == (2, True, True), err


def test_a_project_with_extras_and_groups(published, run):
    text = """[project]
name = "mine"
dependencies = ["two"]
optional-dependencies.more = [
  "one",
]
[dependency-groups]
old = ["one==1"]
"""
    write("pyproject.toml", text)
    assert len(api.audit(requirements="pyproject.toml", extras="more").artifacts) == 2
    status, out, _ = run("-r", "pyproject.toml", "--group", "old", "--format", "json")
    assert (status, audited(out)) == (0, {"one-1": 8, "two-1": 3})


def test_source_is_listed_and_never_built(index_server, run, tmp_path):
    Path("tree").mkdir()
    write("tree/setup.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    write("tree/PKG-INFO", "Metadata-Version: 1.0\nName: old\nVersion: 1\n")
    with tarfile.open("old-1.tar.gz", "w:gz") as archive:
        archive.add("tree", "old-1")
    Path("tree/PKG-INFO").unlink()
    index_server.publish("old", Path("old-1.tar.gz"))
    index_server.publish("app", make_wheel(tmp_path, name="app", tag=PURE, requires=["old"]))
    text = f"app\n-e ./tree\nlinked @ git+{index_server.url}/linked.git\n"
    status, out, _ = run("-r", write("r.txt", text), "--format", "json")
    found = {(f["rule"], f["severity"], f["artifact"]) for f in json.loads(out)["findings"]}

    assert (status, (tmp_path / "ran").exists()) == (1, False)
    assert found == {("not-audited", "error", name) for name in ("old", "tree", "linked")}


def test_another_machine(index_server, run, tmp_path):
    for tag in ("cp312-cp312-manylinux_2_28_aarch64", "cp311-cp311-manylinux_2_28_x86_64"):
        index_server.publish("demo", make_wheel(tmp_path, tag=tag))
    write("r.txt", "demo\nabsent; platform_machine == 'x86_64'")
    status, out, _ = run("-r", "r.txt", "--target", "thor", "--format", "json")

    assert status == 0
    assert [one["name"] for one in json.loads(out)["artifacts"]] == [
        "demo-1.0-cp312-cp312-manylinux_2_28_aarch64.whl"
    ]


def test_a_target_is_any_requirement(published, run):
    out = run("one[extra]<3", "two", "--format", "json")[1]
    assert audited(out).keys() == {"one-2", "two-1"}


def test_the_hook_judges_each_file_alone(published, run):
    files = write("a.txt", "one==3"), write("b.txt", "two==1"), write("c.txt", "two=1")
    status, out, err = run("--each", *files)
    assert (status, out.count("passed:"), "c.txt:1" in err) == (2, 2, True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("demo=1.0", "write == for an exact version"),
        ("-r r.txt", "r.txt includes itself"),
        ("\n-r gone.txt", "r.txt:2: cannot read gone.txt"),
        ("--frobnicate", "r.txt:1: unrecognized arguments"),
        ("demo==1 --hash=12", "must look like sha256:HEX"),
        ("./gone-1-py3-none-any.whl", "there is no wheel"),
    ],
)
def test_a_bad_file_is_refused_by_its_line(index_server, run, text, said):
    status, out, err = run("-r", write("r.txt", text))
    assert (status, out, said in err) == (2, "", True), err


def test_the_constraints_never_replace_an_input(index_server, run):
    write("caps.txt", "one<3\n")
    status, _, err = run("-r", write("r.txt", "-c caps.txt"), "--constraints", "caps.txt")
    assert (status, "it is an input" in err, Path("caps.txt").read_text()) == (2, True, "one<3\n")


def test_each_environment_in_a_container_is_a_process(compiler, run, tmp_path):
    supplier = compiler.library("libonly-inside.so", "supplier.c")
    user = package(tmp_path, "user", compiler.library("libuser.so", "user.c", supplier))
    root = tmp_path / "root"
    for prefix in ("opt/venv", "usr/local"):
        install(root / prefix, user)
    (root / "etc").mkdir()
    (root / "etc/os-release").touch()
    status, out, _ = run("--env", root, "--format", "json")
    places = [one["environment"] for one in json.loads(out)["artifacts"]]
    assert (status, places) == (1, [str(root / "opt/venv"), str(root / "usr/local")])

    # The link is absolute, as it is inside the container.
    (root / "opt/libonly-inside.so.1").write_bytes(supplier.read_bytes())
    (root / "usr/lib").mkdir()
    (root / "usr/lib/libonly-inside.so").symlink_to("/opt/libonly-inside.so.1")
    assert run("--env", root)[0] == 0


MINE = '[project]\nname = "mine"\nversion = "1"\n'


def test_a_source_counts_only_for_its_extra(published, index_server, run, tmp_path):
    text = f"""{MINE}dependencies = ["two"]
optional-dependencies = {{ cpu = ["app"], gpu = ["app", "two"] }}
[tool.uv]
conflicts = [[{{ extra = "cpu" }}, {{ extra = "gpu" }}]]
[tool.uv.sources]
app = [{{ index = "cpu", extra = "CPU" }}, {{ index = "gpu", extra = "gpu" }}]
[[tool.uv.index]]
url = "{index_server.url}"
default = true
"""
    for name, version in (("cpu", "5"), ("gpu", "6")):
        make_wheel(tmp_path / name, name="app", version=version, tag=PURE)
        text += f'[[tool.uv.index]]\nname = "{name}"\nurl = "{(tmp_path / name).as_uri()}"\n'
        text += 'format = "flat"\nexplicit = true\n'
    for extra, expected in (("cpu", {"app-5", "two-1"}), ("gpu", {"app-6", "two-1"})):
        _, out, err = run("-r", write("pyproject.toml", text), "--extra", extra, "--format", "json")
        assert audited(out).keys() == expected, err


def test_an_override_beats_an_exact_pin(published, run):
    text = f'{MINE}dependencies = ["one==1", "two==1"]\n'
    text += '[tool.uv]\noverride-dependencies = ["one==3"]'
    status, out, _ = run("-r", write("pyproject.toml", text), "--format", "json")
    assert (status, audited(out).keys()) == (1, {"one-3", "two-1"})


def test_a_dependency_may_need_the_project_itself(index_server, run, tmp_path):
    plugin = make_wheel(tmp_path, name="plugin", version="1", tag=PURE, requires=["mine"])
    index_server.publish("plugin", plugin)
    text = f"""[build-system]
requires = ["plugin"]
{MINE}keywords = ["plugin"]
dependencies = [
  # "plugin",
  "plugin",
]
"""
    status, out, _ = run("-r", write("pyproject.toml", text), "--format", "json")
    assert (status, audited(out)) == (0, {"plugin-1": 9})


def test_extras_that_cannot_be_read_are_named(index_server, run):
    write("pyproject.toml", f'{MINE}dynamic = ["optional-dependencies"]')
    out = run("-r", write("r.txt", "-e .[gpu]"), "--format", "json")[1]
    assert "only a build would tell its requirements" in out
