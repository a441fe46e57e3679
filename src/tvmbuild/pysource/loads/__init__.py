"""Which libraries a distribution's Python loads, and in which mode. The code is never run.

Most audits evaluate nothing, so the evaluator, which is slow to import, is imported on first use.
"""

from collections.abc import Collection, Mapping

from tvmbuild.pysource.index import index_sources
from tvmbuild.pysource.loads.facts import Load, Route, Tree

__all__ = [
    "Load",
    "Route",
    "Tree",
    "find_loads",
    "find_route",
    "imported_from_the_top",
    "imported_packages",
]


def find_loads(tree: Tree) -> list[Load]:
    """Return what a distribution's Python loads: at start-up, then on import, then later."""
    index = tree.index or index_sources(tree.sources)
    if not index.may_load:
        return []
    from tvmbuild.pysource.loads import search

    return search.loads(tree, index)


def imported_packages(sources: Mapping[str, bytes]) -> list[str]:
    """Return the top-level modules of other distributions that importing this one surely imports.

    They are in the order of import. The standard library is left out.
    """
    from tvmbuild.pysource.loads import search

    return search.sure_imports(sources)


def imported_from_the_top(tree: Tree, members: Collection[str]) -> dict[str, str]:
    """Return the members that plain import lines lead to from a top-level module, with its name."""
    from tvmbuild.pysource.loads.routes import Routes

    return Routes(tree, "ImportError").from_the_top(members)


def find_route(tree: Tree, member: str) -> Route | None:
    """Return how a public module's import leads to a module or extension, or None if none does."""
    from tvmbuild.pysource.loads import search

    return search.route(tree, member)
