"""A module's global variables. A top-level statement is run only when its result is needed."""

from stringzilla import contains

from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.facts import Site
from tvmbuild.pysource.loads.import_lines import ImportLine
from tvmbuild.pysource.loads.state import Raised
from tvmbuild.pysource.loads.values import (
    ANYTHING,
    MISSING,
    Either,
    External,
    Frame,
    ImportedName,
    Module,
    Unknown,
    Value,
    either,
    options,
    present,
)


class ModuleGlobals:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._program, self._layout = context.program, context.layout
        self.is_out_of_turn = False
        """Whether a statement is being run for its value, after its place in the import."""
        self.failed: set[Site] = set()
        """The top-level statements that could not be followed to their end."""
        self._searching: set[tuple[Module, str]] = set()
        self._resolving: set[ImportedName] = set()

    def open(self, module: Module) -> bool:
        """Prepare to take values from a module, and return whether its source can be had."""
        if module.opened:
            return True
        if module.member in self._layout.extensions:
            return False
        program = self._program
        is_free = program.run_everything or module.member in program.outlines
        if not is_free and module.key not in program.loading_modules:
            size = len(self._layout.text(module.member))
            if size > self._context.budget.parsed_bytes:
                self._context.skip_imports(f"{module.member} is too large to follow")
                return False
            self._context.budget.parsed_bytes -= size
        module.opened = True
        for index, statement in enumerate(program.outline(module.member).statements):
            if statement.changes_process and index not in module.done:
                self._run_out_of_turn(module, index)
        return True

    def value(self, module: Module, name: str) -> Value:
        """Return what a module's own statements bind to a name, or MISSING."""
        if not module.opened and name.startswith("__") and name in module.slots:
            return module.slots[name]
        if module.member:
            if not self.open(module):
                return Unknown(f"{module.slots['__name__']}.{name}")
            self._catch_up(module, name, writers=True)
        value = module.slots.get(name, MISSING)
        if type(value) in (ImportedName, Either):
            value = either(map(self._resolved, options(value)))
        is_setting = value is None or isinstance(value, int)
        if is_setting and self._context.frame.module.key in self._program.choosing_mode:
            self._program.settings.add((module.key, name))
        if not isinstance(value, int):
            return value
        # A default can be replaced by a later `from ... import *`, or under a computed name.
        starred = self.starred_value(module, name) if self._has_star_after(module, name) else None
        values: list[Value] = [value, starred] if isinstance(starred, int) else [value]
        if values[1:] and self._stars_surely_give(module, name):
            values = [starred]
        return present(either([*values, module.slots.get(ANYTHING, MISSING)]))

    def _stars_surely_give(self, module: Module, name: str) -> bool:
        """Return whether each `from ... import *` has run, and brings a name that it finds."""
        outline = self._program.outline(module.member)
        to_come = outline.statements[module.cursor :]
        for line in self._program.star_imports(module.member):
            key = self._context.resolve(module.key, line.module, line.level)
            has_run = not line.is_nested and not (to_come and to_come[0].first <= line.line)
            if not has_run or (key and contains(self._layout.source(key), b"__all__")):
                return False
        return not name.startswith("_")

    def _resolved(self, value: Value) -> Value:
        if not isinstance(value, ImportedName):
            return value
        if value in self._resolving:
            return Unknown(value.name)
        self._resolving.add(value)
        try:
            found = present(self._context.attribute(value.module, value.name))
        finally:
            self._resolving.discard(value)
        return Unknown(value.name) if found is MISSING else found

    def run_statement(self, module: Module, index: int) -> None:
        """Run a top-level statement. If it fails, the names that it binds become unknown."""
        module.done.add(index)
        outline = self._program.outline(module.member)
        statement = outline.statements[index]
        node, names = outline.node(statement), statement.names
        cursor, module.cursor = module.cursor, index

        def run() -> None:
            for name in sorted(names.binds):
                if outline.writers[name][0] < index:
                    # The statements that need the earlier value must run before it is replaced.
                    self._catch_up(module, name, writers=False)
                    self._catch_up(module, name, writers=True)
            if not node:
                raise Raised("SyntaxError")
            self._context.execute(node, Frame(module))

        may_load = not self._program.loading_words.isdisjoint(names.words)
        site = Site(module.member, statement.first)
        is_in_turn = not self.is_out_of_turn
        if not self._context.run_isolated(run, site, may_load=may_load, is_in_turn=is_in_turn):
            self.failed.add(site)
            for name in names.binds - module.slots.keys():
                module.slots[name] = Unknown(f"{name}, whose definition could not be followed")
        module.cursor = cursor

    def _catch_up(self, module: Module, name: str, *, writers: bool) -> None:
        """Run the statements that write or read a name, and whose turn has passed."""
        outline = self._program.outline(module.member)
        indexes = (outline.writers if writers else outline.readers).get(name, ())
        while (count := module.progress.get((writers, name), 0)) < len(indexes):
            if (index := indexes[count]) >= module.cursor:
                break
            if index not in module.done:
                self._run_out_of_turn(module, index)
            module.progress[writers, name] = max(count + 1, module.progress.get((writers, name), 0))

    def _run_out_of_turn(self, module: Module, index: int) -> None:
        before, self.is_out_of_turn = self.is_out_of_turn, True
        try:
            self.run_statement(module, index)
        finally:
            self.is_out_of_turn = before

    def _has_star_after(self, module: Module, name: str) -> bool:
        """Return whether a `from ... import *` follows every statement that binds the name."""
        if not module.member or not (stars := self._program.star_imports(module.member)):
            return False
        outline = self._program.outline(module.member)
        writers = (outline.statements[index] for index in outline.writers.get(name, ()))
        return all(writer.last < stars[-1].line for writer in writers if name in writer.names.binds)

    def starred_value(self, module: Module, name: str) -> Value:
        """Return what a `from ... import *` brings into a module under a name, or MISSING."""
        if not module.opened or (module, name) in self._searching:
            return MISSING
        found = MISSING
        self._searching.add((module, name))
        try:
            for line in reversed(self._program.star_imports(module.member)):
                value = self._exported(module, line, name)
                if value is not MISSING and not isinstance(value, Unknown):
                    return value
                found = value if found is MISSING else found
        finally:
            self._searching.discard((module, name))
        if found is MISSING and self._program.outline(module.member).unreadable:
            return Unknown(f"{module.member}, which cannot be parsed")
        return found

    def _exported(self, importer: Module, line: ImportLine, name: str) -> Value:
        """Return what one `from ... import *` offers under a name, or MISSING."""
        context = self._context
        if (key := context.resolve(importer.key, line.module, line.level)) is None:
            value = present(context.attribute(External(line.module), name))
            is_guess = isinstance(value, External) and not context.is_modelled(value)
            return Unknown(value.name) if is_guess else value
        module = context.module(key)
        if module.member in self._layout.extensions:
            return Unknown(f"{line.module}.{name}")
        text = self._layout.text(module.member) if module.member else b""
        if not contains(text, name) and not contains(text, b"import *"):
            return MISSING
        value = self.value(module, name)
        return self.starred_value(module, name) if value is MISSING else value
