"""An audit as one JSON document."""

import json
from typing import TextIO

from tvmbuild.audit.findings import Finding, Result, Severity
from tvmbuild.binary.mangling import demangle

SCHEMA = 1
_EXAMPLES = 5


def write(result: Result, stream: TextIO, *, fail_on: Severity, verbose: bool = False) -> None:
    dump(document(result, fail_on=fail_on, verbose=verbose), stream)


def document(result: Result, *, fail_on: Severity, verbose: bool) -> dict[str, object]:
    return {
        "schema": SCHEMA,
        "passed": result.exit_status(fail_on) == 0,
        "artifacts": [{"name": a.name, "binaries": a.binaries} for a in result.artifacts],
        "findings": [_finding(finding, verbose) for finding in result.findings],
        "failures": [
            {"target": failure.target, "message": failure.message, "fix": failure.remedy}
            for failure in result.failures
        ],
    }


def dump(content: object, stream: TextIO) -> None:
    # All ASCII, so that no name from a wheel can act on a terminal or break an encoding. `##[`
    # starts a command anywhere in a CI log, and JSON lets it be spelled otherwise.
    stream.write(json.dumps(content, indent=2).replace("##[", "##\\u005b") + "\n")


def _finding(finding: Finding, verbose: bool) -> dict[str, object]:
    fields: dict[str, object] = {
        "rule": finding.rule,
        "severity": finding.severity,
        "artifact": finding.artifact,
        "member": finding.member,
        "count": finding.count,
        "message": finding.message,
        "detail": finding.detail,
        "examples": list(dict.fromkeys(map(demangle, finding.evidence[:_EXAMPLES]))),
        "fix": finding.fix,
        "repairable": finding.repairable,
        "related": finding.related,
    }
    return fields | {"evidence": finding.evidence} if verbose else fields
