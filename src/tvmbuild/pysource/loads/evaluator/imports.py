"""Follows imports in Python's order. Of most modules, only the import lines are read."""

import sys
from bisect import bisect_left
from collections.abc import Iterator
from typing import Literal

from tvmbuild.pysource.loads.context import DEFAULT_IMPORT_FLAGS, Context
from tvmbuild.pysource.loads.evaluator.module_globals import ModuleGlobals
from tvmbuild.pysource.loads.import_lines import ImportLine
from tvmbuild.pysource.loads.layout import SITE
from tvmbuild.pysource.loads.state import Raised
from tvmbuild.pysource.loads.values import (
    FINISHED,
    MISSING,
    External,
    ImportedName,
    Module,
    Unknown,
    Value,
    either,
    present,
)
from tvmbuild.pysource.outline import Outline, Statement

_Targets = Iterator[tuple[str, bool]]
"""The keys of modules to import, each with whether the import is sure to happen."""


class Importer:
    def __init__(self, context: Context, module_globals: ModuleGlobals) -> None:
        self._context, self._globals = context, module_globals
        self._program, self._layout = context.program, context.layout
        self.follows: Literal["all", "sure", "none"] = "all"
        """Which imports have their effects. The others only give their values."""
        self.records_for = ""
        """If it names an exception, every import is recorded, with whether that would be caught."""
        self.started: set[str] = set()
        self._surely_imported: set[str] = set()
        self._walked: set[tuple[str, Value, bool]] = set()

    def import_module(self, name: str, level: int = 0) -> Value:
        context = self._context
        key = context.find_module(name, level)
        if key is None:
            self._note_outside(name, sure=not context.forks)
            if name.partition(".")[0] not in sys.stdlib_module_names:
                context.doubts += 1
                context.recorder.may_raise("ImportError")
            return External(name)
        if not self._layout.has(key):
            context.doubts += 1
            return Unknown(f"the module {name}, which is not in the distribution")
        self.import_with_parents(key)
        return context.module(key)

    def import_with_parents(self, key: str) -> None:
        for step in self._layout.with_parents(key):
            self.import_key(step)

    def import_key(self, key: str) -> Value:
        context = self._context
        context.doubts += self._layout.modules.get(key) in self._layout.extensions
        if self.records_for and (member := self._layout.modules.get(key)):
            context.recorder.imported(context.site, member, DEFAULT_IMPORT_FLAGS, self.records_for)
        self._walk(iter([(key, not context.forks)]))
        return context.module(key)

    def import_from(self, source: Value, name: str) -> Value:
        """Return what `from source import name` binds."""
        if isinstance(source, Module) and self._layout.has(key := f"{source.key}/{name}"):
            outline = self._program.outlines.get(source.member)
            writers = outline.writers.get(name, ()) if outline else ()
            is_shadowed = name in source.slots or any(index < source.cursor for index in writers)
            value = self._globals.value(source, name) if is_shadowed else MISSING
            if value is MISSING or isinstance(value, Module):
                return self.import_key(key)
            return present(value)
        if (value := present(self._context.attribute(source, name))) is not MISSING:
            return value
        if isinstance(source, External):
            raise Raised("ImportError")
        self._context.doubts += 1
        return Unknown(name)

    def import_lazily(self, source: Value, name: str) -> Value:
        """Return what `from source import name` binds, or a stand-in if nothing can load by it."""
        can_wait = (
            isinstance(source, Module)
            and not self._program.run_everything
            and source.cursor == FINISHED
            and source.key not in self._program.loading_modules
            and name not in source.slots
            and name not in self._program.loading_words
            and not self._layout.has(f"{source.key}/{name}")
        )
        return ImportedName(source, name) if can_wait else self.import_from(source, name)

    def _note_outside(self, name: str, *, sure: bool) -> None:
        """Record the import of another distribution's module."""
        top, context = name.partition(".")[0], self._context
        if top in sys.stdlib_module_names or not top.isidentifier() or self._globals.is_out_of_turn:
            return
        if flags := context.changed_flags():
            context.recorder.imported_outside(context.flags_site(), top, either(flags))
        context.recorder.outside[top] = context.recorder.outside.get(top, False) or sure

    def _walk(self, first: _Targets) -> None:
        """Import these modules and what they import, depth first as Python does."""
        if self.follows == "none" or self._globals.is_out_of_turn:
            return
        context, pending = self._context, [first]
        while pending:
            key, sure = next(pending[-1], ("", False))
            if not key:
                pending.pop()
                continue
            member = self._layout.modules.get(key)
            if not member or key in self._surely_imported or (not sure and self.follows == "sure"):
                continue
            if (visit := (key, context.import_flags.slots["flags"], sure)) in self._walked:
                continue
            self._walked.add(visit)
            is_new = key not in self.started
            self.started.add(key)
            if sure:
                self._surely_imported.add(key)
            if member in self._layout.extensions:
                if flags := context.changed_flags():
                    context.recorder.imported(context.flags_site(), member, either(flags))
            elif is_new and self._must_run(key):
                self._run_module(context.module(key), sure=sure)
            else:
                pending.append(self._targets(key, self._program.imports(member), sure=sure))

    def _must_run(self, key: str) -> bool:
        """Return whether it is not enough to follow a module's import lines."""
        program, context = self._program, self._context
        if program.run_everything or key in program.loading_modules or key in program.preparing:
            return True
        return bool(context.changed_flags()) and self._globals.open(context.module(key))

    def _targets(self, importer: str, lines: list[ImportLine], *, sure: bool) -> _Targets:
        for line in lines:
            surely = sure and line.is_sure
            if (target := self._context.resolve(importer, line.module, line.level)) is None:
                self._note_outside(line.module, sure=surely)
                continue
            if target not in self._surely_imported:
                for step in self._layout.with_parents(target):
                    yield step, surely
            if line.listed and target in self._layout.module_folders:
                for name in line.names:
                    yield f"{target}/{name}", surely

    def _run_module(self, module: Module, *, sure: bool) -> None:
        """Run the statements that may load, and follow the imports of the others."""
        context = self._context
        module.opened = True
        lines = self._program.imports(module.member)
        numbers = [line.line for line in lines]
        forks, context.forks = context.forks, int(not sure)
        outline = self._program.outline(module.member)
        for index, statement in enumerate(outline.statements):
            module.cursor = index
            if index not in module.done and self._has_its_turn(module, outline, statement):
                self._globals.run_statement(module, index)
            elif statement.names.imports:
                start = bisect_left(numbers, statement.first)
                end = bisect_left(numbers, statement.last + 1)
                self._walk(self._targets(module.key, lines[start:end], sure=sure))
        module.cursor, context.forks = FINISHED, forks

    def _has_its_turn(self, module: Module, outline: Outline, statement: Statement) -> bool:
        """Return whether a statement runs in its place, and not only if its result is needed."""
        program, names = self._program, statement.names
        chooses_imports = names.imports and hasattr(statement.node, "body")
        return bool(
            program.run_everything
            or not program.loading_words.isdisjoint(names.words)
            or statement.changes_process
            or (module.key in program.preparing and outline.has_effects(statement))
            or (chooses_imports and module.key.rpartition("/")[0] == SITE)
            or (statement.node and self._context.changed_flags())
        )
