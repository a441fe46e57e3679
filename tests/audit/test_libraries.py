import shlex
import subprocess
import sys
import zipfile

import pytest

from tests.auditing import audit
from tests.compiling import LINUX, MACOS, WINDOWS
from tests.wheels import make_wheel

RULE = "missing-library"


@pytest.fixture
def needing(compiler):
    def build(name, *link, target=LINUX):
        supplier = compiler.library(name, "supplier.c", target=target)
        needed = supplier.with_suffix(".lib") if target == WINDOWS else supplier
        return compiler.library("user.so", "user.c", needed, *link, target=target), supplier

    return build


def severities(found):
    return [finding.severity for finding in found]


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("libfoo.so.1", LINUX, ["error"]),
        ("libpython3.11.so.1.0", LINUX, ["error"]),
        ("libstdc++.so.6", LINUX, []),
        ("ld-linux-x86-64.so.2", LINUX, []),
        ("libcuda.so.1", LINUX, []),
        ("libcudart.so.13", LINUX, ["warning"]),
        ("libfoo.dylib", MACOS, ["error"]),
        ("foo.dll", WINDOWS, ["error"]),
        ("KERNEL32.dll", WINDOWS, []),
    ],
)
def test_a_library_outside_the_wheel(findings, needing, name, target, expected):
    assert severities(findings(RULE, {"demo/user.so": needing(name, target=target)[0]})) == expected


def test_the_policy_follows_the_tag(findings, needing):
    members = {"user.so": needing("libstdc++.so.6")[0]}

    assert severities(findings(RULE, members, tag="py3-none-musllinux_1_2_x86_64")) == ["error"]


@pytest.mark.parametrize(
    ("outer", "middle"),
    [
        (("-rpath", "$ORIGIN/../libs"), ("-rpath", "${ORIGIN}")),
        (("-rpath", "$ORIGIN/../libs"), ()),
        (("-rpath", "$ORIGIN/../libs", "--disable-new-dtags"), ()),
        (("-rpath", "$ORIGIN/../libs", "--disable-new-dtags"), ("-rpath", "/build")),
        (("-rpath", "$ORIGIN/../libs", "BOTH"), ()),
        (("-rpath", "$ORIGIN"), ("-rpath", "$ORIGIN")),
        (("-rpath", "/build/libs"), ("-rpath", "$ORIGIN")),
    ],
)
def test_agrees_with_the_real_loader(compiler, tmp_path, outer, middle):
    def link(name, source, *flags):
        passed = (f"-Wl,{flag}" if isinstance(flag, str) else flag for flag in flags)
        fixed = ("-shared", "-nostdlib", "--no-default-config", "-fuse-ld=lld")
        return compiler.hosted(name, source, *fixed, f"-Wl,-soname,{name}", *passed)

    inner = link("libinner.so", "supplier.c")
    between = link("libmiddle.so", "user.c", inner, *middle)
    top = link("top.so", "user.c", between, *(inner if flag == "BOTH" else flag for flag in outer))
    members = {"demo/top.so": top, "libs/libmiddle.so": between, "libs/libinner.so": inner}
    wheel = make_wheel(tmp_path, members)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    load = [sys.executable, "-Sc", "import ctypes, sys; ctypes.CDLL(sys.argv[1])"]
    loaded = subprocess.run(
        [*load, tmp_path / "site/demo/top.so"], capture_output=True, check=False
    )

    assert audit([wheel]).exit_status() == loaded.returncode


@pytest.mark.parametrize(
    ("target", "folder"), [(LINUX, "$ORIGIN/lib"), (MACOS, "@loader_path/lib")]
)
def test_the_fix_gives_the_run_path_that_works(findings, needing, target, folder):
    user, supplier = needing("libfoo.so", target=target)
    members = {"demo-1.0.data/platlib/demo/user.so": user, "demo/lib/libfoo.so": supplier}
    (finding,) = findings(RULE, members)
    assert finding.severity == "error"
    assert shlex.split(str(finding.fix)) == ["link", "with", f"-Wl,-rpath,{folder}"]

    members["demo-1.0.data/platlib/demo/user.so"], _ = needing(
        "libfoo.so", "-rpath", folder, target=target
    )
    assert findings(RULE, members) == []


def test_a_library_that_python_loads_first(findings, needing):
    user, supplier = needing("libfoo.so")

    assert (
        findings(RULE, {"user.so": user, "lib/libfoo.so": supplier, "a.py": "CDLL('libfoo.so')"})
        == []
    )


def test_a_library_that_only_a_sibling_reaches(findings, needing):
    user, supplier = needing("libfoo.so")
    sibling, _ = needing("libfoo.so", "-rpath", "$ORIGIN")
    members = {"user.so": user, "sibling.so": sibling, "libfoo.so": supplier}

    assert severities(findings(RULE, members)) == ["warning"]


def test_a_copy_for_another_machine_does_not_count(findings, needing):
    user, _ = needing("libfoo.so", "-rpath", "$ORIGIN")
    foreign_user, foreign = needing("libfoo.so", target="aarch64-linux-gnu")
    (finding,) = findings(
        RULE, {"user.so": user, "libfoo.so": foreign, "arm/user.so": foreign_user}
    )

    assert (finding.member, finding.count) == ("user.so", 1)


def test_a_dll_may_be_anywhere_in_the_wheel_in_any_case(findings, needing):
    user, supplier = needing("foo.dll", target=WINDOWS)

    assert findings(RULE, {"demo/user.pyd": user, "demo.libs/FOO.dll": supplier}) == []


def test_an_absolute_install_name(compiler, findings):
    def needs(path):
        supplier = compiler.library("x.dylib", "supplier.c", "-install_name", path, target=MACOS)
        return findings(RULE, {"u.so": compiler.library("u.so", "user.c", supplier, target=MACOS)})

    assert needs("/usr/lib/libc++.1.dylib") == []
    assert severities(needs("/opt/homebrew/lib/libzstd.1.dylib")) == ["error"]


def test_one_library_is_one_finding(findings, needing):
    user, _ = needing("libfoo.so")
    (finding,) = findings(RULE, {"a.so": user, "b.so": user})

    assert finding.evidence == ("a.so", "b.so")


@pytest.mark.parametrize(
    ("library", "requires", "expected"),
    [
        ("libtvm_ffi.so", ["Apache_TVM.FFI>=0.1"], []),
        ("libtvm_ffi.so", ["numpy"], ["error"]),
        ("libtvm_ffi.so", ["apache-tvm-ffi; sys_platform == 'darwin'"], ["error"]),
        ("libtvm_ffi.so", ["apache-tvm-ffi; python_version < '3.10'"], []),
        ("libtvm_ffi.so", ["apache-tvm-ffi; platform_release >= '90'"], []),
        ("libtvm_ffi.so", ["apache-tvm-ffi; extra == 'jit'"], ["note"]),
        ("libtvm_runtime.so", ["apache-tvm-ffi"], ["error"]),
        ("libz3.so.4.15", ["z3-solver"], []),
        ("libcublasLt.so.12", ["nvidia-cublas-cu12"], []),
        ("libfoo.so", ["requests"], ["error"]),
    ],
)
def test_declared_dependencies_by_name(findings, needing, library, requires, expected):
    members = {"demo/user.so": needing(library)[0]}

    assert severities(findings(RULE, members, requires=requires)) == expected


def test_a_dependency_in_the_run_decides_by_its_contents(findings, needing, tmp_path):
    user, supplier = needing("libfoo.so", "-rpath", "$ORIGIN/../engine/lib")
    full = make_wheel(tmp_path / "full", {"engine/lib/libfoo.so": supplier}, name="engine")
    hollow = make_wheel(tmp_path / "hollow", name="engine")
    front = make_wheel(tmp_path / "front", name="front", requires=["engine"])

    def verdict(requires, *wheels):
        members = {"demo/user.so": user}
        return severities(findings(RULE, members, requires=requires, dependencies=wheels))

    assert verdict(["engine"]) == ["warning"]
    assert verdict(["engine"], full) == []
    assert verdict(["front"], front, full) == []
    assert verdict(["engine"], hollow) == ["error"]
    assert verdict([], full) == ["error"]
