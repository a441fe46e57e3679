import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.audit.packages import install, of_rule, package
from tests.auditing import audit
from tests.wheels import make_wheel
from tvmbuild.cli import main


@pytest.fixture
def wheels(compiler, tmp_path):
    """Two that collide."""
    one, two = (
        compiler.library(f"lib{name}.so", "registry.cc", defines=("ASK=ask_two",))
        for name in ("one", "two")
    )
    return package(tmp_path, "one", one, mode="os.RTLD_GLOBAL"), package(tmp_path, "two", two)


@pytest.fixture
def env(tmp_path):
    return tmp_path / "env"


def errors(environment, *targets):
    result = audit(targets, environment=environment)
    assert result.failures == ()
    return [finding.rule for finding in result.findings if finding.severity == "error"]


@pytest.mark.parametrize("link_mode", ["copy", "symlink"])
def test_the_printed_fix_mends_a_real_environment(wheels, env, tmp_path, capsys, link_mode):
    def uv(*arguments):
        command = [find_uv_bin(), "-q", "--no-config", "--offline", "--cache-dir", tmp_path / "uv"]
        subprocess.run([*command, *arguments], check=True)

    python = env / "bin/python"
    uv("venv", "--no-project", "--python", sys.executable, env)
    uv("pip", "install", "--python", python, "--no-index", "--link-mode", link_mode, *wheels)
    assert subprocess.run([python, "-c", "import one, two"], check=False).returncode < 0

    assert main(["audit", "--env", str(env), "--format", "json"]) == 1
    (finding,) = (f for f in json.loads(capsys.readouterr().out)["findings"] if f["related"])
    assert (finding["artifact"], finding["related"]) == ("two 1.0", ["one 1.0"])

    assert finding["fix"].startswith("import two before one; or try uv pip install --upgrade one")
    subprocess.run([python, "-c", "import two, one"], check=True)
    uv("pip", "uninstall", "one", "--python", python)
    assert main(["audit", "--env", str(python), "--verbose"]) == 0
    assert "note[llvm-export]" in capsys.readouterr().out


def test_a_package_from_an_index_is_repaired_and_reinstalled(wheels, env, tmp_path):
    venv.create(env)
    # pip itself stays outside, and the wheels' folder stands for the index.
    settings = {"PIP_PYTHON": env / "bin/python", "PIP_FIND_LINKS": tmp_path, "PIP_NO_INDEX": "1"}
    settings |= {"PATH": Path(sys.executable).parent, "TVMBUILD_CACHE_DIR": tmp_path / "cache"}

    def shell(command):
        return subprocess.run(command, shell=True, cwd=env, env=os.environ | settings).returncode

    assert shell("pip install one two") == 0
    assert shell("bin/python -c 'import one, two'") != 0
    (finding,) = of_rule(audit(environment=env), "symbol-collision")

    assert finding.repairable and str(finding.fix).startswith("tvmbuild repair one==1.0 ")
    assert shell(str(finding.fix)) == shell("bin/python -c 'import one, two'") == 0
    assert errors(env) == []


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("one.pth", "\ufeff# comment\r\n{source}\r\n"),
        ("__editable___one_finder.py", "MAPPING: dict[str, str] = {{'one': '{source}/one'}}"),
        ("_editable_impl_one.py", "F.map_module('one', '{source}/one/__init__.py')"),
    ],
)
def test_an_editable_install(wheels, env, tmp_path, file, text):
    source = install(tmp_path / "my project", wheels[0])
    shutil.rmtree(source / "one-1.0.dist-info")
    origin = json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}})
    members = {file: text.format(source=source), "one-1.0.dist-info/direct_url.json": origin}
    install(env, make_wheel(tmp_path / "editable", members, name="one"), wheels[1])

    (finding,) = of_rule(audit(environment=env), "symbol-collision")
    assert finding.related == ("one 1.0",)

    shutil.rmtree(source)
    (failure,) = audit(environment=env).failures
    assert "which is gone" in failure.message


@pytest.mark.parametrize("way", ["link", "pth", "egg", "system"])
def test_a_package_from_elsewhere(wheels, env, tmp_path, way):
    elsewhere, site = install(tmp_path / "base", wheels[0]), install(env, wheels[1])
    assert errors(env) == []

    if way == "link":
        (site / "one").symlink_to(elsewhere / "one")
        (elsewhere / "one/loop").symlink_to(elsewhere / "one")
    elif way == "system":
        settings = f"home = {tmp_path}/base/bin\r\ninclude-system-site-packages = True\r\n"
        (env / "pyvenv.cfg").write_text(settings, "utf-8-sig")
    else:
        (site / "easy-install.pth").write_text(f"{elsewhere}\n")
    if way == "egg":
        info = (elsewhere / "one-1.0.dist-info").rename(elsewhere / "one.egg-info")
        (info / "METADATA").rename(info / "PKG-INFO")
        (info / "RECORD").unlink()
    assert errors(env) == ["symbol-collision"]


def test_a_target_joins_the_environment_in_its_packages_place(wheels, env, tmp_path):
    install(env, wheels[1])
    assert errors(env, wheels[0]) == ["llvm-export", "symbol-collision"]

    fixes = (str(f.fix) for f in of_rule(audit([wheels[0]], environment=env), "symbol-collision"))
    assert next(fixes).startswith(f"tvmbuild repair {wheels[0]} ")

    install(env, wheels[0])
    assert errors(env, make_wheel(tmp_path, name="one", version="2.0")) == []


@pytest.mark.parametrize("damage", [b"", b"\x7fELF\2\1", None])
def test_a_damaged_library_does_not_pass(wheels, env, damage):
    library = install(env, wheels[1]) / "two/libtwo.so"
    library.unlink()
    if damage is not None:
        library.write_bytes(damage)

    assert errors(env) == ["wheel-integrity"]


def test_a_dependency_that_is_not_installed(compiler, env, tmp_path):
    needed = compiler.library("libsupplier.so", "supplier.c")
    user = compiler.library("user.so", "user.c", needed)
    install(env, package(tmp_path, "demo", user, requires=["supplier>=1"]))
    (finding,) = of_rule(audit(environment=env), "missing-library")
    assert (finding.severity, str(finding.fix)) == ("error", "pip install 'supplier>=1'")

    install(env, package(tmp_path, "supplier", needed))
    assert errors(env) == []


def test_a_library_of_the_machines_is_not_missing(compiler, env, tmp_path):
    needed = compiler.library("libsupplier.so", "supplier.c")
    for flags, expected in (((), ["missing-library"]), (("-rpath", str(needed.parent)), [])):
        install(
            env, package(tmp_path, "demo", compiler.library("user.so", "user.c", needed, *flags))
        )
        assert errors(env) == expected


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("nowhere", "no such folder"),
        (".", "use --together"),
        ("empty", "no package is installed"),
        ("env", "it has no METADATA"),
    ],
)
def test_what_is_no_environment(wheels, env, tmp_path, capsys, path, cause):
    (tmp_path / "empty/lib/python3.11/site-packages").mkdir(parents=True)
    (install(env, wheels[1]) / "two-1.0.dist-info/METADATA").unlink()

    assert main(["audit", "--env", str(tmp_path / path)]) == 2
    assert cause in capsys.readouterr().err


def test_a_library_that_record_does_not_list_is_read(compiler, tmp_path):
    site = install(
        tmp_path / "env", package(tmp_path, "one", compiler.library("liba.so", "answer.c"))
    )
    assert audit(environment=site).exit_status() == 0
    (site / "one/libcopied.so").write_bytes(b"\x7fELF\2\1\1")

    assert [found.member for found in audit(environment=site).findings] == ["one/libcopied.so"]


@pytest.mark.parametrize(
    "place", ["/".join("abcdefghijklmn"), "root/.cache/pypoetry/virtualenvs/app", "usr/share/app"]
)
def test_an_environment_anywhere_in_a_container_is_found(compiler, tmp_path, place):
    wheel = package(tmp_path, "one", compiler.library("liba.so", "answer.c"))
    root = tmp_path / "image"
    for prefix in ("usr/local", place):
        install(root / prefix, wheel)
    (root / place / "pyvenv.cfg").touch()
    zipfile.ZipFile(wheel).extractall(root / "root/.cache/uv/archive-v0/unpacked")
    found = {artifact.environment for artifact in audit(environment=root).artifacts}

    assert found == {root / "usr/local", root / place}
