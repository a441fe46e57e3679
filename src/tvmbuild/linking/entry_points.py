"""Which statement that users write loads a library, and how surely."""

from collections.abc import Iterator
from typing import NamedTuple

from tvmbuild.dists.distribution import installed_path
from tvmbuild.linking.dlopen_calls import DlopenCall
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.packages import Node, Package
from tvmbuild.pysource.loads import Load
from tvmbuild.pysource.public_names import is_public, module_name


class EntryPoint(NamedTuple):
    """A statement that users write, and the call of dlopen that it leads to."""

    module: str
    """The public module to import. For a loose file, it is the file's name."""
    call: DlopenCall
    """It opens the library that was asked about, or a binary that needs that library."""
    unknown: str = ""
    """A clause that names the step which is not established, with its place. Empty if all are."""
    is_later: bool = False
    """The load happens in a function that no import calls."""
    is_caught: bool = False
    """The package goes on without the library if it fails to load."""
    function: str = ""
    """For a later load, a public function of `module` that makes it when given no arguments."""

    @property
    def is_sure(self) -> bool:
        """Whether the statement surely tries to load the library."""
        return not self.unknown

    @property
    def surely_fails(self) -> bool:
        """Whether the statement surely raises an exception if the library cannot be loaded."""
        return self.is_sure and not self.is_caught


def find(graph: LinkGraph, library: Node) -> EntryPoint | None:
    """Return the most telling entry point of a library, or None if nothing reaches it.

    One that is sure comes first, then one that is not caught, then an import before a call, and
    then the library's own package before another.
    """
    best = None
    for package in _own_first(graph, library):
        for entry in _in_package(graph, package, library):
            best = entry if best is None else min(best, entry, key=_rank)
        if best and best.surely_fails and not best.is_later:
            break
    return best


def find_all(graph: LinkGraph, library: Node) -> list[EntryPoint]:
    """Return an entry point for each call of dlopen that brings in a library, best first."""
    packages = _own_first(graph, library)
    return sorted((e for p in packages for e in _in_package(graph, p, library)), key=_rank)


def is_unused(graph: LinkGraph, library: Node) -> bool:
    """Return whether nothing reaches a library, although something reaches another of its package.

    If nothing reaches any library of a package, its users must be opening them by themselves.
    """
    others = library.package.libraries
    return not find(graph, library) and any(find(graph, other) for other in others)


def of_call(call: DlopenCall) -> EntryPoint | None:
    """Return the statement that leads to one call of dlopen, or None if users write none.

    Whether the call is global is a further step, which is unknown if `call.doubt` says so.
    """
    library, load = call.library, call.load
    package = call.caller or library.package
    if package.distribution.loose:
        return EntryPoint(library.member, call)
    if call.when == "unseen":
        return None
    if load is not None:
        return _of_python_load(package, load, call)
    if call.when == "extension":
        if (route := package.route_to(library.member)) is None:
            return None
        return EntryPoint(route.module, call, route.unknown, route.is_later, route.is_caught)
    unknown = f"only the code of {call.opener.member} opens it" if call.opener else ""
    return EntryPoint(main_module(package), call, unknown, call.when == "later")


def _of_python_load(package: Package, load: Load, call: DlopenCall) -> EntryPoint | None:
    unknown = load.condition if load.certain else f"{load.unknown} ({load})"
    if load.imports and load.scope == "local":
        # The flags change nothing of note, and the library's own package says how it is imported.
        return None
    if load.is_ambiguous:
        unknown = unknown or f"the path is one of several ({load})"
    if load.when == "startup" or not load.during:
        return EntryPoint(main_module(package), call, unknown, is_caught=load.is_caught)
    if load.function:
        return EntryPoint(load.module, call, unknown, True, load.is_caught, load.function)
    if (route := package.route_to(load.during)) is None:
        return None
    if load.when == "later":
        unknown = f"it is opened only when a function is called ({load})"
        return EntryPoint(route.module, call, unknown, True, load.is_caught)
    is_caught = route.is_caught or load.is_caught
    return EntryPoint(route.module, call, route.unknown or unknown, route.is_later, is_caught)


def main_module(package: Package) -> str:
    """Return the module by which a package is imported, which is never a bare namespace."""
    if package.distribution.loose:
        return package.nodes[0].member
    return package.distribution.details.get("main module", str, lambda: _main_module(package))


def _main_module(package: Package) -> str:
    files = [*package.distribution.sources, *package.extensions]
    names = {module_name(installed_path(file)) for file in files if not file.endswith(".pth")}
    project = package.project.replace("-", "_")
    native = {module_name(n.native.installed_path).partition(".")[0] for n in package.libraries}

    def rank(name: str) -> tuple[bool, bool, int, bool, str]:
        is_apart = name.partition(".")[0] not in native
        return not is_public(name), is_apart, name.count("."), name.lower() != project, name

    return min(names, key=rank, default=project)


def _own_first(graph: LinkGraph, library: Node) -> list[Package]:
    return sorted(graph.packages, key=lambda package: package is not library.package)


def _in_package(graph: LinkGraph, package: Package, library: Node) -> Iterator[EntryPoint]:
    for call in graph.dlopen_calls(package):
        is_way = call.when != "unseen" and library in graph.closure(call.library)
        if is_way and (entry := of_call(call)):
            yield entry


def _rank(entry: EntryPoint) -> tuple[bool, bool, bool, bool, int]:
    is_guess = entry.call.load is not None and not entry.call.load.certain
    return not entry.is_sure, is_guess, entry.is_caught, entry.is_later, entry.module.count(".")
