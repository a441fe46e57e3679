import zipfile

import pytest

from tests.auditing import audit
from tests.wheels import make_wheel

RULE = "wheel-integrity"
INFO = "demo-1.0.dist-info"
MEMBERS = {"demo/a.py": "x = 1\n"}


def in_record(old, new):
    return lambda files: files.update({f"{INFO}/RECORD": files[f"{INFO}/RECORD"].replace(old, new)})


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda files: files.update({"demo/a.py": b"x = 2\n"}), "do not match their hash"),
        (lambda files: files.update({"demo/b.py": b""}), "missing from RECORD: demo/b.py"),
        (lambda files: files.pop("demo/a.py"), "that the wheel lacks: demo/a.py"),
        (lambda files: files.pop(f"{INFO}/RECORD"), "required RECORD file is missing"),
        (lambda files: files.update({"other-2.dist-info/METADATA": b""}), "more than one"),
        (in_record(b",6\r", b",7\r"), "do not match their size"),
        (in_record(b"a.py,sha256", b"a.py,md5"), "weaker than sha256"),
        (in_record(b",6\r", b"\r"), "RECORD cannot be parsed"),
    ],
)
def test_tampering(findings, tamper, message):
    (finding,) = findings(RULE, MEMBERS, tamper=tamper)

    assert finding.severity == "error"
    assert message in finding.message


@pytest.mark.parametrize(
    ("member", "content", "message"),
    [
        ("../escape.py", "", "outside the install folder"),
        ("/etc/escape", "", "outside the install folder"),
        (f"{INFO}/METADATA", "Name: demo\n", "no Name or no Version"),
        (f"{INFO}/METADATA", "Name: demo\nVersion: 2.0\n", "file is named for demo 1.0"),
        (f"{INFO}/METADATA", "Name: demo\nVersion: 1.0\nRequires-Dist: a b\n", "invalid Requires"),
        (f"{INFO}/WHEEL", "Tag: py3-none-any\n", "Wheel-Version"),
        ("demo/libx.so.1", "version https://git-lfs", "named as libraries"),
        ("demo/libx.so", b"\x7fELF\x02\x01\x01", "cannot be read"),
    ],
)
def test_bad_members(findings, member, content, message):
    errors = [f.message for f in findings(RULE, {member: content}) if f.severity == "error"]

    assert len(errors) == 1
    assert message in errors[0]


def test_a_repeated_member(tmp_path):
    path = make_wheel(tmp_path, MEMBERS)
    with zipfile.ZipFile(path, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("demo/a.py", "x = 1\n")

    assert [f.message for f in audit([path]).findings] == [
        "members appear more than once: demo/a.py"
    ]


def test_oddities_that_are_in_order(findings):
    members = {
        "demo/_vendor/six-1.0.dist-info/METADATA": "",
        "demo/libscript.so": "/* GNU ld script */\nINPUT(libx.so.1)\n",
    }

    def sign_and_add_folder(files):
        files.update({f"{INFO}/RECORD.jws": b"{}", "demo/": b""})

    assert findings(RULE, members, algorithm="sha512", tamper=sign_and_add_folder) == []


@pytest.mark.parametrize(
    "name", ["x (1).whl", "DEMO-1.0-PY3-NONE-ANY.WHL", "demo-1.0-py3-none-any (2).whl", "déjà vu"]
)
def test_a_renamed_wheel_passes(tmp_path, name):
    result = audit([make_wheel(tmp_path, MEMBERS, tag="py3-none-any").rename(tmp_path / name)])

    assert (result.findings, result.failures) == ((), ())
