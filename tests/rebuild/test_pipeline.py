"""The whole pipeline, on a small project that links LLVM's real archives."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.auditing import audit
from tests.rebuild.conftest import HERE, probe_wheel
from tvmbuild import storage
from tvmbuild.dists.wheel.writer import rewrite_wheel
from tvmbuild.rebuild.steps.workspace import EPOCH

# Nothing listens on port 9 of loopback, so any request fails.
OFFLINE = dict.fromkeys(
    ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "TVMBUILD_CONDA_CHANNEL", "ALL_PROXY"),
    "http://127.0.0.1:9",
)


def exports(wheel, toolchain, folder):
    library = zipfile.Path(wheel, "probe/libprobe.so").read_bytes()
    (folder / "lib.so").write_bytes(library)
    command = [toolchain / "bin/llvm-nm", "-D", "--defined-only", "-j", folder / "lib.so"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_a_sealed_wheel_exports_its_list_and_nothing_else(sealed, toolchain, tmp_path):
    wheel = probe_wheel(sealed)

    assert re.fullmatch(r"probe-1\.0\+tvmbuild-cp3\d+-cp3\d+-manylinux_2_28_x86_64.whl", wheel.name)
    assert exports(wheel, toolchain, tmp_path) == ["__tvm_ffi_count"]


def test_it_pins_tvm_ffi_and_holds_no_copy_or_path(sealed, project):
    with zipfile.ZipFile(probe_wheel(sealed)) as wheel:
        metadata = wheel.read("probe-1.0+tvmbuild.dist-info/METADATA").decode()
        assert re.findall("Requires-Dist: (.*)", metadata) == ["apache-tvm-ffi==0.1.11"]
        assert [name for name in wheel.namelist() if ".so" in name] == ["probe/libprobe.so"]
    for path in sealed.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            for name in wheel.namelist():
                for folder in (project.cache, storage.cache_dir()):
                    assert os.fsencode(folder) not in wheel.read(name), name


def test_the_sbom_names_what_is_linked_in(sealed):
    member = "probe-1.0+tvmbuild.dist-info/sboms/tvmbuild.cdx.json"
    sbom = json.loads(zipfile.Path(probe_wheel(sealed), member).read_text())
    versions = {component["name"]: component["version"] for component in sbom["components"]}

    assert (sbom["bomFormat"], sbom["metadata"]["component"]["name"]) == ("CycloneDX", "probe")
    assert (versions["LLVM"], versions["tvm-ffi headers"]) == ("23.1.1", "0.1.11")


def test_it_passes_audit_and_verify(sealed, project):
    project.run("audit", sealed, "--fail-on", "warning")
    outcomes = json.loads(project.run("verify", sealed, "--format", "json").stdout)["scenarios"]

    assert {outcome["scenario"]: outcome["status"] for outcome in outcomes} == {
        "ffi-error": "passed",
        "probe-then-triton": "passed",
        "triton-then-probe": "passed",
    }


def test_a_leaky_wheel_is_refused_and_really_crashes(sealed, project, toolchain, tmp_path):
    project.add("leaky", lambda text: text.partition("[exports.probe]")[0])
    out = project.run("build", "--stack", "leaky", "-w", tmp_path / "out", status=1).stdout
    refused = Path(re.search("stays at (.*)", out)[1])

    assert "error[llvm-export] probe/libprobe.so" in out
    assert not list((tmp_path / "out").glob("probe*"))
    assert sum(name.startswith("_ZN4llvm") for name in exports(refused, toolchain, tmp_path)) > 1000
    out = project.run("verify", tmp_path / "out", refused, status=1).stdout
    assert re.search(r"failed  probe-then-triton .*: killed by SIG(SEGV|ABRT)\n", out)
    assert "    | import:triton\n" in out


def test_nothing_is_built_twice(sealed, project, tmp_path):
    done = project.run("build", "--stack", "sealed", "-w", tmp_path, env=OFFLINE)

    assert done.stdout.count("up to date") == 3
    assert "compile" not in done.stderr
    assert probe_wheel(tmp_path).read_bytes() == probe_wheel(sealed).read_bytes()


def test_the_record_alone_gives_the_same_bytes_offline(sealed, project):
    out = project.run("build", "--from", probe_wheel(sealed), env=OFFLINE).stdout

    assert out == f"identical: sha256 {storage.sha256_of(probe_wheel(sealed))}\n"


def test_a_changed_member_is_named(sealed, project, tmp_path):
    (original,) = sealed.glob("apache_tvm_ffi-*.whl")
    changed = tmp_path / original.name
    rewrite_wheel(original, changed, {"tvm_ffi/config.py": b"", "tvm_ffi/extra.py": b""})
    out = project.run("build", "--from", changed, status=1).stdout

    assert out.startswith("not identical")
    assert "  tvm_ffi/config.py: differs\n  tvm_ffi/extra.py: only in the original\n" in out


def test_the_deploy_archive_holds_its_component_and_the_record(sealed):
    with tarfile.open(sealed / "kit-1.0+tvmbuild-linux-x86_64.tar.gz") as archive:
        files = {member.name.partition("/")[2]: member for member in archive if member.isfile()}

    assert set(files) == {
        "bin/server",
        "include/message.h",
        "lib/libprobe.so",
        "tvmbuild-provenance.json",
    }
    assert {(member.mtime, member.uid) for member in files.values()} == {(EPOCH, 0)}


def test_a_change_to_a_precompiled_header_is_not_served_from_the_cache(sealed, project, tmp_path):
    checkout = shutil.copytree(HERE / "probe", tmp_path / "checkout")
    header = checkout / "message.h"
    header.write_text(header.read_text().replace("not LLVM assembly", "no LLVM assembler"))
    project.run("build", "--stack", "sealed", "--source", f"sealed={checkout}", "-w", tmp_path)
    library = zipfile.Path(probe_wheel(tmp_path), "probe/libprobe.so").read_bytes()

    assert re.match(r"probe-1\.0\+tvmbuild\.src[0-9a-f]{8}-", probe_wheel(tmp_path).name)
    assert b"no LLVM assembler" in library
    assert b"not LLVM assembly" not in library


def test_a_checkout_is_left_alone_and_its_first_error_shown(sealed, project, tmp_path):
    checkout = shutil.copytree(HERE / "probe", tmp_path / "my checkout")
    (checkout / "count.cc").write_text("int first = undeclared;\nint second = neither;\n")
    before = {path: path.read_bytes() for path in checkout.rglob("*") if path.is_file()}
    arguments = ("--stack", "sealed", "--source", f"Sealed={checkout}", "-w", tmp_path / "out")
    err = project.run("build", *arguments, status=1).stderr

    assert re.search(r"failed\n.*count.cc:1:13: error: use of undeclared identifier", err)
    assert "neither" in Path(re.search("log: (.*)", err)[1]).read_text()
    assert before == {path: path.read_bytes() for path in checkout.rglob("*") if path.is_file()}


def test_a_wheel_without_its_libraries_is_refused(sealed, project, tmp_path):
    patch = "--- a/CMakeLists.txt\n+++ b/CMakeLists.txt\n@@ -18 +18,0 @@\n"
    patch += "-install(TARGETS probe DESTINATION probe)\n"
    project.add("empty", lambda text: f'patches = ["x.patch"]\n{text}', {"x.patch": patch})
    err = project.run("build", "--stack", "empty", "-w", tmp_path, status=1).stderr

    assert "lacks probe/libprobe.so, which the recipe names" in err
    assert not list(tmp_path.glob("probe*"))


def test_a_recipes_test_command_runs_in_its_source(sealed, project, tmp_path):
    command = "test -f count.cc && python -c 'import probe; exit(3)'"
    project.add("tested", lambda text: f'{text}\n[test]\ncommand = "{command}"\n')

    out = project.run("build", "--stack", "tested", "-w", tmp_path, status=1).stdout

    assert "exit status 3" in out and "refused tested: it fails its test command" in out


def test_a_hash_mismatch_and_a_stale_lock_are_refused(sealed, project, tmp_path):
    folder = project.add("changed")
    build = ("build", "--stack", "changed", "-w", tmp_path)
    with (folder / "probe-1.0.tar.gz").open("ab") as sdist:
        sdist.write(b"\0")
    assert "hash mismatch for probe-1.0.tar.gz" in project.run(*build, status=2).stderr
    assert project.run("lock", "--stack", "changed").stdout.startswith("wrote")

    recipe = folder / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("[build]", '[build]\nrequires = ["six"]'))
    assert "is stale: the source or requirements of changed" in project.run(*build, status=2).stderr


def test_moving_the_pin_warns_before_any_compile(project):
    project.add("moved")
    stack = project.recipes / "stacks/moved.toml"
    before = stack.read_text()
    assert "no sdist" in project.run("lock", "--stack", "moved", "--ffi", "0.0.1", status=2).stderr
    assert stack.read_text() == before

    err = project.run("lock", "--stack", "moved", "--ffi", "0.1.16").stderr
    assert re.search(r"warning: moved: \[callback\] FCustomAnyHashPtr .*may need a patch", err)
    assert re.search(r"warning: moved: \[layout\] .*ErrorBuilder", err)
    assert stack.read_text() == before.replace("0.1.11", "0.1.16")
    assert "apache_tvm_ffi-0.1.16.tar.gz" in stack.with_name("moved.linux-x86_64.lock").read_text()


@pytest.mark.parametrize(
    ("member", "old", "new", "message"),
    [
        ("probe/libprobe.so", b"not LLVM assembly", b"NOT LLVM assembly", "binaries are not those"),
        ("INFO/METADATA", b"ffi==0.1.11", b"ffi<=0.1.11", "does not pin the recorded tvm-ffi"),
        ("INFO/tvmbuild-provenance.json", b'"LLVM": "', b'"other": "', "LLVM is linked in, but"),
        ("INFO/tvmbuild-provenance.json", b'ffi": "0.1.11', b'ffi": "0.1.7', "its headers were"),
        ("INFO/tvmbuild-provenance.json", b"{", b"[", "is not a JSON object"),
        ("INFO/sboms/tvmbuild.cdx.json", b'"23.1.1"', b'"19.1.7"', "name different components"),
    ],
)
def test_the_audit_does_not_trust_the_record(sealed, tmp_path, member, old, new, message):
    wheel, member = probe_wheel(sealed), member.replace("INFO", "probe-1.0+tvmbuild.dist-info")
    content = zipfile.Path(wheel, member).read_bytes()
    rewrite_wheel(wheel, tmp_path / wheel.name, {member: content.replace(old, new)})
    errors = [f.message for f in audit([tmp_path]).findings if f.severity == "error"]

    assert any(message in error for error in errors), errors
