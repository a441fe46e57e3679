"""An audit as one JSON document. These types are also its schema, and what the Python API returns:
a field may be added to them, but none removed or changed.
"""

import json
from typing import Annotated, Any, Literal, TextIO

import msgspec
from msgspec import Meta, Struct

from tvmbuild.audit import findings, results
from tvmbuild.audit.findings import Severity
from tvmbuild.audit.results import Result
from tvmbuild.binary.mangling import demangle
from tvmbuild.redaction import map_strings, redacted
from tvmbuild.report.escaping import LOG_COMMAND

_EXAMPLES = 5


class Finding(Struct, frozen=True, kw_only=True):
    """One cause, however many symbols show it. Its text may come from the wheel."""

    rule: str
    severity: Literal["error", "warning", "note"]
    artifact: Annotated[str, Meta(description="The name of an artifact, or of the policy's file.")]
    member: Annotated[str | None, Meta(description="Null for the artifact as a whole.")]
    count: Annotated[int, Meta(description="How many symbols, members or releases show it.")]
    message: Annotated[str, Meta(description="What and where. Its wording may change.")]
    detail: Annotated[str, Meta(description="Why it hurts.")]
    examples: Annotated[tuple[str, ...], Meta(description="A few of the evidence, demangled.")]
    fix: str
    repairable: Annotated[bool, Meta(description="Whether `tvmbuild repair` ends it.")]
    related: Annotated[tuple[str, ...], Meta(description="In a set, the others with a part in it.")]
    fingerprint: Annotated[str, Meta(description="The same for this cause in the next release.")]
    reproduce: Annotated[
        str | None, Meta(description="For a finding about a process, the statement that causes it.")
    ] = None
    confirmed: Annotated[
        bool | None, Meta(description="With --confirm, whether it happened. Null if not known.")
    ] = None
    evidence: Annotated[
        tuple[str, ...], Meta(description="Every name, mangled. Only with --verbose.")
    ] = ()


class Waiver(Struct, frozen=True, kw_only=True):
    """A finding, or the part of one, that does not count."""

    by: Literal["ignore", "baseline"]
    reason: Annotated[str | None, Meta(description="The ignore's reason.")]
    finding: Finding


class ExportChange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How one binary's exports differ from the baseline's. The names are mangled."""

    member: str
    added: tuple[str, ...]
    removed: tuple[str, ...]
    complete: Annotated[bool, Meta(description="False if a saved baseline could not name all.")] = (
        True
    )


class Artifact(Struct, frozen=True, kw_only=True):
    """A wheel, a loose binary or an installed package that was audited."""

    name: str
    binaries: int
    baseline: Annotated[str | None, Meta(description="The artifact it was compared with, if any.")]
    export_changes: tuple[ExportChange, ...]
    file: Annotated[str | None, Meta(description="With -r, the file that asks for it.")] = None
    line: Annotated[int | None, Meta(description="The line in `file`.")] = None
    required_by: Annotated[tuple[str, ...], Meta(description="With -r, what depends on it.")] = ()
    environment: Annotated[
        str | None, Meta(description="The environment that it was found in, under --env's folder.")
    ] = None


class Failure(Struct, frozen=True, kw_only=True):
    """A target or a baseline that could not be read."""

    target: str
    message: str
    fix: str | None


class Remedy(Struct, frozen=True, kw_only=True):
    """How to mend all the errors of a set at once."""

    text: Annotated[str, Meta(description="The command, or why there is none.")]
    commands: Annotated[
        tuple[tuple[str, ...], ...], Meta(description="Argument lists to run in turn, if any.")
    ]
    constraints: Annotated[
        tuple[str, ...],
        Meta(description="For a uv project, its constraint-dependencies to add first."),
    ] = ()


class Report(Struct, frozen=True, kw_only=True):
    """The output of `tvmbuild audit --format json`. Later releases may add keys."""

    schema: Literal[1]
    passed: Annotated[bool, Meta(description="Whether the exit status is 0.")]
    policy: Annotated[str | None, Meta(description="The policy's file, if there was one.")]
    artifacts: tuple[Artifact, ...]
    findings: tuple[Finding, ...]
    waived: tuple[Waiver, ...]
    failures: tuple[Failure, ...]
    remedy: Annotated[Remedy | None, Meta(description="Null unless a set has errors.")] = None
    not_read: Annotated[
        tuple[str, ...], Meta(description="The packages of an install that could not be read.")
    ] = ()
    resolution_note: Annotated[
        str | None, Meta(description="Null if an install is simply the installer's own answer.")
    ] = None


def write(result: Result, stream: TextIO, *, fail_on: Severity, verbose: bool = False) -> None:
    dump(document(result, fail_on=fail_on, verbose=verbose), stream)


def report(result: Result, fail_on: Severity) -> Report:
    fix = result.remedy
    way = fix.alternatives[0] if fix else None
    return Report(
        schema=1,
        passed=result.exit_status(fail_on) == 0,
        policy=str(result.policy) if result.policy else None,
        artifacts=tuple(map(_artifact, result.artifacts)),
        findings=tuple(map(_finding, result.findings)),
        waived=tuple(
            Waiver(by=waiver.by, reason=waiver.reason, finding=_finding(waiver.finding))
            for artifact in result.artifacts
            for waiver in artifact.waived
        ),
        failures=tuple(
            Failure(target=f.target, message=f.message, fix=f.remedy) for f in result.failures
        ),
        remedy=Remedy(text=str(fix), commands=way.worded_commands, constraints=(*way.constraints,))
        if way
        else None,
        not_read=tuple(result.unread),
        resolution_note=result.resolution_note,
    )


def document(result: Result, *, fail_on: Severity, verbose: bool) -> dict[str, Any]:
    content: dict[str, Any] = msgspec.to_builtins(report(result, fail_on))
    if not verbose:
        for finding in (*content["findings"], *(waiver["finding"] for waiver in content["waived"])):
            del finding["evidence"]
    return content


def brief(finding: findings.Finding) -> dict[str, Any]:
    """Return a finding as the audit's JSON has it without --verbose, for another command's JSON."""
    content: dict[str, Any] = msgspec.to_builtins(_finding(finding))
    del content["evidence"]
    return content


def schema() -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **msgspec.json.schema(Report)}


def dump(content: object, stream: TextIO) -> None:
    # All ASCII, so that no name from a wheel can act on a terminal or break an encoding. JSON lets
    # the bracket of a CI log's command be spelled otherwise.
    encoded = json.dumps(map_strings(redacted, content), indent=2)
    stream.write(LOG_COMMAND.sub(r"\1\\u005b", encoded) + "\n")


def _artifact(artifact: results.Artifact) -> Artifact:
    comparison = artifact.comparison or findings.Comparison(None)
    origin = artifact.origin or results.Origin(None, 0)
    return Artifact(
        name=artifact.name,
        binaries=artifact.binaries,
        baseline=comparison.against,
        export_changes=tuple(
            ExportChange(
                member=change.member,
                added=change.added,
                removed=change.removed,
                complete=change.counts is None,
            )
            for change in comparison.exports
        ),
        file=origin.file.as_posix() if origin.file else None,
        line=origin.line or None,
        required_by=origin.required_by,
        environment=str(artifact.environment) if artifact.environment else None,
    )


def _finding(finding: findings.Finding) -> Finding:
    return Finding(
        rule=finding.rule,
        severity=finding.severity.value,
        artifact=finding.artifact,
        member=finding.member,
        count=finding.count,
        message=finding.message,
        detail=finding.detail,
        examples=tuple(dict.fromkeys(map(demangle, finding.evidence[:_EXAMPLES]))),
        fix=str(finding.fix),
        repairable=finding.repairable,
        related=finding.related,
        fingerprint=finding.fingerprint,
        reproduce=finding.reproduce,
        confirmed=finding.confirmed,
        evidence=finding.evidence,
    )
