"""In an install, the report and its fixes are for the person who installs."""

import json

import pytest

from tests.audit.packages import install, package
from tests.gate import run
from tests.wheels import make_wheel
from tvmbuild.audit import fixes
from tvmbuild.report import recognition

__all__ = ["run"]


@pytest.fixture
def wheels(compiler, tmp_path):
    """Return two wheels that collide, and an old NumPy extension beside NumPy 2."""

    def leaky(name, mode, *defines):
        library = compiler.library(f"lib{name}.so", "leaky.cc", defines=defines)
        return package(tmp_path / "links", name, library, mode=mode)

    return [leaky("one", "os.RTLD_GLOBAL"), leaky("two", "os.RTLD_LOCAL", "COPIES=3")]


def reported(run, *arguments):
    _, out, err = run(*arguments, "--format=json")
    report = json.loads(out or pytest.fail(err))
    grave = [found for found in report["findings"] if found["severity"] != "note"]
    return [(found["rule"], found["severity"], found["fix"]) for found in grave], report["remedy"]


def test_requirements_and_their_environment_get_the_same_verdict_and_fix(
    wheels, run, tmp_path, monkeypatch
):
    monkeypatch.setenv("TVMBUILD_INSTALLER", "pip")
    (tmp_path / "r.txt").write_text("--no-index\n--find-links links\none\ntwo\n")
    findings, remedy = reported(run, "--env", install(tmp_path / "env", *wheels))

    assert (findings, remedy) == reported(run, "-r", "r.txt")
    assert [finding[:2] for finding in findings] == [("symbol-collision", "error")]
    assert remedy["text"].startswith("tvmbuild repair one==1.0 ")
    assert not any(word in findings[0][2] for word in ("uninstall", "-Wl,", ".whl"))


def test_the_report_starts_with_the_verdict_and_ends_with_the_fix(wheels, run, tmp_path):
    site = install(tmp_path / "env", *wheels)
    brief, verbose = (run("--env", site, *more)[1] for more in ([], ["-v"]))
    lines = brief.splitlines()

    assert lines[0].startswith("failed: 1 error, 2 notes in 2 artifacts")
    assert lines[2].startswith("error[symbol-collision] two 1.0: ")
    assert lines[-1].startswith("to mend the whole set: ")
    assert ("note[" in brief, "note[llvm-export] one 1.0: " in verbose) == (False, True)
    assert recognition.is_report(brief) and recognition.is_report(verbose)
    assert not recognition.is_report(f"{brief}Ask Maria about this.\n")


@pytest.mark.parametrize(
    ("installer", "has_lock", "start"),
    [("pip", True, "pip install "), ("uv", False, "uv pip install "), ("uv", True, "uv sync")],
)
def test_the_fix_is_in_the_words_of_the_installer(
    compiler, run, tmp_path, installer, has_lock, start
):
    user = compiler.library("libuser.so", "user.c", compiler.library("libtvm_ffi.so", "supplier.c"))
    site = install(tmp_path / ".venv", package(tmp_path, "app", user, requires=["apache-tvm-ffi"]))
    (tmp_path / ".venv/pyvenv.cfg").touch()
    (site / "app-1.0.dist-info/INSTALLER").write_text(f"{installer}\n")
    if has_lock:
        (tmp_path / "uv.lock").touch()
    _, remedy = reported(run, "--env", ".venv")

    assert " ".join(remedy["commands"][0]).startswith(start)
    assert ("constraint-dependencies" in remedy["text"]) == (start == "uv sync")


def test_a_pin_for_a_uv_project_is_an_edit():
    fix = fixes.run(("pip", "install", "numpy<2")) | fixes.advice(
        "try", "pip", "install", "--upgrade", "a"
    )

    assert str(fix.for_installer("uv project")) == (
        'add constraint-dependencies = ["numpy<2"] to [tool.uv] in pyproject.toml, '
        "and run uv sync; or try uv sync --upgrade-package a"
    )


def test_of_two_that_share_files_the_one_that_was_not_asked_for_goes(compiler, run, tmp_path):
    def build(name, source):
        members = {"cv/libcv.so": compiler.library("libcv.so", source), "cv/__init__.py": ""}
        return make_wheel(tmp_path, members, name=name)

    full, headless = build("full", "answer.c"), build("headless", "supplier.c")
    user = make_wheel(tmp_path, {"user.py": ""}, name="user", requires=["headless"])
    _, remedy = reported(run, "--env", install(tmp_path / "env", user, full, headless))
    _, without_user = reported(run, "--env", install(tmp_path / "both", full, headless))

    assert remedy["commands"][0] == ["pip", "uninstall", "headless"]
    assert "uninstall" not in without_user["text"]


def test_a_finding_in_the_baseline_has_the_users_fix_too(wheels, run, tmp_path):
    site = install(tmp_path / "env", *wheels)
    for info in site.glob("*.dist-info"):
        (info / "INSTALLER").write_text("uv\n")
    run("--env", site, "--save-baseline", "known.json")
    report = json.loads(run("--env", site, "--baseline", "known.json", "--format=json")[1])
    waived = [waiver["finding"]["fix"] for waiver in report["waived"]]

    assert any("uv pip install" in fix for fix in waived)
    assert not any("-Wl," in fix for fix in waived)
