"""The audit of a consumer together with one release, and how two such audits differ.

The rules say what fails to load. What only a comparison shows is read from the two audits' models:
a reference that one release answers, and that the other leaves unbound or gives something else.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from tvmbuild.abi.tvm_ffi.verdicts import Reason, Verdict
from tvmbuild.audit import Request
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.locating import Failures
from tvmbuild.audit.registry import SET_RULES
from tvmbuild.binary import Symbol
from tvmbuild.binary.mangling import demangle
from tvmbuild.compare import exports
from tvmbuild.compare.reading import audited
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution
from tvmbuild.linking import suppliers
from tvmbuild.linking.graph import Edge
from tvmbuild.linking.loader import Definition
from tvmbuild.linking.packages import Node
from tvmbuild.platforms import system_symbols


class Pairing:
    """The audit of a consumer together with one release. With `as_set`, the set rules run too."""

    def __init__(
        self, consumer: Distribution, release: Distribution, failures: Failures, *, as_set: bool
    ) -> None:
        rules = {"missing-library", *(("undefined-symbol", *SET_RULES) if as_set else ())}
        request = Request([consumer, release], together=as_set, rules=rules, with_model=True)
        result = audited(request, failures)
        assert result.model
        self.findings, self.graph = result.findings, result.model.graph
        self._processes = result.model.processes
        self.consumer, self.release = self.graph.packages
        self.is_loose = consumer.loose or release.loose
        """A library that is given by itself has no place, so no run path can be followed."""
        fitting = {id(native) for native in machines.fitting(consumer)}
        self.users = [node for node in self.consumer.loadable if id(node.native) in fitting]
        """The consumer's binaries, in the same order with every release."""
        loaded = dict.fromkeys(node for user in self.users for node in self.graph.closure(user))
        self.needed = [node for node in loaded if node.package is self.release]
        """The release's libraries that the consumer's binaries load."""

    def definition(self, user: Node, symbol: Symbol) -> Definition | None:
        """Return the definition that the loader gives a reference, if either package has it."""
        process = self._processes.alone(self.consumer)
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

    def exports(self, name: str) -> bool:
        """Return whether a library of the release exports a name. Its programs supply nothing."""
        definers = self.graph.definers.of(name)
        return any(node in self.release.libraries and name in node.exports for node in definers)

    def references(self, user: Node) -> list[Symbol]:
        """Return a binary's references to names that the release exports."""
        symbols = list(user.binary.imports)
        if user.binary.kind == "executable":
            # A program defines the variables that it copies from a library.
            symbols += (s for s in user.binary.exports if s.relocated and s.type == "data")
        return [symbol for symbol in symbols if self.exports(symbol.name)]

    @cached_property
    def opened(self) -> set[str]:
        """The installed paths of the release's libraries that the consumer's Python names."""
        calls = self.graph.dlopen_calls(self.consumer)
        named = (c.library for c in calls if c.load and c.load.names and not c.load.imports)
        return {node.native.installed_path for node in named if node.package is self.release}

    @property
    def is_linked(self) -> bool:
        """Whether a binary of the consumer needs a library or a symbol of the release."""
        names = (name for user in self.users for name in user.binary.needed)
        return any(map(self.release.distribution.named, names)) or any(
            found.library.package is self.release
            for user in self.users
            for symbol in self.references(user)
            if not symbol.library and not _is_of_system(symbol, user)
            if (found := self.definition(user, symbol))
        )

    def is_sure_to_reach(self, edge: Edge) -> bool:
        """Return whether a needed library is on the run path, or is loaded before its user."""
        if edge.library is None or not edge.preloaded:
            return edge.library is not None
        is_imported = not self.consumer.imports.isdisjoint(self.release.modules)
        moments = ("startup", "import", "extension") if is_imported else ("startup",)
        return edge.user.binary.kind == "library" and any(
            call.when in moments and edge.library in self.graph.closure(call.library)
            for call in self.graph.dlopen_calls(self.release)
        )

    def is_unreached(self, edge: Edge) -> bool:
        """Return whether `missing-library` sees no way to a library, and no Python may open it."""
        loads = (*self.consumer.loads, *self.release.loads)
        may_be_opened = self.opened or not all(load.certain for load in loads)
        if may_be_opened and edge.user.binary.kind == "library":
            return False
        causes = {f.key[:2] for f in self.findings if f.rule == "missing-library"}
        return ("unreached", edge.name) in causes and not self.is_sure_to_reach(edge)


def library_faults(pairing: Pairing, other: Pairing) -> Iterator[Reason]:
    """Yield what stops the loader before it looks for any symbol, with this release alone."""
    for user, twin in zip(pairing.users, other.users, strict=True):
        with_other = {edge.name: edge for edge in other.graph.edges(twin)}
        for edge in pairing.graph.edges(user):
            if other.release.distribution.named(edge.name) and not suppliers.is_on_platform(edge):
                yield from _edge_faults(edge, with_other[edge.name], pairing, other)


def _edge_faults(edge: Edge, twin: Edge, pairing: Pairing, other: Pairing) -> Iterator[Reason]:
    user, needs = edge.user, f"{edge.user.member} needs {posixpath.basename(edge.name)}"
    if edge.library is None:
        if twin.library or not pairing.graph.namesakes(user, edge.name):
            yield Reason(Verdict.BROKEN, "library", f"{needs}, which the release lacks")
        return
    if not (pairing.is_loose or other.is_loose):
        text = f"{needs}, and its run path does not lead to {edge.library.member}"
        if pairing.is_unreached(edge) and twin.library and not other.is_unreached(twin):
            yield Reason(Verdict.BROKEN, "library", f"{text}, which nothing loads beforehand")
        elif other.is_sure_to_reach(twin) and not pairing.is_sure_to_reach(edge):
            yield Reason(Verdict.RISKY, "library", f"{text}, which must be loaded beforehand")
    # The loader checks these first, whoever has the symbols, and even if they are weak.
    if (offered := edge.library.binary.versions_defined) and not user.package.is_musl:
        for name, version in user.binary.versions_needed:
            if name == edge.name and version not in offered:
                text = f"{needs} with version {version}, which the release lacks"
                yield Reason(Verdict.BROKEN, "symbol", text)


def faults(pairing: Pairing, other: Pairing) -> list[Reason]:
    """Return what goes wrong with one release. The other shows what is the project's to supply."""
    found = list(library_faults(pairing, other))
    # Without a library all of its symbols are missing, which says nothing more.
    if not _has_broken(found):
        found += _symbol_faults(pairing, other)
    found += _undefined_in_release(pairing, other)
    is_explained = _has_broken(found)
    for finding in _errors_of_both(pairing):
        if not (is_explained and finding.rule == "undefined-symbol"):
            found.append(Reason(Verdict.BROKEN, finding.rule, f"{finding.rule}: {finding.message}"))
    return found


def hazards(old: Pairing, new: Pairing) -> Iterator[Reason]:
    """Yield the changes that the loader lets pass, and that may harm the consumer all the same."""
    texts = {}
    for before, after in zip(old.users, new.users, strict=True):
        symbols = old.references(after)
        # A class that derives from another imports its type information, and copies its vtable.
        symbols += [Symbol(f"_ZTV{s.name[4:]}") for s in symbols if s.name.startswith("_ZTI")]
        for symbol in symbols:
            was, now = old.definition(before, symbol), new.definition(after, symbol)
            if was and now and exports.is_resized(was.symbol, now.symbol):
                sizes = f"which was {was.symbol.size} bytes and is {now.symbol.size}"
                texts[symbol.name] = f"it uses {demangle(symbol.name)}, {sizes}"
    yield from (Reason(Verdict.RISKY, "size", texts[name]) for name in sorted(texts))
    if not (old.is_loose or new.is_loose):
        kept = {node.native.installed_path for node in new.release.libraries}
        for path in sorted(old.opened - kept):
            text = f"its Python may open {path}, which is no longer there"
            yield Reason(Verdict.RISKY, "library", text)


def _has_broken(reasons: list[Reason]) -> bool:
    return any(reason.verdict == Verdict.BROKEN for reason in reasons)


def _errors_of_both(pairing: Pairing) -> Iterator[Finding]:
    """Yield the errors that name both packages, or that stop a library which the consumer needs."""
    consumer, release = (package.distribution.artifact for package in pairing.graph.packages)
    needed = {node.member for node in pairing.needed}
    for finding in pairing.findings:
        is_ours = finding.artifact == consumer
        if finding.rule == "missing-library":
            # The release's dependencies are not read, so only what it fails to declare counts.
            counts = not is_ours and not needed.isdisjoint((finding.member, *finding.evidence))
        else:
            names_both = {consumer, release} <= {finding.artifact, *finding.related}
            counts = names_both and (is_ours or finding.rule != "undefined-symbol")
        if counts and finding.severity == Severity.ERROR:
            yield finding


def _undefined_in_release(pairing: Pairing, other: Pairing) -> Iterator[Reason]:
    """Yield a new `undefined-symbol` in the release's libraries that the consumer loads."""
    here, there = (
        {
            name
            for finding in side.findings
            if finding.rule == "undefined-symbol" and finding.key[0] in ("nobody", "own")
            for name in finding.evidence
        }
        for side in (pairing, other)
    )
    importers = {
        symbol.name: node
        for node in pairing.needed
        for symbol in node.binary.imports
        if symbol.name in here and symbol.name not in there
        if not pairing.definition(node, symbol)
    }
    if importers:
        # A package that the release requires is not at hand, and may define it globally.
        metadata, name = pairing.release.distribution.metadata, min(importers)
        verdict = Verdict.BROKEN if metadata and not metadata.requires else Verdict.RISKY
        text = f"{importers[name].member} imports {demangle(name)}, which nothing here has"
        yield Reason(verdict, "release", text)


def _is_of_system(symbol: Symbol, user: Node) -> bool:
    found = system_symbols.find(symbol.name)
    return bool(found and found.library in {*user.binary.needed, *system_symbols.IN_EVERY_PYTHON})


def _symbol_faults(pairing: Pairing, other: Pairing) -> Iterator[Reason]:
    """Yield what is wrong with the consumer's references to names that the other release exports.

    `undefined-symbol` cannot tell this of a binary that also needs a package which is not at hand.
    """
    for user, twin in zip(pairing.users, other.users, strict=True):
        names_by_fault = defaultdict(list)
        for symbol in other.references(user):
            if fault := _fault(symbol, user, pairing, other.definition(twin, symbol)):
                names_by_fault[fault].append(symbol.name)
        for (verdict, why), names in names_by_fault.items():
            more = f", and {len(names) - 1:,} more" if names[1:] else ""
            text = f"{user.member} imports {demangle(min(names))}{more}, which {why}"
            yield Reason(verdict, "symbol", text)


def _fault(
    symbol: Symbol, user: Node, pairing: Pairing, with_other: Definition | None
) -> tuple[Verdict, str] | None:
    """Return a reference's verdict and reason, given its binding with the other release."""
    if with_other and with_other.library.package.distribution is pairing.consumer.distribution:
        return None
    if found := pairing.definition(user, symbol):
        if user.binary.format == "elf" and exports.is_retyped(symbol, found.symbol):
            return Verdict.BROKEN, f"is {exports.TYPES[found.symbol.type]} in the release"
        named = symbol.library
        if user.binary.format == "macho" and named and with_other:
            was_direct = with_other.library.file == posixpath.basename(named)
            if was_direct and found.library is not pairing.library(user, named):
                return Verdict.RISKY, f"dyld finds in {found.library.member} only if re-exported"
        return None
    closure = pairing.graph.closure(user)
    if symbol.binding == "weak" or any(_is_of_system(symbol, node) for node in closure):
        return None
    is_kept = pairing.exports(symbol.name)
    if not with_other:
        # It is not seen to be bound with either release, so only the names can tell.
        is_own = any(symbol.name in node.exports for node in pairing.consumer.libraries)
        if symbol.library or is_own or is_kept or system_symbols.find(symbol.name):
            return None
    return Verdict.BROKEN, "it cannot reach in the release" if is_kept else "the release lacks"
