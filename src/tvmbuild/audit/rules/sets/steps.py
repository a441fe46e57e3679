"""The steps from a statement to a harm, and the severity that follows from how many are unknown."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tvmbuild.audit.findings import Finding, Scenario, Severity
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.linking import entry_points
from tvmbuild.linking.dlopen_calls import DlopenCall
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.packages import Node, Package


class LoadStep(NamedTuple):
    """How a library that a finding needs comes into the process."""

    library: Node
    package: Package
    """The package whose import loads it."""
    module: str | None
    """The module that users import for it. None if nothing that they write loads it."""
    unknown: str = ""
    """A clause that says why the load, or its mode, is not established. Empty if both are."""
    function: str = ""
    """The function of that module that makes the load, if the import alone does not."""
    effort: tuple[bool, int, int] = (False, 0, 0)
    """Whether it takes a call, how deep the module lies, and how many libraries come in with it."""
    is_caught: bool = False
    """The package goes on without the library if it fails to load."""

    @property
    def rank(self) -> tuple[bool, bool, bool, tuple[bool, int, int]]:
        """The step that is best established, and is taken by the plainest import, is the least."""
        return not self.module, bool(self.unknown), self.is_caught, self.effort


def load_of(run: Run, library: Node, importers: Collection[Package] = ()) -> LoadStep:
    """Return the best established load of a library: by one of the `importers`, if any is given."""
    graph = _graph(run)
    entries = run.memo((load_of, library), partial(entry_points.find_all, graph, library))
    steps = [_step(graph, library, entry.call) for entry in entries]
    if steps := [step for step in steps if not importers or step.package in importers]:
        return min(steps, key=lambda step: step.rank)
    package = library.package
    if entries or run.subjects[package].is_in_place or entry_points.is_unused(graph, library):
        return LoadStep(library, package, None)
    # Whoever asks about a wheel that loads none of its libraries must be opening them by hand.
    unknown = f"no Python source is seen to open {library.member}"
    return LoadStep(library, package, entry_points.main_module(package), unknown)


def global_load_of(run: Run, library: Node, first: DlopenCall) -> LoadStep:
    """Return the best established load that makes a library global. The model has made `first`."""

    def find() -> LoadStep:
        graph = _graph(run)
        others = (
            call
            for call in graph.dlopen_calls(first.caller or library.package)
            if (call.mode.is_global or call.doubt) and library in graph.closure(call.library)
        )
        steps = [_step(graph, library, call, call.doubt) for call in (first, *others)]
        return min(steps, key=lambda step: step.rank)

    return run.memo((global_load_of, library, first), find)


def graded(harm: Severity, loads: Iterable[LoadStep]) -> tuple[Severity, str]:
    """Return the severity of a harm that needs these loads, and the sentences that explain it.

    An error has no unknown step, and a warning has one. `harm` is a warning if the harm itself is
    the unknown step.
    """
    loads = list(loads)
    if unreached := next((step for step in loads if step.module is None), None):
        return Severity.NOTE, f" No import of these is seen to load {unreached.library.member}."
    unknowns = dict.fromkeys(step.unknown for step in loads if step.unknown)
    said = "".join(f" It is unknown whether this happens: {clause}." for clause in unknowns)
    ranks = list(Severity)
    return ranks[max(0, harm.rank - len(unknowns))], said


def one_warning_per_unknown(
    findings: Iterable[tuple[Subject, Finding, Iterable[LoadStep]]],
) -> Iterator[tuple[Subject, Finding]]:
    """Yield the findings, with a note for each later warning that hangs on the same load."""
    for subject, finding, loads in findings:
        # A rule may be called again, so what is kept is which finding came first, in any rule.
        own = finding.rule, finding.key
        is_warning = finding.severity == Severity.WARNING
        warned: dict[str, object] = subject.run.memo(one_warning_per_unknown, dict)
        unknowns = [step.unknown for step in loads if step.unknown and is_warning]
        if all(warned.setdefault(unknown, own) == own for unknown in unknowns):
            yield subject, finding
        else:
            detail = f"{finding.detail} Another finding warns of that load."
            yield subject, replace(finding, severity=Severity.NOTE, detail=detail)


def modules_of(loads: Sequence[LoadStep], order: Sequence[Package] = ()) -> tuple[str, ...]:
    """Return the modules whose import makes these loads, with the packages in the given order."""
    before = [step.package for step in loads[:1] if step.package not in order]
    modules = []
    for package in dict.fromkeys((*before, *order, *(step.package for step in loads))):
        own = [step.module for step in loads if step.package is package and step.module]
        modules += own or [entry_points.main_module(package)]
    return tuple(dict.fromkeys(modules))


def scenario_of(
    loads: Sequence[LoadStep],
    order: Sequence[Package] = (),
    binding: tuple[Node, Node] | None = None,
) -> Scenario | None:
    """Return what `--confirm` runs and watches. No statement imports a loose file."""
    if any(step.module is None or step.package.distribution.loose for step in loads):
        return None
    paths = tuple(dict.fromkeys(step.library.native.installed_path for step in loads))
    ends = binding and (binding[0].native.installed_path, binding[1].native.installed_path)
    calls = {step.module: step.function for step in loads if step.module and step.function}
    return Scenario(modules_of(loads, order), paths, ends, tuple(calls.items()))


def _graph(run: Run) -> LinkGraph:
    """Return the graph that also has the stand-ins for the machine's libraries."""
    return run.interpositions.graph if run.interpositions else run.graph


def _step(graph: LinkGraph, library: Node, call: DlopenCall, doubt: str = "") -> LoadStep:
    package = call.caller or call.library.package
    entry = entry_points.of_call(call)
    if call.opener:
        # What machine code opens is loaded by the statement that loads that code.
        entry = entry_points.find(graph, call.opener)
    elif call.when == "unseen" and doubt:
        return LoadStep(library, package, entry_points.main_module(package), doubt)
    if entry is None:
        return LoadStep(library, package, None)
    effort = entry.is_later, entry.module.count("."), len(graph.closure(call.library))
    unknown = doubt or entry.unknown
    return LoadStep(
        library, package, entry.module, unknown, entry.function, effort, entry.is_caught
    )
