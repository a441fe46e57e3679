"""`compat` as one JSON document."""

from collections.abc import Sequence
from typing import TextIO

from tvmbuild.abi.tvm_ffi import compatibility
from tvmbuild.abi.tvm_ffi.compatibility import Compatibility
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.abi.tvm_ffi.verdicts import Verdict
from tvmbuild.compare.survey import Survey
from tvmbuild.report import json
from tvmbuild.verify.pairs import Measured, contradicts

SCHEMA = 1


def write(found: Survey, measured: Sequence[Measured], stream: TextIO) -> None:
    """Write the verdicts. The top level describes the one wheel, or all the wheels together."""
    rows = found.assessed
    wheels = [_wheel(row, outcomes) for row, outcomes in zip(rows, measured, strict=True)]
    document = {
        "schema": SCHEMA,
        **(wheels[0] if len(wheels) == 1 else _together(rows)),
        "recommended": found.pin,
        "installed": found.installed,
        "set_errors": found.set_errors and [*map(json.brief, found.set_errors)],
        "failures": [
            {"target": failure.target, "message": failure.message, "fix": failure.remedy}
            for failure in found.failures
        ],
        "conflict": [row.consumer.name for row in compatibility.conflict(rows) if len(rows) > 1],
        **({"wheels": wheels} if len(wheels) > 1 else {}),
    }
    json.dump(document, stream)


def _wheel(row: Compatibility, measured: Measured) -> dict[str, object]:
    consumer = row.consumer
    return {
        "artifact": consumer.name,
        "built_against": consumer.headers.names,
        "exact": consumer.headers.exact,
        "evidence": consumer.headers.evidence,
        "declared": str(consumer.declared) if consumer.declared.specifiers else None,
        "recommended": row.recommended,
        "without_risk": row.strict,
        "releases": {release.name: _cell(row, release, measured) for release in row.releases},
    }


def _cell(row: Compatibility, release: Release, measured: Measured) -> dict[str, object]:
    judgement = row.judgements[release.name]
    cell: dict[str, object] = {
        "verdict": judgement.verdict,
        "reasons": [reason.text for reason in judgement.reasons],
        "kinds": [reason.kind for reason in judgement.reasons],
        "admitted": row.consumer.declared.admits(release),
        "yanked": release.yanked,
    }
    if outcome := measured.get(release.name):
        cell["measured"] = {
            "status": outcome.status,
            "differs": contradicts(judgement.verdict, outcome),
            "reason": outcome.reason,
            "last_lines": outcome.last_lines,
        }
    return cell


def _together(rows: Sequence[Compatibility]) -> dict[str, object]:
    def cell(name: str) -> dict[str, object]:
        judged = [(row.consumer.name, row.judgements[name]) for row in rows]
        return {
            "verdict": max((j.verdict for _, j in judged), key=list(Verdict).index),
            "reasons": [f"{wheel}: {reason.text}" for wheel, j in judged for reason in j.reasons],
        }

    releases = rows[0].releases
    return {
        "built_against": [
            r.name for r in releases if any(r.name in row.consumer.headers.names for row in rows)
        ],
        "declared": None,
        "releases": {release.name: cell(release.name) for release in releases},
    }
