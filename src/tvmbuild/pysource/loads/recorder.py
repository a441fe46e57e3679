"""Turns the path and the mode that reach dlopen into a `Load`."""

import posixpath
import re
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from tvmbuild.pysource.loaders import RTLD
from tvmbuild.pysource.loads.facts import Load, Scope, When
from tvmbuild.pysource.loads.layout import PREFIX, RESOLVED_PREFIX, SiteLayout, normal
from tvmbuild.pysource.loads.values import (
    ANYTHING,
    ELSEWHERE,
    FROM_CALLER,
    HOLE,
    DefaultNumber,
    Unknown,
    Value,
    as_text,
    either,
    has_hole,
    options,
    unknown_from,
)

_LIBRARY_NAME = re.compile(r"\.(?:so|dylib|dll|pyd)\b|\.framework/", re.I)
_WORST_FIRST: tuple[Scope, ...] = ("global", "unknown", "local")


class Site(NamedTuple):
    member: str
    line: int


@dataclass
class _Targets:
    libraries: dict[str, None] = field(default_factory=dict)
    names: dict[str, None] = field(default_factory=dict)
    unknown: str = ""
    by_name: bool = False
    resolves_links: bool = False
    may_exist: bool = False


class Recorder:
    def __init__(self, layout: SiteLayout) -> None:
        self.layout = layout
        self.flags = RTLD[layout.tree.system]
        self.loads: list[Load] = []
        self.when: When = "import"
        self.module = ""
        self.outside: dict[str, bool] = {}
        """Whether each top-level module of another distribution that was met is surely imported."""
        self.scopes_for_callers: set[Scope] = set()
        """The scopes of the loads whose path or mode came from a caller outside."""
        self._matches: dict[str, list[str]] = {}
        self._by_name: dict[str, list[str]] = {}
        for path, member in layout.libraries.items():
            self._by_name.setdefault(posixpath.basename(path), []).append(member)

    def opened(self, site: Site, path: Value, mode: Value) -> bool:
        """Record a call of dlopen, and return whether it can succeed."""
        targets = _Targets()
        for option in options(path):
            self._locate(option, targets)
        given = (as_text(option) for option in (*options(path), *options(mode)))
        load = self._with_mode(site, mode)
        if any(FROM_CALLER in text for text in given):
            self.scopes_for_callers.add(load.scope)
        only_asks = load.scope == "local" and self._all_have(mode, "RTLD_NOLOAD")
        if (targets.libraries or targets.names or targets.unknown) and not only_asks:
            located = replace(
                load,
                libraries=tuple(targets.libraries),
                names=tuple(targets.names),
                certain=not targets.unknown,
                resolves_links=targets.resolves_links,
                by_name=targets.by_name,
                unknown=" and ".join(filter(None, (load.unknown, targets.unknown))),
            )
            self.loads.append(located)
        return targets.may_exist

    def imported(self, site: Site, extension: str, flags: Value) -> None:
        """Record the import of an extension under changed flags."""
        self.loads.append(replace(self._with_mode(site, flags), libraries=(extension,)))

    def imported_outside(self, site: Site, module: str, flags: Value) -> None:
        """Record the import of another distribution's module under changed flags."""
        if not self.outside.get(module):
            self.loads.append(replace(self._with_mode(site, flags), imports=(module,)))

    def imported_some(self, site: Site, extensions: list[str], flags: Value, why: str) -> None:
        """Record an import under changed flags that may be of any of these extensions."""
        load = replace(self._with_mode(site, flags), libraries=tuple(extensions), certain=False)
        self.loads += [replace(load, unknown=load.unknown or why)] if extensions else []

    def left_flags(self, site: Site, flags: Value) -> None:
        """Record that the import flags stay changed for whoever imports next."""
        self.loads.append(replace(self._with_mode(site, flags), names=("*",)))

    def gave_up(self, site: Site, why: str) -> None:
        """Record that code which may load any library could not be followed."""
        load = self._with_mode(site, Unknown(why))
        everything = tuple(self.layout.libraries.values())
        self.loads.append(replace(load, libraries=everything, certain=False, unknown=why))

    def _all_have(self, mode: Value, flag: str) -> bool:
        return all(_ones(option) & self.flags.get(flag, 0) for option in options(mode))

    def _with_mode(self, site: Site, mode: Value) -> Load:
        if any(isinstance(option, DefaultNumber) for option in options(mode)):
            mode = either([mode, Unknown("an environment variable")])
        scope = self.scope(mode)
        return Load(
            *site,
            scope,
            lazy=self._all_have(mode, "RTLD_LAZY"),
            deepbind=self._all_have(mode, "RTLD_DEEPBIND"),
            when=self.when,
            unknown=f"the mode comes from {unknown_from([mode]).why}" if scope == "unknown" else "",
            module=self.module,
            after=tuple(module for module, is_sure in self.outside.items() if is_sure),
        )

    def scope(self, mode: Value) -> Scope:
        """Return the widest scope that a mode may give."""
        return min(map(self._scope, options(mode)), key=_WORST_FIRST.index)

    def _scope(self, mode: Value) -> Scope:
        system = self.layout.tree.system
        if system == "pe":
            return "local"
        if _ones(mode) & self.flags["RTLD_GLOBAL"]:
            return "global"
        if not isinstance(mode, int):
            return "unknown"
        # dyld takes a mode with neither flag as global, and glibc takes it as local.
        return "global" if system == "macho" and not mode & self.flags["RTLD_LOCAL"] else "local"

    def _locate(self, path: Value, found: _Targets) -> None:
        if path is None or path == "":
            found.may_exist = True
            return
        text = as_text(path)
        if has_hole(text):
            self._locate_partly_known(path, found)
            return
        name = posixpath.basename(normal(text))
        if name == text:
            members = self._by_name.get(name, [])
            found.by_name = True
        else:
            members = [member] if (member := self.layout.libraries.get(normal(text))) else []
            # Another distribution may fill a folder of ours, but hardly one that we have files in.
            is_ours = posixpath.dirname(normal(text)) in self.layout.folders
            is_absent = is_ours and self.layout.exists(normal(text)) is not None
            if not members and (is_absent or not _LIBRARY_NAME.search(text)):
                return
        found.may_exist = True
        found.resolves_links |= text.startswith(RESOLVED_PREFIX)
        found.libraries.update(dict.fromkeys(members))
        if not members:
            found.names[name] = None

    def _locate_partly_known(self, path: Value, found: _Targets) -> None:
        text = as_text(path)
        found.may_exist = True
        found.resolves_links |= text.startswith(RESOLVED_PREFIX)
        name = re.sub(r"\*+", "*", HOLE.sub("*", posixpath.basename(text)))
        has_stem = bool(_LIBRARY_NAME.sub("", name).removeprefix("lib").strip("*."))
        is_anchored = normal(text).startswith(PREFIX)
        if ELSEWHERE in text or FROM_CALLER in posixpath.basename(text):
            members = []
        elif is_anchored and ".." not in HOLE.split(text, maxsplit=1)[1]:
            members = self._matching(HOLE.sub("*", normal(text)))
        elif text[0] == ANYTHING or is_anchored or ("/" not in text and not has_hole(text[0])):
            members = self._matching(f"*/{name}")
        else:
            members = []
        found.by_name |= "/" not in text and not has_hole(text[0])
        found.libraries.update(dict.fromkeys(members))
        if has_stem and not members:
            found.names[name] = None
        elif members and not (is_anchored and has_stem and len(members) == 1):
            is_blank = not HOLE.sub("", text)
            origin = f"comes from {unknown_from([path]).why}"
            found.unknown = f"the path {origin if is_blank else f'is only known to match {name}'}"
        elif text == ANYTHING:
            found.unknown = f"the path comes from {unknown_from([path]).why}"

    def _matching(self, pattern: str) -> list[str]:
        if pattern not in self._matches:
            libraries = self.layout.libraries.items()
            self._matches[pattern] = [m for path, m in libraries if fnmatchcase(path, pattern)]
        return self._matches[pattern]


def _ones(mode: Value) -> int:
    return mode if isinstance(mode, int) else mode.ones if isinstance(mode, Unknown) else 0
