import codecs
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.auditing import audit
from tests.compiling import LINUX, MACOS, WINDOWS
from tests.gate import SEALED, graded, ignore, write_policy
from tests.wheels import make_wheel
from tvmbuild import api

EVERYTHING = '["entry", "older", "google::*", "absl::hash()", "mine::absl::wrap"]'


@pytest.fixture
def leaky(wheel_of):
    return wheel_of("leaky.cc")


@pytest.fixture
def mild(wheel_of):
    return wheel_of("leaky.cc", defines=("INLINE_ONLY",))


def exports(allow, member="demo/libx.*", more=""):
    return f'[[exports]]\nmember = "{member}"\nallow = {allow}\n{more}\n'


def test_severities_and_the_threshold(run, report, leaky, mild):
    write_policy('severity = { LLVM_Export = "warning" }')
    assert (run(leaky)[0], graded(report(leaky))) == (0, [("llvm-export", "warning", 5)])

    write_policy('severity = { llvm-export = "error" }')
    assert run(mild)[0] == 1

    write_policy('fail-on = "warning"')
    assert (run(mild)[0], run(mild, "--fail-on", "error")[0]) == (1, 0)


def test_a_note_stays_a_note(report, compiler):
    write_policy('severity = { llvm-export = "error" }')
    library = compiler.library("x.dll", "leaky.cc", target=WINDOWS)

    assert graded(report(library)) == [("llvm-export", "note", 3)]


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        ({}, 0),
        ({"member": "demo/lib*.so"}, 0),
        ({"member": "demo\\libx.so"}, 0),
        ({"wheel": "DeMo"}, 0),
        ({"wheel": "*manylinux*"}, 0),
        ({"symbol": "llvm::*"}, 2),
        ({"symbol": "llvm::parse"}, 4),
        ({"symbol": "llvm::parse(int)"}, 4),
        ({"symbol": "_ZN4llvm5parseEi"}, 4),
        ({"symbol": "llvm::Inline<*", "member": "*"}, 3),
        ({"wheel": "dem"}, 5),
        ({"wheel": "*macosx*"}, 5),
    ],
)
def test_an_ignore_takes_only_what_it_names(report, leaky, keys, left):
    write_policy(ignore("llvm-export", **keys))
    document = report(leaky)

    assert graded(document) == [("llvm-export", "error", left)][:left]
    assert [(w["by"], w["reason"], w["finding"]["count"]) for w in document["waived"]] == [
        ("ignore", "it is upstream's", 5 - left)
    ][: 5 - left]


def test_the_text_says_what_was_ignored_and_why(run, leaky):
    write_policy(ignore("llvm-export", symbol="llvm::*"))
    out = run(leaky)[1]

    assert out.startswith("policy: tvmbuild.toml\n")
    assert "exports 5 LLVM symbols (3 of them: it is upstream's)\n" in out
    assert "error[llvm-export] demo/libx.so exports 5 LLVM symbols (2 left, 3 ignored)\n" in out
    assert "llvm::parse" not in out


def test_ignoring_one_member_leaves_the_others_of_its_finding(report, compiler, tmp_path):
    user = compiler.library("user.so", "user.c", compiler.library("libgone.so", "supplier.c"))
    wheel = make_wheel(tmp_path, {"demo/a/user.so": user, "demo/b/user.so": user})
    write_policy(ignore("missing-library", member="demo/a/*"))
    (finding,) = report(wheel)["findings"]

    assert (finding["member"], finding["evidence"]) == ("demo/b/user.so", ["demo/b/user.so"])


@pytest.mark.parametrize("keys", [{"member": "demo/other.so"}, {"symbol": "llvm::pars?"}])
def test_an_ignore_that_matches_nothing_is_stale(report, leaky, keys):
    write_policy(ignore("llvm-export", **keys))
    _, stale = report(leaky)["findings"]

    assert (stale["rule"], stale["severity"]) == ("stale-ignore", "warning")
    assert stale["artifact"] == "tvmbuild.toml"
    assert stale["message"].endswith(f"{next(iter(keys.values()))}) matches nothing")


def test_stale_only_if_the_run_could_have_used_it(run, report, wheel_of):
    clean = wheel_of("leaky.cc", SEALED)
    write_policy(f'severity.stale-ignore = "error"\n{ignore("symbol-collision")}')

    assert (run(clean)[0], run(clean, "--together")[0]) == (0, 1)
    assert report(clean, "gone.whl", "--together")["findings"] == []


def test_an_expired_ignore_hides_nothing(report, leaky):
    today = datetime.now(UTC).date()
    write_policy(f"{ignore('llvm-export')}expires = {today + timedelta(1)}")
    assert report(leaky)["findings"] == []

    write_policy(ignore("llvm-export", expires=str(today - timedelta(1))))
    expected = [("llvm-export", "error", 5), ("stale-ignore", "warning", 1)]
    assert graded(report(leaky)) == graded(report(leaky, "--baseline", leaky)) == expected
    assert f"expired on {today - timedelta(1)}" in report(leaky)["findings"][1]["message"]


@pytest.mark.parametrize("body", [ignore("wheel-integrity"), 'severity.wheel-integrity = "note"'])
def test_no_policy_passes_what_was_not_read(run, tmp_path, body):
    write_policy(body)
    extra = make_wheel(tmp_path / "a", tamper=lambda files: files.update({"demo/extra": b""}))
    corrupt = make_wheel(tmp_path / "b", {"demo/libx.so": b"\x7fELF\2\1\1" + bytes(20)})

    assert (run(extra)[0], run(corrupt)[0]) == (0, 1)


@pytest.mark.parametrize(
    ("target", "severity"), [(LINUX, "error"), (MACOS, "error"), (WINDOWS, "note")]
)
@pytest.mark.parametrize("protobuf", ["google::protobuf", "protobuf"])
def test_forbidden_namespaces(report, compiler, target, severity, protobuf):
    code = compiler.object("vendored.cc", "-fno-rtti", target=target)
    flags = {
        LINUX: ("ld.lld", "-shared", "-o", "x"),
        MACOS: ("ld64.lld", "-dylib", "-arch", "arm64", "-o", "x"),
        WINDOWS: ("lld-link", "/dll", "/noentry", "/nodefaultlib", "/out:x"),
    }[target]
    version = ("-platform_version", "macos", "11.0", "11.0") if target == MACOS else ()
    compiler.run(*flags, *version, code)
    write_policy(f'forbidden-namespaces = ["{protobuf}", "absl", "boost"]')
    first, second = report("x")["findings"]

    assert {(f["rule"], f["severity"]) for f in (first, second)} == {
        ("forbidden-namespace", severity)
    }
    assert len(first["evidence"]) > 1
    assert all("Message" in name and "wrap" not in name for name in first["evidence"])
    assert second["message"] == "x exports 1 symbol of absl"


def test_an_export_list_is_exact(report, wheel_of):
    write_policy(exports(EVERYTHING))
    assert report(wheel_of("vendored.cc"))["findings"] == []

    findings = report(wheel_of("vendored.cc", defines=("EXTRA", "LESS")))["findings"]
    assert [(f["rule"], f["message"], f["evidence"]) for f in findings] == [
        ("export-list", "demo/libx.so exports 1 symbol that the policy does not list", ["newer"]),
        ("export-list", "demo/libx.so lacks 1 export that the policy lists", ["older"]),
    ]


def test_an_export_list_for_no_binary_fails(run, wheel_of):
    wheel = wheel_of("vendored.cc")
    write_policy(exports("[]", "demo/liby.so"))
    status, out, _ = run(wheel)
    assert (status, "the export list for demo/liby.so matches no binary" in out) == (1, True)

    write_policy(exports("[]", "demo/x.dll", 'wheel = "*win_amd64*"'))
    assert run(wheel)[0] == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('fail-on = "error"', "add `schema = 1`"),
        ("schema = 2", "upgrade tvmbuild"),
        ("schema = 1\nschema = 1", "not valid TOML"),
        ("schema = 1\nforbidden_namespaces = []", "did you mean `forbidden-namespaces`?"),
        ("schema = 1\n[[ignores]]", "did you mean `ignore`?"),
        ('schema = 1\nfail-on = "Warnings"', "did you mean `warning`?"),
        ('schema = 1\nseverity.llvm-exports = "note"', "did you mean llvm-export?"),
        ('schema = 1\nseverity.llvm-export = "warn"', "did you mean `warning`?"),
        ('schema = 1\nforbidden-namespaces = ["absl::*"]', "is not a namespace"),
        ('schema = 1\nforbidden-namespaces = "absl"', "Expected `array`"),
        ('schema = 1\n[[ignore]]\nrule = "ffi-drift"', "missing required key `reason`"),
        ("schema = 1\n" + ignore("ffi-drift", reason=" "), "`reason` is empty - at `ignore[0]`"),
        ("schema = 1\n" + ignore("ffi-drift", symbol=""), "`symbol` is empty"),
        ("schema = 1\n" + ignore("ffi-drfit"), "did you mean ffi-drift?"),
        ("schema = 1\n" + ignore("ffi-drift", expiry="x"), "did you mean `expires`?"),
        ("schema = 1\n" + ignore("ffi-drift", expires="1/2/2030"), "date - at `ignore[0].expires`"),
        ("[tool.tvm-build]\nschema = 1", "did you mean [tool.tvmbuild]?"),
        ("schema = 1\n[tool.tvmbuild]", "`schema` is outside"),
        ("tool.tvmbuild = 1", "is not a table"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="nested"),
    ],
)
def test_a_mistake_in_the_policy_is_named(run, leaky, content, cause):
    Path("tvmbuild.toml").write_text(content)
    status, out, err = run(leaky)

    assert (status, out, err.count("error: ")) == (2, "", 1)
    assert cause in err
    assert "tvmbuild.toml" in err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["pyproject.toml", "tvmbuild.toml"])
def test_a_policy_as_windows_saves_it(report, leaky, name, encoding):
    text = '[tool.tvmbuild]\nschema = 1\n[[tool.tvmbuild.ignore]]\nrule = "llvm-export"\n'
    text += 'reason = """déjà\nvu"""\n'
    Path(name).write_bytes(codecs.encode(text.replace("\n", "\r\n"), encoding))
    document = report(leaky)

    assert (document["policy"], document["passed"]) == (name, True)
    assert document["waived"][0]["reason"] == "déjà\nvu"


def test_where_the_policy_is_looked_for(run, leaky, tmp_path, monkeypatch):
    write_policy(ignore("llvm-export"))
    (tmp_path / "package").mkdir()
    monkeypatch.chdir("package")
    Path("pyproject.toml").write_text('[project]\nname = "demo"')

    assert run(leaky)[0] == 1
    assert run(leaky, "--policy", "../tvmbuild.toml")[0] == 0
    assert "has no [tool.tvmbuild]" in run(leaky, "--policy", "pyproject.toml")[2]
    assert "cannot read gone.toml" in run(leaky, "--policy", "gone.toml")[2]
    (tmp_path / ".git").mkdir()
    assert (run(leaky)[0], run(leaky, "--no-policy")[0]) == (0, 1)
    (tmp_path / "pyproject.toml").write_text("[tool.tvmbuild]\nschema = 1")
    assert "both ../tvmbuild.toml and ../pyproject.toml" in run(leaky)[2]


def test_only_the_command_looks_for_a_policy(run, leaky):
    write_policy(ignore("llvm-export"))

    assert run(leaky)[0] == 0
    assert audit([leaky], together=True).exit_status() == 1
    assert not api.audit(leaky).passed


def test_the_documented_policy_is_valid(report, leaky):
    page = (Path(__file__).parents[2] / "docs/reference/policy.md").read_text()
    Path("pyproject.toml").write_text(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0])

    assert report(leaky)["policy"] == "pyproject.toml"
