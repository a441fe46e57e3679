"""Whether a package opens one of its libraries, and whether later libraries can see its exports."""

from typing import Literal, NamedTuple

from tvmbuild.linking.dlopen_calls import DlopenCall
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.packages import Node, top_level_module


class Loading(NamedTuple):
    scope: Literal["global", "local", "unknown"]
    evidence: str
    """A clause such as "It is loaded RTLD_GLOBAL (x/__init__.py:75)"."""


def loading(graph: LinkGraph, node: Node, called: str = "It") -> Loading:
    """Return the scope that a binary is loaded into. The evidence refers to it as `called`."""
    if node.binary.kind == "executable":
        clause = "is an executable, whose exports come first in every lookup"
        return Loading("global", f"{called} {clause}")
    if node.package.distribution.loose:
        return Loading("unknown", "How it is loaded cannot be told from a loose file")
    ways = sorted(_ways_in(graph, node), key=lambda call: call.library is not node)
    if way := next((way for way in ways if way.mode.is_global), None):
        return Loading("global", describe(way, node, called))
    if way := next((way for way in ways if way.doubt), None):
        return Loading("unknown", describe(way, node, called))
    if way := next((w for w in ways if w.library is node and w.when != "unseen"), None):
        return Loading("local", describe(way, node, called))
    return Loading("unknown", "No Python source in the wheel loads it RTLD_GLOBAL")


def describe(call: DlopenCall, node: Node, called: str) -> str:
    """Return a clause that says how a call brings in a library, which is named `called`."""
    root = call.library
    if root.package.distribution.loose:
        return f"{called} is a loose file, so it is taken to be loaded globally"
    subject = called if root is node else f"{called} comes in with {root.member}, which"
    flag = "RTLD_GLOBAL" if call.mode.is_global else "RTLD_LOCAL"
    if call.doubt:
        return f"{subject} may be loaded RTLD_GLOBAL: {call.doubt}"
    if call.when == "extension":
        return f"{subject} is an extension module, which Python loads {flag}"
    when = " whenever Python starts" if call.when == "startup" else ""
    place = call.load or (call.opener and f"by the code of {call.opener.member}")
    return f"{subject} is loaded {flag}{when}" + (f" ({place})" if place else "")


def is_opened(graph: LinkGraph, node: Node) -> bool:
    """Return whether its own package imports or opens a library, or a binary that needs it."""
    return node.is_extension or any(way.when != "unseen" for way in _ways_in(graph, node))


def import_name(node: Node) -> str:
    """Return the top-level name by which the keys of findings refer to a binary."""
    package = node.package
    if package.distribution.loose:
        return node.member
    loads = (load for load in package.loads if node.member in load.libraries)
    source = next((load.source for load in loads if load.scope == "global"), node.member)
    # auditwheel grafts into a folder beside the package, named `<package>.libs`.
    name = top_level_module(node.member if source.endswith(".pth") else source)
    modules = package.python_modules
    return name if name in modules or node.is_extension or not modules else min(modules)


def _ways_in(graph: LinkGraph, node: Node) -> list[DlopenCall]:
    return [way for way in graph.dlopen_calls(node.package) if node in graph.closure(way.library)]
