"""tvm-ffi in a set: the release that is present, and two copies of its inline code."""

import pytest

from tests.audit.packages import install, of_rule, package
from tests.auditing import audit


@pytest.mark.parametrize("installed", [False, True])
def test_the_runtime_of_the_set_is_judged(wheel, ffi_wheel, tmp_path, installed):
    def mismatches(release):
        wheels = [wheel("0.1.11", ">=0.1.11"), ffi_wheel(release)]
        if installed:
            install(tmp_path / release, *wheels)
            return of_rule(audit(environment=tmp_path / release), "ffi-mismatch")
        return of_rule(audit(wheels, together=True), "ffi-mismatch")

    (finding,) = mismatches("0.1.16")
    assert finding.severity == "error"
    assert str(finding.fix).startswith("pip install 'apache-tvm-ffi>=0.1.11,<0.1.13")
    assert mismatches("0.1.11") == []


@pytest.mark.parametrize(("headers", "expected"), [("0.1.7", ["error"]), ("0.1.11", [])])
def test_inline_copies_differ_where_their_layouts_do(library, tmp_path, headers, expected):
    one = package(tmp_path, "one", library(headers), mode="os.RTLD_GLOBAL")
    two = package(tmp_path, "two", library("0.1.11"))
    found = of_rule(audit([one, two], together=True), "symbol-collision")

    assert [finding.severity for finding in found] == expected
    assert all("Deleter_" in name for finding in found for name in finding.evidence)


def test_an_install_with_a_sound_runtime_has_no_warning(wheel, ffi_wheel, tmp_path):
    unbounded = wheel("0.1.11", ">=0.1.11")
    site = install(tmp_path / "env", unbounded, ffi_wheel("0.1.11"))

    assert {f.severity for f in of_rule(audit([unbounded]), "ffi-drift")} == {"warning"}
    assert {f.severity for f in of_rule(audit(environment=site), "ffi-drift")} == {"note"}


def test_a_compiled_model_does_not_cost_the_others_their_pin(compiler, wheel, ffi_wheel):
    code = "void TVMFFIObjectDecRef(void); void f(void) { TVMFFIObjectDecRef(); }"
    model = compiler.library("model.so", compiler.snippet(code))
    result = audit([wheel("0.1.11", ">=0.1.11"), ffi_wheel("0.1.16"), model], together=True)
    (broken,) = [f for f in of_rule(result, "ffi-mismatch") if f.severity == "error"]

    assert str(broken.fix).startswith("pip install 'apache-tvm-ffi>=0.1.11,<0.1.13")
    assert not any("no release suits" in str(finding.fix) for finding in result.findings)
