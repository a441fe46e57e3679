"""Libraries that only a few of a package's many independent extension modules need.

Qt's bindings are such a package: `QtMultimedia` needs PulseAudio, and `QtCore` does not.
"""

import re
from collections.abc import Collection

from tvmbuild.dists.distribution import installed_path
from tvmbuild.linking import entry_points
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.packages import Node, Package
from tvmbuild.pysource.public_names import is_public, module_name


def are_only_users(graph: LinkGraph, libraries: Collection[Node]) -> bool:
    """Return whether only such modules load these libraries, and no package imports one of them."""
    entries = [
        entry
        for library in libraries
        for entry in entry_points.find_all(graph, library)
        if entry.surely_fails
    ]
    if not entries or any(entry.module != _name(entry.call.library) for entry in entries):
        return False
    for package in {entry.call.library.package for entry in entries}:
        needy = {entry.module for entry in entries if entry.call.library.package is package}
        modules = {_name(node) for node in package.libraries if node.is_extension}
        siblings = {module for module in modules if "." in module and is_public(module)}
        if not needy <= siblings or len(siblings - needy) <= len(needy):
            return False
        users = (other for other in graph.packages if other is package or other.requires(package))
        if any(_imports(user, needy, is_own=user is package) for user in users):
            return False
    return True


def _name(extension: Node) -> str:
    return module_name(extension.native.installed_path)


def _imports(package: Package, modules: Collection[str], *, is_own: bool) -> bool:
    """Return whether a public module of a package imports one of these under no condition."""
    sources = package.distribution.sources

    def search() -> bool:
        patterns = (_import_statement(module, is_own=is_own) for module in modules)
        statement = re.compile("|".join(patterns).encode(), re.MULTILINE)
        public = (file for file in sources if is_public(module_name(installed_path(file))))
        return any(statement.search(sources[file]) for file in public)

    return package.distribution.details.get(("imports", *sorted(modules)), bool, search)


def _import_statement(module: str, *, is_own: bool) -> str:
    """Return the pattern of an import of a submodule that is not indented."""
    parent, _, name = map(re.escape, module.rpartition("."))
    dots = r"|\.+" if is_own else ""
    direct = rf"(?:from|import) (?:{parent}\.{dots})"
    listed = rf"from (?:{parent}{dots}) import (?:\([^)]{{0,4000}}|.*)\b"
    return rf"^(?:{direct}|{listed}){name}\b"
