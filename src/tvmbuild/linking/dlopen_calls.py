"""The calls of dlopen that using a package can make: which library, in which mode, and when."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal, NamedTuple, Protocol

from tvmbuild.linking import native_loads
from tvmbuild.linking.packages import Node, Package
from tvmbuild.pysource.loads import Load

When = Literal["startup", "import", "extension", "later", "unseen"]
"""From a .pth file; while the package is imported; when its extension module is imported; when a
function is called; or nothing is seen to open the library, though something may."""


class Mode(NamedTuple):
    is_global: bool = False
    lazy: bool = False
    deepbind: bool = False


class DlopenCall(NamedTuple):
    library: Node
    mode: Mode
    when: When
    load: Load | None = None
    """The place in the Python source, if it is there."""
    doubt: str = ""
    """Why the library may be opened globally, although `mode` does not say so. It completes the
    sentence "It may be loaded RTLD_GLOBAL: ..."."""
    opener: Node | None = None
    """The library whose machine code makes the call, if it is there."""
    caller: Package | None = None
    """The package whose code makes the call."""


class Neighbours(Protocol):
    """What the link graph knows of the packages around one."""

    def required(self, package: Package) -> list[Package]: ...

    def installers(self, modules: Iterable[str]) -> list[Package]: ...

    def can_collide(self, package: Package) -> bool: ...


def from_python(load: Load, library: Node, caller: Package) -> DlopenCall:
    """Return what a call in a package's Python source does to a library that it may open."""
    doubt = "" if load.scope == "local" else _doubt(load, caller)
    if load.imports and load.scope != "local" and not doubt:
        route = library.package.route_to(library.member)
        if not route or route.unknown or route.module not in load.imports:
            doubt = f"it may be among what is imported under changed flags ({load})"
    mode = Mode(load.scope == "global" and not doubt, load.lazy, load.deepbind)
    # A function that opens whatever its caller names is no sign that a library is used.
    when: When = "unseen" if load.when == "later" and not load.certain else load.when
    return DlopenCall(library, mode, when, load, doubt, caller=caller)


def _doubt(load: Load, caller: Package) -> str:
    """Return why a load that may be global is not sure to be, or nothing if it is."""
    if not load.certain or load.scope == "unknown":
        return f"{load.unknown} ({load})"
    if load.condition or load.when != "import" or not load.during:
        return load.condition
    route = caller.route_to(load.during)
    return route.unknown if route else f"no public module imports {load.during} ({load})"


def dlopen_calls_of(package: Package, neighbours: Neighbours) -> list[DlopenCall]:
    """Return what a package can open, in order."""
    libraries = package.libraries
    if package.distribution.loose:
        return [DlopenCall(node, Mode(is_global=True), "import") for node in libraries]
    found = list(_in_python(package, neighbours))
    # CPython passes neither RTLD_GLOBAL nor RTLD_LOCAL, and dyld's default is global.
    found += [
        DlopenCall(node, Mode(is_global=node.binary.format == "macho"), "extension")
        for node in libraries
        if node.is_extension
    ]
    reached = {call.library for call in found}
    needed = {posixpath.basename(name) for node in libraries for name in node.binary.needed}
    unexplained = {
        node: DlopenCall(node, Mode(), "unseen")
        for node in libraries
        if node not in reached and needed.isdisjoint((posixpath.basename(node.name), node.file))
    }
    found += (*_in_machine_code(package, unexplained, neighbours), *unexplained.values())
    found += [
        DlopenCall(node, Mode(), "unseen", doubt="it carries DF_1_GLOBAL, which some loaders obey")
        for node in libraries
        if node.binary.asks_global
    ]
    if package.seen_global is not None:
        found = _as_seen(package, found)
    return [call._replace(caller=package) for call in found]


def _in_python(package: Package, neighbours: Neighbours) -> Iterator[DlopenCall]:
    """Yield each distinct call that the package's Python source makes."""
    if not _may_matter(package, neighbours):
        return
    own: dict[str, list[Node]] = {}
    for node in package.libraries:
        own.setdefault(node.member, []).append(node)
    made = set()
    for load in package.loads:
        nodes = [node for member in load.libraries for node in own.get(member, ())]
        if not load.certain and load.scope == "local":
            # Whatever the path is, it gives an extension no mode that its import does not.
            nodes = [node for node in nodes if not node.is_extension]
        nodes += _imported_under_flags(load, neighbours)
        nodes += _in_other_packages(load, package, neighbours)
        how = load.during, load.function, load.is_caught, load.certain and not load.condition
        for node in nodes:
            call = from_python(load, node, package)
            if (key := (node, call.mode, call.when, bool(call.doubt), how)) not in made:
                made.add(key)
                yield call


def _may_matter(package: Package, neighbours: Neighbours) -> bool:
    """Return False for pure Python whose loads are all local, and that requires no library."""
    index = package.source_index
    if package.libraries or not index.may_load:
        return index.may_load
    # Of the three loaders, dyld takes the most calls as global.
    return index.may_change_mode("macho") or any(p.libraries for p in neighbours.required(package))


def _imported_under_flags(load: Load, neighbours: Neighbours) -> Iterator[Node]:
    """Yield the extensions of other packages that may be imported while the flags are changed."""
    for other in neighbours.installers(load.imports):
        for node in other.libraries:
            if node.is_extension and (load.scope == "local" or other.route_to(node.member)):
                yield node


def _in_other_packages(load: Load, package: Package, neighbours: Neighbours) -> list[Node]:
    """Return the libraries of other packages that a call may open, going by its path."""
    folders = dict.fromkeys(path.partition("/")[0].partition(".")[0] for path in load.paths)
    by_path = [
        node
        for other in neighbours.installers(folders)
        for node in other.libraries
        if any(fnmatchcase(node.native.installed_path, path) for path in load.paths)
    ]
    # A path of which nothing is known can be expected to lie in the package that gave it.
    givers = neighbours.installers([load.path_from]) if load.when != "later" else []
    given = [node for other in givers for node in other.libraries if not node.is_extension]
    found = {node.file for node in by_path}
    names = [n for n in load.names if n != "*" and not any(fnmatchcase(file, n) for file in found)]
    if not names:
        return by_path + given
    around = dict.fromkeys(neighbours.required(package) + neighbours.installers(load.after))
    foreign = (node for other in around for node in other.libraries)
    return (
        by_path + given + [n for n in foreign if any(fnmatchcase(n.file, name) for name in names)]
    )


def _in_machine_code(
    package: Package, unexplained: Collection[Node], neighbours: Neighbours
) -> Iterable[DlopenCall]:
    """Return the global loads that the package's own libraries make, or may make."""
    required = neighbours.required(package)
    foreign = [node for other in required for node in other.libraries]
    found: dict[tuple[Node, bool], DlopenCall] = {}
    for opener, library, is_sure in native_loads.find(
        package, unexplained, foreign, cache(neighbours.can_collide)
    ):
        doubt = "" if is_sure else f"{opener.member} calls dlopen with arguments that it computes"
        when: When = "later" if is_sure else "unseen"
        found.setdefault(
            (library, is_sure), DlopenCall(library, Mode(is_sure), when, None, doubt, opener)
        )
    return found.values()


def _as_seen(package: Package, foreseen: Sequence[DlopenCall]) -> list[DlopenCall]:
    """Return the calls with the scopes that a real run gave them."""
    seen = package.seen_global or ()
    found = [
        call._replace(mode=call.mode._replace(is_global=call.library.member in seen), doubt="")
        for call in foreseen
        if call.when != "unseen" or call.library.member not in seen
    ]
    named = {call.library for call in found}
    unforeseen = (n for n in package.libraries if n.member in seen and n not in named)
    return found + [DlopenCall(node, Mode(is_global=True), "import") for node in unforeseen]
