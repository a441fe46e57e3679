"""The outcomes of `tvmbuild build`."""

from typing import TextIO

from tvmbuild.rebuild import gate
from tvmbuild.rebuild.pipeline import Built
from tvmbuild.rebuild.reproducing import Comparison
from tvmbuild.report import text
from tvmbuild.report.escaping import printable


def write_built(built: Built, stream: TextIO) -> None:
    print(f"{'up to date' if built.reused else 'built'} {built.file}", file=stream, flush=True)


def write_refusal(built: Built, stream: TextIO, errors: TextIO) -> None:
    for failure in built.audit.failures:
        text.write_failure(failure, errors)
    text.write(built.audit, stream, fail_on=gate.FAIL_ON)
    print(f"refused {built.recipe}: it fails the audit, and stays at {built.file}", file=stream)


def write_comparison(comparison: Comparison, stream: TextIO) -> None:
    if comparison.identical:
        print(f"identical: sha256 {comparison.rebuilt}", file=stream)
        return
    print(f"not identical: sha256 {comparison.original} became {comparison.rebuilt}", file=stream)
    lines = [f"{printable(member)}: {how}" for member, how in comparison.members.items()]
    same = "every member is the same; the order, times or compression of the archive differ"
    stream.writelines(f"  {line}\n" for line in lines or [same])
