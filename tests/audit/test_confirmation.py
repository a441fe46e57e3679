"""`--confirm` runs each finding's statement, and settles the finding by what really happens."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.audit.packages import install, package
from tests.auditing import audit
from tests.dists.test_unpacked_wheels import unpacked
from tests.gate import run
from tests.wheels import make_wheel
from tvmbuild.audit import Severity
from tvmbuild.audit.confirmation import watching
from tvmbuild.errors import UsageError

__all__ = ["run"]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it watches glibc's loader")

NULL = "int *acme_slot(void) { return 0; }"
OWN = "int *acme_slot(void) { static int x; return &x; }\nint ask(void) { return *acme_slot(); }"
HEAVY_CHILD = """\
import os, subprocess, sys
eager = {**os.environ, "LD_BIND_NOW": "1"}
subprocess.run([sys.executable, "-c", "import ctypes, decimal, socket, ssl"], env=eager)
"""
LOAD = """\
import ctypes, os, pathlib
pathlib.Path({mark!r}).write_text(os.environ["HOME"] + " " + os.getcwd())
mode = int(pathlib.Path(__file__).with_name("mode").read_text())
library = ctypes.CDLL(pathlib.Path(__file__).with_name("libloud.so"), mode)
"""


@pytest.fixture
def pair(compiler, tmp_path):
    """Return two wheels that collide if a file in the first says RTLD_GLOBAL, which is unknown."""

    def wheels(mode, then="library.ask()"):
        members = {
            "loud/libloud.so": compiler.library("libloud.so", compiler.snippet(NULL)),
            "loud/__init__.py": LOAD.format(mark=str(tmp_path / "ran")),
            "loud/mode": str(mode),
        }
        library = compiler.library("libvictim.so", compiler.snippet(OWN))
        source = f"import ctypes\nlibrary = ctypes.CDLL(__path__[0] + '/libvictim.so')\n{then}\n"
        victim = package(tmp_path, "victim", library, source=source)
        return [make_wheel(tmp_path, members, name="loud"), victim]

    return wheels


def only(result, rule="symbol-collision"):
    assert result.failures == ()
    (finding,) = (found for found in result.findings if found.rule == rule)
    return finding


@pytest.mark.parametrize(
    ("mode", "then", "severity", "confirmed"),
    [
        (258, "library.ask()", Severity.ERROR, True),
        (258, "", Severity.WARNING, None),
        (2, "library.ask()", Severity.NOTE, False),
        (258, "import not_installed", Severity.WARNING, None),
        (258, HEAVY_CHILD, Severity.WARNING, None),
    ],
    ids=["it crashes", "it binds and works", "it does not bind", "it fails otherwise", "a child"],
)
def test_a_warning_is_settled_by_its_run(pair, tmp_path, mode, then, severity, confirmed):
    site = install(tmp_path / "env", *pair(mode, then))
    before = only(audit(environment=site))
    assert (before.severity, before.reproduce) == (Severity.WARNING, "import loud, victim")
    assert not (tmp_path / "ran").exists()
    after = only(audit(environment=site, confirm=True))

    assert (after.severity, after.confirmed) == (severity, confirmed)
    assert after.fingerprint == before.fingerprint
    assert only(audit(environment=site)) == before


def test_the_run_has_a_scratch_home_and_leaves_the_environment_as_it_was(pair, tmp_path):
    site = install(tmp_path / "env", *pair(258))
    files = set(site.rglob("*"))
    audit(environment=site, confirm=True)
    home, folder = (tmp_path / "ran").read_text().split()

    assert home == folder
    assert not tmp_path.joinpath(home).exists()
    assert set(site.rglob("*")) == files


def test_a_statement_that_hangs_settles_nothing(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "TIME_LIMIT", 1)
    site = install(tmp_path / "env", *pair(258, "import time; time.sleep(60)"))
    finding = only(audit(environment=site, confirm=True))

    assert (finding.severity, finding.confirmed) == (Severity.WARNING, None)
    assert "did not end in time" in finding.detail


@pytest.mark.parametrize("form", ["--together", "-r"])
def test_wheels_are_run_in_a_throwaway_install(pair, run, facts, tmp_path, form):
    wheels = pair(258)
    (tmp_path / "r.txt").write_text("--no-index\n" + "\n".join(map(str, wheels)))
    arguments = [form, *(wheels if form == "--together" else ["r.txt"]), "--format=json"]
    status, out, err = run(*arguments, "--confirm")
    (finding,) = (f for f in json.loads(out)["findings"] if f["rule"] == "symbol-collision")

    assert (status, finding["severity"], finding["confirmed"]) == (1, "error", True), err
    assert "SIGSEGV" in finding["detail"]
    assert list((facts.parent / "verify").iterdir()) == []


def test_a_missing_library_is_confirmed_by_the_loaders_own_words(compiler, tmp_path):
    user = compiler.library("libuser.so", "user.c", compiler.library("libgone.so", "supplier.c"))
    site = install(tmp_path / "env", package(tmp_path, "needy", user))
    finding = only(audit(environment=site, confirm=True), "missing-library")

    assert (finding.severity, finding.confirmed) == (Severity.ERROR, True)
    assert "libgone.so: cannot open shared object file" in finding.detail


def test_another_machine_is_refused(pair, tmp_path):
    wheels = pair(258)
    install(tmp_path / "image/usr", *wheels)
    (tmp_path / "image/etc").mkdir()
    (tmp_path / "image/etc/os-release").touch()
    foreign = make_wheel(tmp_path, {}, name="mac", tag="py3-none-macosx_11_0_arm64")
    for options in (
        {"environment": tmp_path / "image"},
        {"targets": [*wheels, foreign], "together": True},
        {"targets": wheels, "together": True, "platform": "aarch64"},
        {"targets": wheels},
    ):
        with pytest.raises(UsageError, match="--confirm"):
            audit(**options, confirm=True)

    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("module", ["a; import os", "class", "a-b", "", "a..b"])
def test_a_name_from_a_wheel_cannot_become_code(pair, tmp_path, module):
    finding = only(audit(pair(258), together=True))
    scenario = replace(finding.scenario, modules=("fine", module))

    assert replace(finding, scenario=scenario).reproduce is None


@pytest.mark.parametrize("layout", ["venv", "conda", "prefix under another Python"])
def test_each_layout_is_run_by_a_python_that_imports_from_it(pair, tmp_path, layout):
    prefix, name = tmp_path / "above/env", "python{}.{}".format(*sys.version_info)
    site = install(prefix, *pair(258))
    site = site.parent.rename(site.parent.with_name(name)) / site.name
    if layout == "venv":
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    elif layout == "conda":
        (prefix / "bin").mkdir()
        shutil.copy(sys.executable, prefix / "bin" / name)
        for path in Path(os.__file__).parent.iterdir():
            if path.name != "site-packages":
                site.with_name(path.name).symlink_to(path)
    else:
        (prefix.parent / "bin").mkdir()
        (prefix.parent / "bin/python3").symlink_to(sys.executable)

    assert only(audit(environment=prefix, confirm=True)).confirmed


def test_packages_for_a_python_that_is_not_here_are_refused(pair, compiler, tmp_path):
    extension = {"old.cpython-30-x86_64-linux-gnu.so": compiler.library("old.so", "answer.c")}
    site = install(tmp_path / "env", *pair(258), make_wheel(tmp_path, extension, name="old"))

    with pytest.raises(UsageError, match=r"they are for python3\.0"):
        audit(environment=site, confirm=True)


def test_a_library_is_watched_under_each_of_its_names(pair, tmp_path):
    site = install(tmp_path / "env", *pair(258))
    (site / "victim/libvictim.so.1").symlink_to("libvictim.so")

    assert only(audit(environment=site, confirm=True)).confirmed


def test_an_unpacked_wheels_data_is_put_where_an_installer_puts_it(pair, compiler, tmp_path):
    loud, _ = pair(258)
    needed = compiler.library("libdata.so", "answer.c")
    library = compiler.library(
        "libvictim.so", compiler.snippet(OWN), needed, "-rpath", "$ORIGIN/../../.."
    )
    members = {
        "victim/__init__.py": "import ctypes\nctypes.CDLL(__path__[0] + '/libvictim.so').ask()",
        "victim/libvictim.so": library,
        "victim-1.0.data/data/lib/libdata.so": needed,
    }
    victim = unpacked(make_wheel(tmp_path, members, name="victim"))

    assert only(audit([loud, victim], together=True, confirm=True)).confirmed


def test_any_of_the_libraries_with_one_fault_confirms_it(compiler, tmp_path):
    members = {"old/__init__.py": "from . import _b\nfrom . import _a\n"}
    for name in ("_a", "_b"):
        source = compiler.snippet(
            'const char *names[] = {"numpy.core._multiarray_umath", "_ARRAY_API"};\n'
            "void *PyImport_ImportModule(const char *);\n"
            f"void *PyInit_{name}(void) {{ return PyImport_ImportModule(names[0]); }}"
        )
        members[f"old/{name}.so"] = compiler.library(f"{name}.so", source)
    refusal = {"numpy/__init__.py": "raise ValueError('numpy.dtype size changed')"}
    numpy = make_wheel(tmp_path, refusal, name="numpy", version="2.0.0")
    site = install(tmp_path / "env", make_wheel(tmp_path, members, name="old"), numpy)
    finding = only(audit(environment=site, confirm=True), "numpy-abi")

    assert (finding.scenario.loads, finding.confirmed) == (("old/_a.so",), True)


def test_a_duplicate_is_confirmed_by_whichever_user_misses_a_symbol(compiler, tmp_path):
    def library(name, text, *link):
        return compiler.library(name, compiler.snippet(text), *link, "-rpath", "$ORIGIN", "-znow")

    old = library("libcore.so", "void shared(void) {}")
    new = library("libcore.so", "void shared(void) {} void added(void) {} void later(void) {}")
    helper = library("libhelper.so", "void later(void); void help(void) { later(); }", new)
    user = library("libuser.so", "void added(void); void use(void) { added(); }", helper, new)
    wheels = package(tmp_path, "one", old), package(tmp_path, "two", user, helper, new)
    result = audit(environment=install(tmp_path / "env", *wheels), confirm=True)
    finding = only(result, "duplicate-library")

    assert "libhelper.so: undefined symbol: later" in finding.detail
    assert finding.confirmed


def test_a_call_is_run_and_a_printed_error_confirms_nothing(compiler, tmp_path):
    user = compiler.library("libuser.so", "user.c", compiler.library("libgone.so", "supplier.c"))
    source = "import ctypes\ndef start():\n    ctypes.CDLL(__path__[0] + '/libuser.so')\n"
    site = install(tmp_path / "env", package(tmp_path, "needy", user, source=source))
    finding = only(audit(environment=site, confirm=True), "missing-library")
    assert (finding.reproduce, finding.confirmed) == ("import needy; needy.start()", True)

    (site / "needy/__init__.py").write_text(
        f"{source}print('libgone.so: cannot open shared object file')\nint('no number')\n"
    )
    assert only(audit(environment=site, confirm=True), "missing-library").confirmed is None


def test_the_call_that_makes_the_global_load_comes_before_the_next_import(compiler, tmp_path):
    source = "import ctypes\ndef start():\n    ctypes.CDLL(__path__[0] + '/libloud.so', 256)\n"
    loud = compiler.library("libloud.so", compiler.snippet(NULL))
    victim = compiler.library("libvictim.so", compiler.snippet(OWN))
    asks = "import ctypes\nctypes.CDLL(__path__[0] + '/libvictim.so').ask()\n"
    wheels = (
        package(tmp_path, "loud", loud, source=source),
        package(tmp_path, "victim", victim, source=asks),
    )
    finding = only(audit(environment=install(tmp_path / "env", *wheels), confirm=True))

    assert finding.reproduce == "import loud; loud.start(); import victim"
    assert (finding.severity, finding.confirmed) == (Severity.ERROR, True)


def test_a_call_that_fails_by_itself_confirms_nothing(pair, compiler, tmp_path):
    loud, _ = pair(258)
    source = """\
import ctypes
def start():
    ctypes.CDLL(__path__[0] + '/libvictim.so')
    int('no device')
"""
    library = compiler.library("libvictim.so", compiler.snippet(OWN))
    site = install(tmp_path / "env", loud, package(tmp_path, "victim", library, source=source))
    finding = only(audit(environment=site, confirm=True))

    assert finding.reproduce == "import loud, victim; victim.start()"
    assert (finding.severity, finding.confirmed) == (Severity.WARNING, None)
