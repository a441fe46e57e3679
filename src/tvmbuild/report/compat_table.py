"""`compat` for a terminal: releases down the side, wheels across, and the reasons below."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

from tvmbuild.abi.tvm_ffi import compatibility
from tvmbuild.abi.tvm_ffi.compatibility import Compatibility
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.abi.tvm_ffi.verdicts import Reason, Verdict
from tvmbuild.compare.survey import Survey
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.report.escaping import printable
from tvmbuild.report.text import Line, draw, finding_lines
from tvmbuild.verify.pairs import Measured, contradicts

_WIDTH = 100
_MOST_REASONS = 8
STYLES = {
    Verdict.OK: "green",
    Verdict.RISKY: "yellow",
    Verdict.UNKNOWN: "magenta",
    Verdict.BROKEN: "bold red",
}


def write(found: Survey, measured: Sequence[Measured], stream: TextIO, verbose: bool) -> None:
    rows = found.assessed
    lines = list(_table(rows, measured))
    for row, outcomes in zip(rows, measured, strict=True):
        lines += [[], *_details(row, verbose), *_measurements(row, outcomes)]
    for release in found.given:
        broken = ", ".join(row.consumer.name for row in found.broken_by(release))
        state = (f", which breaks {broken}", "bold red") if broken else ("", "")
        label = "installed: " if release == found.installed else "given: "
        lines += [[], [(label, "bold"), (f"{FFI_DISTRIBUTION} {release}", ""), state]]
    if (len(rows) > 1 and not found.of_known_dependents) or found.set_errors:
        lines += [[], *_together(found, verbose)]
    draw(lines, stream)


def _table(rows: Sequence[Compatibility], measured: Sequence[Measured]) -> Iterator[Line]:
    grid = [[("tvm-ffi", "bold"), *((title(row), "bold") for row in rows)]]
    for release in rows[0].releases:
        name = (f"{release.name} (yanked)", "dim") if release.yanked else (release.name, "")
        cells = (_cell(row, release, ran) for row, ran in zip(rows, measured, strict=True))
        grid.append([name, *cells])
    widths = [max(len(text) for text, _ in column) + 3 for column in zip(*grid, strict=True)]
    for line in grid:
        padded = [(text.ljust(w), style) for (text, style), w in zip(line, widths, strict=True)]
        yield [*padded[:-1], line[-1]]
    legend = "(in brackets: Requires-Dist does not admit it)"
    if any(row.consumer.declared.specifiers for row in rows):
        yield [(legend, "dim")]


def title(row: Compatibility) -> str:
    name = printable(row.consumer.name)
    return " ".join(name.split("-")[:2]) if name.endswith(".whl") else name


def _cell(row: Compatibility, release: Release, measured: Measured) -> tuple[str, str]:
    verdict = row.judgements[release.name].verdict
    declared = row.consumer.declared
    text, style = str(verdict), STYLES[verdict]
    if declared.specifiers and not declared.admits(release):
        text, style = f"({text})", f"dim {style}"
    if outcome := measured.get(release.name):
        text = f"{text:9} {outcome.status}"
        if contradicts(verdict, outcome):
            text, style = f"{text} <- differs", "bold reverse red"
    return text, style


def _details(row: Compatibility, verbose: bool) -> Iterator[Line]:
    consumer = row.consumer
    yield [(consumer.name, "bold")]
    if consumer.compiled:
        yield from _wrapped(
            "built against: ", "", f"{consumer.headers} ({consumer.headers.evidence})"
        )
    yield [("  declared:      ", ""), (str(consumer.declared) or "no requirement", "")]
    pin = row.recommended
    yield [
        ("  recommended:   ", ""),
        (FFI_DISTRIBUTION + pin, "bold green") if pin else ("none", "bold red"),
    ]
    if row.strict not in (None, pin):
        yield [("  without risk:  ", ""), (f"{FFI_DISTRIBUTION}{row.strict}", "green")]

    reasons: dict[Reason, list[Release]] = {}
    for release in row.releases:
        for reason in row.judgements[release.name].reasons[: None if verbose else 1]:
            reasons.setdefault(reason, []).append(release)
    shown = list(reasons.items())
    if not verbose:
        # Reasons about releases that Requires-Dist admits come first.
        shown.sort(key=lambda item: not any(map(consumer.declared.admits, item[1])))
    for reason, releases in shown[: None if verbose else _MOST_REASONS]:
        label = f"{reason.verdict} on {_version_ranges(releases, row.releases)}: "
        yield from _wrapped(label, STYLES[reason.verdict], reason.text)
    if sum(len(j.reasons) for j in row.judgements.values()) > sum(
        len(releases) for _, releases in shown[: None if verbose else _MOST_REASONS]
    ):
        yield [("  (--verbose gives every reason)", "dim")]


def _measurements(row: Compatibility, measured: Measured) -> Iterator[Line]:
    endings = {outcome.last_lines[-1:] for outcome in measured.values()}
    if (
        len(measured) > 1
        and len(endings) == 1
        and {o.status for o in measured.values()} == {"failed"}
    ):
        yield [
            ("  every run failed alike, so the cause may not be tvm-ffi (see --with):", "bold red")
        ]
        yield from ([(f"    {line}", "")] for line in endings.pop())
        return
    for name, outcome in measured.items():
        verdict = row.judgements[name].verdict
        if contradicts(verdict, outcome) or (outcome.status == "failed" and verdict != "broken"):
            ending = f" ({outcome.reason})" if outcome.reason else ""
            yield [
                (f"  predicted {verdict} on {name}, and it {outcome.status}{ending}", "bold red")
            ]
            yield from ([(f"    {line}", "")] for line in outcome.last_lines)
    if measured:
        differing = sum(contradicts(row.judgements[n].verdict, o) for n, o in measured.items())
        yield [(f"  measured {len(measured)}, contradicting the prediction: {differing}", "")]


def _together(found: Survey, verbose: bool) -> Iterator[Line]:
    rows = found.assessed
    if pin := compatibility.common_pin(rows):
        if found.pin:
            yield [("suits them all: ", "bold"), (FFI_DISTRIBUTION + pin, "bold green")]
        else:
            is_unread = found.failures and found.set_errors is not None
            what = "each of those that were read" if is_unread else "each by itself"
            yield [(f"suits {what}: ", "bold"), (FFI_DISTRIBUTION + pin, "")]
        for finding in found.set_errors or ():
            yield [("but in one process they fail, on every release:", "bold red")]
            yield from finding_lines(finding, verbose)
        return
    yield [("no tvm-ffi release suits them all; the conflict:", "bold red")]
    for row in compatibility.conflict(rows):
        yield [(f"  {row.consumer.name} works with {row.recommended or 'no release'}", "")]


def _version_ranges(chosen: Sequence[Release], known: Sequence[Release]) -> str:
    positions: Mapping[str, int] = {release.name: i for i, release in enumerate(known)}
    runs: list[list[str]] = []
    for name in (release.name for release in chosen):
        if runs and positions[runs[-1][-1]] + 1 == positions[name]:
            runs[-1].append(name)
        else:
            runs.append([name])
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)


def _wrapped(label: str, style: str, text: str) -> Iterator[Line]:
    first, *rest = textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=" " * (len(label) + 2),
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    yield [(f"  {label}", style), (first.lstrip(), "")]
    yield from ([(line, "")] for line in rest)
