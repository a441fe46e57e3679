"""An abstract interpreter: it evaluates Python over partly known values, and runs nothing.

Each part is given the parts below it. To go up, as a property does when it calls a function, a part
asks the `Context`, whose abstract methods `Evaluator` hands to the right part.

| Part | Its job |
|---|---|
| `ModuleGlobals` | Runs a module's top-level statements when their results are needed |
| `Importer` | Follows imports in Python's order, and runs the statements that may load |
| `Attributes` | Reads and writes the attributes of modules, classes and instances |
| `Calls` | Calls functions, classes and context managers |
| `Expressions`, `Statements` | Give each node of the syntax tree its meaning |
"""

import ast
from collections.abc import Callable

from tvmbuild.pysource.loads import models
from tvmbuild.pysource.loads.context import Budget, Context
from tvmbuild.pysource.loads.evaluator.attributes import Attributes
from tvmbuild.pysource.loads.evaluator.calls import Calls
from tvmbuild.pysource.loads.evaluator.expressions import Expressions
from tvmbuild.pysource.loads.evaluator.imports import Importer
from tvmbuild.pysource.loads.evaluator.module_globals import ModuleGlobals
from tvmbuild.pysource.loads.evaluator.statements import Statements
from tvmbuild.pysource.loads.program import Program
from tvmbuild.pysource.loads.values import External, Frame, Function, Value


class Evaluator(Context):
    def __init__(self, program: Program, budget: Budget) -> None:
        super().__init__(program, budget)
        self.globals = ModuleGlobals(self)
        self.importer = Importer(self, self.globals)
        self._attributes = attributes = Attributes(self, self.globals)
        self.calls = Calls(self, self.globals, attributes)
        expressions = Expressions(self, self.globals, attributes, self.calls)
        self._statements = Statements(self, self.importer, attributes, self.calls, expressions)

    def call(self, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        return self.calls.call(callee, args, kwargs)

    def within(self, manager: Value, body: Callable[[Value], None]) -> None:
        self.calls.within(manager, body)

    def attribute(self, owner: Value, name: str) -> Value:
        return self._attributes.get(owner, name)

    def set_attribute(self, owner: Value, name: str, value: Value) -> None:
        self._attributes.set(owner, name, value)

    def is_modelled(self, value: External) -> bool:
        return models.is_known(value.name)

    def import_module(self, name: str, level: int = 0) -> Value:
        return self.importer.import_module(name, level)

    def import_key(self, key: str) -> Value:
        return self.importer.import_key(key)

    def execute(self, node: ast.stmt, frame: Frame) -> None:
        self._statements.execute(node, frame)

    def run_body(self, function: Function, frame: Frame) -> None:
        self._statements.run_body(function, frame)

    def run_text(self, text: str) -> Value:
        return self._statements.run_text(text)
