"""The imaginary Python process, which the evaluator's parts and the models of libraries share."""

import ast
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tvmbuild.pysource.loads.conditions import Conditions
from tvmbuild.pysource.loads.facts import Site
from tvmbuild.pysource.loads.layout import PREFIX, SITE, installed_path, normal
from tvmbuild.pysource.loads.operators import truth
from tvmbuild.pysource.loads.program import Program
from tvmbuild.pysource.loads.recorder import Recorder, Running
from tvmbuild.pysource.loads.state import Jump, State
from tvmbuild.pysource.loads.values import (
    Dictionary,
    External,
    Flags,
    Frame,
    Function,
    Holder,
    Instance,
    Module,
    Sequence,
    Value,
    either,
    item_value,
    options,
)

DEFAULT_IMPORT_FLAGS = 0x2
REST = "**"
"""The keyword under which a call passes an unknown for every parameter that it does not name."""
_STEPS_ALWAYS_GRANTED = 400


@dataclass
class Budget:
    """How much work one phase of the search may take. A step is about one expression."""

    steps: int
    steps_at_once: int
    """For one top-level statement, or one call from outside."""
    parsed_bytes: int
    """Of modules that name no loader, and are parsed only for their values."""


class Call(NamedTuple):
    """An entry of the call stack."""

    site: Site
    function: Function
    arguments: tuple[Value, ...]


class Context(State, ABC):
    def __init__(self, program: Program, budget: Budget) -> None:
        super().__init__()
        self.grant(budget)
        self.program = program
        self.layout = program.layout
        self.system = program.layout.tree.system
        self.recorder = Recorder(program.layout, self)
        self.conditions = Conditions(program)
        self.stack: list[Call] = []
        self.frame = Frame(Module(SITE, ""))
        """The frame that makes the call."""
        self.import_flags = Holder(
            {"flags": Flags(DEFAULT_IMPORT_FLAGS), "flags set at": self.site}
        )
        self.patches = Holder()
        """What the code has assigned to attributes of outside objects, by dotted name."""
        self.environ = Dictionary({"PATH": f"{PREFIX}/bin", "HOME": "/home"})
        self.sys_path = Sequence([SITE])
        self.hook_depth: int | None = None
        """The depth of the stack at which a replacement of `CDLL.__init__` was entered."""
        self._isolated = 0
        self._too_deep: Site | None = None
        self._modules: dict[str, Module] = {}
        self._search_path: tuple[tuple[Value, ...], list[str]] = (), []
        """The items of `sys.path` as they were last seen, and the folders among them."""

    def grant(self, budget: Budget) -> None:
        """Start a phase of the search, with a budget of its own."""
        self.budget = replace(budget)

    def run_isolated(
        self, code: Callable[[], object], site: Site, *, may_load: bool, is_in_turn: bool = False
    ) -> bool:
        """Run code with its own steps and call stack, and return whether it came to its end.

        No condition that is under way takes its effects back, since a module runs only once.
        `is_in_turn` says that the running statement's import is what runs the code.
        """
        saved = self.trail, self.fuel, self.stack, self.site, self.hook_depth, self.doubts
        withheld, self.withheld = self.withheld, 0
        frame, attempts, running = self.frame, self.attempts, self.recorder.running
        self.attempts, self.recorder.running = Holder(), Running(site.member)
        granted = max(min(self.budget.steps, self.budget.steps_at_once), _STEPS_ALWAYS_GRANTED)
        self.trail, self.fuel, self.stack, self.site, self.hook_depth = [], granted, [], site, None
        self._isolated += 1
        try:
            code()
        except Jump:
            return False
        except RecursionError:
            # Whatever was cut short may have been on its way to choosing a mode.
            if may_load or self.program.choosing_mode:
                self._too_deep = self._too_deep or site
            return False
        finally:
            self._isolated -= 1
            self.recorder.settle()
            imports = self.recorder.running.imports
            self.attempts, self.recorder.running = attempts, running
            self.budget.steps -= granted - self.fuel
            self.trail, self.fuel, self.stack, self.site, self.hook_depth, self.doubts = saved
            self.frame, self.withheld = frame, withheld
            self.recorder.adopt(imports if self._isolated and is_in_turn else [])
            # Only the outermost run is sure to have room on the stack for recording it.
            if self._too_deep and not self._isolated:
                self.recorder.gave_up(self._too_deep, "the code is nested too deeply to follow")
                self._too_deep = None
        return True

    def module(self, key: str) -> Module:
        """Return the module of this key without importing it."""
        if key not in self._modules:
            module = self._modules[key] = Module(key, self.layout.modules.get(key, ""))
            name = self.layout.name(key)
            is_package = key in self.layout.packages or not module.member
            file = installed_path(module.member) if module.member else None
            folders = Sequence([key]) if is_package else None
            package = name if is_package else name.rpartition(".")[0]
            spec = {"name": name, "origin": file, "submodule_search_locations": folders}
            module.slots = {"__name__": name, "__file__": file, "__package__": package}
            module.slots["__spec__"] = Instance(External("ModuleSpec"), spec | {"parent": package})
            module.slots |= {"__path__": folders} if is_package else {}
        return self._modules[key]

    def find_module(self, name: str, level: int = 0) -> str | None:
        """Return the key that the running code means by a name, or None if it is not our own."""
        return self.resolve(self.frame.module.key, name, level)

    def resolve(self, importer: str, name: str, level: int) -> str | None:
        """Return the key that a module means by an import, or None if it is not our own."""
        if level:
            package = self.layout.package_of(importer, level)
            return f"{package}/{name.replace('.', '/')}" if name else package
        first = name.partition(".")[0]
        if not name or first in sys.stdlib_module_names:
            return None
        if not (top := self.layout.find_top(first, importer, self._searched_folders())):
            return None
        key = top + name[len(first) :].replace(".", "/")
        # Other distributions share a namespace package.
        return key if top in self.layout.modules or self.layout.has(key) else None

    def _searched_folders(self) -> list[str]:
        if (items := self.sys_path.items) is not self._search_path[0]:
            entries = (o for item in items for o in options(item_value(item)))
            folders = dict.fromkeys(normal(entry) for entry in entries if isinstance(entry, str))
            self._search_path = items, [f for f in folders if f in self.layout.module_folders]
            self.fuel -= len(items) // 32
        return self._search_path[1]

    def branch(self, test: Value, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        """Run the side that the test selects, or both sides if it is undecided."""
        answer = truth(test)
        if answer is None:
            return self.fork([yes, no])
        return yes() if answer else no()

    def tested(self, test: ast.expr, value: Value, frame: Frame) -> Value:
        """Return the value of the test of an `if`, or else what is assumed of it."""
        if truth(value) is not None:
            return value
        self.site = Site(frame.source, test.lineno)
        if isinstance(test, ast.BoolOp):
            self.file_tests.pop(self.site, None)
        answer = self.conditions.answer(test, frame, tuple(call.site for call in self.stack))
        return value if answer is None else answer

    def changed_flags(self) -> tuple[Value, ...]:
        """Return the values that the import flags may have, or none if they are unchanged."""
        flags = options(self.import_flags.slots["flags"])
        return flags if any(option != DEFAULT_IMPORT_FLAGS for option in flags) else ()

    def skip_imports(self, why: str) -> None:
        """Note that code which is not followed may import any extension, if the flags matter."""
        if (flags := self.changed_flags()) and self.recorder.scope(either(flags)) != "local":
            extensions = sorted(self.layout.extensions)
            self.recorder.imported_some(self.flags_site(), extensions, either(flags), why)

    def flags_site(self) -> Site:
        """Return the call that gave the import flags their present value."""
        site: Site = max(options(self.import_flags.slots["flags set at"]))
        return site

    def site_of_mode(self, mode: Value) -> Site:
        """Return the innermost call that chooses this mode, and does not just pass it on."""
        depth = len(self.stack) if self.hook_depth is None else self.hook_depth
        site = self.stack[depth].site if depth < len(self.stack) else self.site
        for call in reversed(self.stack[:depth]):
            if not any(_spells_mode(argument, mode) for argument in call.arguments):
                break
            site = call.site
        return site

    @abstractmethod
    def call(self, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        """Return the result of a call."""

    @abstractmethod
    def attribute(self, owner: Value, name: str) -> Value:
        """Return an attribute, where MISSING may be among the options."""

    @abstractmethod
    def is_modelled(self, value: External) -> bool:
        """Return whether an outside name is known to exist."""

    @abstractmethod
    def set_attribute(self, owner: Value, name: str, value: Value) -> None:
        """Assign to an attribute."""

    @abstractmethod
    def within(self, manager: Value, body: Callable[[Value], None]) -> None:
        """Run the body of a `with` statement, giving it what the manager's entry returns."""

    @abstractmethod
    def import_module(self, name: str, level: int = 0) -> Value:
        """Import a module, and return it."""

    @abstractmethod
    def import_key(self, key: str) -> Value:
        """Import the one module of this key, and return it."""

    @abstractmethod
    def execute(self, node: ast.stmt, frame: Frame) -> None:
        """Run one statement."""

    @abstractmethod
    def run_body(self, function: Function, frame: Frame) -> None:
        """Run the body of a function, leaving what it returns in the frame."""

    @abstractmethod
    def run_text(self, text: str) -> Value:
        """Run source code in the calling frame, and return its value if it is an expression."""


def _spells_mode(argument: Value, mode: Value) -> bool:
    if isinstance(argument, str):
        return argument.startswith("RTLD_")
    return isinstance(argument, Flags) or (type(argument) is not bool and argument == mode != 0)
