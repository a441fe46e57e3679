"""How grave it is that a library cannot be loaded, going by the statements that reach it."""

from typing import NamedTuple

from tvmbuild.audit.findings import Scenario, Severity
from tvmbuild.audit.subjects import Subject
from tvmbuild.linking import entry_points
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
    call = f"{entry.module}.{entry.function}()" if entry.function else ""
    scenario = Scenario((entry.module,), (library.native.installed_path,), call=call)
    if entry.unknown:
        remark = f"Whether it is loaded is unknown: {entry.unknown}."
        return Grade(Severity.WARNING, remark, scenario)
    return Grade(severity, "", scenario)
