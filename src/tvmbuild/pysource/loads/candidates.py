"""Finds the modules and the functions that may load, so that the rest need not be parsed.

A byte search finds the modules that name a loader. Each function there that does so is tried with
unknown arguments. If its callers could make it load something of note, they are sought in turn.
"""

import posixpath
import re
from collections import deque
from enum import IntEnum
from functools import cached_property

from stringzilla import contains

from tvmbuild.pysource.index import SourceIndex
from tvmbuild.pysource.loaders import LOADERS, PROVIDERS, WORDS
from tvmbuild.pysource.loads.context import Budget
from tvmbuild.pysource.loads.entry_points import EntryPoints
from tvmbuild.pysource.loads.evaluator import Evaluator
from tvmbuild.pysource.loads.layout import SiteLayout, by_depth
from tvmbuild.pysource.loads.outline import Definition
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
from tvmbuild.pysource.mentions import uses_word

_SMALL_MODULE = 16_000
_PASSES_MODE = re.compile(rb"RTLD_|dlopen|DLL\([^\n]{0,200},")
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
    def __init__(self, layout: SiteLayout, index: SourceIndex) -> None:
        self.layout = layout
        self.program = Program(layout, set(WORDS))
        self.wrappers: dict[tuple[str, Definition], None] = {}
        """The functions that load, with their modules. Each comes before those that call it."""
        self._pending: deque[tuple[str, str, Interest, int]] = deque()
        self._asked: dict[tuple[str, str], Interest] = {}
        self._tried: set[tuple[str, Definition]] = set()
        self._exported: set[tuple[str, str]] = set()
        self._bytes = dict(_CALLER_BYTES)
        self._choosing_scope: set[str] = set()
        """The modules that pass a mode to a loader, as far as their text tells."""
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
            if key in self.program.loading_modules and _PASSES_MODE.search(layout.text(member)):
                self._choosing_scope.add(key)
        while self._pending:
            self._follow(*self._pending.popleft())
        for key in self._choosing_scope:
            while key in layout.modules or key in layout.module_folders:
                if len(layout.source(key)) <= _SMALL_MODULE:
                    self.program.preparing.add(key)
                key = key.rpartition("/")[0]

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
            is_near = interest or hops < _HOPS[interest]
            for definition in outline.functions_that_mention(statement, word) if is_near else ():
                is_new = (key, definition) not in self._tried
                if is_new and word in self.program.names(definition.node).words:
                    self._tried.add((key, definition))
                    self._follow_function(key, definition, word, interest, hops)
            names = statement.names
            if not interest or word not in names.words:
                continue
            if names.imports and word in names.binds:
                if key in self.layout.packages and word not in WORDS:
                    self._mark(key, word, interest, hops - 1)
                continue
            for name in sorted(names.binds):
                if self._can_load(self._trial.value_of(key, name), depth=3):
                    self._mark(key, name, interest, hops)

    def _follow_function(
        self, key: str, definition: Definition, word: str, interest: Interest, hops: int
    ) -> None:
        found = min(interest, self._try(key, definition)) if interest else interest
        if found or word in WORDS:
            self.wrappers[key, definition] = None
        name = definition.node.name
        if definition.classes and _SPECIAL.fullmatch(name):
            name = definition.classes[-1]
        self._mark(key, name, found, hops + (found <= Interest.PATH))

    def _try(self, key: str, definition: Definition) -> Interest:
        """Call a function with unknown arguments, and return how much its callers matter."""
        trial, recorder = self._trial, self._recorder
        recorder.loads, recorder.scopes_for_callers = [], set()
        result = trial.try_function(key, definition, use_defaults=False)
        scopes = recorder.scopes_for_callers | {load.scope for load in recorder.loads}
        if recorder.scopes_for_callers - {"local"}:
            self.program.generic.add(definition.node)
        if scopes - {"local"} or trial.changed_flags_in_trial or self._can_load(result, depth=1):
            return Interest.SCOPE
        if any(load.libraries and load.certain for load in recorder.loads):
            return Interest.TIME
        is_open = recorder.scopes_for_callers or any(load.libraries for load in recorder.loads)
        return Interest.PATH if is_open else Interest.NONE

    def _can_load(self, value: Value, depth: int) -> bool:
        """Return whether a value is a loader or a wrapper of one, or holds one."""
        for option in options(item_value(value)):
            parts: list[Value] = []
            match option:
                case External(name) if name in LOADERS or name == "sys.setdlopenflags":
                    return True
                case Function() if self.program.may_load(option):
                    return True
                case Instance(cls=External("ctypes.LibraryLoader")):
                    return True
                case Bound():
                    parts = [option.callee, *option.args]
                case Decorated():
                    parts = [option.function]
                case GeneratorContext():
                    parts = [option.call.callee]
                case Class():
                    special = (v for k, v in option.slots.items() if _SPECIAL.fullmatch(k))
                    parts = [*option.lineage[1:], *special]
                case Instance():
                    parts = [option.cls]
                case Sequence():
                    parts = list(option.items)
                case Dictionary():
                    parts = list(option.slots.values())
            if depth and any(self._can_load(part, depth - 1) for part in parts[:16]):
                return True
        return False

    def _mark(self, key: str, name: str, interest: Interest, hops: int) -> None:
        """Note that a name leads to a load, and look for its users."""
        self.program.loading_words.add(name)
        self._ask(key, name, interest if hops <= _HOPS[interest] else Interest.NONE, hops)
        if not interest or hops >= _HOPS[interest] or (key, name) in self._exported:
            return
        self._exported.add((key, name))
        package = key.rpartition("/")[0]
        if b".%s import *" % posixpath.basename(key).encode() in self.layout.source(package):
            self._mark(package, name, interest, hops)
        for other in self._users(key, name, interest):
            if other not in self.program.loading_modules:
                if len(self.layout.source(other)) > self._bytes[interest]:
                    continue
                self._bytes[interest] -= len(self.layout.source(other))
                self.program.loading_modules.add(other)
            self._ask(other, name, interest, hops + 1)

    def _users(self, key: str, name: str, interest: Interest) -> list[str]:
        """Return the other modules that name both a function and its module, shallowest first."""
        word, package = name.encode(), self.layout.package_of(key)
        stem = posixpath.basename(key).encode()
        found = []
        for other in self._with_paths if interest == Interest.PATH else self.layout.modules:
            text = self._texts[other]
            if other != key and contains(text, word):
                is_beside = self.layout.package_of(other) == package and b"from ." in text
                if (is_beside or contains(text, stem)) and uses_word(text, word):
                    found.append(other)
        return sorted(found, key=by_depth)

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        return {key: self.layout.text(member) for key, member in self.layout.modules.items()}

    @cached_property
    def _with_paths(self) -> list[str]:
        """The modules that may know where one of the distribution's libraries is."""
        suffix = {"elf": ".so", "macho": ".dylib", "pe": ".dll"}[self.layout.tree.system]
        endings = [suffix + after for after in "\"'.*"]
        tops = set(self.layout.top_level)
        return [
            key
            for key, text in self._texts.items()
            if key in tops or (contains(text, suffix) and any(contains(text, e) for e in endings))
        ]
