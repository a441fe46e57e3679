"""`lookalike-library`: a stub that a search of the loaded libraries takes for the real library."""

import posixpath
from collections.abc import Iterator

from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import advice, for_author
from tvmbuild.audit.rules.sets import pip_advice, steps
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.linking import entry_points, lookalikes


def check(run: Run) -> Iterator[tuple[Subject, Finding]]:
    """Yield a warning where a package searches so, and a note where none is seen to."""
    for library, imitated, genuine, lacking, search in lookalikes.find(run.graph):
        involved = [library.package, *(part.package for part in (search, genuine) if part)]
        blamed = next((package for package in involved if run.subjects[package].judged), None)
        if blamed is None or not (search or genuine):
            continue
        file = posixpath.basename(library.member)
        message = f"{library.member} is named like {imitated}"
        if genuine:
            message += f", but lacks {counted(len(lacking), 'symbol')} of {genuine.member}"
        fix = for_author(
            f"in {library.package}, rename {file} so that it does not begin {imitated}"
        )
        severity, scenario = Severity.NOTE, None
        detail = "No package of the set is seen to search the loaded libraries for that name."
        if search:
            load = steps.load_of(run, library)
            # The unknown step is whether the search comes upon the stub before the real library.
            severity, unknown = steps.graded(Severity.WARNING, [load])
            scenario = steps.scenario_of([load], [load.package, search.package])
            detail = (
                f"{search.package} looks for {imitated} among the loaded libraries "
                f"({search.member}). If it comes upon {file} first, which is unknown, it fails "
                f"with an undefined symbol or calls the stub.{unknown}"
            )
            seeker, stub = map(entry_points.main_module, (search.package, load.package))
            fix = advice(f"import {seeker} before {load.module or stub}") | fix
            if run.subjects[library.package].is_in_place:
                fix |= pip_advice.upgrade(library.package)
        subject = run.subjects[blamed]
        yield (
            subject,
            subject.finding(
                "lookalike-library",
                severity,
                library.member if blamed is library.package else None,
                message,
                key=("named like", imitated, library.member),
                detail=detail,
                fix=fix,
                related=[package for package in dict.fromkeys(involved) if package is not blamed],
                scenario=scenario,
            ),
        )
