"""What stands in the place of a library, or hides one, is never passed over in silence."""

import bz2
import gzip
import io
import json
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.audit.packages import OPENS, install
from tests.wheels import BALLAST, MANYLINUX, make_wheel
from tvmbuild import api
from tvmbuild.cli import main

PURE = "py3-none-any"
POINTER = (
    f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0a' * 32}\nsize 4096\n".encode()
)
WEBASSEMBLY = b"\0asm\1\0\0\0"


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def leaky(compiler):
    return compiler.library("libx.so", "leaky.cc").read_bytes()


@pytest.fixture(params=["wheel", "installed"])
def given(request, tmp_path, monkeypatch):
    """The arguments of `api.audit` for a package with these members, in each of the two forms."""
    monkeypatch.chdir(tmp_path)

    def arguments(members, tag=MANYLINUX):
        wheel = make_wheel(tmp_path, members, tag=tag)
        if request.param == "wheel":
            return {"targets": wheel}
        shutil.rmtree(tmp_path / "env", ignore_errors=True)
        install(tmp_path / "env", wheel)
        return {"environment": tmp_path / "env"}

    return arguments


def said(arguments):
    report = api.audit(**arguments)
    assert report.failures == ()
    return [(found.rule, found.severity, found.member) for found in report.findings]


def passes_with_some_waiver(arguments):
    Path("ignore.toml").write_text('schema = 1\n[[ignore]]\nrule = "wheel-integrity"\nreason = "x"')
    Path("mild.toml").write_text('schema = 1\nseverity.wheel-integrity = "note"')
    (kind, path), *_ = arguments.items()
    main(["audit", *["--env"] * (kind == "environment"), str(path), "--save-baseline", "b.json"])
    waivers = [{}, {"policy": "ignore.toml"}, {"policy": "mild.toml"}, {"baseline": "b.json"}]
    waivers += [{"baseline": path}] * (kind == "targets")
    return any(api.audit(**arguments, **waiver).passed for waiver in waivers)


DAMAGE = {
    "empty": lambda library: {"demo/libx.so": b""},
    "cut": lambda library: {"demo/libx.so.1": library[:3]},
    "zeroed": lambda library: {"demo/libx.so.19.0git": bytes(512) + library[512:]},
    "two": lambda library: {"demo/x.dll": b"MZ", "demo/libx.dylib": b"<html>"},
    "compressed-in-place": lambda library: {"demo/libx.so": gzip.compress(library)},
    "webassembly": lambda library: {"demo/libx.so": WEBASSEMBLY},
    "cut-in-a-zip": lambda library: {"demo/libs.zip": zipped({"libx.so": library[:600]})},
    "cut-in-a-tar": lambda library: {"demo/libs.tar": tarred({"libx.so": library})[:1200]},
    "pointer-in-a-zip": lambda library: {"demo/libs.zip": zipped({"libx.so": POINTER})},
    "cut-gzip": lambda library: {"demo/libx.so.gz": gzip.compress(library)[:100]},
    "zstandard": lambda library: {"demo/libx.so.zst": b"\x28\xb5\x2f\xfd" + library},
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_nothing_waives_a_damaged_library(given, leaky, damage):
    arguments = given(DAMAGE[damage](leaky))

    assert {found[:2] for found in said(arguments)} >= {("wheel-integrity", "error")}
    assert not passes_with_some_waiver(arguments)


@pytest.mark.parametrize(
    ("member", "pointer"),
    [
        ("demo/libLLVM.so.19.0git", POINTER),
        ("demo/libz.so.1.3.zlib-ng", POINTER.replace(b"\n", b"\r\n")),
        ("demo/libx.a", b"\xef\xbb\xbf" + POINTER),
        ("demo/bin/llc", POINTER),
        ("demo/libs.tar.gz", POINTER),
    ],
)
def test_nothing_waives_a_pointer_to_code_even_in_a_pure_wheel(given, member, pointer):
    arguments = given({member: pointer}, PURE)

    assert said(arguments) == [("wheel-integrity", "error", member)]
    assert not passes_with_some_waiver(arguments)


@pytest.mark.parametrize(
    "members",
    [
        {"demo/libx.so": b"\x7fEL"},
        {"demo/libx.so": b"", "demo/__init__.py": OPENS.format(file="libx.so", mode=0)},
    ],
)
def test_a_pure_wheels_library_is_no_placeholder_if_it_is_damaged_or_opened(given, members):
    assert not passes_with_some_waiver(given(members, PURE))


def test_a_damaged_dependency_is_refused(tmp_path):
    dependency = make_wheel(tmp_path, {"engine/libx.so": b""}, name="engine")
    (failure,) = api.audit(make_wheel(tmp_path), dependencies=dependency).failures

    assert "engine/libx.so" in failure.message


@pytest.mark.parametrize(
    ("member", "content", "tag"),
    [
        ("demo/weights.npz", POINTER, MANYLINUX),
        ("demo/core.so", WEBASSEMBLY, "cp313-cp313-pyemscripten_2025_0_wasm32"),
        ("demo/cut.zip", zipped({"table.csv": b"1,2"})[:-30], MANYLINUX),
        ("demo/cut.tar", tarred({"a": b"1", "b": b"2"})[:1100], MANYLINUX),
        ("demo/more.7z", b"7z\xbc\xaf\x27\x1c", MANYLINUX),
        ("demo/zeros.tar.bz2", bz2.compress(tarred({"zeros": bytes(4 << 20)})), MANYLINUX),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_may_hide_code_is_a_warning(given, member, content, tag):
    assert said(given({member: content}, tag)) == [("wheel-integrity", "warning", member)]


def test_a_placeholder_that_nothing_opens_is_only_for_the_wheels_author(given):
    arguments = given({"demo/libx.so": b""}, PURE)
    severity = "note" if "environment" in arguments else "warning"

    assert said(arguments) == [("wheel-integrity", severity, "demo/libx.so")]


def test_archives_in_archives_end_at_a_limit(given):
    content = b""
    for _ in range(10):
        content = zipped({"next": content})
    (finding,) = api.audit(**given({"demo/deep.zip": content})).findings

    assert "over the limit of 6 archives deep" in finding.message


def test_data_and_namesakes_are_no_finding(given, compiler):
    table = {"table.csv": b"1,2\n" * 5000}
    program = compiler.hosted("program", "program.c", "-rdynamic").read_bytes()
    members = {
        "demo/table.zip": zipped(table),
        "demo/table.tar.gz": gzip.compress(tarred(table)),
        "demo/table.csv.xz": lzma.compress(table["table.csv"]),
        "demo/launchers.whl": zipped({"launcher": program}),
        "demo/libx.so.1-gdb.py": "import gdb",
        "demo/libx.so.1.sha256": "0a" * 32,
        "demo/lfs.txt": "version https://git-lfs.github.com/spec/v1 is how a pointer begins",
    }

    assert said(given(members)) == []


PACKINGS = {
    "libs.whl/x/libx.so": lambda library: zipped({"x/libx.so": library}),
    "libs.bin/blob": lambda library: zipped({"blob": library}),
    "libs.tar.gz/libx.so": lambda library: gzip.compress(tarred({"./libx.so": library})),
    "libs.tar.bz2/libx.so": lambda library: bz2.compress(tarred({"libx.so": library})),
    "libx.so.xz": lzma.compress,
    "a.tar/b.zip/libx.so": lambda library: tarred({"b.zip": zipped({"libx.so": library})}),
}


@pytest.mark.parametrize("path", PACKINGS)
def test_a_library_in_an_archive_is_judged_by_its_exports(given, leaky, path):
    archive = f"demo/{path.partition('/')[0]}"
    arguments = given({archive: PACKINGS[path](leaky)})
    found = {finding.rule: finding for finding in api.audit(**arguments).findings}

    assert (found["llvm-export"].member, found["llvm-export"].count) == (f"demo/{path}", 5)
    assert found["llvm-export"].severity == ("error" if "targets" in arguments else "note")
    assert not found["llvm-export"].repairable
    assert (found["wheel-integrity"].member, len(found)) == (archive, 2)


def test_the_cache_keeps_what_archives_hold(facts, leaky, tmp_path):
    members = {**BALLAST, "demo/a.zip": zipped({"libx.so": leaky}), "demo/b.npz": POINTER}
    wheel = make_wheel(tmp_path, members)
    first = api.audit(wheel)
    # With another threshold or set, only the facts can come from the cache.
    assert api.audit(wheel, together=True).findings == first.findings
    assert len(first.findings) == 3


def test_a_package_folder_that_may_not_be_read_fails_the_audit(tmp_path):
    site = install(tmp_path / "env", make_wheel(tmp_path))
    (site / "copied").mkdir(mode=0)
    unprivileged = []
    if os.geteuid() == 0:
        unprivileged = ["setpriv", "--inh-caps=-all", "--bounding-set=-all"]
        if not shutil.which("setpriv") or subprocess.run([*unprivileged, "true"]).returncode:
            pytest.skip("root reads any folder, and cannot give that up here")
    command = [sys.executable, "-m", "tvmbuild", "audit", "--env", site, "--format", "json"]
    done = subprocess.run([*unprivileged, *command], capture_output=True, check=False)
    (site / "copied").chmod(0o700)
    (failure,) = json.loads(done.stdout)["failures"]

    assert (done.returncode, "copied" in failure["message"]) == (2, True)
    assert "Permission denied" in failure["message"]
