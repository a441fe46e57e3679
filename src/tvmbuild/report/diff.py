"""`diff` for a terminal, for a pull request, and as JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from tvmbuild.abi.tvm_ffi.verdicts import Verdict
from tvmbuild.audit.findings import counted
from tvmbuild.compare.changes import Change
from tvmbuild.compare.dependents import Dependent
from tvmbuild.compare.diff import Diff
from tvmbuild.report import json, markdown, text
from tvmbuild.report.compat_table import STYLES
from tvmbuild.report.text import Line

_MOST_ITEMS, _MOST_CHANGES, _LONGEST_LINE = 5, 40, 240
_LONGEST_BLOCK = 20_000
"""Characters. A comment has three blocks, and GitHub refuses one of more than 65,536."""
_MARKS = {"lost": ("-", "red"), "gained": ("+", "green"), "changed": ("!", "yellow")}


def write_text(found: Diff, stream: TextIO, verbose: bool) -> None:
    lines: list[Line] = [[(f"{found.old} to {found.new}", "bold")]]
    for block in filter(None, ([*_consumers(found, verbose)], [*_changes(found, verbose)])):
        lines += [[], *block]
    text.draw([*lines, [], [(_verdict(found), "bold")]], stream)


def write_markdown(found: Diff, stream: TextIO, verbose: bool) -> None:
    names = f"From {markdown.code(found.old)} to {markdown.code(found.new)}."
    blocks = [f"## tvmbuild diff: {_verdict(found)}", names]
    if found.consumers:
        blocks.append(f"### Consumers\n\n{markdown.fence(_consumers(found, verbose))}")
    if found.changes:
        blocks.append(f"### Changes\n\n{markdown.fence(_changes(found, verbose), 'diff')}")
    if found.failures:
        failures = [text.failure_lines(failure) for failure in found.failures]
        blocks.append(markdown.fence(_first(failures, "failure", verbose)))
    stream.write(text.encodable("\n\n".join(blocks), stream) + "\n")


def write_json(found: Diff, stream: TextIO, verbose: bool) -> None:
    failures = [{"target": f.target, "message": f.message, "fix": f.remedy} for f in found.failures]
    document = {"schema": 1, "old": found.old, "new": found.new, "failures": failures}
    document["changes"] = [vars(change) for change in found.changes]
    document["consumers"] = [vars(consumer) for consumer in found.consumers]
    json.dump(document, stream)


def _verdict(found: Diff) -> str:
    if found.failures:
        return f"{counted(len(found.failures), 'consumer')} could not be read"
    if broken := sum(consumer.breaks for consumer in found.consumers):
        return f"the release breaks {broken:,} of {counted(len(found.consumers), 'consumer')}"
    if found.exit_status:
        return "the release takes away exports that others may import"
    if found.consumers:
        return "no consumer is seen to break"
    return "no export is lost" if found.changes else "nothing has changed"


def _limited(items: tuple[str, ...], verbose: bool) -> Iterator[Line]:
    for item in items if verbose else items[:_MOST_ITEMS]:
        yield [(f"    {item if verbose else _cut(item)}", "")]
    if not verbose and items[_MOST_ITEMS:]:
        yield [(f"    and {len(items) - _MOST_ITEMS:,} more", "dim")]


def _cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 3]}..."


def _consumers(found: Diff, verbose: bool) -> Iterator[Line]:
    def lines(consumer: Dependent) -> Iterator[Line]:
        note = "" if consumer.admitted else " (its Requires-Dist rules the new release out)"
        after = (consumer.after, STYLES[consumer.after])
        yield [
            (f"{consumer.artifact}: {consumer.before} before, ", ""),
            after,
            (f" after{note}", ""),
        ]
        yield from _limited(consumer.reasons, verbose)

    gravity = list(Verdict).index
    ranked = sorted(
        found.consumers, key=lambda consumer: (not consumer.breaks, -gravity(consumer.after))
    )
    return _first([*map(lines, ranked)], "consumer", verbose)


def _changes(found: Diff, verbose: bool) -> Iterator[Line]:
    def lines(change: Change) -> Iterator[Line]:
        mark, style = _MARKS[change.direction]
        yield [(f"{mark} ", style), (change.summary if verbose else _cut(change.summary), "")]
        yield from _limited(change.items, verbose)

    return _first([*map(lines, found.changes)], "change", verbose, _MOST_CHANGES)


def _first(
    entries: Sequence[Iterable[Line]], noun: str, verbose: bool, most: int | None = None
) -> Iterator[Line]:
    """Yield as many whole entries as fit in a block, and count the rest."""
    length = 0
    for shown, entry in enumerate(map(list, entries)):
        length += len(text.plain(entry)) + 1
        if not verbose and (shown == most or length > _LONGEST_BLOCK):
            rest = counted(len(entries) - shown, f"more {noun}")
            yield [(f"  and {rest}; --verbose and JSON have them all", "dim")]
            return
        yield from entry
