"""The part of `missing-library` for a library of the machine that Python code opens by its name."""

import re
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
    """Yield a finding for each library that an import cannot do without, or may not."""
    if not subject.is_on_known_machine:
        return
    package = subject.package
    surest_last = sorted(filter(_fails_its_import, package.loads), key=_is_unconditional)
    for names, load in {load.names: load for load in surest_last}.items():
        if any(_may_be_found(subject, name) for name in names):
            continue
        route = package.route_to(load.during)
        if route is None or route.is_caught:
            continue
        doubts = list(_doubts(subject, load, route))
        if len(doubts) > 1:
            continue
        severity = Severity.WARNING if doubts else Severity.ERROR
        name = names[0].removesuffix("*")
        yield subject.finding(
            "missing-library",
            severity,
            load.source,
            f"{load} opens {name}, which is not in this environment or on this machine",
            key=("opened", name),
            detail=" ".join(["The import fails.", *doubts]),
            fix=library_problems.from_the_system([name]),
            scenario=Scenario((route.module,)),
        )


def _fails_its_import(load: Load) -> bool:
    """Return whether a module opens some library by its name, and lets the failure out."""
    is_of_machine = load.by_name and load.certain and not (load.libraries or load.paths)
    return is_of_machine and load.when == "import" and not (load.is_caught or load.may_be_none)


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
