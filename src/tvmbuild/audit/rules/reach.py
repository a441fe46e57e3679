"""How grave it is that a library cannot be loaded, going by the statements that reach it."""

import sys
from typing import NamedTuple

from packaging.utils import canonicalize_name

from tvmbuild.audit.findings import Scenario, Severity
from tvmbuild.audit.subjects import Subject
from tvmbuild.linking import entry_points, suppliers
from tvmbuild.linking.packages import Node


class Grade(NamedTuple):
    severity: Severity
    remark: str = ""
    """A sentence that says why it is less grave than the fault itself."""
    scenario: Scenario | None = None

    @property
    def rank(self) -> tuple[int, int]:
        """Sorts the gravest last, and of those the one with the shortest import."""
        depth = self.scenario.modules[0].count(".") if self.scenario else 0
        return self.severity.rank, -depth

    def explained(self, detail: str) -> str:
        return f"{detail} {self.remark}".strip()


def graded(subject: Subject, library: Node, severity: Severity) -> Grade:
    """Return the grade of a fault that has this severity if a statement surely meets it.

    A wheel by itself is judged whole. So is a wheel of a set in which nothing is seen to be loaded,
    since its users must be opening its libraries themselves.
    """
    graph = subject.run.graph
    if severity == Severity.NOTE or not subject.run.interpositions or subject.distribution.loose:
        return Grade(severity)
    entry = entry_points.find(graph, library)
    if entry is None:
        if subject.is_in_place or entry_points.is_unused(graph, library):
            return Grade(Severity.NOTE, "No import is seen to load it.")
        return Grade(severity)
    if entry.is_caught:
        return Grade(Severity.NOTE, "The code that loads it catches the failure, and goes on.")
    if absent := _absent_import(subject, entry):
        return Grade(Severity.NOTE, f"It is only for use with {absent}, which is not installed.")
    calls = ((entry.module, entry.function),) if entry.function else ()
    scenario = Scenario((entry.module,), (library.native.installed_path,), calls=calls)
    if entry.unknown:
        remark = f"Whether it is loaded is unknown: {entry.unknown}."
        # A doubtful fault that no import is seen to meet has two unknown steps.
        if severity == Severity.WARNING and entry.is_later:
            return Grade(Severity.NOTE, remark)
        return Grade(Severity.WARNING, remark, scenario)
    return Grade(severity, "", scenario)


def _absent_import(subject: Subject, entry: entry_points.EntryPoint) -> str | None:
    """Return a package that a submodule imports before the load, and that nobody has asked for.

    Such a submodule is a bridge, as `open3d.ml.torch` is, and its import never gets to the load.
    """
    load = entry.call.load
    if not (load and subject.is_in_place and "." in entry.module):
        return None
    required, _ = suppliers.dependencies(subject.run.graph, entry.call.library)
    for module in load.after:
        is_expected = module in sys.stdlib_module_names or canonicalize_name(module) in required
        if not (is_expected or subject.run.graph.installers([module])):
            return module
    return None
