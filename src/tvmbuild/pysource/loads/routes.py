"""Which public module's import leads to one of a distribution's modules, and how surely.

Most modules are reached from the top by import lines that nothing encloses. For any other, the
search goes backwards from it, and evaluates only the statements of the modules that import it.
"""

import ast
import posixpath
from collections.abc import Collection, Iterator
from functools import cached_property

from stringzilla import contains

from tvmbuild.pysource.loads import handlers
from tvmbuild.pysource.loads.context import Budget
from tvmbuild.pysource.loads.evaluator import Evaluator
from tvmbuild.pysource.loads.facts import Route, Site, Tree, depends_on_condition
from tvmbuild.pysource.loads.import_lines import ImportLine, read_imports
from tvmbuild.pysource.loads.layout import SiteLayout, by_depth, module_key
from tvmbuild.pysource.loads.program import Program
from tvmbuild.pysource.outline import Def, Statement
from tvmbuild.pysource.public_names import is_auxiliary, is_public, public_parent

_ONE_MODULE = Budget(steps=4_000, steps_at_once=2_000, parsed_bytes=40_000)
_MAX_IMPORTERS = 12
"""For one module. No more are evaluated."""
_MAX_MODULES = 24
"""For one question. The importers of no more are sought."""
_IMPORT_FUNCTIONS = {"import_module", "__import__", "module_from_spec", "ExtensionFileLoader"}


class Routes:
    """`error` is the exception by which the module in question would fail."""

    def __init__(self, tree: Tree, error: str) -> None:
        self._layout, self._error = SiteLayout(tree), error
        self.program = Program(self._layout, set())
        self._evaluator = Evaluator(self.program, _ONE_MODULE)
        self._evaluator.importer.follows = "none"
        self._evaluator.importer.records_for = error
        self._sought: dict[str, Route | None] = {}

    def from_the_top(self, members: Collection[str]) -> dict[str, str]:
        """Return those members that a top-level module imports by plain lines, with its name."""
        found: dict[str, str] = {}
        for top in self._tops:
            pending = [top]
            for key in pending:
                if (member := self._layout.modules.get(key)) and member not in found:
                    found[member] = self._layout.public_name(top)
                    for line in read_imports(self._layout.read(member)):
                        if not line.is_nested:
                            pending += self._imported_by(key, line)
        return {member: found[member] for member in members if member in found}

    def to(self, member: str) -> Route | None:
        """Return the best route to a module or an extension, or None if users have none."""
        if top := self.from_the_top([member]).get(member):
            return Route(top)
        key = module_key(member)
        name = self._layout.public_name(key)
        route = self._best(key)
        if member not in self._layout.extensions:
            return route
        if route is None and not is_auxiliary(name):
            if len(self._layout.extensions) == 1 and all(map(str.isidentifier, name.split("."))):
                # The distribution has it for the sake of another, which imports it by this name.
                return Route(name)
            unknown = f"no Python source imports {name}, though compiled code may"
            return Route(self._nearest_public(name), unknown, is_later=True)
        return route

    @cached_property
    def _tops(self) -> list[str]:
        """The top-level modules: the public ones, if there are any."""
        tops = self._layout.top_level
        public = [key for key in tops if is_public(self._layout.public_name(key))]
        return public or [key for key in tops if not is_auxiliary(self._layout.public_name(key))]

    def _nearest_public(self, name: str) -> str:
        tops = [self._layout.public_name(key) for key in self._tops]
        parent = public_parent(name)
        is_module = any(f"{parent}.".startswith(f"{top}.") for top in tops)
        return parent if is_module or not tops else tops[0]

    def _best(self, key: str) -> Route | None:
        name = self._layout.public_name(key)
        if key in self._tops:
            return Route(name)
        if key not in self._sought:
            if len(self._sought) >= _MAX_MODULES:
                return Route(self._nearest_public(name), _too_many(name))
            self._sought[key] = None
            self._sought[key] = self._to_public(key) if is_public(name) else self._to_private(key)
        return self._sought[key]

    def _to_public(self, key: str) -> Route:
        """Return the route to a module that users may import, unless it is an optional back end.

        It is one if its own package imports it, and always survives its failure.
        """
        name, optional = self._layout.public_name(key), None
        package, _, last = name.rpartition(".")
        # A package such as cv2 puts the extension of its own name in its place.
        is_the_package = last == package and self._layout.modules[key] in self._layout.extensions
        own = Route(package if is_the_package else name)
        for importer, step in self._imports_of(key):
            if not step.is_caught:
                is_enough = importer in self._tops and not step.unknown
                return Route(self._layout.public_name(importer)) if is_enough else own
            optional = optional or (importer, step)
        if optional is None:
            return own
        return _joined(self._best(optional[0]), optional[1]) or own

    def _to_private(self, key: str) -> Route | None:
        best = None
        for importer, step in self._imports_of(key):
            if best and best.rank <= step.rank:
                continue
            if route := _joined(self._best(importer), step):
                best = min(best or route, route, key=lambda found: found.rank)
                if not any(best.rank):
                    break
        return best

    def _imports_of(self, key: str) -> Iterator[tuple[str, Route]]:
        """Yield the modules that import this one, each with how surely its own import does so."""
        for count, (importer, lines) in enumerate(self._possible_importers(key)):
            if count == _MAX_IMPORTERS:
                yield importer, Route("", _too_many(self._layout.public_name(key)))
                return
            if any(not line.is_nested for line in lines):
                yield importer, Route("")
            elif steps := [*self._evaluated(importer, key)] or [*self._unrun(importer, key, lines)]:
                yield importer, min(steps, key=lambda step: step.rank)

    def _possible_importers(self, key: str) -> Iterator[tuple[str, list[ImportLine]]]:
        """Yield the modules that may import this one, each with its import lines that do so."""
        layout, stem = self._layout, posixpath.basename(key)
        for other in self._searched:
            if f"{other}/".startswith(f"{key}/"):
                continue
            if contains(text := layout.read(layout.modules[other]), stem):
                lines = read_imports(text, in_functions=True)
                lines = [line for line in lines if key in self._imported_by(other, line)]
                if lines or any(contains(text, word) for word in _IMPORT_FUNCTIONS):
                    yield other, lines

    @cached_property
    def _searched(self) -> list[str]:
        keys = (k for k in self._layout.modules if not is_auxiliary(self._layout.public_name(k)))
        return sorted(keys, key=by_depth)

    def _imported_by(self, importer: str, line: ImportLine) -> list[str]:
        if (target := self._evaluator.resolve(importer, line.module, line.level)) is None:
            return []
        names = line.names if target in self._layout.module_folders else []
        return [*self._layout.with_parents(target), *(f"{target}/{name}" for name in names)]

    def _evaluated(self, importer: str, key: str) -> Iterator[Route]:
        """Yield each import of a module that running the importer's own statements comes to."""
        evaluator = self._evaluator
        module = evaluator.module(importer)
        evaluator.grant(_ONE_MODULE)
        outline = self.program.outline(module.member)
        evaluator.globals.open(module)
        for index, statement in enumerate(outline.statements):
            if index not in module.done and _may_import(statement):
                evaluator.globals.run_statement(module, index)
        for load in evaluator.recorder.loads:
            is_ours = load.certain and load.during == module.member
            if is_ours and self._layout.modules[key] in load.libraries:
                yield Route("", load.condition, is_caught=load.is_caught)

    def _unrun(self, importer: str, key: str, lines: list[ImportLine]) -> Iterator[Route]:
        """Yield the import lines that the evaluator did not come to, but that may run."""
        member = self._layout.modules[importer]
        outline = self.program.outline(member)
        name = self._layout.public_name(key)
        for line in lines:
            site = Site(member, line.line)
            statement = next(
                (s for s in outline.statements if s.first <= site.line <= s.last), None
            )
            node = outline.node(statement) if statement else None
            around, is_in_function = _enclosing(node, line.line) if node else ([], False)
            is_caught = handlers.survives(around, self._error, posixpath.basename(key))
            if is_in_function:
                unknown = f"{name} is imported only when a function is called ({site})"
                yield Route("", unknown, is_later=True, is_caught=is_caught)
            elif not node or Site(member, node.lineno) in self._evaluator.globals.failed:
                yield Route("", depends_on_condition(site), is_caught=is_caught)


def _too_many(name: str) -> str:
    return f"the modules that import {name} are too many to follow"


def _may_import(statement: Statement) -> bool:
    names, node = statement.names, statement.node
    if node is None or isinstance(node, Def | ast.ClassDef | ast.Import | ast.ImportFrom):
        return False
    is_call = bool(names.calls) or isinstance(node, ast.Expr | ast.Try)
    return names.imports or is_call or not _IMPORT_FUNCTIONS.isdisjoint(names.words)


def _enclosing(statement: ast.stmt, line: int) -> tuple[list[ast.Try], bool]:
    """Return the `try` statements around a line in its own function, and whether it is in one."""
    around: list[ast.Try] = []
    is_in_function = False
    for node in ast.walk(statement):
        guard = handlers.as_try(node) if isinstance(node, ast.With) else node
        if not isinstance(guard, Def | ast.Try):
            continue
        if guard.body[0].lineno <= line <= (guard.body[-1].end_lineno or 0):
            around = [*around, guard] if isinstance(guard, ast.Try) else []
            is_in_function |= isinstance(guard, Def)
    return around, is_in_function


def _joined(first: Route | None, then: Route) -> Route | None:
    if first is None:
        return None
    return Route(
        first.module,
        first.unknown or then.unknown,
        first.is_later or then.is_later,
        # What encloses the import of a module does not enclose a later call of its function.
        then.is_caught or (first.is_caught and not then.is_later),
    )
