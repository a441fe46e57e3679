"""The part of `missing-library` for a library of the machine that Python code opens by its name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from tvmbuild.audit.findings import Finding, Scenario, Severity
from tvmbuild.audit.rules import library_problems
from tvmbuild.audit.subjects import Subject
from tvmbuild.platforms import system_libraries
from tvmbuild.pysource.loads import Load, Route

_PLAIN_NAME = re.compile(r"[\w.+-]+\*?")
"""A file name of which at most the version is unknown."""


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for each library that an import cannot do without, or may not.

    A module often tries several names for one library, and fails only if none of them works.
    """
    if not subject.is_on_known_machine:
        return
    package = subject.package
    attempts = defaultdict(list)
    for load in package.loads:
        if load.by_name and load.certain and load.names and load.when == "import":
            attempts[load.source, _stem(min(load.names, key=_exact_first))].append(load)
    for loads in attempts.values():
        names = [name for load in loads for name in load.names]
        pattern = min(names, key=_exact_first)
        name = pattern.removesuffix("*")
        uncaught = [load for load in loads if not load.is_caught]
        # A library with no `.so` in its name is for another system, and so is its module.
        if not uncaught or ".so" not in name or any(_may_work(subject, load) for load in loads):
            continue
        load = max(uncaught, key=_is_unconditional)
        # This is the fallback for a compiled module, such as pyvips' `_libvips`, that is installed.
        if not _is_unconditional(load) and subject.run.graph.installers(load.after[-1:]):
            continue
        route = package.route_to(load.during)
        if route is None or route.is_caught:
            continue
        doubts = list(_doubts(subject, load, route))
        if len(doubts) > 1:
            continue
        severity = Severity.WARNING if doubts else Severity.ERROR
        yield subject.finding(
            "missing-library",
            severity,
            load.source,
            f"{load} opens {name}, which is not in this environment or on this machine",
            key=("opened", name),
            detail=" ".join(["The import fails.", *doubts]),
            fix=library_problems.from_the_system([pattern]),
            scenario=Scenario((route.module,)),
        )


def _exact_first(name: str) -> tuple[bool, bool]:
    return ".so" not in name, name.endswith("*")


def _stem(name: str) -> str:
    """Return `pango` for libpango-1.0.so.0, pango-1.0 and libpango-1.0.dylib alike."""
    return re.split(r"\.|-\d", name.removeprefix("lib"))[0]


def _may_work(subject: Subject, load: Load) -> bool:
    is_of_the_package = bool(load.libraries or load.paths)
    is_found = any(_may_be_found(subject, name) for name in load.names)
    return is_of_the_package or is_found or load.may_be_none


def _is_unconditional(load: Load) -> bool:
    return not load.condition or load.is_only_a_choice


def _doubts(subject: Subject, load: Load, route: Route) -> Iterator[str]:
    """Yield a sentence for each step to the failure that is not established."""
    if unknown := route.unknown or ("" if _is_unconditional(load) else load.condition):
        yield f"Whether it is loaded is unknown: {unknown}."
    if "." in route.module:
        yield f"Whether you import {route.module} is unknown."
    if user := _required_by(subject):
        yield f"Whether {user}, which requires it, depends on that import is unknown."


def _may_be_found(subject: Subject, pattern: str) -> bool:
    """Return whether the machine may have a library, or a package may have loaded it already."""
    nodes = (node for package in subject.run.graph.packages for node in package.libraries)
    return (
        not _PLAIN_NAME.fullmatch(pattern)
        or system_libraries.is_driver(pattern)
        or any(fnmatchcase(node.name, pattern) or fnmatchcase(node.file, pattern) for node in nodes)
        or subject.host_may_have(pattern)
    )


def _required_by(subject: Subject) -> str | None:
    """Return a package that has brought this one into the install, other than through an extra."""
    for package in subject.run.graph.packages:
        metadata = package.distribution.metadata
        lines = metadata.requires_on(subject.package.project) if metadata else []
        if any("extra" not in str(line.marker) for line in lines):
            return str(package)
    return None
