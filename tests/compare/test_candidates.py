"""History replayed: each real break of tvm-ffi, judged with what was known on the day before."""

import json
import shutil
import subprocess
import sys
import zipfile
from itertools import product
from pathlib import Path

import pytest
from packaging.version import Version

from tests.wheels import make_wheel
from tvmbuild.abi.tvm_ffi import advisories, records
from tvmbuild.cache import entries
from tvmbuild.cli import _compilers, main
from tvmbuild.errors import UsageError


@pytest.fixture
def before(monkeypatch, tmp_path):
    """Withhold every advisory, and the records from a release on."""
    caches = (records.releases, records.callback_attributes)

    def of(version):
        (folder := tmp_path / "records").mkdir()
        for release in records.releases():
            if release.version < Version(Version(version).base_version):
                shutil.copy(records.FOLDER / f"{release.name}.json", folder)
        monkeypatch.setattr(records, "FOLDER", folder)
        monkeypatch.setattr(advisories, "advisories", dict)
        monkeypatch.setattr(advisories, "constants", tuple)
        monkeypatch.setattr(entries, "tool_version", lambda: None)
        for cached in caches:
            cached.cache_clear()

    yield of
    for cached in caches:
        cached.cache_clear()


def judged(capsys, *arguments):
    status = main(["diff", *map(str, arguments), "--format=json"])
    (consumer,) = json.loads(capsys.readouterr().out)["consumers"]
    return status, consumer


def test_a_candidate_gets_layouts_from_its_own_headers(before, ffi_wheel, wheel, capsys):
    consumer = wheel("0.1.7")
    before("0.1.8")
    status, found = judged(capsys, ffi_wheel("0.1.7"), ffi_wheel("0.1.11"), "--with", consumer)

    assert (status, found["before"], found["after"]) == (0, "ok", "risky")
    assert "TVMFFIErrorCell is 56 bytes in its headers and 72" in found["reasons"][0]


def test_without_a_compiler_a_candidate_is_never_ok(before, ffi_wheel, wheel, capsys, monkeypatch):
    def absent(_):
        raise UsageError("there is no toolchain")

    consumer = wheel("0.1.11")
    before("0.1.12")
    monkeypatch.setattr(_compilers, "locked", absent)
    found = judged(capsys, ffi_wheel("0.1.11"), ffi_wheel("0.1.12"), "--with", consumer)[1]

    assert found["after"] == "unknown"


@pytest.mark.parametrize(
    ("header", "old", "new", "reason"),
    [
        ("tvm/ffi/c_api.h", "kTVMFFIInt = 1,", "kTVMFFIInt = 41,", "kTVMFFIInt is 1 in its"),
        (
            "tvm/ffi/c_api.h",
            " TVMFFIErrorSetRaised(",
            " TVMFFIErrorSetRaised(int, ",
            "SetRaised is",
        ),
    ],
)
def test_a_change_to_the_c_api_breaks(header, old, new, reason, ffi_wheel, wheel, tmp_path, capsys):
    with zipfile.ZipFile(ffi_wheel("0.1.11")) as archive:
        names = (name for name in archive.namelist() if name.startswith("tvm_ffi/"))
        members = {name: archive.read(name) for name in names if not name.endswith("/")}
    path = f"tvm_ffi/include/{header}"
    assert old.encode() in members[path]
    members[path] = members[path].replace(old.encode(), new.encode())
    candidate = make_wheel(
        tmp_path, members, name="apache-tvm-ffi", version="0.1.11.post9", compression=0
    )
    status, found = judged(capsys, ffi_wheel("0.1.11"), candidate, "--with", wheel("0.1.11"))

    assert (status, reason in found["reasons"][0]) == (1, True)


@pytest.mark.parametrize("edit", ["--add-needed", "--set-soname"])
def test_a_candidate_that_the_loader_refuses(edit, ffi, ffi_wheel, library, tmp_path, capsys):
    def patchelf(*arguments):
        subprocess.run([Path(sys.executable).with_name("patchelf"), *arguments], check=True)

    folder = shutil.copytree(ffi("0.1.11"), tmp_path / "tvm_ffi")
    runtime, own = folder / "lib/libtvm_ffi.so", shutil.copy(library("0.1.11"), tmp_path)
    patchelf("--add-needed", "libtvm_ffi.so", own)
    code = f"import ctypes; ctypes.CDLL('{runtime}'); ctypes.CDLL('{own}')"
    assert not subprocess.run([sys.executable, "-c", code]).returncode
    patchelf(edit, "libtvm_ffi.so.1", runtime)
    for user in folder.rglob("*.so") if edit == "--set-soname" else ():
        patchelf("--replace-needed", "libtvm_ffi.so", "libtvm_ffi.so.1", user)
    members = {str(p.relative_to(tmp_path)): p for p in folder.rglob("*") if p.is_file()}
    candidate = make_wheel(
        tmp_path, members, name="apache-tvm-ffi", version="0.1.11.post9", compression=0
    )
    members = {"demo/__init__.py": "import tvm_ffi", "demo/libdemo.so": Path(own)}
    consumer = make_wheel(tmp_path, members, requires=["apache-tvm-ffi>=0.1.11"])
    status, found = judged(capsys, ffi_wheel("0.1.11"), candidate, "--with", consumer)

    assert subprocess.run([sys.executable, "-c", code]).returncode
    assert (status, found["before"], found["after"]) == (1, "ok", "broken")
    assert main(["compat", str(consumer), str(ffi_wheel("0.1.11"))]) == 0
    assert main(["compat", str(consumer), str(candidate)]) == 2
    assert "cannot be loaded as tvm-ffi" in " ".join(capsys.readouterr().err.split())


def test_compat_fails_a_given_release_that_breaks_a_wheel(ffi_wheel, wheel, capsys):
    consumer = str(wheel("0.1.11", ">=0.1.11"))

    assert main(["compat", consumer, str(ffi_wheel("0.1.12"))]) == 0
    assert main(["compat", consumer, str(ffi_wheel("0.1.16"))]) == 1
    assert "given: apache-tvm-ffi 0.1.16, which breaks demo" in capsys.readouterr().out


def test_the_page_keeps_a_wheels_text_as_text(library, tmp_path, capsys):
    members = {"demo/<img src=x>.so": library("0.1.11")}
    consumer = make_wheel(tmp_path, members, requires=["apache-tvm-ffi>=0.1.11"])
    assert main(["compat", str(consumer), "--format=html"]) == 0
    page = capsys.readouterr().out

    assert "apache-tvm-ffi&gt;=0.1.11,&lt;0.1.13" in page
    assert "&lt;img src=x&gt;.so imports tvm::ffi::json::Stringify" in page
    assert page.count('<th scope="row">') == len(records.releases()) + 3
    assert not any(part in page for part in ("<img", "<script", "http:", "https:"))


@pytest.mark.real
@pytest.mark.parametrize(
    ("old", "new", "consumer", "platform", "reason"),
    [
        ("0.1.7", "0.1.8.post2", "tilelang==0.1.9", "macosx*arm64", "TVMFFIErrorCell"),
        ("0.1.11", "0.1.12", "tilelang==0.1.11", "manylinux*x86_64", None),
        ("0.1.12", "0.1.13.post3", "apache-tvm==0.25.0.post1", "manylinux*x86_64", "Stringify"),
        (
            "0.1.14.post1",
            "0.1.15.post2",
            "apache-tvm==0.27.0.post1",
            "manylinux*x86_64",
            "FCustomAny",
        ),
    ],
    ids=["error-cell", "double-registration", "stringify", "callback-type"],
)
def test_a_real_break(old, new, consumer, platform, reason, before, capsys):
    before(new)
    releases = (f"apache-tvm-ffi=={version}" for version in (old, new))
    status, found = judged(capsys, *releases, "--with", consumer, "--platform", platform)
    print(found)

    # What a library registers as it loads is not in its headers, so the second one is missed.
    assert (status, found["before"]) == (bool(reason), "ok")
    assert not reason or reason in found["reasons"][0]


@pytest.mark.real
def test_with_no_consumer_the_known_dependents_are_judged(capsys):
    releases = ("apache-tvm-ffi==0.1.14.post1", "apache-tvm-ffi==0.1.16")
    assert main(["diff", *releases, "--format=json"]) == 1
    consumers = json.loads(capsys.readouterr().out)["consumers"]

    assert len(consumers) >= 4
    assert main(["compat", releases[1]]) == 1


def test_compat_gives_no_pin_for_sets_that_it_did_not_judge(library, tmp_path, capsys):
    def run(*versions):
        folder = tmp_path / "-".join(versions)
        for name, version in product(("left", "right"), versions):
            members = {f"{name}/lib{name}.so": library("0.1.11")}
            make_wheel(folder, members, name=name, version=version, requires=["apache-tvm-ffi"])
        pins = folder / "pins.txt"
        status = main(["compat", str(folder), "--format=json", "--constraints", str(pins)])
        return status, json.loads(capsys.readouterr().out), pins.exists()

    status, document, is_written = run("1", "2")
    assert (status, document["set_errors"], is_written) == (0, [], True)
    status, document, is_written = run("1", "2", "3")
    assert (status, document["recommended"], is_written) == (2, None, False)
    assert "left, right combine into 9 sets" in document["failures"][0]["message"]
