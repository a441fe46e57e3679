"""An audit as the summary of a pull request.

Text from a wheel is always put in a code span or fence. Anywhere else GitHub would turn a URL, a
mention or an issue number into a link, however it was escaped.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TextIO

from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.results import Artifact, Result
from tvmbuild.redaction import redacted
from tvmbuild.report import text
from tvmbuild.report.escaping import inert

_ROOM = 60_000
"""A comment on GitHub holds 65,536 characters."""
_MOST_ROWS = 50
_LONGEST_NAME = 200


def write(result: Result, stream: TextIO, *, fail_on: Severity, verbose: bool = False) -> None:
    (verdict, _), (tally, _) = text.summary_line(result, fail_on)
    tally = tally.removeprefix(": ")
    blocks = [f"## tvmbuild audit: {verdict}", f"{tally[0].upper()}{tally[1:]}."]
    room, left_out = _ROOM, 0
    for choices in zip(_blocks(result, verbose), _blocks(result, False), strict=True):
        encoded = (text.encodable(choice, stream) for choice in choices)
        if block := next((choice for choice in encoded if len(choice) + 2 <= room), None):
            blocks.append(block)
            room -= len(block) + 2
        else:
            left_out += 1
    if left_out:
        blocks.append(f"Left out for length: {left_out:,} more. The other formats have them all.")
    stream.write("\n\n".join(blocks) + "\n")


def _blocks(result: Result, verbose: bool) -> Iterator[str]:
    """Yield the report's blocks, most severe first, since the last may be cut off."""
    shown = [a for a in result.artifacts if text.has_news(a) or not a.is_one_of_many]
    shown.sort(key=lambda a: -max((f.severity.rank for f in a.findings), default=-1))
    if shown:
        yield _table(shown)
    if result.remedy:
        yield fence(text.remedy_lines(result))
    if result.policy:
        yield f"Policy: {code(str(result.policy))}"
    for failure in result.failures:
        yield f"### Could not read {code(failure.target)}\n\n{fence(text.failure_lines(failure))}"
    places = {id(f): text.place_of(a) for a in result.artifacts for f in a.findings}
    for finding in sorted(result.findings, key=lambda finding: -finding.severity.rank):
        yield _finding(finding, places.get(id(finding)), verbose)
    for artifact in shown:
        if artifact.comparison:
            changes = fence(text.comparison_lines(artifact, verbose), "diff")
            yield f"### Exports of {code(artifact.name)}\n\n{changes}"
    for artifact in shown:
        if artifact.waived:
            waived = fence(map(text.waiver_line, artifact.waived))
            yield f"### Not counted in {code(artifact.name)}\n\n{waived}"


def _table(artifacts: list[Artifact]) -> str:
    rows = ["| Artifact | Errors | Warnings | Notes | Not counted |", "|---|--:|--:|--:|--:|"]
    for artifact in artifacts[:_MOST_ROWS]:
        tally = Counter(finding.severity for finding in artifact.findings)
        counts = [*(tally[level] for level in reversed(Severity)), len(artifact.waived)]
        rows.append(f"| {code(artifact.name)} | {' | '.join(map(str, counts))} |")
    if rest := len(artifacts[_MOST_ROWS:]):
        rows.append(f"| and {rest:,} more | | | | |")
    return "\n".join(rows)


def _finding(finding: Finding, place: str | None, verbose: bool) -> str:
    title = f"{finding.severity.capitalize()}: {finding.rule} in {code(finding.artifact)}"
    title += f" ({code(place)})" if place else ""
    return f"### {title}\n\n{fence(text.finding_lines(finding, verbose))}"


def code(name: str) -> str:
    # A backtick would end the span, and a bar the table's cell.
    name = inert(redacted(name)[:_LONGEST_NAME]).replace("`", "\\x60").replace("|", "\\x7c")
    return f"`{name or ' '}`"


def fence(lines: Iterable[text.Line], language: str = "text") -> str:
    """Return the lines in a code fence that none of them can close."""
    content = text.plain(lines)
    marks = "`" * max((len(run) + 1 for run in re.findall("```+", content)), default=3)
    return f"{marks}{language}\n{content}\n{marks}"
