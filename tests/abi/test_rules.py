import pytest

from tests.auditing import audit
from tvmbuild import documents
from tvmbuild.dists.wheel import provenance


def found(path, rule, **options):
    result = audit([path], **options)
    assert result.failures == ()
    return [finding for finding in result.findings if finding.rule == rule]


def test_a_range_that_admits_a_broken_release_fails_and_its_fix_passes(wheel):
    (finding,) = found(wheel("0.1.11", ">=0.1.11"), "ffi-range")

    assert (finding.severity, finding.member) == ("error", "demo/libdemo.so")
    assert "0.1.16" in finding.evidence
    assert "0.1.13" not in finding.evidence, "it is yanked"
    assert "apache-tvm-ffi>=0.1.11,<0.1.13" in str(finding.fix)
    fixed = audit([wheel("0.1.11", ">=0.1.11,<0.1.13")]).findings
    assert [finding for finding in fixed if finding.rule.startswith("ffi-")] == []


def test_only_machine_code_must_name_tvm_ffi(wheel):
    (finding,) = found(wheel("0.1.11", requires=[]), "ffi-range")

    assert "does not name apache-tvm-ffi" in finding.message
    assert (
        found(wheel(None, members={"demo/a.py": "import tvm_ffi"}, requires=[]), "ffi-range") == []
    )


def test_tvm_ffi_is_not_its_own_consumer(ffi_wheel):
    assert [f for f in audit([ffi_wheel("0.1.11")]).findings if f.rule.startswith("ffi-")] == []


@pytest.mark.parametrize(
    ("headers", "declared", "text"),
    [
        ("0.1.7", ">=0.1.7,<0.1.9", "56 bytes in its headers and 72"),
        ("0.1.16", ">=0.1.16", "no upper bound"),
        ("0.1.16", ">=0.1.16,~=0.1.0", "do not exist yet"),
        ("0.1.16", ">=0.1.16,<0.2", "do not exist yet"),
        ("0.1.16", "==0.1.99", "no tvm-ffi release that has a record"),
    ],
)
def test_drift_warnings(wheel, headers, declared, text):
    (finding,) = found(wheel(headers, declared), "ffi-drift")

    assert finding.severity == "warning"
    assert text in finding.message + finding.detail


def test_the_range_of_an_extra_is_a_note(wheel):
    path = wheel(None, members={"demo/a.py": ""}, requires=["apache-tvm-ffi; extra == 'jit'"])

    assert [finding.severity for finding in found(path, "ffi-drift")] == ["note"]


def test_binaries_that_disagree_on_the_headers(wheel, library):
    path = wheel("0.1.11", "==0.1.11", {"demo/libother.so": library("0.1.7")})

    (finding,) = [finding for finding in found(path, "ffi-drift") if finding.severity == "error"]

    assert finding.evidence == ("demo/libdemo.so", "demo/libother.so")
    assert found(wheel("0.1.11", "==0.1.11", {"demo/b.so": library("0.1.11")}), "ffi-drift") == []


@pytest.mark.parametrize(("headers", "errors"), [("0.1.11", 0), ("0.1.7", 1)])
def test_headers_must_be_the_recipes_pin(wheel, headers, errors):
    record = provenance.Provenance(
        schema=1,
        tool="t",
        stack="s",
        tvm_ffi="0.1.11",
        together=(),
        binaries={},
        contains={},
        build={},
    )
    members = {f"demo-1.0.dist-info/{provenance.RECORD_NAME}": documents.encode_record(record)}

    findings = found(wheel(headers, "==0.1.11", members), "ffi-drift")

    assert (
        sum(f.severity == "error" and "pins tvm-ffi 0.1.11" in f.message for f in findings)
        == errors
    )


@pytest.mark.parametrize(("present", "severities"), [("0.1.11", []), ("0.1.16", ["error"])])
def test_the_tvm_ffi_that_is_present(wheel, ffi_wheel, present, severities):
    findings = found(wheel("0.1.11", "==0.1.11"), "ffi-mismatch", dependencies=[ffi_wheel(present)])

    assert [finding.severity for finding in findings] == severities
    assert all(str(finding.fix) == "pip install apache-tvm-ffi==0.1.11" for finding in findings)


@pytest.mark.parametrize(("field", "count"), [("data", 1), ("object_handle", 0)])
def test_the_rpc_defect_is_found_in_the_shipped_source(wheel, field, count):
    members = {"demo/src/runtime/rpc/rpc_module.cc": f"sess->FreeHandle(space_.{field});\r\n"}

    findings = found(wheel(None, members=members, requires=[]), "known-bug")

    assert ["18923" in finding.detail for finding in findings] == [True] * count
