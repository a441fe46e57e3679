"""`llvm-export` and `llvm-dynamic`: the two ways to put a second LLVM in a process's scope."""

import posixpath
import re
from collections.abc import Iterator

from tvmbuild.audit.exports import (
    HARMLESS_ON_WINDOWS,
    hiding_advice,
    is_shared_llvm,
    most_telling_first,
    obstacle_to_sealing,
)
from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.subject import Subject
from tvmbuild.binary import Binary, Symbol
from tvmbuild.binary.mangling import owned_by
from tvmbuild.dists.distribution import Native

FEW = 50
"""Weak copies that `--exclude-libs` leaves behind number about ten; a leaked LLVM has thousands."""

# LLVM's C names have no underscore, which tells them from llvmlite's LLVMPY_*. The three prefixes
# are libFuzzer's hooks and the wrappers that Rust and Crystal add. An MLIR plugin's entry point
# is the plugin's own.
_C_API = re.compile(
    r"LLVM(?!Fuzzer|Rust|Ext[A-Z])[A-Z][A-Za-z0-9]*|mlir(?!Get\w+PluginInfo)[A-Z]\w*"
    r"|llvm_(?:blake3_\w+|orc_\w+|reg(?:comp|error|exec|free)|strlcpy)"
)
_in_llvm_namespace = owned_by("llvm", "mlir")


def is_llvm(name: str) -> bool:
    # Of most tables, the substrings alone rule out nearly every name.
    if "llvm" not in name and "mlir" not in name and "LLVM" not in name:
        return False
    return _in_llvm_namespace(name) or _C_API.fullmatch(name) is not None


def _llvm_exports(binary: Binary) -> list[Symbol]:
    return [symbol for symbol in binary.exports if is_llvm(symbol.name)]


def exports(subject: Subject) -> Iterator[Finding]:
    for native, symbols in subject.exporters(_llvm_exports):
        few = len(symbols) <= FEW and all(symbol.binding != "global" for symbol in symbols)
        if native.binary.format == "pe":
            severity = Severity.NOTE
            detail = HARMLESS_ON_WINDOWS
        elif few:
            severity = Severity.WARNING
            detail = (
                f"{subject.loading(native).account}. These are weak copies of inline code from "
                "LLVM's headers: few enough that a crash is unlikely, but each can still trade "
                "places with another LLVM release's copy."
            )
        elif user := _kept_for(subject, native, symbols):
            severity = Severity.WARNING
            detail = (
                f"{subject.loading(native).account}. It binds to its own LLVM, and leaves visible "
                f"only what {user} and the like import. That library can still reach an LLVM that "
                "was loaded globally before it."
            )
        else:
            severity, detail = Severity.ERROR, _consequence(subject, native, symbols)
        yield subject.finding(
            "llvm-export",
            severity,
            native.member,
            f"{native.member} exports {counted(len(symbols), 'LLVM symbol')}",
            detail=detail,
            fix=hiding_advice(native.binary) + _recipe_hint(native.binary),
            evidence=most_telling_first(symbols),
            repairable=not obstacle_to_sealing(native) and not _is_sealed(subject, native, symbols),
        )


def _is_sealed(subject: Subject, native: Native, symbols: list[Symbol]) -> bool:
    """As repair leaves them: each is protected, or is an inline variable shared with another."""
    loose = [symbol for symbol in symbols if symbol.visibility != "protected"]
    if any(symbol.binding == "global" or symbol.type == "function" for symbol in loose):
        return False
    linkage = subject.linkage
    return any(is_llvm(symbol.name) for symbol in native.binary.imports) or all(
        any(symbol.name in linkage.exports(other) for other in linkage.siblings(native))
        for symbol in loose
    )


def _kept_for(subject: Subject, native: Native, symbols: list[Symbol]) -> str | None:
    """A binary that imports from this one, if it is sealed but for what such binaries import."""
    if not _is_sealed(subject, native, symbols) or subject.loading(native).scope == "global":
        return None
    users = {use.symbol.name: use.user.member for use in subject.linkage.imports_from(native)}
    kept = [symbol.name for symbol in symbols if symbol.visibility == "protected"]
    return users[kept[0]] if kept and users.keys() >= set(kept) else None


def dynamic(subject: Subject) -> Iterator[Finding]:
    reported: set[str] = set()
    for native in subject.distribution.loadable():
        binary = native.binary
        shared = [name for name in (*binary.needed, *binary.optional) if is_shared_llvm(name)]
        # One part of a shared LLVM needing another is not a second cause.
        if not shared or native.member in reported or _is_part_of_llvm(subject, native):
            continue
        reported.add(native.member)
        yield subject.finding(
            "llvm-dynamic",
            Severity.ERROR,
            native.member,
            f"{native.member} needs a shared LLVM: {', '.join(shared)}",
            detail=(
                f"{subject.loading(native).account}. A shared LLVM exports everything and enters "
                "the same scope as the library that needs it, where another LLVM, such as "
                "triton's, can bind to it and crash."
            ),
            fix="link LLVM's archives (llvm-config --link-static), then "
            + hiding_advice(binary)
            + _recipe_hint(binary),
            evidence=shared,
        )


def _is_part_of_llvm(subject: Subject, native: Native) -> bool:
    name = posixpath.basename(native.member)
    return is_shared_llvm(name) and any(
        name in map(posixpath.basename, other.binary.needed)
        for other in subject.distribution.loadable()
    )


def _consequence(subject: Subject, native: Native, symbols: list[Symbol]) -> str:
    scope, account = subject.loading(native)
    if native.binary.format == "macho":
        return (
            f"{account}. dyld merges weak definitions across the whole process in either mode, so "
            "this LLVM and another library's will run parts of each other and can crash."
        )
    if scope == "global":
        return (
            f"{account}, so a library loaded later that has its own LLVM, such as triton, will "
            "call into this one and crash."
        )
    if native.binary.symbolic or not any(symbol.relocated for symbol in symbols):
        return (
            f"{account}. Once anything loads it globally, a later LLVM will call into it and crash."
        )
    return (
        f"{account}. Its own calls into LLVM go through the loader, so they will reach any LLVM "
        "that was loaded globally before it, and crash."
    )


def _recipe_hint(binary: Binary) -> str:
    is_tvm = binary.format == "elf" and any(
        symbol.name.startswith(("_ZN3tvm7codegen", "_ZN3tvm6Target", "TVMFuncCall"))
        for symbol in binary.exports
    )
    return "; or build a sealed TVM: tvmbuild build tvm" if is_tvm else ""
