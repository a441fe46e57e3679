"""The collisions that a watched run shows by itself, also between libraries of no package."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

from tvmbuild.audit import fixes
from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.binary import Symbol
from tvmbuild.binary.mangling import demangle, owner
from tvmbuild.diagnose.crashes import Crash, StackFrame, in_site
from tvmbuild.diagnose.environments import Environment
from tvmbuild.diagnose.signatures import Sighting
from tvmbuild.diagnose.watch.link_maps import LoaderState
from tvmbuild.dists.scanning import read_loose
from tvmbuild.errors import InputError


def causes(
    crash: Crash, sightings: Sequence[Sighting], trace: LoaderState, environment: Environment | None
) -> Iterator[Finding]:
    """Yield a cause where a library on the stack got another's copy of what it defines itself.

    Either the stack shows the very call, or the crash is the known symptom of those symbols.
    """
    frames = crash.own_frames
    families = [sighting.signature.symbols for sighting in sightings if sighting.signature.symbols]
    calls = {(caller.file, called.file, called.function) for called, caller in pairwise(frames)}
    exports = cache(_exports)
    for (user, winner), names in trace.bindings.items():
        if StackFrame("", winner).is_system or all(frame.file != user for frame in frames):
            continue
        if not families and all(call[:2] != (user, winner) for call in calls):
            continue
        ours, theirs = exports(user), exports(winner)
        shared = sorted(name for name in names if name in ours and name in theirs)
        telling = [
            name
            for name in shared
            if any(re.match(family, name) for family in families)
            or ((user, winner, demangle(name)) in calls and _differ(ours[name], theirs[name]))
        ]
        if telling:
            yield _finding(user, winner, [*dict.fromkeys((*telling, *shared))], trace, environment)


def _differ(ours: Symbol, theirs: Symbol) -> bool:
    """Copies of one inline function are meant to stand in for each other."""
    return owner(ours.name) != "std" and (ours.binding == "global" or ours.size != theirs.size)


def _exports(path: str) -> dict[str, Symbol]:
    try:
        natives = read_loose(Path(path), ()).natives
    except (InputError, OSError):  # The command may have removed it since.
        return {}
    return {symbol.name: symbol for native in natives for symbol in native.binary.exports}


def _finding(
    user: str,
    winner: str,
    names: Sequence[str],
    trace: LoaderState,
    environment: Environment | None,
) -> Finding:
    def artifact(path: str) -> str:
        node = environment.library_at(path) if environment else None
        return node.package.distribution.artifact if node else Path(path).name

    ours, theirs = (in_site(path) or Path(path).name for path in (user, winner))
    how = "was in the global scope" if winner in trace.global_scope else "was loaded first"
    return Finding(
        "symbol-collision",
        Severity.ERROR,
        artifact(winner),
        in_site(winner),
        f"{ours} bound {counted(len(names), 'symbol')} to {theirs}, not to its own",
        f"{theirs} {how}, so the loader gave its definitions to {ours}, which then crashed.",
        fixes.advice(f"load {theirs} without RTLD_GLOBAL or after {ours}, or hide these exports"),
        key=("observed", ours, theirs),
        evidence=tuple(names),
        related=(artifact(user),),
        culprit=artifact(winner),
    )
