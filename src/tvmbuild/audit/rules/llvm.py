"""`llvm-export` and `llvm-dynamic`: the two ways to put a second LLVM in a process's scope."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import Fix, advice
from tvmbuild.audit.rules.export_wording import (
    HARMLESS_ON_WINDOWS,
    hiding_advice,
    most_telling_first,
)
from tvmbuild.audit.subjects import Subject
from tvmbuild.binary import Binary, Symbol
from tvmbuild.linking.families.llvm import FEW, exported_by, is_llvm, is_shared_llvm
from tvmbuild.linking.packages import Node
from tvmbuild.sealing import importers
from tvmbuild.sealing.obstacles import obstacle_to_sealing

_LINK_STATIC = "link LLVM's archives (llvm-config --link-static)"
_OF_TVM = ("_ZN3tvm7codegen", "_ZN3tvm6Target", "TVMFuncCall")


class _Leak(NamedTuple):
    """A binary's exports that are LLVM's, which can be too many to decode in every audit."""

    node: int
    """The binary's place among the package's loadable ones."""
    names: tuple[str, ...]
    has_strong: bool
    has_relocated: bool
    sealed: list[Symbol] | None
    """All of them, if each is as repair leaves it: protected, or an inline variable."""
    is_tvm: bool


def _leaks(subject: Subject) -> list[_Leak]:
    found = []
    for node, symbols in subject.exporters(exported_by):
        loose = (symbol for symbol in symbols if symbol.visibility != "protected")
        is_open = any(symbol.binding == "global" or symbol.type == "function" for symbol in loose)
        leak = _Leak(
            subject.package.loadable.index(node),
            tuple(most_telling_first(symbols)),
            has_strong=any(symbol.binding == "global" for symbol in symbols),
            has_relocated=any(symbol.relocated for symbol in symbols),
            sealed=None if is_open else symbols,
            is_tvm=_is_tvm(node.binary),
        )
        found.append(leak)
    return found


def exports(subject: Subject) -> Iterator[Finding]:
    for leak in subject.distribution.details.get("llvm", list[_Leak], lambda: _leaks(subject)):
        node = subject.package.loadable[leak.node]
        if node.binary.format == "pe":
            severity = Severity.NOTE
            detail = HARMLESS_ON_WINDOWS
        elif len(leak.names) <= FEW and not leak.has_strong:
            severity = Severity.WARNING
            detail = (
                f"{subject.loading(node).evidence}. These are weak copies of inline code from "
                "LLVM's headers: few enough that a crash is unlikely, but each can still trade "
                "places with another LLVM release's copy."
            )
        elif user := _kept_for(subject, node, leak):
            severity = Severity.WARNING
            detail = (
                f"{subject.loading(node).evidence}. It binds to its own LLVM, and leaves visible "
                f"only what {user} and the like import. That library can still reach an LLVM that "
                "was loaded globally before it."
            )
        else:
            severity, detail = Severity.ERROR, _consequence(subject, node, leak)
        yield subject.finding(
            "llvm-export",
            severity,
            node.member,
            f"{node.member} exports {counted(len(leak.names), 'LLVM symbol')}",
            detail=detail,
            fix=hiding_advice(node.binary) | _recipe_hint(leak.is_tvm),
            evidence=leak.names,
            repairable=not obstacle_to_sealing(node) and not _is_sealed(subject, node, leak),
        )


def _is_sealed(subject: Subject, node: Node, leak: _Leak) -> bool:
    """Return whether each is as repair leaves it: protected, or a shared inline variable."""
    if leak.sealed is None:
        return False
    loose = [symbol for symbol in leak.sealed if symbol.visibility != "protected"]
    others = importers.siblings(subject.run.graph, node)
    return any(is_llvm(symbol.name) for symbol in node.binary.imports) or all(
        any(symbol.name in other.exports for other in others) for symbol in loose
    )


def _kept_for(subject: Subject, node: Node, leak: _Leak) -> str | None:
    """Return a binary that imports from this one, if it exports only what such binaries import."""
    if not _is_sealed(subject, node, leak) or subject.loading(node).scope == "global":
        return None
    uses = importers.imports_from(subject.run.graph, node)
    users = {use.symbol.name: use.user.member for use in uses}
    kept = [symbol.name for symbol in leak.sealed or () if symbol.visibility == "protected"]
    return users[kept[0]] if kept and users.keys() >= set(kept) else None


def dynamic(subject: Subject) -> Iterator[Finding]:
    reported: set[str] = set()
    for node in subject.package.loadable:
        binary = node.binary
        shared = [name for name in (*binary.needed, *binary.optional) if is_shared_llvm(name)]
        # One part of a shared LLVM needing another is not a second cause.
        if not shared or node.member in reported or _is_part_of_llvm(subject, node):
            continue
        reported.add(node.member)
        yield subject.finding(
            "llvm-dynamic",
            Severity.ERROR,
            node.member,
            f"{node.member} needs a shared LLVM: {', '.join(shared)}",
            detail=(
                f"{subject.loading(node).evidence}. A shared LLVM exports everything and enters "
                "the same scope as the library that needs it, where another LLVM, such as "
                "triton's, can bind to it and crash."
            ),
            fix=advice(f"{_LINK_STATIC}, then {hiding_advice(binary)}")
            | _recipe_hint(_is_tvm(binary)),
            evidence=shared,
        )


def _is_part_of_llvm(subject: Subject, node: Node) -> bool:
    name = posixpath.basename(node.member)
    return is_shared_llvm(name) and any(
        name in map(posixpath.basename, other.binary.needed) for other in subject.package.loadable
    )


def _consequence(subject: Subject, node: Node, leak: _Leak) -> str:
    scope, how = subject.loading(node)
    if node.binary.format == "macho":
        return (
            f"{how}. dyld merges weak definitions across the whole process in either mode, so "
            "this LLVM and another library's will run parts of each other and can crash."
        )
    if scope == "global":
        return (
            f"{how}, so a library loaded later that has its own LLVM, such as triton, will "
            "call into this one and crash."
        )
    if node.binary.symbolic or not leak.has_relocated:
        return f"{how}. Once anything loads it globally, a later LLVM will call into it and crash."
    return (
        f"{how}. Its own calls into LLVM go through the loader, so they will reach any LLVM "
        "that was loaded globally before it, and crash."
    )


def _is_tvm(binary: Binary) -> bool:
    is_of_tvm = re.compile("|".join(_OF_TVM)).match
    return binary.format == "elf" and bool(binary.exports.containing(*_OF_TVM, test=is_of_tvm))


def _recipe_hint(is_tvm: bool) -> Fix:
    return advice("build a sealed TVM:", "tvmbuild", "build", "tvm") if is_tvm else Fix()
