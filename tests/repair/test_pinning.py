import email
import shlex

import pytest
from packaging.requirements import Requirement

from tests.auditing import audit
from tests.compiling import MACOS
from tests.repair.conftest import SOURCES
from tests.wheels import make_wheel
from tvmbuild.cli import main
from tvmbuild.compare.survey import survey
from tvmbuild.dists.wheel import metadata
from tvmbuild.repair import RefusalError, repair

# `Enum` came with tvm-ffi 0.1.11.
SOURCE = {"demo/__init__.py": "from tvm_ffi.dataclasses import Enum\n"}


def requires(case):
    (file,) = case.after.glob("*.dist-info/METADATA")
    return email.message_from_bytes(file.read_bytes()).get_all("Requires-Dist")


def test_the_pin_is_the_one_that_compat_recommends(repaired):
    case = repaired(SOURCE, wheel={"requires": ["numpy>=1", "Apache_TVM.FFI>=0.1.2"]})
    (row,) = survey([case.outcome.source]).rows

    assert row.compatibility.recommended.startswith(">=0.1.11,<")
    assert requires(case) == ["numpy>=1", f"Apache_TVM.FFI{row.compatibility.recommended}"]
    assert "ffi-range" in {finding.rule for finding in audit([case.outcome.source]).findings}
    assert case.outcome.audit.findings == ()
    assert repair(case.outcome.wheel, None).changes is None


def test_markers_extras_and_each_line_s_own_bounds_stay(repaired):
    lines = [
        'apache-tvm-ffi[cpp]>=0.1.2,<0.1.13; python_version < "3.12"',
        'apache-tvm-ffi>=0.1.12; python_version >= "3.12"',
        'apache-tvm-ffi==0.1.11; extra == "old"',
    ]
    first, second, third = requires(repaired(SOURCE, wheel={"requires": lines}))

    assert first == 'apache-tvm-ffi[cpp]>=0.1.11,<0.1.13; python_version < "3.12"'
    assert list(Requirement(second).specifier.filter(["0.1.11", "0.1.12", "0.2"])) == ["0.1.12"]
    assert second.endswith('; python_version >= "3.12"')
    assert third == lines[2]


@pytest.mark.parametrize("specifier", ["==0.1.11", ">=0.1.11,<0.1.13", ">=0.9"])
def test_a_range_with_no_evidence_against_it_is_left(repaired, specifier):
    case = repaired(SOURCE, wheel={"requires": [f"apache-tvm-ffi{specifier}"]})

    assert case.outcome.changes is None


def test_a_binary_that_needs_tvm_ffi_gets_a_requirement(compiler, repaired):
    runtime = compiler.library("libtvm_ffi.so", "supplier.c")
    case = repaired({"libx.so": compiler.library("libx.so", SOURCES / "ffi_user.c", runtime)})

    assert [Requirement(line).name for line in requires(case)] == ["apache-tvm-ffi"]
    assert case.outcome.changes.grafted is None
    assert case.outcome.exit_status() == 0


def test_broken_releases_go_even_where_the_rest_cannot_be_judged(compiler, repaired):
    members = {**SOURCE, "libx.so": compiler.library("libx.so", SOURCES / "ffi_user.c")}
    case = repaired(members, wheel={"requires": ["apache-tvm-ffi<0.1.13"]})

    assert survey([case.outcome.source]).rows[0].compatibility.recommended is None
    assert requires(case) == ["apache-tvm-ffi>=0.1.11,<0.1.13"]
    assert repair(case.outcome.wheel, None).changes is None


def test_a_wheel_that_no_release_suits_is_refused(compiler, repaired):
    library = compiler.library("libx.so", SOURCES / "ffi_user.c", defines=("SYMBOL=TVMFFINever",))

    with pytest.raises(RefusalError, match=r"no tvm-ffi release works .* imports TVMFFINever"):
        repaired({"libx.so": library}, wheel={"requires": ["apache-tvm-ffi"]})


def test_the_printed_command_seals_a_wheel_that_cannot_be_pinned(
    compiler, with_llvm, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    library = compiler.library("libx.so", SOURCES / "ffi_user.c", defines=("SYMBOL=TVMFFINever",))
    members = {"libx.so": library, "lib1.so": with_llvm(1)}
    wheel = make_wheel(tmp_path, members, requires=["apache-tvm-ffi"])
    (fix,) = (
        str(finding.fix)
        for finding in audit([wheel]).findings
        if finding.repairable and finding.member
    )

    assert main(shlex.split(fix, comments=True)[1:]) == 1
    assert "llvm-export" not in [finding.rule for finding in audit(["fixed"]).findings]


def test_the_printed_command_pins_a_wheel_that_cannot_be_sealed(compiler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    members = {**SOURCE, "libx.dylib": compiler.library("libx.dylib", "leaky.cc", target=MACOS)}
    tag = "py3-none-macosx_11_0_arm64"
    wheel = make_wheel(tmp_path, members, tag=tag, requires=["apache-tvm-ffi"])
    fix = next(
        str(finding.fix) for finding in audit([wheel]).findings if finding.rule == "ffi-range"
    )

    assert main(shlex.split(fix, comments=True)[1:]) == 1
    assert [finding.rule for finding in audit(["fixed"]).findings] == ["llvm-export"]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_editing_leaves_the_rest_of_metadata_alone(mark, newline):
    def file(*lines):
        rest = (b"License: one", b"        ", b"        Version: 2", b"", b"Version: 3 \xff", b"")
        return newline.join([b"Name: x", *lines, *rest])

    content = mark + file(b"version: 1", b"Requires-Dist: A_b[c]", b"  (>=1); extra == 'd'")
    content = metadata.with_version(content, "1+a")
    content = metadata.with_specifier(content, "a-b", lambda _: ">=2,<3")

    assert content == file(b"version: 1+a", b'Requires-Dist: A_b[c]>=2,<3; extra == "d"')
    added = email.message_from_bytes(metadata.with_requirement(content, "e"))
    assert added.get_all("Requires-Dist")[1:] == ["e"]
    assert added.get_payload().startswith("Version: 3")
