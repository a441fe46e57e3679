"""A wheel that an installer has unpacked gives the findings that the wheel does."""

import zipfile

from tests.auditing import audit
from tests.wheels import make_wheel


def unpacked(wheel):
    folder = wheel.parent / "unpacked" / wheel.name
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def said(path):
    return [(f.artifact, f.rule, f.severity, f.message, f.evidence) for f in audit([path]).findings]


def test_the_same_findings(compiler, tmp_path):
    members = {"demo/libx.so": compiler.library("libx.so", "leaky.cc"), "demo/a.py": ""}
    wheel = make_wheel(tmp_path, members, tamper=lambda files: files.update({"demo/a.py": b"#"}))

    assert {finding[1] for finding in said(wheel)} == {"llvm-export", "wheel-integrity"}
    assert said(unpacked(wheel)) == said(wheel)


def test_a_file_that_is_edited_through_a_hard_link_is_seen(facts, compiler, tmp_path):
    folder = unpacked(
        make_wheel(tmp_path, {"demo/libx.so": compiler.library("libx.so", "answer.c")})
    )
    assert said(folder) == []
    (tmp_path / "link").hardlink_to(folder / "demo/libx.so")
    (tmp_path / "link").write_bytes(b"\x7fELF")

    assert {finding[1] for finding in said(folder)} == {"wheel-integrity"}
