"""`runtime-export`: a static libstdc++, zlib or the like, offered to the whole process."""

from collections.abc import Iterator

from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import for_author
from tvmbuild.audit.rules.export_wording import HARMLESS_ON_WINDOWS, hiding_advice
from tvmbuild.audit.subjects import Subject
from tvmbuild.linking.families.runtimes import embedded
from tvmbuild.sealing.importers import borrower
from tvmbuild.sealing.obstacles import obstacle_to_sealing


def check(subject: Subject) -> Iterator[Finding]:
    reported: set[str] = set()
    for node in subject.package.loadable:
        binary, member = node.binary, node.member
        if member in reported or not (runtimes := embedded(node.native)):
            continue
        reported.add(member)
        signs = frozenset().union(*(runtime.signs for runtime in runtimes))
        names = {symbol.name for runtime in runtimes for symbol in runtime.exports_of(binary)}
        fix = hiding_advice(binary)
        if binary.format == "pe":
            severity = Severity.NOTE
            detail = HARMLESS_ON_WINDOWS
        else:
            scope, how = subject.loading(node)
            interposes = binary.format == "elf" and binary.kind == "library"
            dangerous = scope == "global" or any(runtime.fatal for runtime in runtimes)
            severity = Severity.ERROR if interposes and dangerous else Severity.WARNING
            detail = (
                f"{how}. Where another copy is in the process, the loader can take some "
                "functions and state from one and the rest from the other."
            )
        if binary.format == "elf":
            fix = for_author(f"add -Wl,--exclude-libs,ALL to the link, or {fix}")
        *others, last = (runtime.name for runtime in runtimes)
        which = f"{', '.join(others)} and {last}" if others else last
        yield subject.finding(
            "runtime-export",
            severity,
            member,
            f"{member} re-exports {which}, linked statically ({counted(len(names), 'symbol')})",
            detail=detail,
            fix=fix,
            evidence=sorted(names, key=lambda name: (name not in signs, name)),
            repairable=not obstacle_to_sealing(node)
            and any(s.visibility == "default" for name in signs for s in binary.exports.named(name))
            and not any(borrower(subject.run.graph, node, runtime) for runtime in runtimes),
        )
