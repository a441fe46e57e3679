"""Play a consumer's import beside each of two releases, and say what only one of them gives it."""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from tvmbuild.abi.tvm_ffi.verdicts import Reason, Verdict
from tvmbuild.binary import Symbol
from tvmbuild.binary.mangling import demangle
from tvmbuild.compare import exports
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution
from tvmbuild.linking import suppliers, unresolved
from tvmbuild.linking.graph import Edge, LinkGraph
from tvmbuild.linking.loader import Definition, Process
from tvmbuild.linking.orders import Processes
from tvmbuild.linking.packages import Node, Package
from tvmbuild.platforms import system_symbols

Reach = Literal["sure", "possible", "none"]


class Beside:
    """A consumer that is installed beside one release."""

    def __init__(self, consumer: Distribution, release: Distribution) -> None:
        self.consumer, self.release = Package(consumer), Package(release)
        self.graph = LinkGraph([self.consumer, self.release])
        fitting = {id(native) for native in machines.fitting(consumer)}
        self.users = [node for node in self.consumer.loadable if id(node.native) in fitting]
        """In the same order beside every release."""

    @cached_property
    def _python(self) -> Process:
        process = Process(self.graph, at_worst=True)
        process.start()
        process.import_package(self.consumer)
        return process

    def definition(self, user: Node, symbol: Symbol) -> Definition | None:
        """Return the definition that the loader gives a reference, if either package has it."""
        process = self._python
        if symbol.library and user.binary.format != "elf":
            named = self.library(user, symbol.library)
            # Windows looks in that library alone, and dyld also in those that it re-exports.
            scope = self.graph.closure(named) if named and user.binary.format == "macho" else ()
            return process.look_up(symbol, [named, *scope]) if named else None
        if user.binary.kind == "library" and user in process.arrivals:
            return process.bind(user, symbol)
        return process.look_up(symbol, [*self.graph.closure(user)][1:])

    def library(self, user: Node, name: str) -> Node | None:
        return next((edge.library for edge in self.graph.edges(user) if edge.name == name), None)

    def reach(self, edge: Edge) -> Reach:
        """Return whether a needed library is on the run path, or has been loaded beforehand."""
        if edge.library is None or not edge.preloaded:
            return "sure" if edge.library else "none"
        if edge.user.binary.kind != "library":
            return "none"
        ways = self.graph.dlopen_calls(self.release)
        moments = {
            way.when
            for way in ways
            if (way.load or way.opener or way.when != "unseen")
            and edge.library in self.graph.closure(way.library)
        }
        is_imported = not self.consumer.imports.isdisjoint(self.release.modules)
        if "startup" in moments or (is_imported and moments & {"import", "extension"}):
            return "sure"
        loads = (*self.consumer.loads, *self.release.loads)
        is_unsure = any(not load.certain for load in loads)
        return "possible" if moments or is_unsure or self.opened else "none"

    @cached_property
    def opened(self) -> set[str]:
        """The installed paths of the release's libraries that the consumer's Python names."""
        ways = self.graph.dlopen_calls(self.consumer)
        named = (w.library for w in ways if w.load and w.load.names and not w.load.imports)
        return {node.native.installed_path for node in named if node.package is self.release}

    @cached_property
    def defined(self) -> set[str]:
        """What the release's libraries export. Nothing in Python's process binds to a program."""
        return {symbol.name for node in self.release.libraries for symbol in node.exports}

    @cached_property
    def unsupplied(self) -> dict[str, Node]:
        """The imports that nothing supplies, in the release's libraries that the consumer loads."""
        loaded = {node: None for user in self.users for node in self.graph.closure(user)}
        processes = Processes(self.graph)
        return {
            one.symbol.name: node
            for node in loaded
            if node.package is self.release
            for one in unresolved.find(processes, node, suppliers.is_on_platform)
            if not (one.system or one.is_late or self.definition(node, one.symbol))
        }


def is_linked(one: Beside) -> bool:
    """Return whether a binary of the consumer needs a library or a symbol of the release."""
    release = one.release.distribution
    return any(any(map(release.named, user.binary.needed)) for user in one.users) or any(
        found.library.package is one.release
        for user in one.users
        for symbol in user.binary.imports
        if symbol.name in one.defined and not symbol.library and not _is_of_system(symbol, user)
        if (found := one.definition(user, symbol))
    )


def faults(here: Beside, there: Beside) -> Iterator[Reason]:
    """Yield what goes wrong `here`. The other release shows what is the project's to supply."""
    for user, twin in zip(here.users, there.users, strict=True):
        found = [*_of_libraries(user, twin, here, there)]
        yield from found
        # Without a library all of its symbols are missing, which says nothing more.
        if not any(reason.verdict == Verdict.BROKEN for reason in found):
            yield from _of_symbols(user, twin, here, there)
    for name in sorted(here.unsupplied.keys() - there.unsupplied.keys())[:1]:
        # A package that the release requires is not at hand, and may define it globally.
        metadata = here.release.distribution.metadata
        verdict = Verdict.BROKEN if metadata and not metadata.requires else Verdict.RISKY
        text = f"{here.unsupplied[name].member} imports {demangle(name)}, which nothing here has"
        yield Reason(verdict, "release", text)


def library_faults(here: Beside, there: Beside) -> Iterator[Reason]:
    """Yield the faults that stop the loader before it looks for any symbol."""
    for user, twin in zip(here.users, there.users, strict=True):
        yield from _of_libraries(user, twin, here, there)


def hazards(old: Beside, new: Beside) -> Iterator[Reason]:
    """Yield the changes that the loader lets pass, and that may harm the consumer all the same."""
    texts = {}
    for before, after in zip(old.users, new.users, strict=True):
        for symbol in _references(after, old):
            # A class that derives from another imports its type information, and copies its vtable.
            vtable = [Symbol(f"_ZTV{symbol.name[4:]}")] if symbol.name.startswith("_ZTI") else []
            for one in (symbol, *vtable):
                was, now = old.definition(before, one), new.definition(after, one)
                if was and now and exports.is_resized(was.symbol, now.symbol):
                    sizes = f"which was {was.symbol.size} bytes and is {now.symbol.size}"
                    texts[one.name] = f"it uses {demangle(one.name)}, {sizes}"
    yield from (Reason(Verdict.RISKY, "size", texts[name]) for name in sorted(texts))
    if not _has_loose(old, new):
        kept = {node.native.installed_path for node in new.release.libraries}
        for path in sorted(old.opened - kept):
            text = f"its Python may open {path}, which is no longer there"
            yield Reason(Verdict.RISKY, "library", text)


def _has_loose(*sides: Beside) -> bool:
    """A library that is given by itself has no place, so nothing is known of the way to it."""
    return any(package.distribution.loose for side in sides for package in side.graph.packages)


def _of_libraries(user: Node, twin: Node, here: Beside, there: Beside) -> Iterator[Reason]:
    others = {edge.name: edge for edge in there.graph.edges(twin)}
    for edge in here.graph.edges(user):
        needs = f"{user.member} needs {posixpath.basename(edge.name)}"
        other = others[edge.name]
        if not there.release.distribution.named(edge.name) or suppliers.is_on_platform(edge):
            continue
        if edge.library is None:
            if other.library or not here.graph.namesakes(user, edge.name):
                yield Reason(Verdict.BROKEN, "library", f"{needs}, which the release lacks")
            continue
        reaches = here.reach(edge), there.reach(other)
        if reaches[0] not in ("sure", reaches[1]) and not _has_loose(here, there):
            text = f"{needs}, and its run path does not lead to {edge.library.member}"
            if reaches[0] == "none":
                yield Reason(Verdict.BROKEN, "library", f"{text}, which nothing loads beforehand")
            elif reaches[1] == "sure":
                yield Reason(Verdict.RISKY, "library", f"{text}, which must be loaded beforehand")
        # The loader checks these first, whoever has the symbols, and even if they are weak.
        offered = () if user.package.is_musl else edge.library.binary.versions_defined
        for name, version in user.binary.versions_needed if offered else ():
            if name == edge.name and version not in offered:
                text = f"{needs} with version {version}, which the release lacks"
                yield Reason(Verdict.BROKEN, "symbol", text)


def _references(user: Node, side: Beside) -> list[Symbol]:
    """Return those that the release may supply. A program defines the variables that it copies."""
    own = user.binary.exports if user.binary.kind == "executable" else ()
    copied = (s for s in own if s.relocated and s.type == "data")
    return [symbol for symbol in (*user.binary.imports, *copied) if symbol.name in side.defined]


def _is_of_system(symbol: Symbol, user: Node) -> bool:
    found = system_symbols.find(symbol.name)
    return bool(found and found.library in {*user.binary.needed, *system_symbols.IN_EVERY_PYTHON})


def _of_symbols(user: Node, twin: Node, here: Beside, there: Beside) -> Iterator[Reason]:
    faulty: dict[tuple[Verdict, str], list[str]] = {}
    for symbol in _references(user, there):
        if fault := _fault(symbol, user, here, there.definition(twin, symbol), there):
            faulty.setdefault(fault, []).append(symbol.name)
    for (verdict, why), names in faulty.items():
        more = f", and {len(names) - 1:,} more" if names[1:] else ""
        text = f"{user.member} imports {demangle(min(names))}{more}, which {why}"
        yield Reason(verdict, "symbol", text)


def _fault(
    symbol: Symbol, user: Node, here: Beside, other: Definition | None, there: Beside
) -> tuple[Verdict, str] | None:
    if other and other.library.package is not there.release:
        return None
    if found := here.definition(user, symbol):
        if user.binary.format == "elf" and exports.is_retyped(symbol, found.symbol):
            return Verdict.BROKEN, f"is {exports.TYPES[found.symbol.type]} in the release"
        is_indirect = symbol.library and found.library is not here.library(user, symbol.library)
        was_direct = other and other.library.file == posixpath.basename(symbol.library or "")
        if user.binary.format == "macho" and is_indirect and was_direct:
            return Verdict.RISKY, f"dyld finds in {found.library.member} only if re-exported"
        return None
    if symbol.binding == "weak" or any(_is_of_system(symbol, n) for n in here.graph.closure(user)):
        return None
    if other:
        is_kept = symbol.name in here.defined
        return Verdict.BROKEN, "it cannot reach in the release" if is_kept else "the release lacks"
    # It is not seen to be bound beside either release, so only the names can tell.
    is_own = any(symbol.name in node.exports for node in here.consumer.libraries)
    if symbol.library or is_own or symbol.name in here.defined or system_symbols.find(symbol.name):
        return None
    return Verdict.BROKEN, "the release lacks"
