"""Lay out a deploy archive from the runtime in a published wheel. Only the server is compiled."""

import posixpath
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from tvmbuild.dists.distribution import Distribution, Native
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.dists.wheel.reader import read_wheel
from tvmbuild.errors import InputError
from tvmbuild.rebuild.recipes.plans import Patch
from tvmbuild.rebuild.steps.runner import Step
from tvmbuild.rebuild.steps.workspace import LINK_FLAGS
from tvmbuild.rebuild.toolchain.prefixes import Toolchain

RUNTIME = "libtvm_runtime.so"
PACKAGE = "tvm-deploy"
"""The shared folder that holds the CMake package."""
SERVER = Path(__file__).with_name("rpc_server.cc")

_FOR_A_SOURCE = ("/deploy.cmake", "/loopback.cc")
_FFI = "libtvm_ffi.so"
_DEVICE = re.compile(r"libtvm_runtime_\w+\.so")
_LICENCE = re.compile(r"(LICENSE|NOTICE)[^/]*")


def lay_out(
    tree: Path, wheels: Sequence[Path], package: Iterable[Patch], toolchain: Toolchain, step: Step
) -> None:
    """Fill `tree` from TVM's wheel and tvm-ffi's."""
    tvm, ffi = map(read_wheel, wheels)
    libraries = _runtime_libraries(tvm)
    own = {f"lib/{name}": native.member for name, native in libraries.items()}
    own |= _headers(tvm, "tvm/runtime/c_backend_api.h", "tvm/runtime", "tvm/support")
    _extract(tvm, own | _licences(tvm), tree)
    (library, *_) = ffi.named(_FFI)
    own = {f"lib/{_FFI}": library.member} | _headers(ffi, "tvm/ffi/c_api.h", "tvm/ffi")
    _extract(ffi, own | _headers(ffi, "dlpack/dlpack.h", "dlpack") | _licences(ffi), tree)

    folder = tree / "lib" / "cmake" / "TVMDeploy"
    folder.mkdir(parents=True)
    for file in (file for file in package if not file.name.endswith(_FOR_A_SOURCE)):
        (folder / posixpath.basename(file.name)).write_text(file.text)
    slots = _slots((tree / "lib" / RUNTIME).read_bytes(), [libraries[RUNTIME], library])
    (folder / "slots.inc").write_text("".join(f"FILL({name})\n" for name in slots))

    (tree / "bin").mkdir()
    source = shutil.copy(SERVER, tree)
    # The program exports nothing, so that its inline code cannot replace the runtime's.
    (script := tree.parent / "server.map").write_text("{ local: *; };\n")
    link = (
        *LINK_FLAGS,
        "-pie",
        "-s",
        "-Wl,-rpath,$ORIGIN/../lib",
        f"-Wl,--version-script,{script}",
    )
    inputs = (SERVER.name, "-Iinclude", "-Llib", "-ltvm_runtime", "-ltvm_ffi")
    options = ("-std=c++20", "-Os", "-w", "-fPIC", "-Wl,--allow-shlib-undefined", *link)
    step.run([toolchain.cxx, *options, *inputs, "-o", "bin/tvm_rpc"], {}, tree)
    Path(source).unlink()


def _runtime_libraries(wheel: Distribution) -> dict[str, Native]:
    """Return by name the runtime, its device libraries, and the wheel's libraries they need."""
    names = (posixpath.basename(native.member) for native in wheel.loadable())
    wanted, found = [RUNTIME, *filter(_DEVICE.fullmatch, names)], {}
    for name in wanted:
        if name not in found and name != _FFI and "/" not in name and wheel.named(name):
            found[name] = wheel.named(name)[0]
            wanted += found[name].binary.needed
    return found


def _headers(wheel: Distribution, landmark: str, *folders: str) -> dict[str, str]:
    """Return the members in these folders of the include folder that holds `landmark`."""
    roots = [m.removesuffix(landmark) for m in wheel.members if m.endswith(f"/{landmark}")]
    if not roots:
        raise InputError(f"{wheel.artifact} has no {landmark}", "pass its source tree instead")
    root = min(roots, key=len)
    prefixes = tuple(f"{root}{folder}/" for folder in folders)
    return {f"include/{m.removeprefix(root)}": m for m in wheel.members if m.startswith(prefixes)}


def _licences(wheel: Distribution) -> dict[str, str]:
    assert wheel.metadata
    found = (m for m in wheel.members if _LICENCE.fullmatch(posixpath.basename(m)))
    # Of two files with one name, the one nearer the top is the project's own.
    ordered = sorted(found, key=lambda member: -member.count("/"))
    return {f"licenses/{wheel.metadata.name}/{posixpath.basename(m)}": m for m in ordered}


def _extract(wheel: Distribution, members: dict[str, str], tree: Path) -> None:
    with Archive(wheel.path) as archive:
        entries = {entry.filename: entry for entry in archive.entries}
        for name, member in members.items():
            if not (path := tree / name).resolve().is_relative_to(tree.resolve()):
                raise InputError(f"{member!r} in {wheel.artifact} lies outside its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(archive.chunks(entries[member]))


def _slots(runtime: bytes, libraries: Iterable[Native]) -> list[str]:
    """Return the functions whose context slots the runtime fills, going by its strings."""
    defined = {symbol.name for library in libraries for symbol in library.binary.exports}
    named = {name.decode() for name in re.findall(rb"__(TVM\w+)\0", runtime)}
    return sorted(named & defined)
