"""An audit as a compiler would report it: what, where, why it hurts, and what to type."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from tvmbuild.audit.findings import Artifact, Failure, Finding, Result, Severity, counted
from tvmbuild.binary.mangling import demangle

_WIDTH = 100
_EXAMPLES = 3
_LONGEST_EXAMPLE = 160
_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.NOTE: "bold cyan"}

_Line = list[tuple[str, str]]
"""Pieces of text, each with its style."""


def printable(text: str) -> str:
    """Spell out whatever a terminal would act on: escapes, line breaks, direction overrides."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def write(result: Result, stream: TextIO, *, fail_on: Severity, verbose: bool = False) -> None:
    # Most of an environment is of no interest, and what breaks it belongs nearest the prompt.
    installed = [a for a in result.artifacts if a.installed and (a.findings or verbose)]
    installed.sort(key=lambda a: max((f.severity.rank for f in a.findings), default=-1))
    shown = (*installed, *(artifact for artifact in result.artifacts if not artifact.installed))
    lines = [line for artifact in shown for line in _artifact(artifact, verbose)]
    _draw([*lines, _summary(result, fail_on)], stream)


def write_failure(failure: Failure, stream: TextIO) -> None:
    lines = [[("error: ", _STYLES[Severity.ERROR]), (failure.message, "")]]
    if failure.remedy:
        lines.append([("  fix: ", "green"), (failure.remedy, "")])
    _draw(lines, stream)


def _artifact(artifact: Artifact, verbose: bool) -> Iterator[_Line]:
    binaries = counted(artifact.binaries, "binary", "binaries")
    findings = counted(len(artifact.findings), "finding") if artifact.findings else "no findings"
    yield [("auditing ", ""), (artifact.name, "bold"), (f": {binaries}, {findings}", "")]
    for finding in artifact.findings:
        lines = list(_finding(finding, verbose))
        if artifact.installed and finding.severity == Severity.NOTE and not verbose:
            yield lines[0]
        else:
            yield from ([], *lines)
    if artifact.findings:
        yield []


def _finding(finding: Finding, verbose: bool) -> Iterator[_Line]:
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
        for item in shown:
            cut = item if len(item) <= _LONGEST_EXAMPLE else f"{item[:_LONGEST_EXAMPLE]}..."
            yield [(f"    {cut}", "")]
        if rest := len(evidence) - len(shown):
            yield [(f"    and {rest:,} more (--verbose lists them)", "dim")]
    yield [("  fix: ", "green"), (finding.fix, "")]


def _summary(result: Result, fail_on: Severity) -> _Line:
    tally = Counter(finding.severity for finding in result.findings)
    parts = [counted(tally[level], level) for level in reversed(Severity) if tally[level]]
    text = f"{', '.join(parts) or 'no findings'} in {counted(len(result.artifacts), 'artifact')}"
    if result.failures:
        text += f"; {counted(len(result.failures), 'target')} could not be read"
    if result.findings:
        worst = max(result.findings, key=lambda finding: finding.severity.rank)
        text += f" (for more: tvmbuild explain {worst.rule})"
    status = result.exit_status(fail_on)
    verdict = ("passed", "failed", "incomplete")[status]
    return [(verdict, _STYLES[Severity.ERROR] if status else "bold green"), (f": {text}", "")]


def _draw(lines: list[_Line], stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"

    def safe(text: str) -> str:
        # CI runners obey a line that starts with `::`, or that holds `##[`, wherever it came from.
        text = printable(text).replace("##[", "##\\x5b")
        if text.lstrip().startswith("::"):
            text = text.replace(":", "\\x3a", 1)
        return text.encode(encoding, "backslashreplace").decode(encoding)

    if not stream.isatty():
        stream.writelines("".join(safe(text) for text, _ in line) + "\n" for line in lines)
        return
    from rich.console import Console
    from rich.text import Text

    drawn = (Text.assemble(*((safe(text), style) for text, style in line)) for line in lines)
    Console(file=stream, soft_wrap=True).print(Text("\n").join(drawn))
