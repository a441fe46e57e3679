"""A wheel against the tvm-ffi releases that it can meet, and the defects that it is known for."""

from collections.abc import Iterator, Sequence

from tvmbuild.abi.tvm_ffi import header_match, records
from tvmbuild.abi.tvm_ffi.compatibility import Compatibility, common_pin, conflict
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.abi.tvm_ffi.verdicts import Reason, Verdict, judge
from tvmbuild.audit.findings import Finding, Scenario, Severity, counted
from tvmbuild.audit.fixes import Fix, advice, for_author, run
from tvmbuild.audit.rules.sets import pip_advice
from tvmbuild.audit.subjects import Subject
from tvmbuild.dists.distribution import installed_path
from tvmbuild.errors import ConfigError
from tvmbuild.linking import entry_points
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.pysource.public_names import is_public, module_name

_REBUILD = for_author("rebuild it against one tvm-ffi release with `tvmbuild build`")


def admitted_range(subject: Subject) -> Iterator[Finding]:
    """Yield the findings of the rule `ffi-range`."""
    row = subject.compatibility
    if row is None or subject.distribution.metadata is None:
        return
    declared = row.consumer.declared
    can_pin = any(
        row.judgements[r.name].verdict != Verdict.BROKEN for r in row.releases if not r.yanked
    )
    if not declared.specifiers:
        # Python code that imports tvm_ffi may count on a dependency for it. Machine code cannot.
        for names in (row.consumer.imports or {}).values():
            member = next(iter(names.values()))
            yield subject.finding(
                "ffi-range",
                Severity.ERROR,
                member,
                f"{member} needs tvm-ffi, and Requires-Dist does not name {FFI_DISTRIBUTION}",
                key=("undeclared",),
                detail="An installer will bring no tvm-ffi, or the one that another package wants.",
                fix=_pin(subject, row, row.to_declare),
                repairable=can_pin,
            )
            break
    elif broken := row.admitted(Verdict.BROKEN):
        # The newest is the one that a plain `pip install` picks.
        causes = {row.judgements[r.name].reasons[0].kind: r for r in broken}
        reasons = [(r, row.judgements[r.name].reasons[0]) for r in reversed(causes.values())]
        yield subject.finding(
            "ffi-range",
            Severity.ERROR,
            reasons[0][1].member,
            f"Requires-Dist ({declared}) admits {counted(len(broken), 'tvm-ffi release')} "
            f"that this wheel is broken on: {_listed(broken)}",
            key=("broken",),
            detail=" ".join(f"On {release.name}, {reason.text}." for release, reason in reasons),
            fix=_pin(subject, row, row.to_declare),
            evidence=[release.name for release in broken],
            repairable=can_pin,
        )


def drift(subject: Subject) -> Iterator[Finding]:
    """Yield the findings of the rule `ffi-drift`."""
    row = subject.compatibility
    if row is None:
        return
    yield from _mixed_headers(subject)
    yield from _against_the_recipe(subject, row)
    if subject.distribution.metadata is None:
        return
    yield from _old_systems(subject, row)
    declared = row.consumer.declared
    # Nobody has asked for an extra when a wheel is audited by itself.
    is_harmless = _has_its_runtime(subject) or (declared.is_optional and not row.consumer.compiled)

    strictest = row.strict or row.recommended

    def warning(
        kind: str,
        message: str,
        detail: str,
        releases: Sequence[Release] = (),
        *,
        pinned_out: bool = False,
    ) -> Finding:
        fix = _pin(subject, row, row.to_declare if row.is_default_unportable else strictest)
        names = [release.name for release in releases]
        return subject.finding(
            "ffi-drift",
            Severity.NOTE if is_harmless else Severity.WARNING,
            None,
            message,
            key=(kind,),
            detail=detail,
            fix=fix,
            evidence=names,
            repairable=pinned_out and row.recommended is not None,
        )

    for verdict, state in ((Verdict.RISKY, "are risky"), (Verdict.UNKNOWN, "could not be judged")):
        if doubtful := row.admitted(verdict):
            reason = row.judgements[doubtful[-1].name].reasons[0]
            yield warning(
                verdict,
                f"Requires-Dist ({declared}) admits tvm-ffi releases that {state}: "
                f"{_listed(doubtful)}",
                f"On {doubtful[-1].name}, {reason.text}.",
                doubtful,
                pinned_out=verdict == Verdict.UNKNOWN,
            )
    newest = row.releases[-1]
    if declared.is_open_above(newest.version):
        flaw = "admits tvm-ffi releases that do not exist yet"
        if declared.is_unbounded and not is_harmless:
            flaw = "puts no upper bound on tvm-ffi"
        yield warning(
            "unbounded",
            f"Requires-Dist ({declared}) {flaw}",
            "Patch releases of tvm-ffi change layouts, exports and Python names, and nothing is "
            f"known of any after {newest.name}.",
            pinned_out=bool(row.admitted(*Verdict)),
        )
    elif declared.specifiers and not row.admitted(*Verdict):
        yield warning(
            "unrecorded",
            f"Requires-Dist ({declared}) admits no tvm-ffi release that has a record",
            "So nothing was judged. Give `tvmbuild compat` that release's wheel beside this one.",
        )


def mismatch(subject: Subject) -> Iterator[Finding]:
    """Yield the findings of the rule `ffi-mismatch`."""
    row, runtime = subject.compatibility, subject.run.ffi
    if row is None or runtime is None:
        return
    consumer = row.consumer
    if consumer.private_runtime and subject.run.interpositions:
        return  # Two runtimes in one set are `duplicate-library`'s.
    judgement = judge(consumer, runtime)
    if judgement.verdict not in (Verdict.BROKEN, Verdict.UNKNOWN):
        return
    reasons = [reason for reason in judgement.reasons if reason.verdict == judgement.verdict]
    is_broken = judgement.verdict == Verdict.BROKEN
    state = "is broken on" if is_broken else "could not be judged against"
    yield subject.finding(
        "ffi-mismatch",
        Severity.ERROR if is_broken else Severity.WARNING,
        reasons[0].member,
        f"{consumer.name} {state} the tvm-ffi that is present, {runtime.name}",
        key=(judgement.verdict, consumer.name, runtime.name),
        detail=f"On {runtime.name}, {'; and '.join(reason.text for reason in reasons)}.",
        fix=_runtime_for(subject, row),
        scenario=_scenario(subject, row, reasons[0]),
    )


def risk(subject: Subject) -> Iterator[Finding]:
    """Yield the `ffi-mismatch` that only a crash can prove, where the pair is judged `risky`."""
    row, runtime = subject.compatibility, subject.run.ffi
    if row and runtime and (judgement := judge(row.consumer, runtime)).verdict == Verdict.RISKY:
        pin = row.strict and run(("pip", "install", FFI_DISTRIBUTION + row.strict))
        yield subject.finding(
            "ffi-mismatch",
            Severity.WARNING,
            judgement.reasons[0].member,
            f"{row.consumer.name} was not built for the tvm-ffi that is present, {runtime.name}",
            key=(judgement.verdict, row.consumer.name, runtime.name),
            detail=f"On {runtime.name}, {judgement.reasons[0].text}.",
            fix=pin or pip_advice.upgrade(subject.package),
            scenario=_scenario(subject, row, judgement.reasons[0]),
        )


def _runtime_for(subject: Subject, row: Compatibility) -> Fix:
    """Return the install of a tvm-ffi that mends this package and breaks no other in the set."""
    rows = _users(subject)
    if row.recommended is None:
        return _REBUILD
    if pin := common_pin(list(rows.values())):
        return run(("pip", "install", FFI_DISTRIBUTION + pin))
    return _separation(rows) | pip_advice.upgrade(subject.package)


def _users(subject: Subject) -> dict[Subject, Compatibility]:
    """Return the packages that must share one tvm-ffi with this one, itself included."""
    others = subject.run.subjects.values() if subject.run.interpositions else [subject]
    return {other: other.compatibility for other in others if other.compatibility}


def _separation(rows: dict[Subject, Compatibility]) -> Fix:
    clashing = conflict(list(rows.values()))
    names = [str(s) for s, own in rows.items() if any(own is other for other in clashing)]
    return advice(f"no release suits {' and '.join(names)}, so keep them in separate environments")


def known_bugs(subject: Subject) -> Iterator[Finding]:
    """Yield the findings of `known-bug`. A defect of only some releases belongs to `ffi-range`."""
    for name, advisory, member in subject.advisories:
        if advisory.on_every_runtime:
            yield subject.finding(
                "known-bug",
                Severity.WARNING,
                member,
                f"{member} has the known defect {name}",
                detail=f"In this wheel, {advisory.summary} ({advisory.source}). Only a program "
                "that uses that feature is harmed.",
                key=("advisory", name),
                fix=advice(advisory.fix) if advisory.fix else _REBUILD,
            )


def _old_systems(subject: Subject, row: Compatibility) -> Iterator[Finding]:
    if not (reasons := row.on_old_systems):
        return
    newest, reason = [*reasons.items()][-1]
    severity, detail = Severity.WARNING, f"On {newest}, {reason.text}."
    fix = for_author("link it against the newest tvm-ffi, so that it gets a copy of its own")
    if row.is_default_unportable:
        severity, detail = Severity.ERROR, f"{detail} That is the release that an installer takes."
        fix = _pin(subject, row, row.portable) | fix if row.portable else fix
    yield subject.finding(
        "ffi-drift",
        # `undefined-symbol` judges the release and the machine that a set really has.
        Severity.NOTE if _has_its_runtime(subject) else severity,
        reason.member,
        f"Requires-Dist ({row.consumer.declared}) admits tvm-ffi releases with which it does "
        f"not load on old systems: {', '.join(reasons)}",
        key=("old-systems",),
        detail=detail,
        fix=fix,
        evidence=list(reasons),
        repairable=row.is_default_unportable and row.portable is not None,
    )


def _has_its_runtime(subject: Subject) -> bool:
    """Return whether its tvm-ffi is settled, so that the others which it admits do no harm."""
    return subject.is_in_place or bool(subject.run.interpositions and subject.run.ffi)


def _scenario(subject: Subject, row: Compatibility, reason: Reason) -> Scenario | None:
    """Return the statement that meets a reason: an import, and any use that its advisory gives."""
    package, member = subject.package, reason.member
    if subject.distribution.loose or not subject.run.interpositions:
        return None
    if member and reason.kind == "python-api" and is_public(module_name(installed_path(member))):
        return Scenario((module_name(installed_path(member)),))
    library = next((node for node in package.libraries if node.member == member), None)
    entry = entry_points.find(subject.run.graph, library) if library else None
    module = entry.module if entry else entry_points.main_module(package)
    use = next((hit.advisory.use for hit in row.consumer.hits if hit.name == reason.kind), "")
    # A package that vendors TVM puts it on the import path.
    members = package.distribution.members
    if use and any(f"/{name}".endswith("/tvm/ir/__init__.py") for name in members):
        return Scenario((module, "tvm"), use=use)
    return Scenario((module,))


def _mixed_headers(subject: Subject) -> Iterator[Finding]:
    pairs = list(header_match.disagreements(subject.distribution))
    if not pairs:
        return
    sites = header_match.sites_by_member(subject.distribution)
    one, other = pairs[0].members
    ours, theirs = (str(header_match.identify(sites[member])) for member in (one, other))
    yield subject.finding(
        "ffi-drift",
        Severity.ERROR,
        one,
        f"{one} was compiled with tvm-ffi's headers of {ours}, and {other} with those of {theirs}",
        key=("mixed", ours, other, theirs),
        detail=f"Their throw sites in {pairs[0].header} are those of different releases. Most of "
        "tvm-ffi is inline, so each reads the other's objects with its own idea of their layout.",
        fix=_REBUILD,
        evidence=list(dict.fromkeys(member for pair in pairs for member in pair.members)),
    )


def _against_the_recipe(subject: Subject, row: Compatibility) -> Iterator[Finding]:
    distribution, headers = subject.distribution, row.consumer.headers
    record = subject.claims and subject.claims.record
    if isinstance(record, ConfigError):
        yield subject.finding(
            "ffi-drift",
            Severity.WARNING,
            None,
            "the recipe's tvm-ffi pin cannot be read, so the headers were not checked against it",
            key=("pin-unread",),
            detail=f"{record}.",
            fix=advice(record.remedy) if record.remedy else _REBUILD,
        )
        return
    members = list(header_match.sites_by_member(distribution))
    if record and members and records.find(record.tvm_ffi) and not headers.admits(record.tvm_ffi):
        yield subject.finding(
            "ffi-drift",
            Severity.ERROR,
            members[0],
            f"its recipe pins tvm-ffi {record.tvm_ffi}, but its headers were: {headers}",
            key=("other-headers", record.tvm_ffi, str(headers)),
            detail=f"In its binaries, {headers.evidence}. The compiler found another copy of the "
            "headers first, most often one that the source vendors.",
            fix=for_author(
                "name the vendored tvm-ffi in the recipe, so that the stack's replaces it"
            ),
        )


def _pin(subject: Subject, row: Compatibility, specifier: str | None) -> Fix:
    if specifier is None:
        broken = row.admitted(Verdict.BROKEN)
        ruled_out = f", or at least exclude {_listed(broken)}" if broken else ""
        return for_author(f"no release is known to suit it: {_REBUILD}{ruled_out}")
    requirement = FFI_DISTRIBUTION + specifier
    # In a set only the range that suits all is named, so that no two fixes contradict each other.
    if len(rows := _users(subject)) > 1:
        declare = "declare the range that `tvmbuild compat` gives for it"
        if not (pin := common_pin(list(rows.values()))):
            return advice(declare) | _separation(rows)
        return advice(
            f"{declare}; to use it in this set,", "pip", "install", FFI_DISTRIBUTION + pin
        )
    return advice(f"declare {requirement}; to use it as it is,", "pip", "install", requirement)


def _listed(releases: Sequence[Release]) -> str:
    return ", ".join(release.name for release in releases)
