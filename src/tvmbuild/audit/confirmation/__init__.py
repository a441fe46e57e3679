"""`--confirm`: run the statement of each error and warning, and settle the finding by what happens.

This is the only part of an audit that runs what it inspects.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tvmbuild.audit.confirmation import pythons
from tvmbuild.audit.confirmation.watching import Watched, watch
from tvmbuild.audit.findings import Finding, Scenario, Severity
from tvmbuild.audit.request import Progress
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.dists.distribution import installed_path

_OF_A_FAILING_LOAD = ("missing-library", "undefined-symbol")


def settled(
    run: Run, found: Mapping[Subject, list[Finding]], environment: Path | None, progress: Progress
) -> dict[Subject, list[Finding]]:
    """Return the findings with what the runs of their statements have shown."""
    pythons.require_this_machine(run, environment)
    with ExitStack() as stack:
        python = cache(lambda: pythons.for_run(run, environment, stack, progress))

        @cache
        def watched(statement: str, bind_now: bool) -> Watched:
            ready = python()
            progress(f"running {statement}")
            return watch(ready, statement, bind_now=bind_now)

        def fails_anyway(finding: Finding, seen: Watched) -> bool:
            """Return whether the failure may have nothing to do with the finding."""
            assert finding.scenario
            if seen.has_timed_out:
                return seen.has_finished
            if len(set(finding.scenario.modules)) == 1:
                # With no control, only a crash is laid to a binding: an exception has many causes.
                return seen.has_finished or (seen.has_raised and bool(finding.scenario.binding))
            controls = (watched(statement, False) for statement in _controls(finding.scenario))
            return any(not alone.succeeded and alone.ending == seen.ending for alone in controls)

        def settle(finding: Finding) -> Finding:
            if finding.severity == Severity.NOTE or not (statement := finding.reproduce):
                return finding
            run_it = partial(watched, statement)
            seen = run_it(False)
            # A lazy call is bound only when it is first made, which an import need not do.
            if seen.succeeded and _has_loaded(finding, seen) and not _has_bound(finding, seen):
                eager = run_it(True)
                seen = eager if eager.succeeded else replace(seen, is_complete=False)
            if not (seen.succeeded or _is_named(finding, seen)) and fails_anyway(finding, seen):
                return _with(finding, None, f"One of its modules fails by itself: {seen.ending}")
            return _judged(finding, seen)

        return {subject: list(map(settle, own)) for subject, own in found.items()}


def _controls(scenario: Scenario) -> Iterator[str]:
    """Return the statements in which each module does its part alone."""
    alone = (Scenario((module,), calls=scenario.calls) for module in scenario.modules)
    return filter(None, (control.statement for control in alone))


def _judged(finding: Finding, seen: Watched) -> Finding:
    if seen.has_timed_out:
        return _with(finding, None, "Its statement did not end in time.")
    if not seen.succeeded:
        if not _is_its_failure(finding, seen):
            return _with(finding, None, f"Its statement failed for another reason: {seen.ending}")
        confirmed = replace(finding, severity=Severity.ERROR)
        return _with(confirmed, True, f"Running its statement confirmed it: {seen.ending}")
    if not seen.is_complete:
        return _with(finding, None, "Its statement ran, but the loader could not be watched.")
    if _has_loaded(finding, seen) and _has_bound(finding, seen) and not _is_refuted(finding, seen):
        return _with(finding, None, "Its statement ran as foretold, and did not crash.")
    harmless = replace(finding, severity=Severity.NOTE)
    return _with(harmless, False, "When its statement was run, this did not happen.")


def _with(finding: Finding, confirmed: bool | None, sentence: str) -> Finding:
    return replace(finding, confirmed=confirmed, detail=f"{finding.detail} {sentence}")


def _has_loaded(finding: Finding, seen: Watched) -> bool:
    assert finding.scenario
    loads, binding = finding.scenario.loads, finding.scenario.binding
    members = set(map(installed_path, finding.evidence))
    # One library can stand for many with the same fault, and the import may meet another first.
    if len(loads) == 1 and not binding and loads[0] in members:
        return not seen.loaded.isdisjoint(members)
    return seen.loaded.issuperset((*loads, *(binding or ())))


def _has_bound(finding: Finding, seen: Watched) -> bool:
    assert finding.scenario
    pair = finding.scenario.binding
    return pair is None or not seen.bindings.get(pair, set()).isdisjoint(finding.evidence)


def _is_refuted(finding: Finding, seen: Watched) -> bool:
    """Return whether a library loaded, and found its symbols, although it was foretold not to."""
    if finding.rule == "undefined-symbol":
        return set[str]().union(*seen.bindings.values()).issuperset(finding.evidence)
    return finding.rule in _OF_A_FAILING_LOAD


def _is_named(finding: Finding, seen: Watched) -> bool:
    """Return whether the loader's error names one of the finding's libraries or symbols."""
    names = (*finding.evidence, *finding.key[1:], finding.member or "")
    return any(name and name.rpartition("/")[2] in seen.loader_error for name in names)


def _is_its_failure(finding: Finding, seen: Watched) -> bool:
    """Return whether a failed run shows this finding. Several can have one statement."""
    assert finding.scenario
    if seen.loader_error:
        # Any library of the later package may be the first to miss a symbol in the copy that won.
        is_displaced = (
            finding.rule == "duplicate-library"
            and len(set(finding.scenario.modules)) > 1
            and seen.loaded.issuperset(finding.scenario.loads[:1])
        )
        return is_displaced or _is_named(finding, seen)
    if finding.rule in _OF_A_FAILING_LOAD or seen.ending.startswith("ModuleNotFoundError"):
        return False
    if finding.scenario.use and seen.ending.startswith("AttributeError: module "):
        return False  # This release does not have the function that the advisory calls.
    return _has_loaded(finding, seen) and _has_bound(finding, seen)
