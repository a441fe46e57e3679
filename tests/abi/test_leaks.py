"""Imports that work only while libtvm_ffi exports a name by accident."""

import ctypes
import subprocess
import sys

import pytest

from tests.audit.packages import install, of_rule
from tests.auditing import audit
from tests.wheels import make_wheel
from tvmbuild.abi.tvm_ffi import consumers, header_match, records
from tvmbuild.abi.tvm_ffi.verdicts import judge
from tvmbuild.cli import main
from tvmbuild.dists.wheel.reader import read_wheel

TERMINATE = "__cxa_call_terminate"
BAD_LENGTH = "_ZSt28__throw_bad_array_new_lengthv"
IOS_INIT = "_ZSt21ios_base_library_initv"
TEMPLATE = "_ZNSt6vectorImSaImEE17_M_default_appendEm"
LOAD = "import ctypes, sys; [ctypes.CDLL(path, ctypes.RTLD_GLOBAL) for path in sys.argv[1:]]"


@pytest.fixture
def user(compiler):
    def of(name, *link):
        return compiler.library("libdemo.so", "ffi_leak_user.c", *link, defines=(f"LEAKED={name}",))

    return of


@pytest.fixture
def packed(tmp_path):
    def of(*libraries, platform="manylinux_2_28_x86_64"):
        members = {f"demo/{library.name}": library for library in libraries}
        return make_wheel(
            tmp_path, members, tag=f"py3-none-{platform}", requires=["apache-tvm-ffi"]
        )

    return of


def leaks(wheel, release):
    consumer = consumers.of_distribution(read_wheel(wheel, [header_match.probe]))
    reasons = judge(consumer, records.find(release)).reasons
    return [reason.verdict for reason in reasons if reason.kind == "leaked-symbol"]


@pytest.mark.parametrize(
    ("name", "leaking", "later"),
    [(TERMINATE, "0.1.1", "0.1.7"), (IOS_INIT, "0.1.12", "0.1.16"), (TEMPLATE, "0.1.11", "0.1.16")],
)
def test_broken_exactly_where_it_does_not_load(ffi, ffi_wheel, user, packed, name, leaking, later):
    wheel = packed(user(name))
    system_has_it = hasattr(ctypes.CDLL("libstdc++.so.6"), name)
    for release, works in ((leaking, True), (later, False)):
        command = [sys.executable, "-c", LOAD, ffi(release) / "lib/libtvm_ffi.so", user(name)]
        done = subprocess.run(command, capture_output=True, text=True)
        found = of_rule(audit([wheel], dependencies=[ffi_wheel(release)]), "ffi-mismatch")

        assert (f"undefined symbol: {name}" not in done.stderr) == (works or system_has_it)
        assert leaks(wheel, release) == ([] if works else ["broken"])
        assert any(finding.severity == "error" for finding in found) != works


def test_the_range_excludes_the_releases_that_lost_the_name(user, packed):
    (finding,) = of_rule(audit([packed(user(TERMINATE))]), "ffi-range")

    assert finding.evidence[0] == "0.1.2"
    assert "CXXABI_1.3.15" in finding.detail


@pytest.mark.parametrize(
    ("name", "platform", "expected"),
    [
        (BAD_LENGTH, "manylinux_2_28_x86_64", ["ok"]),
        (BAD_LENGTH, "manylinux_2_34_x86_64", []),
        (TERMINATE, "manylinux_2_34_x86_64", ["broken"]),
        (TERMINATE, "manylinux_2_39_x86_64", []),
        (TERMINATE, "musllinux_1_2_x86_64", []),
        ("never_leaked", "manylinux_2_28_x86_64", []),
    ],
)
def test_the_platform_tag_decides_who_else_supplies_it(user, packed, name, platform, expected):
    assert leaks(packed(user(name), platform=platform), "0.1.16") == expected


def on_old_systems(result):
    return [finding for finding in result.findings if finding.key == ("old-systems",)]


def test_the_default_release_must_load_on_the_oldest_system_of_the_tag(
    compiler, ffi, user, packed, tmp_path
):
    def loads_on_old_system(release):
        # RTLD_NOW would find the name in this machine's libstdc++, which an old one lacks.
        exports = compiler.nm(ffi(release) / "lib/libtvm_ffi.so", "-D", "--defined-only")
        return BAD_LENGTH in exports

    wheel = packed(user(BAD_LENGTH))
    (finding,) = on_old_systems(audit([wheel]))
    assert not loads_on_old_system("0.1.16")
    assert (finding.severity, finding.repairable) == ("error", True)
    assert "GLIBCXX_3.4.29" in finding.detail

    assert main(["repair", str(wheel), "-w", str(tmp_path / "fixed")]) == 0
    (fixed,) = (tmp_path / "fixed").glob("*.whl")
    (line,) = read_wheel(fixed, []).metadata.requires
    assert on_old_systems(audit([fixed])) == []
    assert "0.1.16" not in line.specifier
    assert "0.1.12" in line.specifier and loads_on_old_system("0.1.12")


def test_an_install_is_judged_by_its_own_system(ffi_wheel, user, packed, tmp_path):
    site = install(tmp_path / "env", packed(user(BAD_LENGTH)), ffi_wheel("0.1.16"))

    assert [finding.severity for finding in on_old_systems(audit(environment=site))] == ["note"]


def test_another_library_may_supply_the_name(compiler, user, packed):
    defines = ("RUNTIME", f"TVMFFIFunctionGetGlobal={TERMINATE}")
    other = compiler.library("libother.so", "ffi_private.c", defines=defines)

    assert leaks(packed(user(TERMINATE, other), other), "0.1.16") == []
    assert leaks(packed(user(TERMINATE, other)), "0.1.16") == ["unknown"]


@pytest.mark.parametrize(
    ("opener", "binding", "verdict"),
    [
        ("tvm_ffi.load_module", "lazy", "risky"),
        ("tvm_ffi.load_module", "now", "broken"),
        ("ctypes.CDLL", "lazy", "broken"),
    ],
)
def test_a_lazily_bound_name_fails_only_its_callers(user, tmp_path, opener, binding, verdict):
    code = f"import ctypes, os, tvm_ffi\n{opener}(os.path.dirname(__file__) + '/libdemo.so')"
    members = {"demo/libdemo.so": user(TERMINATE, "-z", binding), "demo/__init__.py": code}

    assert leaks(make_wheel(tmp_path, members), "0.1.16") == [verdict]
