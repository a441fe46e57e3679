import os
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import date

import pytest

from tests.auditing import audit
from tests.wheels import BALLAST, make_wheel
from tvmbuild.audit.findings import Severity
from tvmbuild.audit.policy.settings import Ignore, Policy, Settings
from tvmbuild.audit.results import Installation
from tvmbuild.platforms import targets


@pytest.fixture
def leaky(compiler, tmp_path):
    members = {**BALLAST, "demo/libx.so": compiler.library("libx.so", "leaky.cc")}
    return make_wheel(tmp_path / "dist", members)


def same(one, other):
    """Results compare equal whatever their fingerprints."""
    return one == other and [f.fingerprint for f in one.findings] == [
        f.fingerprint for f in other.findings
    ]


def test_a_repeat_audit_says_the_same_and_imports_no_rule(facts, leaky):
    command = [sys.executable, "-X", "importtime", "-m", "tvmbuild", "audit", "--format=json", "-v"]
    first, again = (subprocess.run([*command, leaky], capture_output=True, text=True) for _ in "12")

    assert (again.returncode, again.stdout) == (first.returncode, first.stdout)
    assert '"llvm-export"' in again.stdout
    for module in ("tvmbuild.audit.run", "tvmbuild.dists.wheel.reader", "tvmbuild.binary.elf"):
        assert (module in first.stderr, module in again.stderr) == (True, False)


def test_each_setting_gets_its_own_result(facts, leaky, compiler, tmp_path):
    # Its package opens it globally, so the two collide only when they are judged together.
    members = {
        "other/liby.so": compiler.library("liby.so", "leaky.cc"),
        "other/__init__.py": "CDLL('liby.so', RTLD_GLOBAL)",
    }
    other = make_wheel(tmp_path, members, name="other")
    moved, link = shutil.copy(leaky, tmp_path), tmp_path / "link" / leaky.name
    link.parent.mkdir()
    link.symlink_to(leaky)
    ignore = Ignore("llvm-export", "for now", expires=date(2030, 1, 1))
    ignoring = Policy(tmp_path / "tvmbuild.toml", Settings(1, ignore=(ignore,)), date(2030, 1, 1))
    milder = Settings(1, severity={"llvm-export": Severity.WARNING})
    runs = [
        {"targets": [leaky]},
        {"targets": [moved]},
        {"targets": [link]},
        {"targets": [leaky, other]},
        {"targets": [leaky, other], "together": True},
        {"targets": [other], "dependencies": [leaky], "together": True},
        {"targets": [leaky], "target": targets.load("thor")},
        {"targets": [leaky], "policy": ignoring},
        {"targets": [leaky], "policy": replace(ignoring, today=date(2030, 1, 2))},
        {"targets": [leaky], "policy": replace(ignoring, settings=milder)},
        {"targets": [leaky], "baseline": [moved]},
    ]
    expected = [audit(**run, cache=False) for run in runs]

    assert len(set(expected)) == len(runs)
    for _ in ("to keep", "to recall"):
        assert all(map(same, (audit(**run) for run in runs), expected))
    assert len(list(facts.glob("*.result"))) == len(runs) - 1


def test_a_wheel_that_changes_or_joins_the_folder(facts, compiler, tmp_path):
    folder, library = tmp_path / "dist", compiler.library("libx.so", "leaky.cc").read_bytes()

    def status(content):
        os.utime(make_wheel(folder, {**BALLAST, "demo/x": content}, compression=0), (0, 0))
        return audit([folder]).exit_status()

    assert [status(bytes(len(library))), status(library), status(bytes(len(library)))] == [0, 1, 0]
    make_wheel(folder, {"other/libx.so": library}, name="other")
    assert audit([folder]).exit_status() == 1


def test_what_could_not_be_read_is_never_recalled(facts, leaky, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.whl").write_bytes(leaky.read_bytes()[:-30])
    audit([leaky])
    kept = list(facts.glob("*.result"))

    for name in ("empty", "cut.whl", "absent.whl"):
        assert [audit([leaky, tmp_path / name]).exit_status() for _ in "12"] == [2, 2]
    assert list(facts.glob("*.result")) == kept


def test_a_corrupt_result_is_ignored(facts, leaky):
    expected = audit([leaky])
    (kept,) = facts.glob("*.result")
    whole = kept.read_bytes()
    kept.write_bytes(whole[:-9])

    assert same(audit([leaky]), expected)
    assert kept.read_bytes() == whole


def test_a_pass_does_not_outlive_a_library_of_the_machine(facts, compiler, tmp_path):
    (tmp_path / "sdk").mkdir()
    supplier = shutil.copy(compiler.library("libsdk.so", "supplier.c"), tmp_path / "sdk")
    user = compiler.library("user.so", "user.c", supplier, "-rpath", tmp_path / "sdk")
    wheel = make_wheel(tmp_path, {**BALLAST, "demo/user.so": user})
    here = Installation(on_this_machine=True)
    assert audit([wheel], installation=here).exit_status() == 0
    assert len(list(facts.glob("*.result"))) == 1
    (tmp_path / "sdk/libsdk.so").unlink()

    assert audit([wheel], installation=here).exit_status() == 1
