"""Print how the audit does on the corpus, with its precision and recall."""

import argparse
import sys

from tests.corpus.cases import CASES
from tests.corpus.environments import VARIABLE, Unavailable
from tests.corpus.verdicts import NATIVE_DISTRIBUTIONS_PER_WARNING, verdict_on

_ROW = "{:30} {:6} {:>6} {:>11} {:>13} {:>15} {:>11}"


def true_of_all(verdicts, severity):
    claims = [claim for verdict in verdicts for claim in verdict.claims_of(severity)]
    return sum(bool(claim.is_true) for claim in claims), len(claims)


def found_of_foretold(verdicts):
    severities = [found for verdict in verdicts for found in verdict.foretold.values()]
    return severities.count("error"), len(severities)


def row(name, outcome, verdicts):
    shares = true_of_all(verdicts, "error"), true_of_all(verdicts, "warning")
    cells = (
        f"{part}/{whole}" if whole else "-"
        for part, whole in (*shares, found_of_foretold(verdicts))
    )
    native = sum(len(verdict.native) for verdict in verdicts)
    wrong_loads = sum(len(verdict.disagreements) for verdict in verdicts)
    return _ROW.format(name, outcome, native, *cells, wrong_loads or "-")


def details(verdict):
    yield from verdict.claims
    for failure, severity in verdict.failures.items():
        found = severity or ("missed" if failure.foretold == "yes" else "not foretold")
        yield f"failure ({found}): {failure.fails}"
    yield from verdict.disagreements


def summary(verdicts):
    for name, (part, whole) in {
        "Precision of errors": true_of_all(verdicts, "error"),
        "Precision of warnings": true_of_all(verdicts, "warning"),
        "Recall of the failures that the files foretell": found_of_foretold(verdicts),
    }.items():
        yield f"{name}: {part} of {whole}" + (f" ({part / whole:.0%})" if whole else "")
    working = [verdict for verdict in verdicts if not verdict.failures]
    failed = [verdict.case.name for verdict in working if verdict.claims_of("error")]
    yield f"Working installs with an error: {len(failed)} of {len(working)} {' '.join(failed)}"
    native = [name for verdict in verdicts for name in verdict.native]
    yield f"Native distributions: {len(native)}, of {len(set(native))} different projects"
    yield f"Warnings allowed: {len(native) // NATIVE_DISTRIBUTIONS_PER_WARNING}"


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.corpus",
        description=__doc__,
        epilog=f"{VARIABLE} names the folder that keeps the environments and the runs.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="an install; by default, all")
    parser.add_argument("-x", "--exclude", action="append", default=[], metavar="NAME")
    parser.add_argument("-v", "--verbose", action="store_true", help="list what each row counts")
    options = parser.parse_args()
    if unknown := sorted({*options.names, *options.exclude} - CASES.keys()):
        parser.error(f"there is no install named {', '.join(unknown)}")

    headings = "native", "true errors", "true warnings", "failures found", "wrong loads"
    print(_ROW.format("install", "really", *headings))
    verdicts = []
    for name in options.names or CASES:
        if name in options.exclude:
            continue
        try:
            verdict = verdict_on(CASES[name])
        except Unavailable as reason:
            print(f"{name:30} skipped: {reason}")
            continue
        verdicts.append(verdict)
        print(row(name, "fails" if verdict.failures else "works", [verdict]))
        for line in [*verdict.surprises, *(details(verdict) if options.verbose else ())]:
            print(f"    {line}")
        sys.stdout.flush()
    print(row("all", "", verdicts), "", *summary(verdicts), sep="\n")


main()
