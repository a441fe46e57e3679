"""What the rules about leaked exports have in common: the examples to show, and the cure."""

import posixpath
import re
from collections.abc import Iterable

from tvmbuild.binary import Binary, Symbol
from tvmbuild.dists.distribution import Native

HARMLESS_ON_WINDOWS = "Windows binds each import to a named DLL, so these cannot collide."

_HIDE = {
    "elf": "link with -Wl,--version-script=FILE, where FILE is '{ global: YOUR_API; local: *; };'",
    "macho": "link with -Wl,-exported_symbols_list,FILE, where FILE lists only your own API",
    "pe": "export only your own API, with __declspec(dllexport) or a .def file",
}
_SHARED_LLVM = re.compile(r"(?:lib)?(?:LLVM|MLIR)(?:[-.]|[A-Z0-9])|LLVM$|libclang-cpp[-.]")
_OTHER_LIBC = re.compile(r"libc\.so$|libc\.musl-|ld-musl-")
# MIPS is not here: its loader fills the GOT by rules of its own.
_SEALABLE = {
    "x86_64",
    "i686",
    "aarch64",
    "armv7l",
    "ppc64le",
    "ppc64",
    "s390x",
    "riscv64",
    "loongarch64",
}


def is_shared_llvm(path: str) -> bool:
    return _SHARED_LLVM.match(posixpath.basename(path)) is not None


def obstacle_to_sealing(native: Native) -> str | None:
    """Why `tvmbuild repair` cannot hide this binary's exports; None if it can."""
    binary = native.binary
    if binary.format != "elf":
        return "only ELF libraries can be sealed in place"
    if binary.kind != "library":
        return "it is a program, whose exports are there for plugins that cannot be known"
    if any(map(_OTHER_LIBC.match, binary.needed)):
        return "it is for musl or Android, and only glibc's loader heeds a changed visibility"
    if binary.arch not in _SEALABLE:
        return f"the loader for {binary.arch} is not known to heed a changed visibility"
    # A plugin may be named like a part of LLVM, but LLVM itself has strong definitions.
    if is_shared_llvm(native.member) and any(s.binding == "global" for s in binary.exports):
        return "it is a shared LLVM, whose exports are its purpose"
    return None


def hiding_advice(binary: Binary) -> str:
    return _HIDE[binary.format]


def most_telling_first(symbols: Iterable[Symbol]) -> list[str]:
    """Strong before weak, and plain C++ names before templates, vtables and C names."""
    tiers: tuple[list[str], ...] = ([], [], [], [])
    for symbol in symbols:
        plain = symbol.name.startswith("_ZN") and len(symbol.name) <= 48
        tiers[2 * (symbol.binding != "global") + (not plain)].append(symbol.name)
    return [name for tier in tiers for name in sorted(tier)]
