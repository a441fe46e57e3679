"""The outcomes of `tvmbuild verify`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TextIO

from tvmbuild.report import json
from tvmbuild.report.escaping import printable
from tvmbuild.running.children import Outcome


def write_outcome(outcome: Outcome, stream: TextIO) -> None:
    line = f"{outcome.status:<8}{outcome.scenario} ({outcome.environment}, {outcome.seconds:.1f} s)"
    lines = [f"{line}: {outcome.reason}" if outcome.reason else line]
    # The `|` keeps a wheel's output from starting a line, where CI runners look for commands.
    lines += [f"    | {text}" for text in outcome.last_lines]
    print("\n".join(map(printable, lines)), file=stream, flush=True)


def write_summary(outcomes: Sequence[Outcome], stream: TextIO) -> None:
    tally = Counter(outcome.status for outcome in outcomes)
    counts = f"{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped"
    print(f"of {len(outcomes)} scenarios, {counts}", file=stream)


def write_json(outcomes: Sequence[Outcome], stream: TextIO) -> None:
    json.dump({"schema": 1, "scenarios": list(map(asdict, outcomes))}, stream)
