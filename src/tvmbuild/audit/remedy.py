"""The one command that mends a whole set, put together from the fixes of its errors."""

from collections.abc import Collection, Iterable, Sequence

from packaging.requirements import Requirement

from tvmbuild.abi.tvm_ffi.compatibility import common_pin
from tvmbuild.audit import fixes
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.fixes import Alternative, Command, Fix
from tvmbuild.audit.rules.sets import symbol_collision
from tvmbuild.audit.subjects import Run
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION

_REPAIR = ("tvmbuild", "repair")


def for_set(run: Run, findings: Iterable[Finding]) -> Fix | None:
    """Return the command, or advice that says why none exists. None if the set has no error."""
    errors = [finding for finding in findings if finding.severity == Severity.ERROR]
    if not (run.interpositions and errors):
        return None
    uninstalls = (c for error in errors for c in _commands(error) if c[:2] == fixes.UNINSTALL)
    gone = {name for command in uninstalls for name in command[2:]}
    # What is uninstalled for one error takes its other errors with it.
    artifacts = {p.distribution.artifact for p in run.graph.packages if p.project in gone}
    left = [error for error in errors if artifacts.isdisjoint((error.artifact, *error.related))]
    order = None
    if stuck := [finding for finding in left if not _commands(finding)]:
        is_order = all(finding.rule == "symbol-collision" for finding in stuck)
        if not (is_order and (modules := symbol_collision.safe_order(run))):
            first = stuck[0]
            return fixes.advice(f"no command does; see the fix of {first.rule} in {first.artifact}")
        order = ("python", "-c", f"import {', '.join(modules)}")
    restoring = [c for error in errors for c in _commands(error) if "--force-reinstall" in c]
    commands = [*restoring, *(command for error in left for command in _commands(error))]
    if (requirements := _requirements(run, commands, gone)) is None:
        return fixes.advice("no command does, since no tvm-ffi release suits all its packages")
    steps = [
        *([(*fixes.UNINSTALL, *sorted(gone))] if gone else []),
        *([(*fixes.INSTALL, *requirements)] if requirements else []),
        *_once_each([command for command in commands if not fixes.is_plain_install(command)]),
    ]
    if order is None:
        return fixes.run(*steps)
    if not steps:
        return fixes.advice("no install ends the collisions, but this order avoids them:", *order)
    return Fix((Alternative("run this, and keep to its order of import:", (*steps, order)),))


def _commands(finding: Finding) -> Sequence[Command]:
    """Return what a finding's fix begins with, unless that is only something to try."""
    first = finding.fix.alternatives[:1]
    return first[0].commands if first and not first[0].advice else ()


def _requirements(run: Run, commands: Iterable[Command], gone: Collection[str]) -> list[str] | None:
    """Return what to install, with one pin on tvm-ffi. None if no release would suit the set."""
    asked = {
        word: Requirement(word).name
        for c in commands
        if fixes.is_plain_install(c)
        for word in c[2:]
    }
    found = [word for word, name in asked.items() if name != FFI_DISTRIBUTION]
    # A package that is replaced brings its own bounds on tvm-ffi.
    changed = {*gone, *asked.values()}
    staying = (
        subject for subject in run.subjects.values() if subject.package.project not in changed
    )
    rows = [subject.compatibility for subject in staying if subject.compatibility]
    if FFI_DISTRIBUTION not in asked.values():
        return found
    pin = common_pin(rows) if rows else ""
    return None if pin is None else [*found, FFI_DISTRIBUTION + pin]


def _once_each(commands: Sequence[Command]) -> list[Command]:
    """Return the commands with one repair for a wheel: the one that is told most of the set."""
    chosen: dict[Command, Command] = {}
    for command in commands:
        key = command[:3] if command[:2] == _REPAIR else command
        chosen[key] = max(command, chosen.get(key, ()), key=len)
    return list(chosen.values())
