"""Keep of a fix what the person who installs a package can do, and would want to."""

from dataclasses import replace

from packaging.utils import canonicalize_name

from tvmbuild.audit import fixes
from tvmbuild.audit.findings import Finding
from tvmbuild.audit.fixes import Alternative, Fix
from tvmbuild.audit.subjects import Run, Subject


def for_user(subject: Subject, finding: Finding) -> Finding:
    """Return the finding without what only an author can do, or what drops a wanted package."""
    if not subject.is_in_place:
        return finding
    run, kept, unwanted = subject.run, [], []
    for alternative in finding.fix.alternatives:
        if dropped := _uninstalled(alternative) & run.memo(_asked_for, lambda: _asked_for(run)):
            unwanted += sorted(dropped)
        elif not (alternative.is_for_author and subject.is_published):
            kept.append(alternative)
    # What is sure to help comes before what is only worth a try.
    fix = Fix(tuple(sorted(kept, key=lambda alternative: alternative.advice == "try")))
    if not fix and subject.is_published:
        fix = fixes.advice("try", "pip", "install", "--upgrade", subject.package.project)
    if unwanted:
        fix |= fixes.advice(f"use {unwanted[0]} in an environment of its own")
    return replace(finding, fix=fix)


def _uninstalled(alternative: Alternative) -> set[str]:
    commands = (command for command in alternative.commands if command[:2] == fixes.UNINSTALL)
    return {name for command in commands for name in command[2:]}


def _asked_for(run: Run) -> set[str]:
    """Return the projects that the user named, or else those that nothing else requires.

    A lock names every package, and uv marks every package as REQUESTED, which says nothing.
    """
    described = {p.project: p.distribution for p in run.graph.packages if p.distribution.metadata}
    named = set(run.installation.named) if run.installation else set()
    required: set[str] = set()
    for project, distribution in described.items():
        if f"{distribution.path.name}/REQUESTED" in distribution.members:
            named.add(project)
        lines = distribution.metadata.requires if distribution.metadata else ()
        always = (line for line in lines if "extra" not in str(line.marker or ""))
        required.update(canonicalize_name(line.name) for line in always)
    roots = described.keys() - required
    if not named or named >= described.keys():
        return roots
    return named | roots if run.installation else named
