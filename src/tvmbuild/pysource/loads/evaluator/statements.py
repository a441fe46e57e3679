"""Runs statements."""

import ast
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from tvmbuild.pysource.loads import handlers, operators
from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.evaluator.attributes import Attributes
from tvmbuild.pysource.loads.evaluator.calls import Calls
from tvmbuild.pysource.loads.evaluator.expressions import Expressions
from tvmbuild.pysource.loads.evaluator.imports import Importer
from tvmbuild.pysource.loads.facts import Site
from tvmbuild.pysource.loads.operators import decided, spread, truth
from tvmbuild.pysource.loads.recorder import Guard
from tvmbuild.pysource.loads.state import Exit, Jump, Raised, Slot
from tvmbuild.pysource.loads.values import (
    MISSING,
    Class,
    Dictionary,
    External,
    Frame,
    Function,
    Maybe,
    Sequence,
    Unknown,
    Value,
    clock,
    either,
    options,
)
from tvmbuild.pysource.parsing import parse

_MAX_WHILE_TURNS = 64


class Statements:
    def __init__(
        self,
        context: Context,
        importer: Importer,
        attributes: Attributes,
        calls: Calls,
        expressions: Expressions,
    ) -> None:
        self._context, self._importer = context, importer
        self._attributes, self._calls, self._expressions = attributes, calls, expressions
        self._evaluate = expressions.evaluate
        self._by_type: dict[type[ast.stmt], Callable[[Any, Frame], Value]] = {
            ast.Expr: self._expression,
            ast.Assign: self._assignment,
            ast.AnnAssign: self._ann_assign,
            ast.AugAssign: self._aug_assign,
            ast.Delete: self._delete,
            ast.Global: self._global,
            ast.Nonlocal: self._nonlocal,
            ast.Return: self._return,
            ast.Break: self._break_or_continue,
            ast.Continue: self._break_or_continue,
            ast.Raise: self._raise,
            ast.Assert: self._assert,
            ast.If: self._if,
            ast.Match: self._match,
            ast.Import: self._import,
            ast.ImportFrom: self._import_from,
            ast.FunctionDef: self._function_def,
            ast.AsyncFunctionDef: self._function_def,
            ast.ClassDef: self._class_def,
            ast.With: self._with,
            ast.AsyncWith: self._with,
            ast.Try: self._try,
            ast.TryStar: self._try,
            ast.For: self._for,
            ast.AsyncFor: self._for,
            ast.While: self._while,
        }

    def execute(self, node: ast.stmt, frame: Frame) -> None:
        self._context.fuel -= 1
        self._context.frame, self._context.site = frame, Site(frame.source, node.lineno)
        if method := self._by_type.get(type(node)):
            method(node, frame)

    def block(self, nodes: list[ast.stmt], frame: Frame) -> None:
        for node in nodes:
            self.execute(node, frame)

    def run_body(self, function: Function, frame: Frame) -> None:
        if isinstance(function.node, ast.Lambda):
            frame.returns.append(self._evaluate(function.node.body, frame))
            raise Jump("return", frame)
        self.block(function.node.body, frame)

    def run_text(self, text: str) -> Value:
        frame, line = self._context.frame, self._context.site.line
        self._context.fuel -= len(text)
        if self._context.fuel <= 0 or not (tree := parse(text.strip())):
            if not self._context.program.loading_words.isdisjoint(re.findall(r"\w+", text)):
                self._context.recorder.gave_up(
                    self._context.site, "code in a string is not followed"
                )
            return Unknown("code in a string")
        for part in ast.walk(tree):
            part.lineno = line  # type: ignore[attr-defined]
        if len(tree.body) == 1 and isinstance(tree.body[0], ast.Expr):
            return self._evaluate(tree.body[0].value, frame)
        self.block(tree.body, frame)
        return None

    def _expression(self, node: ast.Expr, frame: Frame) -> None:
        if isinstance(node.value, ast.Call):
            self._expressions.call(node.value, frame, is_statement=True)
            self._calls.result_is_unused = False
        else:
            self._evaluate(node.value, frame)

    def _assignment(self, node: ast.Assign, frame: Frame) -> None:
        value = self._evaluate(node.value, frame)
        for target in node.targets:
            self._expressions.assign(target, value, frame)

    def _ann_assign(self, node: ast.AnnAssign, frame: Frame) -> None:
        if node.value:
            self._expressions.assign(node.target, self._evaluate(node.value, frame), frame)

    def _aug_assign(self, node: ast.AugAssign, frame: Frame) -> None:
        left, right = self._evaluate(node.target, frame), self._evaluate(node.value, frame)
        if isinstance(left, Sequence) and left.kind == "list" and isinstance(node.op, ast.Add):
            self._calls.call(External("list.extend"), [left, right], {})
        else:
            self._expressions.assign(
                node.target, spread(partial(operators.binary, node.op), left, right), frame
            )

    def _delete(self, node: ast.Delete, frame: Frame) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                method = self._attributes.get_or_unknown(self._evaluate(target.value, frame), "pop")
                self._calls.call(method, [self._evaluate(target.slice, frame)], {})

    def _global(self, node: ast.Global, frame: Frame) -> None:
        frame.declared |= dict.fromkeys(node.names, frame.module)

    def _nonlocal(self, node: ast.Nonlocal, frame: Frame) -> None:
        for name in node.names:
            scope = frame.parent
            while scope and name not in scope.slots:
                scope = scope.parent
            frame.declared[name] = scope or frame.parent or frame

    def _return(self, node: ast.Return, frame: Frame) -> None:
        frame.returns.append(self._evaluate(node.value, frame))
        raise Jump("return", frame)

    def _break_or_continue(self, node: ast.Break | ast.Continue, frame: Frame) -> None:
        raise Jump(type(node).__name__.lower(), frame)

    def _raise(self, node: ast.Raise, frame: Frame) -> None:
        name = handlers.last_name(node.exc.func if isinstance(node.exc, ast.Call) else node.exc)
        self._context.recorder.may_raise(name)
        self._context.recorder.is_search_unchecked = False
        raise Raised(name)

    def _assert(self, node: ast.Assert, frame: Frame) -> None:
        self._context.doubts += not truth(self._evaluate(node.test, frame))

    def _if(self, node: ast.If, frame: Frame) -> None:
        sides = (partial(self.block, side, frame) for side in (node.body, node.orelse))
        test = self._context.tested(node.test, self._evaluate(node.test, frame), frame)
        self._context.branch(test, *sides)

    def _match(self, node: ast.Match, frame: Frame) -> None:
        subject = self._evaluate(node.subject, frame)

        def attempt(cases: list[ast.match_case]) -> None:
            if cases:
                case, rest = cases[0], partial(attempt, cases[1:])

                def guarded() -> None:
                    guard = self._evaluate(case.guard, frame) if case.guard else True
                    body = partial(self.block, case.body, frame)
                    self._context.branch(guard, body, rest if matches is True else lambda: None)

                matches = self._matches(case.pattern, subject, frame)
                self._context.branch(matches, guarded, rest)

        attempt(node.cases)

    def _matches(self, pattern: ast.pattern, subject: Value, frame: Frame) -> Value:
        match pattern:
            case ast.MatchValue(value):
                return decided(operators.equal(subject, self._evaluate(value, frame)))
            case ast.MatchOr(patterns):
                answers = {truth(self._matches(part, subject, frame)) for part in patterns}
                return True in answers or decided(None if None in answers else False)
            case ast.MatchAs(None, name):
                self._expressions.bind(name or "_", subject, frame)
                return True
        for part in ast.walk(pattern):
            if captured := getattr(part, "name", None):
                self._expressions.bind(captured, Unknown("a match statement"), frame)
        return decided(None)

    def _import(self, node: ast.Import, frame: Frame) -> None:
        for alias in node.names:
            module, top = self._importer.import_module(alias.name), alias.name.partition(".")[0]
            if not alias.asname and top != alias.name:
                key = None if isinstance(module, External) else self._context.find_module(top)
                module = self._context.module(key) if key else External(top)
            self._expressions.bind(alias.asname or top, module, frame)

    def _import_from(self, node: ast.ImportFrom, frame: Frame) -> None:
        source = self._importer.import_module(node.module or "", node.level)
        for alias in node.names:
            if alias.name == "*":
                continue
            name = alias.asname or alias.name
            # Under `try` it matters at once whether the name is there.
            if frame.parent or frame.try_depth or name in frame.module.slots:
                self._expressions.bind(name, self._importer.import_from(source, alias.name), frame)
            else:
                self._expressions.bind(
                    name, self._importer.import_lazily(source, alias.name), frame
                )

    def _function_def(self, node: ast.FunctionDef | ast.AsyncFunctionDef, frame: Frame) -> None:
        self._define(node, self._expressions.make_function(node, frame), frame)

    def _class_def(self, node: ast.ClassDef, frame: Frame) -> None:
        bases = [options(self._evaluate(base, frame))[0] for base in node.bases]
        inner = Frame(frame.module, frame, len(self._context.trail))
        inner.is_class = True
        self.block(node.body, inner)
        cls = Class(node.name, bases, dict(inner.slots))
        for part in node.body:
            if isinstance(part, ast.AnnAssign) and isinstance(part.target, ast.Name):
                cls.fields.append(part.target.id)
            elif part in self._calls.closures:
                self._calls.closures[part].owner = cls
        keywords = {kw.arg: self._evaluate(kw.value, frame) for kw in node.keywords if kw.arg}
        if isinstance(maker := keywords.pop("metaclass", None), Class):
            made_from = [node.name, Sequence(bases, "tuple"), Dictionary(dict(cls.slots))]
            if isinstance(hook := self._attributes.get(maker, "__init__"), Function):
                self._calls.call(hook, [cls, *made_from], keywords)
        if bases and isinstance(bases[0], Class):
            hook = self._attributes.get(bases[0], "__init_subclass__")
            if isinstance(hook, Function):
                self._calls.call(hook, [cls], keywords)
        self._define(node, cls, frame)

    def _define(
        self,
        node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef,
        value: Value,
        frame: Frame,
    ) -> None:
        for decorator in reversed(node.decorator_list):
            decorated = self._calls.call(self._evaluate(decorator, frame), [value], {})
            # A decorator that cannot be followed is taken to keep what the function does.
            value = either(value if isinstance(o, Unknown) else o for o in options(decorated))
        self._expressions.bind(node.name, value, frame)

    def _with(self, node: ast.With | ast.AsyncWith, frame: Frame, start: int = 0) -> None:
        if start == len(node.items):
            self.block(node.body, frame)
            return
        if suppression := handlers.as_try(node):
            self._try_except(suppression, frame)
            return
        item = node.items[start]

        def body(entered: Value) -> None:
            if item.optional_vars:
                self._expressions.assign(item.optional_vars, entered, frame)
            self._with(node, frame, start + 1)

        manager = self._evaluate(item.context_expr, frame)
        self._context.frame = frame
        self._calls.within(manager, body)

    def _try(self, node: ast.Try, frame: Frame) -> None:
        if not node.finalbody:
            self._try_except(node, frame)
            return
        go_on = self._calls.hold_back(frame, partial(self._try_except, node, frame))
        self.block(node.finalbody, frame)
        go_on()

    def _try_except(self, node: ast.Try, frame: Frame) -> None:
        doubts, mark, started = self._context.doubts, len(self._context.trail), next(clock)
        held, guard = None, Guard(node)

        def attempted() -> dict[Slot, Value]:
            """Return the loads that are tried even if a handler runs."""
            attempts = self._context.attempts
            made = attempts.slots if guard.before_hazard is None else guard.before_hazard
            return {(attempts, key): made.get(key, MISSING) for key in attempts.slots}

        def handle(handler: ast.ExceptHandler, *, midway: bool) -> None:
            if midway:
                self._context.join(mark, [Exit("", attempted(), started, guard.hazard)], alive=True)
            if handler.name:
                self._expressions.bind(handler.name, Unknown("an exception"), frame)
            self.block(handler.body, frame)

        def carry_on() -> None:
            if held:
                raise held
            self.block(node.orelse, frame)

        frame.try_depth += 1
        guards = self._context.recorder.running.guards
        guards.append(guard)
        try:
            self.block(node.body, frame)
        except Jump as jump:
            held = jump
        finally:
            guards.pop()
        frame.try_depth -= 1
        if isinstance(held, Raised) and (handler := handlers.handler_for(node, held.name)):
            handle(handler, midway=False)
            return
        self._context.site = guard.hazard or Site(frame.source, node.lineno)
        if self._context.doubts == doubts or not node.handlers:
            carry_on()
        else:
            self._context.fork(
                [carry_on, *(partial(handle, h, midway=True) for h in node.handlers)]
            )

    def _catch(self, kind: str, frame: Frame, code: Callable[[], object]) -> None:
        """Run code, and merge the paths that leave it by `break` or by `continue`."""
        count, held = len(frame.exits), None
        try:
            code()
        except Jump as jump:
            held = None if jump.kind == kind else jump
        arrived = [end for end in frame.exits[count:] if end.kind == kind]
        if arrived:
            frame.exits[count:] = [end for end in frame.exits[count:] if end.kind != kind]
            if held and held.frame:
                frame.exits.append(self._context.snapshot(held.kind, frame.mark))
            self._context.doubts += isinstance(held, Raised)
            self._context.join(frame.mark, arrived, alive=not held)
        elif held:
            raise held

    def _for(self, node: ast.For | ast.AsyncFor, frame: Frame) -> None:
        def turn(item: Value) -> None:
            if isinstance(item, Maybe):
                self._context.perhaps(partial(turn, item.value))
            else:
                self._expressions.assign(node.target, item, frame)
                self._catch("continue", frame, partial(self.block, node.body, frame))

        def loop() -> None:
            self._expressions.for_each(self._evaluate(node.iter, frame), turn)
            self.block(node.orelse, frame)

        self._catch("break", frame, loop)

    def _while(self, node: ast.While, frame: Frame) -> None:
        turn = partial(self._catch, "continue", frame, partial(self.block, node.body, frame))

        def loop() -> None:
            count = len(frame.exits)
            for _ in range(_MAX_WHILE_TURNS):
                answer = truth(self._evaluate(node.test, frame))
                if not answer or self._context.fuel <= 0 or len(frame.exits) > count + 4:
                    break
                turn()
            if answer is not False:
                # One more turn stands for all the others, so what the body assigns is not known.
                for part in ast.walk(node):
                    if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                        value = either(
                            [self._expressions.variable(part.id, frame), Unknown("a while loop")]
                        )
                        self._expressions.bind(part.id, value, frame)
                self._context.perhaps(turn)
            self.block(node.orelse, frame)

        self._catch("break", frame, loop)
