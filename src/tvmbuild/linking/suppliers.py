"""The libraries that a package needs from outside itself, and the projects that may supply them."""

from packaging.utils import canonicalize_name

from tvmbuild.linking import search_path
from tvmbuild.linking.graph import Edge, LinkGraph
from tvmbuild.linking.packages import Node, Package
from tvmbuild.platforms import markers, system_libraries


def external_edges(graph: LinkGraph, package: Package) -> list[Edge]:
    """Return the edges that the package's own run paths do not account for."""
    distribution = package.distribution
    if distribution.loose:
        return []  # It has no wheel to look in and no dependencies to declare.
    # A corrupt library has a finding of its own.
    corrupt = set(map(search_path.location, distribution.unreadable))
    edges = {
        (node.member, edge.name): edge
        for node in for_own_platform(package)
        for edge in graph.edges(node)
        if not edge.is_internal and corrupt.isdisjoint(edge.tried)
    }
    return [edges[key] for key in sorted(edges)]


def is_on_platform(edge: Edge) -> bool:
    """Return whether every machine that accepts the user's wheel has the library, or its driver."""
    return system_libraries.on_platform(edge.name, edge.user.binary, _platforms(edge.user.package))


def is_preloaded(graph: LinkGraph, edge: Edge) -> bool:
    """Return whether some Python is seen to load a library that no run path of its user reaches."""
    library, ours = edge.library, edge.user.package
    if library is None:
        return False
    for package in dict.fromkeys((library.package, ours, *graph.required(ours))):
        for root in {way.library for way in graph.dlopen_calls(package) if way.when != "unseen"}:
            edges = (own for node in graph.closure(root) for own in graph.edges(node))
            if root is library or any(e.library is library and not e.preloaded for e in edges):
                return True
    return False


def for_own_platform(package: Package) -> list[Node]:
    """Return its loadable binaries, less device code and those carried for other machines."""

    def fits(node: Node, platform: str) -> bool:
        if node.binary.format == "elf":
            return "linux" in platform and platform.endswith(node.binary.arch)
        return platform.startswith("macosx" if node.binary.format == "macho" else "win")

    nodes, tags = [n for n in package.loadable if not n.binary.is_device_code], _platforms(package)
    return [node for node in nodes if any(fits(node, tag) for tag in tags)] or nodes


def dependencies(graph: LinkGraph, user: Node) -> tuple[list[str], list[str]]:
    """Return the projects always installed with a binary, as far as the run shows; and extras."""
    required: list[str] = []
    optional: list[str] = []
    packages = [user.package]
    for package in packages:
        metadata = package.distribution.metadata
        for requirement in metadata.requires if metadata else ():
            project = canonicalize_name(requirement.name)
            if markers.applies_on(requirement, *user.machine):
                if project not in required:
                    required.append(project)
                    packages += graph.of_project(project)
            elif package is user.package and "extra" in str(requirement.marker):
                optional.append(project)
    return required, optional


def supplies(graph: LinkGraph, project: str, edge: Edge) -> bool | None:
    """Return whether a project has a needed library. Without its wheel, only the names can tell."""
    packages = graph.of_project(project)
    if any(node.package in packages for node in graph.namesakes(edge.user, edge.name)):
        return True
    # A wheel for another platform says nothing about this one.
    machines = {node.machine for package in packages for node in package.loadable}
    if packages and (not machines or edge.user.machine in machines):
        return False
    return system_libraries.supplies(project, edge.name)


def _platforms(package: Package) -> set[str]:
    metadata = package.distribution.metadata
    return {tag.platform for tag in (metadata.tags if metadata else ())} or {"any"}
