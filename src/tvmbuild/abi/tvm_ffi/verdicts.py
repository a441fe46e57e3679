"""Decide whether a consumer works with one tvm-ffi release, and give the reasons."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tvmbuild.abi.tvm_ffi import advisories, differences, python_api, records, symbols
from tvmbuild.abi.tvm_ffi.consumers import Consumer
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.binary.mangling import demangle
from tvmbuild.platforms.manylinux import numbers


class Verdict(StrEnum):
    OK = "ok"
    RISKY = "risky"
    UNKNOWN = "unknown"
    BROKEN = "broken"


class Reason(NamedTuple):
    verdict: Verdict
    """`ok` marks a condition that holds on most machines."""
    kind: str
    """`symbol`, `leaked-symbol`, `python-api`, `layout`, `allocator`, `callback`, `c-api`,
    `newer-headers`, `private-runtime`, `not-analysed`, or the name of an advisory."""
    text: str
    member: str | None = None


@dataclass(frozen=True)
class Judgement:
    reasons: tuple[Reason, ...]
    """The most serious reason comes first."""

    @property
    def verdict(self) -> Verdict:
        return self.reasons[0].verdict if self.reasons else Verdict.OK


def judge(consumer: Consumer, runtime: Release) -> Judgement:
    if member := consumer.private_runtime:
        text = f"{member} is an FFI runtime of its own, and a process can have only one"
        return Judgement((Reason(Verdict.BROKEN, "private-runtime", text, member),))
    reasons = [
        *_symbols(consumer, runtime),
        *_leaked_imports(consumer, runtime),
        *_python(consumer, runtime),
        *_advisories(consumer, runtime),
    ]
    if consumer.compiled:
        reasons += [*_layouts(consumer, runtime), *_allocators(consumer, runtime)]
        reasons += [*_callbacks(consumer, runtime), *_c_api(consumer, runtime)]
        reasons += _headers(consumer, runtime)
    if runtime.layouts is None:
        text = "this release has no record, and its layouts could not be computed"
        reasons.append(Reason(Verdict.UNKNOWN, "not-analysed", text))
    gravest_first = list(reversed(Verdict))
    return Judgement(tuple(sorted(reasons, key=lambda r: gravest_first.index(r.verdict))))


def _symbols(consumer: Consumer, runtime: Release) -> Iterator[Reason]:
    if consumer.imports is None:
        if runtime not in consumer.headers.releases:
            text = "which symbols the sources need shows only after a build"
            yield Reason(Verdict.UNKNOWN, "not-analysed", text)
        return
    for platform, names in consumer.imports.items():
        offered = runtime.exports_on(platform)
        if offered is None:
            yield Reason(Verdict.UNKNOWN, "not-analysed", f"tvm-ffi has no wheel for {platform}")
        elif missing := sorted(names.keys() - offered):
            more = f", and {len(missing) - 1} more" if missing[1:] else ""
            text = f"{names[missing[0]]} imports {_short(missing[0])}{more}, which tvm-ffi lacks"
            yield Reason(Verdict.BROKEN, "symbol", text, names[missing[0]])


def _leaked_imports(consumer: Consumer, runtime: Release) -> Iterator[Reason]:
    groups = defaultdict(list)
    for wanted in consumer.leaked_imports:
        if wanted.name not in runtime.leaked_on(wanted.platform):
            groups[wanted.lacking].append(wanted)
    for lacking, imports in groups.items():
        first = max(
            imports, key=lambda imported: (not imported.version, numbers(imported.version or ""))
        )
        others = len({imported.name for imported in imports}) - 1
        system = f"only a libstdc++ with {first.version}" if first.version else "no system library"
        text = (
            f"{first.member} imports {_short(first.name)}{f', and {others} more' if others else ''}"
            ", which other tvm-ffi builds export by accident and this one does not; "
        )
        verdict, ending = {
            "most": (Verdict.BROKEN, f"{system} supplies it"),
            "most-if-called": (Verdict.RISKY, f"{system} supplies it, so a call ends the process"),
            "old": (Verdict.OK, f"{system} supplies it, which the wheel's tag does not promise"),
            "unknown": (Verdict.UNKNOWN, "whether another library supplies it was not analysed"),
        }[lacking]
        yield Reason(verdict, "leaked-symbol", text + ending, first.member)


def _python(consumer: Consumer, runtime: Release) -> Iterator[Reason]:
    seen = set()
    for use in sorted(consumer.uses, key=lambda use: not use.at_import):
        missing = python_api.lacks(runtime.python, use.name, use.keyword)
        if missing and missing not in seen:
            seen.add(missing)
            when = "on import" if use.at_import else "in a function"
            text = f"{use.member}:{use.line} uses {missing} {when}, which tvm-ffi lacks"
            verdict = Verdict.BROKEN if use.at_import else Verdict.RISKY
            yield Reason(verdict, "python-api", text, use.member)


def _advisories(consumer: Consumer, runtime: Release) -> Iterator[Reason]:
    for name, advisory, member in consumer.hits:
        if advisory.on_every_runtime or not advisory.covers(runtime.version):
            continue
        verdict = Verdict.BROKEN
        if watched := set(advisory.trigger.callbacks):
            changed = [
                bool(watched.intersection(differences.callbacks(headers, runtime)))
                for headers in consumer.headers.releases
            ]
            if not any(changed):
                continue
            verdict = Verdict.BROKEN if all(changed) else Verdict.RISKY
        yield Reason(verdict, name, f"{advisory.summary} ({member}; {advisory.source})", member)


def _layouts(consumer: Consumer, runtime: Release) -> Iterator[Reason]:
    candidates = consumer.headers.releases
    imported = [name for names in (consumer.imports or {}).values() for name in names]

    platform = min(consumer.imports or (), default=records.BASE_PLATFORM)

    def matters(change: differences.LayoutChange, headers: Release) -> bool:
        users = [release.struct_users.get(change.name) for release in (headers, runtime)]
        if all(users):
            return any(name in imported for functions in users for name in functions or ())
        if change.ours.crosses and change.ours.header in (None, *consumer.headers_used):
            return True
        # Otherwise only if a function that it calls takes or returns one, or a handle to one.
        return any(symbols.mentions(name, change.name) for name in imported)

    by_candidate = [
        {c.name: c for c in differences.layouts(headers, runtime, platform) if matters(c, headers)}
        for headers in candidates
    ]
    changes = max(by_candidate, key=len, default={})
    ours = "its headers" if all(by_candidate) else "headers that it may have been built with"
    summary = next((change.describe(ours, "tvm-ffi") for change in changes.values()), None)

    for name, member in _interposed_deleters(consumer, runtime):
        clash = differences.clash(name, candidates, [runtime], platform)
        if isinstance(clash, differences.LayoutChange):
            text = (
                f"{summary or clash.describe(ours, 'tvm-ffi')}, and the loader gives "
                f"{member} tvm-ffi's weak deleter of {clash.name} in place of its own"
            )
            yield Reason(Verdict.BROKEN, "layout", text, member)
            return
    if summary:
        others = f" (also: {', '.join(list(changes)[1:])})" if len(changes) > 1 else ""
        every = [change for own in by_candidate for change in own.values()]
        is_older = all(runtime.version < headers.version for headers in candidates)
        if is_older and all(
            c.only_adds_fields and c.name in records.types_with_optional_fields() for c in every
        ):
            ending = "; that is sound unless it reads the added fields of an object from tvm-ffi"
            yield Reason(Verdict.OK, "layout", summary + others + ending)
        else:
            yield Reason(Verdict.RISKY, "layout", summary + others)


def _allocators(consumer: Consumer, runtime: Release) -> Iterator[Reason]:
    """Yield at most one reason. An allocator matters only where a deleter is interposed."""
    candidates = consumer.headers.releases
    doubt = None
    for name, member in _interposed_deleters(consumer, runtime):
        handler = symbols.deleter_handler(name) or ""
        swap = f"the loader gives {member} tvm-ffi's weak deleters in place of its own"
        changes = [differences.allocators(release, runtime).get(handler) for release in candidates]
        if changes and all(change and change.is_fatal for change in changes) and changes[0]:
            text = f"{changes[0].describe('its headers', 'tvm-ffi')}, and {swap}"
            yield Reason(Verdict.BROKEN, "allocator", text, member)
            return
        if change := next(filter(None, changes), None):
            text = f"{change.describe('headers that it may have been built with', 'tvm-ffi')}"
            doubt = Reason(Verdict.RISKY, "allocator", f"{text}, and {swap}", member)
        elif any(handler not in release.allocators for release in (runtime, *candidates)):
            text = f"{swap}, and how they free memory could not be read from the headers"
            doubt = Reason(Verdict.UNKNOWN, "not-analysed", text, member)
    if doubt:
        yield doubt


def _interposed_deleters(consumer: Consumer, runtime: Release) -> Iterator[tuple[str, str]]:
    """Yield each deleter of the consumer's that tvm-ffi's copy replaces, with its member."""
    for platform, names in consumer.deleters.items():
        for name in sorted(runtime.shared_on(platform) & names.keys()):
            yield name, names[name]


def _callbacks(consumer: Consumer, runtime: Release) -> Iterator[Reason]:
    # Leave these callbacks to their advisories, which check that they are really called.
    advised = {name for a in advisories.advisories().values() for name in a.trigger.callbacks}
    changed = {
        name: headers.callbacks[name]
        for headers in consumer.headers.releases
        for name in differences.callbacks(headers, runtime)
        if name not in advised
    }
    for name, ours in changed.items():
        theirs = runtime.callbacks[name].signature
        text = f"{name} is {ours.signature} in its headers and {theirs} in tvm-ffi"
        if held := [each for each in ours.attributes if each.encode() in consumer.constants]:
            # A parameter's type may only have been renamed.
            is_certain = all(
                name in headers.callbacks
                and _shape(headers.callbacks[name].signature) != _shape(theirs)
                for headers in consumer.headers.releases
            )
            verdict = Verdict.BROKEN if is_certain else Verdict.RISKY
            text += f", and it calls the callbacks that are registered as `{held[0]}`"
            yield Reason(verdict, "callback", text)
        elif not ours.attributes and ours.header in ("c_api.h", *consumer.headers_used):
            yield Reason(Verdict.RISKY, "callback", text)


def _c_api(consumer: Consumer, runtime: Release) -> Iterator[Reason]:
    imported = {name for names in (consumer.imports or {}).values() for name in names}
    by_candidate = [differences.c_api(headers, runtime) for headers in consumer.headers.releases]
    for name, (ours, theirs) in {k: v for own in by_candidate for k, v in own.items()}.items():
        if name in imported:
            is_fatal = _shape(ours) != _shape(theirs)
        elif "(" not in ours:
            # Type indexes tag every value that is passed. Flags and kinds belong to one feature.
            is_fatal = not re.search("Flag|Kind", name)
        else:
            continue
        is_certain = is_fatal and all(name in own for own in by_candidate)
        text = f"{name} is {ours} in its headers and {theirs} in tvm-ffi"
        yield Reason(Verdict.BROKEN if is_certain else Verdict.RISKY, "c-api", text)


def _shape(signature: str) -> tuple[str, int]:
    """Return a signature's result type and its number of commas, which counts its parameters."""
    return signature.partition("(")[0].strip(), signature.count(",")


def _headers(consumer: Consumer, runtime: Release) -> Iterator[Reason]:
    headers = consumer.headers
    if not headers.bounded:
        text = f"it was compiled with {headers}: {headers.evidence}"
        yield Reason(Verdict.UNKNOWN, "not-analysed", text)
    if not any(runtime.version < release.version for release in headers.releases):
        return
    text = f"its headers ({headers}) are newer than tvm-ffi"
    offered = {name for names in runtime.needs.values() for name in names}
    wanted = [
        {name for header in consumer.headers_used for name in release.needs.get(header, ())}
        for release in headers.releases
    ]
    if lacking := sorted(set.intersection(*wanted) - offered):
        text += f", and need {', '.join(lacking[:3])}, which tvm-ffi lacks"
        yield Reason(Verdict.RISKY, "newer-headers", text)


def _short(symbol: str) -> str:
    scope, parenthesis, takes = demangle(symbol).partition("(")
    return scope + parenthesis + takes.replace("tvm::ffi::", "")
