"""Turns the path and the mode that reach dlopen into a `Load`."""

import ast
import posixpath
import re
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from tvmbuild.pysource.loaders import RTLD
from tvmbuild.pysource.loads import handlers
from tvmbuild.pysource.loads.facts import (
    ONE_OF_SEVERAL,
    Load,
    Scope,
    Site,
    When,
    depends_on_condition,
)
from tvmbuild.pysource.loads.layout import (
    PREFIX,
    RESOLVED_PREFIX,
    SITE,
    SiteLayout,
    module_key,
    normal,
)
from tvmbuild.pysource.loads.state import State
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
MODE_DEPENDS = "the mode depends on a condition that could not be worked out"
_WORST_FIRST: tuple[Scope, ...] = ("global", "unknown", "local")


@dataclass
class _Targets:
    libraries: dict[str, None] = field(default_factory=dict)
    names: dict[str, None] = field(default_factory=dict)
    paths: dict[str, None] = field(default_factory=dict)
    path_from: str = ""
    unknown: str = ""
    by_name: bool = False
    resolves_links: bool = False
    may_exist: bool = False


@dataclass
class Guard:
    """A `try` statement whose body is running."""

    statement: ast.Try
    before_hazard: dict[Hashable, Value] | None = None
    """The attempts that were made before the first step that may really raise into it."""
    hazard: Site | None = None


@dataclass
class Running:
    """A top-level statement that is running, or a call from outside."""

    member: str = ""
    guards: list[Guard] = field(default_factory=list)
    unsettled: list[tuple[int, list[Hashable]]] = field(default_factory=list)
    """The index of each load that it has recorded, and the load's slots in `State.attempts`."""
    imports: list[tuple[int, list[Hashable]]] = field(default_factory=list)
    """Those that are imports, and so also depend on the statement that imported this module."""


class Recorder:
    def __init__(self, layout: SiteLayout, state: State) -> None:
        self.layout, self._state = layout, state
        self.flags = RTLD[layout.tree.system]
        self.loads: list[Load] = []
        self.when: When = "import"
        self.module = ""
        self.function = ""
        self.running = Running()
        self.outside: dict[str, bool] = {}
        """Whether each top-level module of another distribution that was met is surely imported."""
        self.scopes_for_callers: set[Scope] = set()
        """The scopes of the loads whose path or mode came from a caller outside."""
        self.is_search_unchecked = False
        """No path has raised since the last `find_library`, which returns None for no library."""
        self._matches: dict[str, list[str]] = {}
        self._by_name: dict[str, list[str]] = {}
        self._by_stem: dict[str, list[str]] = {}
        for path, member in layout.libraries.items():
            self._by_stem.setdefault(_stem(path), []).append(member)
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
        is_located = targets.libraries or targets.names or targets.paths
        if (is_located or targets.unknown) and not only_asks:
            located = replace(
                load,
                libraries=tuple(targets.libraries),
                names=tuple(targets.names),
                certain=not targets.unknown,
                resolves_links=targets.resolves_links,
                by_name=targets.by_name,
                may_be_none=self.is_search_unchecked and None in options(path),
                unknown=" and ".join(filter(None, (load.unknown, targets.unknown))),
                paths=tuple(targets.paths),
                path_from=targets.path_from,
                is_caught=self._is_caught("OSError"),
            )
            if len(set(map(_stem, targets.names))) > 1 or len(targets.libraries) > 1:
                located = replace(located, condition=f"{ONE_OF_SEVERAL} ({site})")
            self._attempt(located)
        if not targets.libraries and path is not None:
            self.may_raise("OSError")
        return targets.may_exist

    def imported(self, site: Site, member: str, flags: Value, error: str = "ImportError") -> None:
        """Record the import of an extension under changed flags, or of any module for a route."""
        is_caught = self._is_caught(error, posixpath.basename(module_key(member)))
        load = replace(self._with_mode(site, flags), libraries=(member,), is_caught=is_caught)
        self._attempt(load)
        self.running.imports.append(self.running.unsettled[-1])

    def may_raise(self, error: str) -> None:
        """Note a step that may really fail, so that the rest of a `try` body hangs on it."""
        guards = reversed(self.running.guards)
        guard = next((g for g in guards if handlers.handler_for(g.statement, error)), None)
        if guard and guard.hazard is None:
            guard.before_hazard = dict(self._state.attempts.slots)
            guard.hazard = self._state.site

    def settle(self) -> None:
        """Give each load of the running statement the condition that it hangs on, if any."""
        for index, slots in self.running.unsettled:
            load = self.loads[index]
            here = Site(load.source, load.line)
            states = (self._state.attempts.slots.get(slot, here) for slot in slots)
            is_open = not load.condition or load.is_only_a_choice
            if is_open and (site := next((s for s in states if s is not True), None)):
                self.loads[index] = replace(load, condition=depends_on_condition(site))
        self.running.unsettled = []

    def adopt(self, imports: list[tuple[int, list[Hashable]]]) -> None:
        """Let the imports that a module made depend on the statement that imported it."""
        for entry in imports:
            for slot in entry[1]:
                self._state.write(self._state.attempts, slot, True)
        self.running.unsettled += imports
        self.running.imports += imports

    def _attempt(self, load: Load) -> None:
        slots: list[Hashable] = [(target, load.scope) for target in load.libraries or load.imports]
        slots = slots or [(_stem(name), load.scope) for name in load.names or load.paths]
        self.running.unsettled.append((len(self.loads), slots))
        self.loads.append(load)
        # A path that finds a copy of the distribution's library elsewhere is as good as its own.
        for stem in {*map(_stem, load.names), *map(_stem, load.libraries)}:
            copies = self._by_stem.get(stem, []) if load.names else []
            slots = [*slots, *((target, load.scope) for target in (stem, *copies))]
        for slot in slots:
            self._state.write(self._state.attempts, slot, True)

    def _is_caught(self, error: str, module: str = "") -> bool:
        return handlers.survives([guard.statement for guard in self.running.guards], error, module)

    def imported_outside(self, site: Site, module: str, flags: Value) -> None:
        """Record the import of another distribution's module under changed flags."""
        if not self.outside.get(module):
            self._attempt(replace(self._with_mode(site, flags), imports=(module,)))

    def imported_some(self, site: Site, extensions: list[str], flags: Value, why: str) -> None:
        """Record an import under changed flags that may be of any of these extensions."""
        load = replace(self._with_mode(site, flags), libraries=tuple(extensions), certain=False)
        self.loads += [replace(load, unknown=load.unknown or why)] if extensions else []

    def left_flags(self, site: Site, flags: Value) -> None:
        """Record that the import flags stay changed for whoever imports next."""
        load = self._with_mode(site, flags)
        self.loads.append(replace(load, names=("*",), during=load.during or site.member))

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
        unknown = f"the mode comes from {unknown_from([mode]).why}" if scope == "unknown" else ""
        if scope == "global" and any(self._scope(option) != scope for option in options(mode)):
            scope, unknown = "unknown", MODE_DEPENDS
        return Load(
            *site,
            scope,
            lazy=self._all_have(mode, "RTLD_LAZY"),
            deepbind=self._all_have(mode, "RTLD_DEEPBIND"),
            when=self.when,
            unknown=unknown,
            module=self.module,
            during=self.running.member,
            function=self.function,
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
        if name == "__init__.py" and self._is_in_another_package(normal(text)):
            # This is the `__file__` of another distribution's module, which must be an extension.
            found.may_exist = True
            _note_path(f"{posixpath.dirname(normal(text))}.*", found)
            return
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
            _note_path(normal(text), found)

    def _locate_partly_known(self, path: Value, found: _Targets) -> None:
        text = as_text(path)
        found.may_exist = True
        found.resolves_links |= text.startswith(RESOLVED_PREFIX)
        name = re.sub(r"\*+", "*", HOLE.sub("*", posixpath.basename(text)))
        has_stem = bool(_LIBRARY_NAME.sub("", name).removeprefix("lib").strip("*."))
        is_anchored = normal(text).startswith(PREFIX)
        why = unknown_from([path]).why
        if text == ANYTHING and why.partition(".")[0] in self.outside:
            found.path_from = why.partition(".")[0]
        # Another distribution's function that is told nothing of ours gives no path of ours.
        is_theirs = text == ANYTHING and found.path_from and why.endswith("()")
        if is_theirs or ELSEWHERE in text or FROM_CALLER in posixpath.basename(text):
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
            _note_path(HOLE.sub("*", normal(text)), found)
        elif members and not (is_anchored and has_stem and len(members) == 1):
            is_blank = not HOLE.sub("", text)
            origin = f"comes from {why}"
            found.unknown = f"the path {origin if is_blank else f'is only known to match {name}'}"
        elif text == ANYTHING:
            found.unknown = f"the path comes from {why}"
        elif not members and self._is_in_another_package(pattern := HOLE.sub("*", normal(text))):
            found.unknown = f"the path is only known to match {pattern.removeprefix(f'{SITE}/')}"
            _note_path(pattern, found)

    def _is_in_another_package(self, pattern: str) -> bool:
        top = pattern.removeprefix(f"{SITE}/").partition("/")[0]
        return _is_in_a_folder(pattern) and top not in self.layout.folders.get(SITE, ())

    def _matching(self, pattern: str) -> list[str]:
        if pattern not in self._matches:
            libraries = self.layout.libraries.items()
            self._matches[pattern] = [m for path, m in libraries if fnmatchcase(path, pattern)]
        return self._matches[pattern]


def _note_path(pattern: str, found: _Targets) -> None:
    if pattern.startswith(f"{SITE}/") and not pattern.startswith(f"{SITE}/*"):
        found.paths[pattern.removeprefix(f"{SITE}/")] = None


def _is_in_a_folder(pattern: str) -> bool:
    """Return whether a pattern lies in one known folder of site-packages."""
    top, _, rest = pattern.removeprefix(f"{SITE}/").partition("/")
    return bool(top and rest) and "*" not in top


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


def _ones(mode: Value) -> int:
    return mode if isinstance(mode, int) else mode.ones if isinstance(mode, Unknown) else 0
