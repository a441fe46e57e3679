"""Which line of the user's files asks for each package, or for the package that brings it in."""

import re
import zipfile
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tvmbuild import documents
from tvmbuild.dists.requirements.spec import InstallSpec, Location

# tomllib keeps no positions, so the text is searched.
_IN_LOCK = re.compile(r"(?m)^\[\[packages?\]\]\s*\nname\s*=\s*[\"']([\w.-]+)")
_IN_PROJECT = re.compile(r"#.*|([\w.-]+)[\"']?\s*=\s*\[|([\"'])([\w.-]+).*?\2")


def stated(spec: InstallSpec) -> dict[str, Location | None]:
    """Return the first line that names each package. None stands for the command line."""
    found = {line.name: line.location for line in reversed(spec.lines) if line.name}
    chosen = {"dependencies", "dev", "dev-dependencies", *spec.extras, *spec.groups}
    for path in [spec.document] if spec.is_lock and spec.document else spec.projects:
        text, line, offset, key = documents.read_text(path), 1, 0, "dependencies"
        for match in (_IN_LOCK if spec.is_lock else _IN_PROJECT).finditer(text):
            line, offset = line + text.count("\n", offset, match.end()), match.end()
            if match[1] and not spec.is_lock:
                key = canonicalize_name(match[1].rpartition(".")[2])
            elif match.lastindex and key in chosen:
                found.setdefault(canonicalize_name(match[match.lastindex]), Location(path, line))
    return found


def trace(
    spec: InstallSpec, requires: Mapping[str, Iterable[str]], named: Mapping[str, Location | None]
) -> dict[str, tuple[Location | None, list[str]]]:
    """Return each package's line and the packages that need it, given their Requires-Dist."""
    locations = {name: named[name] for name in requires if name in named}
    required_by: dict[str, list[str]] = {name: [] for name in requires}
    asked = (line.requirement for line in spec.lines if line.requirement)
    pending = deque((str(canonicalize_name(r.name)), extra) for r in asked for extra in r.extras)
    pending += ((name, "") for name in (*locations, *requires))
    visited = set()
    while pending:
        parent, extra = step = pending.popleft()
        if step in visited:
            continue
        visited.add(step)
        for line in requires.get(parent, ()):
            # Most lines are for extras that nothing asks for, and parsing them all takes long.
            if extra or "extra" not in line.partition(";")[2]:
                with suppress(InvalidRequirement):
                    needed = Requirement(line)
                    name = canonicalize_name(needed.name)
                    if name in requires and spec.interpreter.holds(needed.marker, extra):
                        required_by[name] += {parent} - {name, *required_by[name]}
                        if name not in locations and parent in locations:
                            locations[name] = locations[parent]
                            pending.appendleft((name, ""))
                        pending.extendleft((name, more) for more in needed.extras)
    # A file that is included by its URL, or a tree that has no name, may ask for the rest.
    opaque = (line.location for line in spec.lines if not line.name and line.location)
    fallback = next(reversed([*opaque]), Location(spec.files[0], 1))
    return {name: (locations.get(name, fallback), required_by[name]) for name in requires}


def requires_dist(wheel: Path) -> list[str]:
    """Return a wheel's requirements. Broken metadata gives none, and is the audit's to report."""
    with suppress(Exception):
        if wheel.is_dir():
            content = next(wheel.glob("*.dist-info/METADATA")).read_bytes()
        else:
            with zipfile.ZipFile(wheel) as archive:
                name = next(
                    filter(re.compile(r"[^/]+-info/METADATA").fullmatch, archive.namelist())
                )
                with archive.open(name) as file:
                    content = file.read(1 << 20)
        headers = content.decode(errors="replace").partition("\n\n")[0]
        return re.findall(r"(?m)^Requires-Dist: *(.*\S)", headers)
    return []
