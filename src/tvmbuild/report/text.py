"""An audit as a compiler would report it: what, where, why it hurts, and what to type."""

import os
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TextIO

from tvmbuild.audit.findings import ExportChange, Finding, Severity, Waiver, counted
from tvmbuild.audit.results import Artifact, Failure, Result
from tvmbuild.binary.mangling import demangle
from tvmbuild.report.escaping import inert, printable

_WIDTH = 100
_EXAMPLES = 3
_CHANGES = 10
_LONGEST_EXAMPLE = 160
_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.NOTE: "bold cyan"}

Line = list[tuple[str, str]]
"""Pieces of text, each with its style."""


def write(result: Result, stream: TextIO, *, fail_on: Severity, verbose: bool = False) -> None:
    is_install = any(artifact.is_one_of_many for artifact in result.artifacts)
    draw((_of_install if is_install else _of_wheels)(result, fail_on, verbose=verbose), stream)


def _of_wheels(result: Result, fail_on: Severity, *, verbose: bool) -> Iterator[Line]:
    """Yield the report for the author of some wheels: each in turn, and then the verdict."""
    lines: list[Line] = [[(f"policy: {result.policy}", "dim")]] if result.policy else []
    lines += [line for artifact in result.artifacts for line in _artifact(artifact, verbose)]
    for finding in result.policy_findings:
        lines += [*([[]] if lines[-1:] != [[]] else []), *finding_lines(finding, verbose), []]
    yield from (*lines, *remedy_lines(result), summary_line(result, fail_on))


def _of_install(result: Result, fail_on: Severity, *, verbose: bool) -> Iterator[Line]:
    """Yield the report for the person who installs: the verdict first, and the fix last."""
    yield summary_line(result, fail_on)
    if result.policy:
        yield [(f"policy: {result.policy}", "dim")]
    placed = [(found, artifact) for artifact in result.artifacts for found in artifact.findings]
    everything = [*placed, *((found, None) for found in result.policy_findings)]
    for severity in reversed(Severity):
        own = [(found, artifact) for found, artifact in everything if found.severity == severity]
        if verbose or severity.rank >= fail_on.rank:
            for found, artifact in own:
                yield from ([], *_in_full(found, artifact, verbose))
        elif own and severity == Severity.WARNING:
            yield []
            for found, artifact in own:
                heading, *_ = _in_full(found, artifact, verbose)
                yield from (heading, _fix_line(found))
    if aside := [line for artifact in result.artifacts for line in _aside(artifact, verbose)]:
        yield from ([], *aside)
    if result.remedy:
        yield from ([], *remedy_lines(result))


def _in_full(finding: Finding, artifact: Artifact | None, verbose: bool) -> Iterator[Line]:
    (label, message), *rest = finding_lines(finding, verbose)
    place = f" ({where})" if artifact and (where := place_of(artifact)) else ""
    yield [label, (f"{finding.artifact}{place}: ", ""), message]
    yield from rest


def _aside(artifact: Artifact, verbose: bool) -> Iterator[Line]:
    """Yield what the policy and the baseline have to say of a package."""
    yield from map(waiver_line, artifact.waived)
    if verbose or (artifact.comparison and artifact.comparison.exports):
        yield from comparison_lines(artifact, verbose)


def remedy_lines(result: Result) -> list[Line]:
    return (
        [[("to mend the whole set: ", "green"), (str(result.remedy), "")]] if result.remedy else []
    )


def write_failure(failure: Failure, stream: TextIO) -> None:
    draw(failure_lines(failure), stream)


def has_news(artifact: Artifact) -> bool:
    comparison = artifact.comparison
    return bool(artifact.findings or artifact.waived or (comparison and comparison.exports))


def place_of(artifact: Artifact) -> str:
    """Return the line that asks for an artifact, or the environment that it is in, or ""."""
    if not (origin := artifact.origin):
        return f"in {artifact.environment}" if artifact.environment else ""
    parts = [f"{origin.file}:{origin.line}"] if origin.file else []
    parts += [f"required by {', '.join(origin.required_by)}"] if origin.required_by else []
    return ", ".join(parts)


def failure_lines(failure: Failure) -> Iterator[Line]:
    yield [("error: ", _STYLES[Severity.ERROR]), (failure.message, "")]
    if failure.remedy:
        yield [("  fix: ", "green"), (failure.remedy, "")]


def _artifact(artifact: Artifact, verbose: bool) -> Iterator[Line]:
    binaries = counted(artifact.binaries, "binary", "binaries")
    findings = counted(len(artifact.findings), "finding") if artifact.findings else "no findings"
    yield [("auditing ", ""), (artifact.name, "bold"), (f": {binaries}, {findings}", "")]
    yield from map(waiver_line, artifact.waived)
    yield from comparison_lines(artifact, verbose)
    for finding in artifact.findings:
        yield from ([], *finding_lines(finding, verbose))
    if artifact.findings:
        yield []


def finding_lines(finding: Finding, verbose: bool) -> Iterator[Line]:
    label = f"{finding.severity}[{finding.rule}] "
    yield [(label, _STYLES[finding.severity]), (finding.message, "bold")]
    detail = printable(finding.detail)
    for line in textwrap.wrap(detail, _WIDTH - 2, break_long_words=False, break_on_hyphens=False):
        yield [(f"  {line}", "")]
    evidence = finding.evidence
    if verbose:
        yield from ([(f"    {demangle(item)}", "")] for item in evidence)
    elif not all(item in finding.message for item in evidence):
        # A constructor's or destructor's variants all demangle to the same text.
        shown = list(dict.fromkeys(map(demangle, evidence[: 4 * _EXAMPLES])))[:_EXAMPLES]
        yield [("  for example:", "dim")]
        yield from ([(f"    {_truncated(item)}", "")] for item in shown)
        if rest := len(evidence) - len(shown):
            yield [(f"    and {rest:,} more (--verbose lists them)", "dim")]
    if finding.reproduce:
        yield [("  reproduce: ", "dim"), (shlex.join(["python", "-c", finding.reproduce]), "")]
    yield _fix_line(finding)


def _fix_line(finding: Finding) -> Line:
    return [("  fix: ", "green"), (str(finding.fix), "")]


def waiver_line(waiver: Waiver) -> Line:
    label = "ignored" if waiver.by == "ignore" else "known"
    why = waiver.reason or "in the baseline"
    count = f"{waiver.finding.count:,} of them: " if waiver.partial else ""
    return [(f"{label}[{waiver.finding.rule}] {waiver.finding.message} ({count}{why})", "dim")]


def comparison_lines(artifact: Artifact, verbose: bool) -> Iterator[Line]:
    if (comparison := artifact.comparison) is None:
        return
    if comparison.against is None:
        yield [("the baseline has nothing for this package and platform, so all is new", "yellow")]
    elif not comparison.exports:
        yield [(f"the exports are those of {comparison.against}", "dim")]
    for change in comparison.exports:
        tally = f"{len(change.added):,} added, {len(change.removed):,} removed"
        if change.counts:
            tally = "{:,} before and {:,} now; an earlier wheel as baseline would name them all"
            tally = tally.format(*change.counts)
        yield [(f"exports of {change.member} since {comparison.against}: {tally}", "")]
        yield from _export_changes(change, verbose)


def _export_changes(change: ExportChange, verbose: bool) -> Iterator[Line]:
    for sign, style, names in (("+", "green", change.added), ("-", "red", change.removed)):
        for name in map(demangle, names if verbose else names[:_CHANGES]):
            yield [(f"{sign} {name if verbose else _truncated(name)}", style)]
        if not verbose and (rest := len(names[_CHANGES:])):
            yield [(f"  and {rest:,} more (--verbose lists them)", "dim")]


def _truncated(name: str) -> str:
    return name if len(name) <= _LONGEST_EXAMPLE else f"{name[:_LONGEST_EXAMPLE]}..."


def summary_line(result: Result, fail_on: Severity) -> Line:
    tally = Counter(finding.severity for finding in result.findings)
    parts = [counted(tally[level], level) for level in reversed(Severity) if tally[level]]
    text = f"{', '.join(parts) or 'no findings'} in {counted(len(result.artifacts), 'artifact')}"
    waived = Counter(waiver.by for artifact in result.artifacts for waiver in artifact.waived)
    if waived["ignore"]:
        text += f"; {waived['ignore']:,} ignored"
    if waived["baseline"]:
        text += f"; {waived['baseline']:,} in the baseline"
    if result.failures:
        text += f"; {counted(len(result.failures), 'target')} could not be read"
    if result.unread:
        text += f"; not read: {', '.join(result.unread)}"
    if result.resolution_note:
        text += f"; {result.resolution_note}"
    if result.findings:
        worst = max(result.findings, key=lambda finding: finding.severity.rank)
        text += f" (for more: tvmbuild explain {worst.rule})"
    status = result.exit_status(fail_on)
    verdict = ("passed", "failed", "incomplete")[status]
    return [(verdict, _STYLES[Severity.ERROR] if status else "bold green"), (f": {text}", "")]


def plain(lines: Iterable[Line]) -> str:
    """Return the lines as unstyled, escaped text, for the formats that quote this one."""
    return "\n".join(inert("".join(text for text, _ in line)) for line in lines)


def encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def draw(lines: Iterable[Line], stream: TextIO) -> None:
    if not stream.isatty() or os.environ.get("NO_COLOR"):
        stream.writelines(encodable(plain([line]), stream) + "\n" for line in lines)
        return
    from rich.console import Console
    from rich.text import Text

    drawn = (
        Text.assemble(*((encodable(inert(text), stream), style) for text, style in line))
        for line in lines
    )
    Console(file=stream, soft_wrap=True).print(Text("\n").join(drawn))
