"""The ways in which code starts to run: a .pth file, an import, or a call from outside."""

import ast
import posixpath
from collections.abc import Callable
from functools import partial

from tvmbuild.pysource.loads.context import DEFAULT_IMPORT_FLAGS, REST
from tvmbuild.pysource.loads.evaluator import Evaluator
from tvmbuild.pysource.loads.facts import Site
from tvmbuild.pysource.loads.layout import SITE
from tvmbuild.pysource.loads.state import Jump
from tvmbuild.pysource.loads.values import (
    ANY_ARGUMENT,
    Bound,
    Class,
    Flags,
    Frame,
    Function,
    GeneratorContext,
    Instance,
    Module,
    Value,
    bounded,
    clock,
    either,
    is_loader,
    options,
)
from tvmbuild.pysource.outline import Definition
from tvmbuild.pysource.public_names import is_public

_ARGUMENTS = {REST: ANY_ARGUMENT}


class EntryPoints:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._layout = evaluator, evaluator.layout
        self.changed_flags_in_trial = False
        """Whether the last call of `try_function` set the import flags at any time."""

    def run_pth(self, member: str) -> None:
        """Do what `site` does with a .pth file: run its import lines, and search its folders."""
        for number, line in enumerate(self._layout.text(member).split(b"\n"), 1):
            text = line.decode("utf-8", "replace").strip()
            if text.startswith(("import ", "import\t")):
                self._run_pth_line(Site(member, number), text)
            elif text and not text.startswith("#"):
                path = self._evaluator.sys_path
                path.slots["items"] = bounded((*path.items, posixpath.join(SITE, text)))

    def _run_pth_line(self, site: Site, text: str) -> None:
        def run() -> None:
            self._evaluator.frame = Frame(Module(f"{SITE}/site", ""))
            self._evaluator.frame.module.slots["sitedir"] = SITE
            self._evaluator.frame.source = site.member
            self._evaluator.run_text(text)

        self._evaluator.run_isolated(run, site, may_load=True)

    def import_as_user(self, key: str) -> None:
        site = Site(self._layout.modules[key], 1)
        self._evaluator.run_isolated(
            lambda: self._evaluator.importer.import_with_parents(key), site, may_load=False
        )

    def report_changed_flags(self) -> None:
        """Record that the import flags were left changed, if they were, and restore them."""
        if flags := self._evaluator.changed_flags():
            self._evaluator.recorder.left_flags(self._evaluator.flags_site(), either(flags))
        self._evaluator.import_flags.slots["flags"] = Flags(DEFAULT_IMPORT_FLAGS)

    def value_of(self, key: str, name: str) -> Value:
        found: list[Value] = []
        site = Site(self._layout.modules[key], 1)
        read = self._evaluator.globals.value
        self._evaluator.run_isolated(
            lambda: found.append(read(self._evaluator.module(key), name)), site, may_load=False
        )
        return either(found)

    def try_function(self, key: str, definition: Definition, *, use_defaults: bool) -> Value:
        """Return what a function gives a caller outside the distribution, and undo its effects."""
        node, keywords = definition.node, {} if use_defaults else _ARGUMENTS

        def run() -> Value:
            owner = self._evaluator.globals.value(
                self._evaluator.module(key), (*definition.classes, node.name)[0]
            )
            for name in definition.classes[1:]:
                owner = self._evaluator.attribute(owner, name)
            # A `def` under a condition that is false makes no function.
            if not (function := self._evaluator.calls.closures.get(node)):
                return None
            decorators = {getattr(part, "id", "") for part in node.decorator_list}
            if not definition.classes or "staticmethod" in decorators:
                is_wrapped = owner is not function and not definition.classes
                result = self._evaluator.call(owner if is_wrapped else function, [], keywords)
                if node in self._evaluator.calls.called and not isinstance(
                    result, GeneratorContext
                ):
                    return result
                return self._evaluator.call(function, [], keywords)
            receiver = cls = function.owner or options(owner)[0]
            if isinstance(cls, Class) and "classmethod" not in decorators:
                receiver = Instance(cls) if node.name == "__init__" else self._made(cls, keywords)
            return self._evaluator.call(function, [receiver], keywords)

        return self._try(
            Site(self._layout.modules[key], node.lineno), run, is_whole=node.name != "__enter__"
        )

    def public_call(self, key: str, definition: Definition) -> tuple[str, str] | None:
        """Return the public module and name by which users call a function with no arguments."""
        node, signature = definition.node, definition.node.args
        is_constructor = len(definition.classes) == 1 and node.name == "__init__"
        name = definition.classes[0] if is_constructor else node.name
        required = len(signature.posonlyargs) + len(signature.args) - len(signature.defaults)
        if required > is_constructor or None in signature.kw_defaults or name.startswith("_"):
            return None
        if isinstance(node, ast.AsyncFunctionDef) or (definition.classes and not is_constructor):
            return None
        value = self.value_of(key, name)
        if not isinstance(value, Function | Class):
            return None
        for step in self._layout.with_parents(key):
            module = self._layout.public_name(step)
            if is_public(module) and self.value_of(step, name) is value:
                return module, name
        return None

    def _made(self, cls: Class, keywords: dict[str, Value]) -> Value:
        try:
            return self._evaluator.call(cls, [], keywords)
        except Jump:
            return Instance(cls)

    def try_closure(self, function: Function) -> None:
        site = Site(function.frame.source, function.node.lineno)
        self._try(site, lambda: self._evaluator.call(function, [], {}))

    def try_partials(self, key: str) -> None:
        """Call each `functools.partial` of a loader that a module offers."""
        for value in list(self._evaluator.module(key).slots.values()):
            if isinstance(value, Bound) and value.args and is_loader(value.callee):
                self._try(
                    Site(self._layout.modules[key], 1), partial(self._evaluator.call, value, [], {})
                )

    def _try(self, site: Site, code: Callable[[], Value], *, is_whole: bool = True) -> Value:
        results: list[Value] = []

        def run() -> None:
            started = next(clock)
            try:
                results.append(code())
                if is_whole:
                    self.report_changed_flags()
            finally:
                self.changed_flags_in_trial = any(
                    holder is self._evaluator.import_flags for holder, _, _ in self._evaluator.trail
                )
                self._evaluator.recorder.settle()
                self._evaluator.undo(0, started)

        self._evaluator.run_isolated(run, site, may_load=True)
        return either(results)
