"""The part of `missing-library` for a library of the machine that Python code opens by its name."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from tvmbuild.audit.findings import Finding, Scenario, Severity
from tvmbuild.audit.rules import library_problems
from tvmbuild.audit.subjects import Subject
from tvmbuild.platforms import system_libraries
from tvmbuild.pysource.loads import Load

_PLAIN_NAME = re.compile(r"[\w.+-]+\*?")
"""A file name of which at most the version is unknown."""


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for each library that the import of a top-level module cannot do without."""
    if not subject.is_on_known_machine:
        return
    package = subject.package
    loads = {load.names: load for load in package.loads if _is_unavoidable(load)}
    for names, load in loads.items():
        if any(_may_be_found(subject, name) for name in names):
            continue
        route = package.route_to(load.during)
        if route is None or route.unknown or route.is_caught or "." in route.module:
            continue
        severity, detail = Severity.ERROR, "The import fails."
        if user := _required_by(subject):
            severity = Severity.WARNING
            detail += f" Whether {user}, which requires it, depends on that import is unknown."
        name = names[0].removesuffix("*")
        yield subject.finding(
            "missing-library",
            severity,
            load.source,
            f"{load} opens {name}, which is not in this environment or on this machine",
            key=("opened", name),
            detail=detail,
            fix=library_problems.from_the_system([name]),
            scenario=Scenario((route.module,)),
        )


def _is_unavoidable(load: Load) -> bool:
    """Return whether a module always opens some library by its name, and lets the failure out."""
    is_of_machine = load.by_name and load.certain and not (load.libraries or load.paths)
    is_sure = (not load.condition or load.is_only_a_choice) and not load.may_be_none
    return bool(is_of_machine and is_sure and load.when == "import" and not load.is_caught)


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
