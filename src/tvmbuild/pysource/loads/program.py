"""What is known of a distribution's source whatever is being evaluated, and the parsed parts."""

import ast
from dataclasses import dataclass, field

from tvmbuild.pysource.loads.import_lines import ImportLine, read_imports
from tvmbuild.pysource.loads.layout import SiteLayout
from tvmbuild.pysource.loads.values import Bound, Function, Value, is_loader, options
from tvmbuild.pysource.names import Names, names_in
from tvmbuild.pysource.outline import Outline


@dataclass
class Program:
    layout: SiteLayout
    loading_words: set[str]
    """Names whose use may lead to a load: those of loaders, and of their wrappers and aliases."""
    loading_modules: set[str] = field(default_factory=set)
    """The keys of the modules that use such names."""
    choosing_mode: set[str] = field(default_factory=set)
    """The keys of the modules that may give a loader a mode."""
    settings: set[tuple[str, str]] = field(default_factory=set)
    """The global numbers and switches that those modules have read, as (module's key, name)."""
    preparing: set[str] = field(default_factory=set)
    """The modules whose calls and assignments run too, since they may set up a load."""
    run_everything: bool = False
    """Whether every statement runs in its turn, as is affordable in a small distribution."""
    generic: set[ast.AST] = field(default_factory=set)
    """The functions that may load globally, with a path or a mode that their callers choose."""
    outlines: dict[str, Outline] = field(default_factory=dict)
    _imports: dict[str, list[ImportLine]] = field(default_factory=dict)
    _stars: dict[str, list[ImportLine]] = field(default_factory=dict)
    _names: dict[ast.AST, Names] = field(default_factory=dict)

    def outline(self, member: str) -> Outline:
        if member not in self.outlines:
            self.outlines[member] = Outline(self.layout.text(member))
        return self.outlines[member]

    def imports(self, member: str) -> list[ImportLine]:
        if member not in self._imports:
            self._imports[member] = read_imports(self.layout.text(member))
        return self._imports[member]

    def star_imports(self, member: str) -> list[ImportLine]:
        if member not in self._stars:
            self._stars[member] = [line for line in self.imports(member) if line.is_star]
        return self._stars[member]

    def names(self, function: ast.AST) -> Names:
        """Return the names in a function, with those in the functions that it defines."""
        if function not in self._names:
            self._names[function] = names_in(function, into_functions=True)
        return self._names[function]

    def takes_mode(self, value: Value) -> bool:
        """Return whether calling a value may load globally, as its arguments decide."""
        for option in options(value):
            callee = option.callee if isinstance(option, Bound) else option
            if is_loader(callee) or (isinstance(callee, Function) and callee.node in self.generic):
                return True
        return False

    def may_load(self, function: Function) -> bool:
        """Return whether a function uses the name of a loader or of a wrapper of one."""
        is_candidate = self.run_everything or function.frame.module.key in self.loading_modules
        return is_candidate and not self.loading_words.isdisjoint(self.names(function.node).words)

    def release(self) -> None:
        """Free the texts and the syntax trees, to which the evaluator's cycles still refer.

        Left to the garbage collector, they would cost a tenth of the time, and stay long.
        """
        for outline in self.outlines.values():
            for statement in outline.statements:
                if statement.node:
                    vars(statement.node).clear()
        for function in self._names:
            vars(function).clear()
        self.outlines.clear()
        self._names.clear()
        self._imports.clear()
        self.layout.forget_texts()
