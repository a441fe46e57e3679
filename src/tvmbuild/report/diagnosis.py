"""A diagnosis as text, as JSON, and as Markdown for an upstream issue."""

import platform
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TextIO

from tvmbuild import __version__
from tvmbuild.audit.findings import Finding, counted
from tvmbuild.diagnose.crashes import StackFrame, in_site
from tvmbuild.diagnose.diagnosis import Diagnosis
from tvmbuild.diagnose.unaudited import UNKNOWN
from tvmbuild.report import json, markdown, text
from tvmbuild.report.publishing import publishable
from tvmbuild.report.text import Line

_FRAMES = 8
_LONGEST = 200


def write_text(diagnosis: Diagnosis, stream: TextIO, verbose: bool) -> None:
    lines: list[Line] = [[]] if diagnosis.status is not None else []
    lines += [[(_cut(_headline(diagnosis)), "bold")], *_stack(diagnosis, verbose)]
    lines += _loader(diagnosis, verbose)
    lines += [[(f"note: {remark}", "dim")] for remark in diagnosis.remarks]
    for cause in diagnosis.causes:
        lines += [[], *_cause(cause, verbose)]
    if others := diagnosis.other_errors:
        tied = (
            "that nothing ties to this crash" if diagnosis.crashed else "that this run did not meet"
        )
        lines += [[], [(f"The environment has {counted(len(others), 'error')} {tied}:", "")]]
        lines += [[(f"  [{error.rule}] {error.message}", "dim")] for error in others]
    if diagnosis.crashed:
        lines += [[], _verdict(diagnosis)]
    text.draw(lines, stream)


def write_json(diagnosis: Diagnosis, stream: TextIO, verbose: bool) -> None:
    def findings(found: Iterable[Finding]) -> list[dict[str, object]]:
        return [
            json.brief(finding) | ({"evidence": finding.evidence} if verbose else {})
            for finding in found
        ]

    crash = diagnosis.crash
    document = {
        "schema": 1,
        "causes": findings(diagnosis.causes),
        "crashed": diagnosis.crashed,
        "signal": crash.signal,
        "exception": crash.exception,
        "status": diagnosis.status,
        "stack": [frame._asdict() for frame in crash.stack],
        "environment": str(diagnosis.environment) if diagnosis.environment else None,
        "imports": diagnosis.imports,
        "other_errors": findings(diagnosis.other_errors),
        "loads": [load._asdict() for load in diagnosis.loads],
        "bindings": [binding._asdict() for binding in diagnosis.bindings],
        "remarks": diagnosis.remarks,
        "failures": [
            {"target": failure.target, "message": failure.message, "fix": failure.remedy}
            for failure in diagnosis.failures
        ],
    }
    json.dump(document, stream)


def write_markdown(diagnosis: Diagnosis, stream: TextIO, verbose: bool) -> None:
    """Write a report for an upstream issue.

    The command and an exception's message are left out, since either may hold a secret.
    """

    def section(title: str, lines: Iterable[Line]) -> list[str]:
        safe = [[(publishable("".join(part for part, _ in line)), "")] for line in lines]
        return [f"### {title}", markdown.fence(safe)] if safe else []

    versions = [*diagnosis.versions, f"tvmbuild {__version__}"]
    if diagnosis.python:
        versions.append(f"Python {diagnosis.python}")
    if diagnosis.status is not None:
        versions.append(" ".join((platform.system(), platform.machine(), *platform.libc_ver())))
    crash = [_headline(diagnosis).partition(":")[0], *diagnosis.symptoms]
    order = [f"import {module}" for module in diagnosis.imports]
    blocks = [
        "## Crash report" if diagnosis.crashed else "## No crash",
        *section("What happened", [*map(_plain, crash), *_stack(diagnosis, verbose)]),
    ]
    for index, cause in enumerate(diagnosis.causes):
        blocks += section("Another possible cause" if index else "Cause", _cause(cause, verbose))
    blocks += ["No cause was found."] if diagnosis.crashed and not diagnosis.causes else []
    blocks += section("Import order that reproduces it", map(_plain, order))
    blocks += section("Versions", map(_plain, versions))
    stream.write(text.encodable("\n\n".join(blocks), stream) + "\n")


WRITERS: dict[str, Callable[[Diagnosis, TextIO, bool], None]] = {
    "text": write_text,
    "json": write_json,
    "markdown": write_markdown,
}


def _headline(diagnosis: Diagnosis) -> str:
    crash, status = diagnosis.crash, diagnosis.status
    if not diagnosis.crashed and diagnosis.failures:
        return "no crash was seen, but the evidence is incomplete"
    if not diagnosis.crashed and diagnosis.causes:
        return "the text shows no crash, but warns of an import that failed"
    if not diagnosis.crashed:
        return "the text shows no crash" if status is None else "the command succeeded"
    if crash.signal:
        return f"killed by {crash.signal}"
    if crash.exception:
        return f"failed with {crash.exception}"
    return f"failed with exit status {status}" if status else "the text shows a failure"


def _stack(diagnosis: Diagnosis, verbose: bool) -> Iterator[Line]:
    crash = diagnosis.crash
    frames = crash.stack if verbose else (crash.own_frames or crash.stack)
    shown = [_frame(frame, verbose) for frame in frames]
    if not verbose:  # A stripped library gives a run of frames that look the same.
        shown = [line for line, _ in groupby(shown)][:_FRAMES]
    return ([(f"  {line}", "dim")] for line in shown)


def _frame(frame: StackFrame, verbose: bool) -> str:
    place = in_site(frame.file) or frame.file_name
    return f"{(frame.function if verbose else frame.name) or '?'}{f' in {place}' if place else ''}"


def _loader(diagnosis: Diagnosis, verbose: bool) -> Iterator[Line]:
    loads = diagnosis.loads
    if packages := ", ".join(dict.fromkeys(load.artifact for load in loads)):
        yield _plain(f"loaded, in this order: {packages}")
    for load in loads:
        mode = "RTLD_GLOBAL" if load.is_global else "RTLD_LOCAL"
        settled = ", which the audit could not tell" if load.was_unknown else ""
        if verbose or load.is_global or settled:
            yield [(f"  {load.member} was loaded {mode}{settled}", "dim")]
    if not verbose:
        return
    for user, definer, count in diagnosis.bindings:
        yield [(f"  {user} bound {counted(count, 'symbol')} to {definer}", "dim")]


def _cause(cause: Finding, verbose: bool) -> Iterator[Line]:
    *lines, fix = text.finding_lines(cause, verbose)
    yield from lines
    if cause.artifact != UNKNOWN:
        yield [("  at fault: ", "bold"), (cause.artifact, "")]
    yield fix


def _verdict(diagnosis: Diagnosis) -> Line:
    if diagnosis.causes:
        first = diagnosis.causes[0]
        blamed = "" if first.artifact == UNKNOWN else f" in {first.artifact}"
        words = f"{first.rule}{blamed} (for more: tvmbuild explain {first.rule})"
        verdict = [("likeliest cause: ", "bold red"), (words, "")]
    elif diagnosis.crash.stack or diagnosis.crash.python_stack:
        words = "the frames that were read fit no known fault of packaging, which rules none out"
        verdict = [("no cause found: ", "bold"), (words, "")]
    else:
        verdict = [("the cause is unknown: ", "bold"), ("no frame could be read", "")]
    if diagnosis.status is None and not diagnosis.environment:
        verdict += [("; to learn more, add --env DIR, or run tvmbuild diagnose -- COMMAND", "")]
    elif diagnosis.status is None and not diagnosis.causes:
        verdict += [("; to learn more, run tvmbuild diagnose -- COMMAND", "")]
    elif not (diagnosis.causes or diagnosis.crash.stack or diagnosis.crash.exception):
        verdict += [("; see that the command prints its errors, and has PYTHONFAULTHANDLER=1", "")]
    return verdict


def _plain(words: str) -> Line:
    return [(words, "")]


def _cut(words: str) -> str:
    return words if len(words) <= _LONGEST else f"{words[:_LONGEST]}..."
