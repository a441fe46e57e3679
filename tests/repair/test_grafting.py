import hashlib
import os
import shutil
import struct

import pytest
from macholib.mach_o import LC_CODE_SIGNATURE
from macholib.MachO import MachO

from tests.auditing import audit
from tests.compiling import LINUX, MACOS
from tests.repair.conftest import SOURCES, load
from tvmbuild.repair import RefusalError, repair


@pytest.fixture(autouse=True)
def patchelf(toolchain, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{toolchain / 'bin'}")
    monkeypatch.setenv("AUDITWHEEL_PLAT", "manylinux1_i686")


@pytest.fixture
def pair(compiler):
    """A library that is outside the wheel, and its user."""

    def of(*link, target=LINUX):
        source = SOURCES / "needs.c"
        outside = compiler.library(
            "liboutside.so", source, *link, target=target, defines=("OUTSIDE",)
        )
        return outside, compiler.library("libx.so", source, outside, target=target)

    return of


def test_a_missing_library_is_bundled(repaired, pair, tmp_path):
    outside, user = pair()
    case = repaired({"demo/libx.so": user}, library_path=[outside.parent])
    again = repair(case.outcome.source, tmp_path / "again", library_path=[outside.parent])

    assert str(audit([case.outcome.source]).findings[0].fix).startswith("tvmbuild repair ")
    assert load(f"local:{case.before}/demo/libx.so") == (1, [])
    assert load(f"local:{case.after}/demo/libx.so", "call:answer") == (0, [42])
    assert case.outcome.audit.findings == ()
    assert again.wheel.read_bytes() == case.outcome.wheel.read_bytes()
    assert repair(case.outcome.wheel, None).changes is None


def test_a_foreign_architecture(repaired, pair):
    (native, _), (outside, user) = pair(), pair(target="aarch64-linux-gnu")
    case = repaired(
        {"demo/libx.so": user},
        wheel={"tag": "py3-none-linux_aarch64"},
        library_path=[native.parent, outside.parent],
    )
    grafted = case.outcome.changes.grafted

    assert len(grafted.added) == 1
    assert all(p.startswith("manylinux") and "aarch64" in p for p in grafted.platforms_after)
    assert case.outcome.wheel.name.endswith(f"{'.'.join(grafted.platforms_after)}.whl")
    assert case.outcome.audit.findings == ()


def test_what_others_supply_is_left_out_and_what_is_bundled_is_sealed(
    compiler, repaired, pair, with_llvm, tmp_path
):
    names = ("libtvm_ffi.so", "libz3.so", "libcuda.so.1", "libOpenCL.so.1")
    ffi, z3, cuda, opencl = (compiler.library(name, "supplier.c") for name in names)
    outside, _ = pair(opencl, with_llvm(1))
    user = compiler.library("libx.so", SOURCES / "needs.c", outside, ffi, z3, cuda)
    for library in (outside, ffi, z3, cuda, opencl, with_llvm(1)):
        shutil.copy(library, tmp_path)
    wheel = {"requires": ["z3-solver", "apache-tvm-ffi==0.1.11"]}
    outcome = repaired({"libx.so": user}, wheel=wheel, library_path=[tmp_path]).outcome
    added = outcome.changes.grafted.added

    assert [name.partition("-")[0] for name in added] == ["demo.libs/lib1", "demo.libs/liboutside"]
    assert [sealed.member for sealed in outcome.changes.sealed] == [added[0]]
    assert outcome.exit_status() == 0


@pytest.mark.parametrize("platform", ["manylinux2014", "manylinux_2_20"])
def test_a_tag_that_promises_too_much_is_corrected(compiler, repaired, platform):
    members = {"libx.so": compiler.hosted("libx.so", str(SOURCES / "recent.c"), "-shared")}
    case = repaired(members, wheel={"tag": f"py3-none-{platform}_x86_64"})
    (tags,) = case.after.glob("*.dist-info/WHEEL")
    (finding,) = audit([case.outcome.source]).findings

    assert finding.repairable and str(finding.fix).startswith("tvmbuild repair ")
    assert case.outcome.changes.grafted.platforms_after == ("manylinux_2_26_x86_64",)
    assert platform not in tags.read_text()
    assert case.outcome.audit.findings == ()
    assert repaired(members).outcome.changes is None


def test_a_library_that_is_nowhere_is_refused(repaired, pair, tmp_path):
    with pytest.raises(RefusalError, match=r"needs liboutside\.so") as refusal:
        repaired({"libx.so": pair()[1]})

    assert "--library-path" in refusal.value.remedy
    assert not list(tmp_path.glob("*/out"))


def is_signed(path):
    """Check each page against its hash in the code directory, with macholib and not with LLVM."""
    image, (header,) = path.read_bytes(), MachO(path).headers
    (start,) = (body.dataoff for load, body, _ in header.commands if load.cmd == LC_CODE_SIGNATURE)
    directory = image[start + struct.unpack_from(">I", image, start + 16)[0] :]
    magic, hashes, limit, shift = struct.unpack_from(">I12xI12xI3xB", directory)
    pages = (image[at : min(at + (1 << shift), limit)] for at in range(0, limit, 1 << shift))
    expected = b"".join(hashlib.sha256(page).digest() for page in pages)
    return (magic, limit) == (0xFADE0C02, start) and directory[hashes:].startswith(expected)


@pytest.mark.parametrize("name", ["@rpath/liboutside.dylib", "/opt/local/lib/liboutside.dylib"])
def test_a_macos_wheel_is_grafted_here_too(compiler, repaired, name):
    source, room = SOURCES / "needs.c", ("-headerpad", "0x400")
    outside = compiler.library(
        "liboutside.dylib", source, "-install_name", name, *room, target=MACOS, defines=("OUTSIDE",)
    )
    user = compiler.library("x.dylib", source, outside, *room, target=MACOS)
    members, wheel = (
        {"demo/x.dylib": user, "demo/__init__.py": ""},
        {"tag": "py3-none-macosx_11_0_arm64"},
    )
    case = repaired(members, wheel=wheel, library_path=[outside.parent])
    user, bundled = case.after / "demo/x.dylib", case.after / "demo/.dylibs/liboutside.dylib"
    needed = [name for _, _, name in MachO(user).headers[0].walkRelocatables()]

    assert needed == ["@loader_path/.dylibs/liboutside.dylib"]
    assert is_signed(user) and is_signed(bundled)
    assert case.outcome.exit_status() == 0
    user.write_bytes(user.read_bytes().replace(b".dylibs", b".Dylibs"))
    assert not is_signed(user)
    with pytest.raises(RefusalError, match=r"liboutside\.dylib.* none"):
        repaired(members, wheel=wheel)
