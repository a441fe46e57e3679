"""Valid inputs for each fuzzer to start from, made with the real compilers and linkers."""

import struct
import zipfile
from pathlib import Path

from tests.compiling import LINUX, MACOS, SOURCES, WINDOWS, Compiler
from tests.wheels import make_wheel
from tvmbuild import binary

_SMALL = ("-z", "max-page-size=16", "-z", "norelro")


def elf(compiler: Compiler, _: Path) -> list[bytes]:
    script = f"-Wl,--version-script={SOURCES / 'versioned.map'},-soname,libv.so"
    versioned = compiler.hosted("libv.so", "versioned.c", "-shared", "-fuse-ld=lld", script)
    return _contents(
        versioned,
        compiler.library("user.so", "user.c", versioned, "-rpath", "$ORIGIN", *_SMALL),
        compiler.library("x.so", "leaky.cc", "--hash-style=sysv", *_SMALL),
        compiler.library("x.so", "kinds.c", *_SMALL, target="powerpc-linux-gnu"),
        compiler.library("x.so", "throw_sites.c", *_SMALL),
        compiler.library("x.so", "throw_sites.c", *_SMALL, target="aarch64-linux-gnu"),
        compiler.library("model.so", "model.c", *_SMALL),
        compiler.object("kinds.c"),
    )


def macho(compiler: Compiler, folder: Path) -> list[bytes]:
    intel = "x86_64-apple-macos11"
    objects = [compiler.object("kinds.c", target=target) for target in (MACOS, intel)]
    compiler.run("llvm-lipo", "-create", *objects, "-output", folder / "universal")
    supplier = compiler.library("libsupplier.dylib", "supplier.c", target=intel)
    return _contents(
        folder / "universal",
        compiler.library("x.dylib", "leaky.cc", "-fixup_chains", target=intel),
        compiler.library("user.so", "user.c", supplier, "-rpath", "@loader_path", target=intel),
        compiler.object("kinds.c", target="i386-apple-macos10.13"),
    )


def pe(compiler: Compiler, _: Path) -> list[bytes]:
    stubs = compiler.library("supplier.dll", "supplier.c", target=WINDOWS).with_suffix(".lib")
    delay = ("/delayload:supplier.dll", "/alternatename:__delayLoadHelper2=PyInit_user")
    return _contents(
        compiler.library("user.pyd", "user.c", stubs, target=WINDOWS),
        compiler.library("user.pyd", "user.c", stubs, *delay, target=WINDOWS),
        compiler.library("supplier.dll", "supplier.c", target="i686-pc-windows-msvc"),
    )


def ar(compiler: Compiler, folder: Path) -> list[bytes]:
    for dialect, target in (("gnu", LINUX), ("darwin", MACOS)):
        long = folder / "a rather long name.o"
        long.write_bytes(compiler.object("user.c", target=target).read_bytes())
        short = compiler.object("model.c", target=target)
        compiler.run("llvm-ar", f"--format={dialect}", "rcs", folder / dialect, long, short)
    return _contents(folder / "gnu", folder / "darwin")


def fatbin(*_: object) -> list[bytes]:
    """Packed here, since nvcc is not in the toolchain. test_cuda.py holds the layout to nvcc's."""

    def entry(kind: int, arch: int, flags: int, code: bytes) -> bytes:
        return struct.pack("<H2xIQ12xI8xQ16x", kind, 64, len(code), arch, flags) + code

    entries = entry(2, 90, 1 << 20, b"\x7fELF.text.kernel") + entry(1, 100, 1 << 21, b".version")
    return [2 * (struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries)]


def mangling(compiler: Compiler, _: Path) -> list[bytes]:
    libraries = (
        compiler.library("o.so", "owners.cc", *link, target=target, defines=("NAME=llvm",))
        for target, link in ((LINUX, ()), (WINDOWS, ("/force:unresolved",)))
    )
    names = [s.name for image in _contents(*libraries) for s in binary.read(image)[0].exports]
    return [name.encode() for name in (*names, "_ZNSt6vectorIPN4llvm5ValueESaIS2_EE5clearEv")]


def zips(compiler: Compiler, folder: Path) -> list[bytes]:
    members = {"demo/é.py": "CDLL('libx.so')\n" * 3, "demo/x.o": compiler.object("supplier.c")}
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    seeds = [make_wheel(folder, members, compression=method).read_bytes() for method in methods]
    usual, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 10
    try:
        return [*seeds, make_wheel(folder, members).read_bytes()]
    finally:
        zipfile.ZIP64_LIMIT = usual


def metadata(_: Compiler, folder: Path) -> list[bytes]:
    requires = ["numpy[a]>=2,!=2.1.*", "apache-tvm-ffi~=0.1.9; python_version < '3.12'"]
    with zipfile.ZipFile(make_wheel(folder, requires=requires)) as archive:
        return [b"\f".join(map(archive.read, archive.namelist()))]


def _contents(*paths: Path) -> list[bytes]:
    return [path.read_bytes() for path in paths]


SEEDS = {
    "elf": elf,
    "macho": macho,
    "pe": pe,
    "ar": ar,
    "fatbin": fatbin,
    "mangling": mangling,
    "zip": zips,
    "metadata": metadata,
}
