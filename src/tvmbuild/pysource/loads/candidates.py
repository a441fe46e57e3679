"""Finds the modules and the functions that may load, so that the rest need not be parsed.

A byte search finds the modules that name a loader. Each function there that does so is tried with
unknown arguments. If its callers could make it load something of note, they are sought in turn.
"""

import ast
import posixpath
import re
from collections import deque
from collections.abc import Iterator
from enum import IntEnum

from stringzilla import contains

from tvmbuild.pysource.index import SourceIndex
from tvmbuild.pysource.loaders import ALWAYS_LOCAL, LOADERS, PROVIDERS, WORDS
from tvmbuild.pysource.loads.context import Budget
from tvmbuild.pysource.loads.entry_points import EntryPoints
from tvmbuild.pysource.loads.evaluator import Evaluator
from tvmbuild.pysource.loads.layout import SiteLayout, by_depth
from tvmbuild.pysource.loads.program import Program
from tvmbuild.pysource.loads.values import (
    Bound,
    Class,
    Decorated,
    Dictionary,
    External,
    Function,
    GeneratorContext,
    Instance,
    Sequence,
    Value,
    item_value,
    options,
)
from tvmbuild.pysource.mentions import word_uses
from tvmbuild.pysource.names import Names
from tvmbuild.pysource.outline import Definition

_SMALL_MODULE = 16_000
_SPELLS_MODE = re.compile(rb"RTLD_|dlopen|DLL\([^\n]{0,200},")
_TRIALS = Budget(steps=20_000, steps_at_once=1_000, parsed_bytes=40_000)
_SPECIAL = re.compile(r"__\w+__")


class Interest(IntEnum):
    """What the callers of a function can add to what is known of its loads."""

    NONE = 0
    PATH = 1
    """It loads locally whatever it is given, which may be one of the distribution's libraries."""
    TIME = 2
    """It loads one of the distribution's libraries locally, perhaps during an import."""
    SCOPE = 3
    """It may load globally, or it hands out a loader or changes the import flags."""


_HOPS = {Interest.NONE: 2, Interest.PATH: 4, Interest.TIME: 2, Interest.SCOPE: 6}
"""Through how many modules the callers are followed. Below TIME, each function counts as well."""
_CALLER_BYTES = {Interest.PATH: 100_000, Interest.TIME: 100_000, Interest.SCOPE: 500_000}


class Candidates:
    """Making one runs the search, whose results are `program` and `wrappers`."""

    def __init__(self, layout: SiteLayout, index: SourceIndex) -> None:
        self.layout = layout
        self.program = Program(layout, set(WORDS))
        self.wrappers: dict[tuple[str, Definition], None] = {}
        """The functions that load, with their modules. Each comes before those that call it."""
        self.sharing: set[ast.AST] = set()
        """Those of them that may load globally."""
        self._pending: deque[tuple[str, str, Interest, int]] = deque()
        self._to_seek: list[tuple[str, str, Interest, int]] = []
        """The names whose users in other modules have yet to be sought."""
        self._asked: dict[tuple[str, str], Interest] = {}
        self._tried: dict[tuple[str, Definition], Interest] = {}
        self._exported: set[tuple[str, str]] = set()
        self._bytes = dict(_CALLER_BYTES)
        self.mode_words = WORDS - ALWAYS_LOCAL
        """The names through which a caller can choose a mode, or the path of a global load."""
        self._left_out: list[tuple[str, str]] = []
        evaluator = Evaluator(self.program, _TRIALS)
        evaluator.importer.follows = "none"
        self._trial, self._recorder = EntryPoints(evaluator), evaluator.recorder
        self.program.run_everything = index.is_evaluated_whole
        # A project's own loaders are read from its source, and not from loaders.toml.
        words = {w for w, tops in PROVIDERS.items() if not all(map(self._is_own, tops))}
        for key, member in layout.modules.items():
            for word in index.loader_words.get(member, ()):
                if word not in PROVIDERS or word in words:
                    self.program.loading_modules.add(key)
                    self._ask(key, word, Interest.SCOPE, 0)
            if member in index.mode_passers and _SPELLS_MODE.search(layout.text(member)):
                self.program.choosing_mode.add(key)
        while self._pending:
            self._follow(*self._pending.popleft())
            if not self._pending:
                self._ask_callers()
        for key in self.program.choosing_mode:
            while key in layout.modules or key in layout.module_folders:
                if len(layout.source(key)) <= _SMALL_MODULE:
                    self.program.preparing.add(key)
                key = key.rpartition("/")[0]

    @property
    def unfollowed(self) -> dict[str, str]:
        """The modules that use one of `mode_words` but lie past a limit, each with the word."""
        return dict(use for use in self._left_out if self._asked.get(use) != Interest.SCOPE)

    def _is_own(self, name: str) -> bool:
        return self.layout.find_top(name, "", []) is not None

    def _ask(self, key: str, word: str, interest: Interest, hops: int) -> None:
        if self._asked.get((key, word), -1) < interest:
            self._asked[key, word] = interest
            self._pending.append((key, word, interest, hops))

    def _follow(self, key: str, word: str, interest: Interest, hops: int) -> None:
        """Find the functions and the aliases of one module through which a word leads to loads."""
        outline = self.program.outline(self.layout.modules[key])
        for statement in outline.statements_that_mention(word):
            if interest or hops < _HOPS[interest]:
                for definition in outline.functions_that_mention(statement, word):
                    self._follow_function(key, definition, word, interest, hops)
            if interest and word in statement.names.words:
                self._follow_aliases(key, statement.names, word, interest, hops)

    def _follow_aliases(
        self, key: str, names: Names, word: str, interest: Interest, hops: int
    ) -> None:
        """Mark the names that a top-level statement binds to something that loads."""
        if names.imports and word in names.binds:
            if key in self.layout.packages and word not in WORDS:
                self._mark(key, word, interest, hops - 1)
            return
        for name in sorted(names.binds):
            if self._can_load(self._trial.value_of(key, name)):
                if word in self.mode_words:
                    self.mode_words.add(name)
                self._mark(key, name, interest, hops)

    def _follow_function(
        self, key: str, definition: Definition, word: str, interest: Interest, hops: int
    ) -> None:
        """Try a function that uses the word, and mark its name."""
        earlier = self._tried.get((key, definition))
        is_new = earlier is None or (earlier < interest and word in self.mode_words)
        if not is_new or word not in self.program.names(definition.node).words:
            return
        self._tried[key, definition] = interest
        found, takes_mode = self._try(key, definition) if interest else (interest, False)
        found = min(interest, found)
        if found or word in WORDS:
            self.wrappers[key, definition] = None
        name = definition.node.name
        if definition.classes and _SPECIAL.fullmatch(name):
            name = definition.classes[-1]
        if takes_mode and word in self.mode_words:
            self.mode_words.add(name)
        self._mark(key, name, found, hops + (found <= Interest.PATH))

    def _try(self, key: str, definition: Definition) -> tuple[Interest, bool]:
        """Call a function with unknown arguments.

        Return how much its callers matter, and whether they can decide what is loaded globally.
        """
        recorder = self._recorder
        recorder.loads, recorder.scopes_for_callers = [], set()
        result = self._trial.try_function(key, definition, use_defaults=False)
        if any(load.scope != "local" for load in recorder.loads):
            self.sharing.add(definition.node)
        if recorder.scopes_for_callers - {"local"}:
            self.program.generic.add(definition.node)
            return Interest.SCOPE, True
        if self._trial.changed_flags_in_trial or self._can_load(result):
            return Interest.SCOPE, True
        if definition.node in self.sharing:
            return Interest.SCOPE, False
        if any(load.libraries and load.certain for load in recorder.loads):
            return Interest.TIME, False
        is_open = recorder.scopes_for_callers or any(load.libraries for load in recorder.loads)
        return Interest.PATH if is_open else Interest.NONE, False

    def _can_load(self, value: Value) -> bool:
        """Return whether a value is a loader or a wrapper of one, or holds one."""
        pending, seen = [value], set()
        for part in pending:
            for option in options(item_value(part)):
                match option:
                    case External(name) if name in LOADERS or name == "sys.setdlopenflags":
                        return True
                    case Function() if self.program.may_load(option):
                        return True
                    case Instance(cls=External("ctypes.LibraryLoader")):
                        return True
                if id(option) not in seen:
                    seen.add(id(option))
                    pending += _parts(option)
        return False

    def _mark(self, key: str, name: str, interest: Interest, hops: int) -> None:
        """Note that a name leads to a load, and look for its users."""
        self.program.loading_words.add(name)
        self._ask(key, name, interest if hops <= _HOPS[interest] else Interest.NONE, hops)
        is_last = hops >= _HOPS[interest]
        takes_mode = interest == Interest.SCOPE and name in self.mode_words
        if not interest or (is_last and not takes_mode) or (key, name) in self._exported:
            return
        self._exported.add((key, name))
        package = key.rpartition("/")[0]
        if b".%s import *" % posixpath.basename(key).encode() in self.layout.source(package):
            self._mark(package, name, interest, hops)
        self._to_seek.append((key, name, interest, hops))

    def _ask_callers(self) -> None:
        sought, self._to_seek = self._to_seek, []
        all_users = self._users([function[:3] for function in sought])
        for (_, name, interest, hops), users in zip(sought, all_users, strict=True):
            for other in users:
                if hops < _HOPS[interest] and self._admit(other, interest):
                    self._ask(other, name, interest, hops + 1)
                elif interest == Interest.SCOPE and name in self.mode_words:
                    self._left_out.append((other, name))

    def _admit(self, key: str, interest: Interest) -> bool:
        """Add a caller's module to those that are evaluated, and return whether there was room."""
        if key not in self.program.loading_modules:
            if len(self.layout.source(key)) > self._bytes[interest]:
                return False
            self._bytes[interest] -= len(self.layout.source(key))
            self.program.loading_modules.add(key)
        return True

    def add_setters(self) -> bool:
        """Let the modules run that change a setting of some mode. Return whether any is new."""
        near_a_mode = {word for key in self.program.choosing_mode for word in self._near_mode(key)}
        settings = {(key, name) for key, name in self.program.settings if name in near_a_mode}
        found, setters = self._assigning(settings), []
        for key, name in settings:
            if not self.layout.source(key):
                continue
            for function in self.program.outline(self.layout.modules[key]).setters_of(name):
                if function not in self.program.loading_words:
                    setters.append((key, function, Interest.SCOPE))
                    self.program.loading_words.add(function)
        found = found.union(*self._users(setters)) - self.program.preparing
        self.program.preparing |= found
        return bool(found)

    def _assigning(self, variables: set[tuple[str, str]]) -> set[str]:
        """Return the modules that name a module, and assign to an attribute like its variable."""
        if not variables:
            return set()
        signs = [(f".{name} = ", posixpath.basename(key)) for key, name in variables]
        return {
            other
            for other, text in self.layout.all_texts()
            if any(contains(text, target) and contains(text, stem) for target, stem in signs)
        }

    def _near_mode(self, key: str) -> Iterator[str]:
        """Yield the words of the functions and top-level statements that spell a mode."""
        outline = self.program.outline(self.layout.modules[key])
        for statement in outline.statements:
            if not statement.node or not _SPELLS_MODE.search(
                outline.text(statement.first, statement.last)
            ):
                continue
            yield from statement.names.words
            for definition in outline.functions(statement):
                if _SPELLS_MODE.search(
                    outline.text(definition.node.lineno, definition.node.end_lineno)
                ):
                    yield from self.program.names(definition.node).words

    def _users(self, functions: list[tuple[str, str, Interest]]) -> list[list[str]]:
        """Return for each function the other modules that name it and its module, shallowest first.

        One pass serves them all, since the sources of a large distribution are not kept.
        """
        found: list[list[str]] = [[] for _ in functions]
        if not functions:
            return found
        for other, text in self.layout.all_texts():
            for (key, name, interest), users in zip(functions, found, strict=True):
                if contains(text, name) and self._uses(other, text, key, name, interest):
                    users.append(other)
        return [sorted(users, key=by_depth) for users in found]

    def _uses(self, user: str, text: bytes, key: str, name: str, interest: Interest) -> bool:
        layout = self.layout
        is_beside = layout.package_of(user) == layout.package_of(key) and contains(text, b"from .")
        if user == key or not (is_beside or contains(text, posixpath.basename(key))):
            return False
        if interest == Interest.PATH and not self._may_know_a_path(user, text):
            return False
        return any(word_uses(text, name.encode()))

    def _may_know_a_path(self, key: str, text: bytes) -> bool:
        """Return whether a module may know where one of the distribution's libraries is."""
        suffix = {"elf": ".so", "macho": ".dylib", "pe": ".dll"}[self.layout.tree.system]
        names_one = any(contains(text, suffix + after) for after in "\"'.*")
        return names_one or key in self.layout.top_level


def _parts(value: Value) -> list[Value]:
    """Return the values that using this one may call."""
    match value:
        case Bound():
            return [value.callee, *value.args]
        case Decorated():
            return [value.function]
        case GeneratorContext():
            return [value.call.callee]
        case Class():
            special = (slot for name, slot in value.slots.items() if _SPECIAL.fullmatch(name))
            return [*value.lineage[1:], *special]
        case Instance():
            return [value.cls]
        case Sequence():
            return list(value.items)
        case Dictionary():
            return list(value.slots.values())
    return []
