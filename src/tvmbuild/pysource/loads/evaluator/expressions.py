"""Evaluates expressions, and binds their values to targets."""

import ast
import builtins
from collections.abc import Callable
from functools import partial
from typing import Any

from tvmbuild.pysource.loads import models, operators
from tvmbuild.pysource.loads.context import REST, Context
from tvmbuild.pysource.loads.evaluator.attributes import SUPER, Attributes
from tvmbuild.pysource.loads.evaluator.calls import Calls
from tvmbuild.pysource.loads.evaluator.module_globals import ModuleGlobals
from tvmbuild.pysource.loads.facts import Site
from tvmbuild.pysource.loads.operators import decided, items_of, spread, truth
from tvmbuild.pysource.loads.values import (
    ANYTHING,
    ELSEWHERE,
    MAX_TEXT,
    MISSING,
    Class,
    Dictionary,
    External,
    Flags,
    Frame,
    Function,
    Instance,
    Maybe,
    Sequence,
    Unknown,
    Value,
    bounded,
    either,
    item_value,
    options,
    present,
    unknown_from,
)

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


class Expressions:
    def __init__(
        self, context: Context, module_globals: ModuleGlobals, attributes: Attributes, calls: Calls
    ) -> None:
        self._context, self._globals = context, module_globals
        self._attributes, self._calls = attributes, calls
        self._by_type: dict[type[ast.expr], Callable[[Any, Frame], Value]] = {
            ast.Constant: self._constant,
            ast.Name: self._name,
            ast.Attribute: self._attribute,
            ast.Subscript: self._subscript,
            ast.List: self._sequence,
            ast.Tuple: self._sequence,
            ast.Set: self._sequence,
            ast.Dict: self._dict,
            ast.ListComp: self._comprehension,
            ast.SetComp: self._comprehension,
            ast.GeneratorExp: self._comprehension,
            ast.DictComp: self._comprehension,
            ast.JoinedStr: self._f_string,
            ast.FormattedValue: self._formatted_value,
            ast.BinOp: self._bin_op,
            ast.UnaryOp: self._unary_op,
            ast.BoolOp: self._bool_op,
            ast.Compare: self._compare,
            ast.IfExp: self._if_exp,
            ast.NamedExpr: self._named_expr,
            ast.Lambda: self._lambda,
            ast.Await: self._await,
            ast.Yield: self._yield,
            ast.YieldFrom: self._yield,
            ast.Call: self.call,
        }

    def evaluate(self, node: ast.expr | None, frame: Frame) -> Value:
        if node is None:
            return None
        self._context.fuel -= 1
        method = self._by_type.get(type(node))
        return method(node, frame) if method else Unknown("an expression that is not understood")

    def variable(self, name: str, frame: Frame) -> Value:
        scope: Frame | None = frame
        while scope and scope.parent and name not in scope.declared:
            if name in scope.slots and (scope is frame or not scope.is_class):
                return present(scope.slots[name])
            scope = scope.parent
        if scope and scope.declared.get(name, frame.module) is not frame.module:
            value = scope.declared[name].slots.get(name, MISSING)
        else:
            value = self._globals.value(frame.module, name)
        if value is MISSING and hasattr(builtins, name):
            return External(f"builtins.{name}")
        if value is MISSING:
            value = self._globals.starred_value(frame.module, name)
        if value is MISSING:
            self._context.doubts += 1
            return models.guess_attribute(self._context, Unknown(name), name)
        return present(value)

    def bind(self, name: str, value: Value, frame: Frame) -> None:
        holder = frame.declared.get(name, frame.variables)
        if frame.declared.get(name) is frame.module:
            self._globals.value(frame.module, name)
        self._context.write(holder, name, value)

    def assign(self, target: ast.expr, value: Value, frame: Frame) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, value, frame)
            case ast.Attribute(owner, name):
                self._attributes.set(self.evaluate(owner, frame), name, value)
            case ast.Subscript(owner, key):
                container = self.evaluate(owner, frame)
                arguments = [self.evaluate(key, frame), value]
                self._calls.call(
                    self._attributes.get_or_unknown(container, "__setitem__"), arguments, {}
                )
            case ast.Tuple(parts) | ast.List(parts):
                star = next((i for i, p in enumerate(parts) if isinstance(p, ast.Starred)), None)
                for index, part in enumerate(parts):
                    if isinstance(part, ast.Starred):
                        bounds = (index, index + 1 - len(parts) or None, None)
                        self.assign(part.value, spread(operators.sliced, value, *bounds), frame)
                    else:
                        position = index if star is None or index < star else index - len(parts)
                        self.assign(part, spread(operators.subscript, value, position), frame)

    def for_each(self, iterable: Value, body: Callable[[Value], bool | None]) -> None:
        """Run the body for each item until it returns True. Out of steps, the rest run as one."""
        if method := self._attributes.special_method(iterable, "__iter__"):
            iterable = self._calls.call(method, [], {})
        items = items_of(iterable)
        for position, item in enumerate(items):
            if self._context.fuel <= 0 and position + 1 < len(items):
                body(Maybe(either(map(item_value, items[position:]))))
                return
            if body(item):
                return

    def make_function(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, frame: Frame
    ) -> Function:
        signature = node.args
        positional = (*signature.posonlyargs, *signature.args)
        pairs = [
            *zip(reversed(positional), reversed(signature.defaults), strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.evaluate(value, frame) for name, value in pairs if value}
        self._calls.closures[node] = Function(node, frame, defaults)
        return self._calls.closures[node]

    def _constant(self, node: ast.Constant, frame: Frame) -> Value:
        value = node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value
        if isinstance(value, str):
            return value if len(value) <= MAX_TEXT else Unknown("a very long string")
        if isinstance(value, int):
            return Unknown("a very large number") if value >> 64 else value
        return value if value is None or isinstance(value, float) else Unknown(repr(value))

    def _name(self, node: ast.Name, frame: Frame) -> Value:
        return self.variable(node.id, frame)

    def _attribute(self, node: ast.Attribute, frame: Frame) -> Value:
        owner = self.evaluate(node.value, frame)
        self._context.frame, self._context.site = frame, Site(frame.source, node.lineno)
        return self._attributes.get_or_unknown(owner, node.attr)

    def _subscript(self, node: ast.Subscript, frame: Frame) -> Value:
        owner = self.evaluate(node.value, frame)
        if isinstance(node.slice, ast.Slice):
            parts = (node.slice.lower, node.slice.upper, node.slice.step)
            return spread(operators.sliced, owner, *(self.evaluate(p, frame) for p in parts))
        index = self.evaluate(node.slice, frame)
        self._context.frame, self._context.site = frame, Site(frame.source, node.lineno)
        if method := self._attributes.special_method(owner, "__getitem__"):
            return self._calls.call(method, [index], {})
        if isinstance(owner, Class):
            return owner.slots.get(index, owner) if isinstance(index, str) else owner
        self._context.doubts += 1
        if owner is self._context.environ and index not in owner.slots:
            self._context.recorder.may_raise("KeyError")
            return Unknown("an environment variable", ELSEWHERE)
        return spread(operators.subscript, owner, index)

    def _items(self, nodes: list[ast.expr], frame: Frame) -> list[Value]:
        items: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items = list(bounded((*items, *items_of(self.evaluate(node.value, frame)))))
            else:
                items.append(self.evaluate(node, frame))
        return items

    def _sequence(self, node: ast.List | ast.Tuple | ast.Set, frame: Frame) -> Value:
        return Sequence(self._items(node.elts, frame), type(node).__name__.lower())

    def _dict(self, node: ast.Dict, frame: Frame) -> Value:
        result = Dictionary()
        for key, value in zip(node.keys, node.values, strict=True):
            method = External("dict.__setitem__" if key else "dict.update")
            arguments = [self.evaluate(part, frame) for part in (key, value) if part]
            self._calls.call(method, [result, *arguments], {})
        return result

    def _comprehension(self, node: _Comprehension, frame: Frame) -> Value:
        inner = Frame(frame.module, frame)
        inner.slots = dict(frame.slots) if frame.is_class else {}
        is_dictionary = isinstance(node, ast.DictComp)
        result = Dictionary() if is_dictionary else Sequence([])
        add = External("dict.__setitem__" if is_dictionary else "list.append")
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]

        def clause(depth: int, tests: list[ast.expr]) -> None:
            if tests:
                rest = partial(clause, depth, tests[1:])
                self._context.branch(self.evaluate(tests[0], inner), rest, lambda: None)
            elif depth == len(node.generators):
                self._calls.call(add, [result, *(self.evaluate(part, inner) for part in parts)], {})
            else:
                iterable = self.evaluate(node.generators[depth].iter, inner)
                self.for_each(iterable, partial(step, depth))

        def step(depth: int, item: Value) -> None:
            if isinstance(item, Maybe):
                self._context.perhaps(partial(step, depth, item.value))
            else:
                self.assign(node.generators[depth].target, item, inner)
                clause(depth + 1, node.generators[depth].ifs)

        clause(0, [])
        return result

    def _f_string(self, node: ast.JoinedStr, frame: Frame) -> Value:
        text: Value = ""
        for part in node.values:
            text = spread(partial(operators.binary, ast.Add()), text, self.evaluate(part, frame))
        return text

    def _formatted_value(self, node: ast.FormattedValue, frame: Frame) -> Value:
        value = self.evaluate(node.value, frame)
        specification = self.evaluate(node.format_spec, frame) or ""
        return spread(operators.formatted, value, "r" if node.conversion == 114 else specification)

    def _bin_op(self, node: ast.BinOp, frame: Frame) -> Value:
        left, right = self.evaluate(node.left, frame), self.evaluate(node.right, frame)
        return spread(partial(operators.binary, node.op), left, right)

    def _unary_op(self, node: ast.UnaryOp, frame: Frame) -> Value:
        def apply(value: Value) -> Value:
            if isinstance(node.op, ast.Not):
                return decided(None if (answer := truth(value)) is None else not answer)
            if not isinstance(value, int):
                return unknown_from([value])
            number = {ast.Invert: -value - 1, ast.USub: -value}.get(type(node.op), value)
            return Flags(number) if isinstance(value, Flags) else number

        return spread(apply, self.evaluate(node.operand, frame))

    def _bool_op(self, node: ast.BoolOp, frame: Frame, start: int = 0) -> Value:
        value = self.evaluate(node.values[start], frame)
        if start + 1 == len(node.values):
            return value
        stops_on = isinstance(node.op, ast.Or)
        answer = truth(value)
        if answer is not None:
            return value if answer == stops_on else self._bool_op(node, frame, start + 1)
        kept = [option for option in options(value) if truth(option) is not (not stops_on)]
        # Whatever stops an `and` is false, which keeps `unknown and False` decided.
        early = either(kept) if stops_on else False
        return self._context.fork([lambda: early, partial(self._bool_op, node, frame, start + 1)])

    def _compare(self, node: ast.Compare, frame: Frame) -> Value:
        left, answers = self.evaluate(node.left, frame), set()
        for op, comparator in zip(node.ops, node.comparators, strict=True):
            right = self.evaluate(comparator, frame)
            self._context.fuel -= len(right.items) // 4 if isinstance(right, Sequence) else 0
            answers.add(truth(spread(partial(operators.compare, op), left, right)))
            left = right
        return False not in answers and decided(None if None in answers else True)

    def _if_exp(self, node: ast.IfExp, frame: Frame) -> Value:
        sides = (partial(self.evaluate, side, frame) for side in (node.body, node.orelse))
        test = self._context.tested(node.test, self.evaluate(node.test, frame), frame)
        return self._context.branch(test, *sides)

    def _named_expr(self, node: ast.NamedExpr, frame: Frame) -> Value:
        value = self.evaluate(node.value, frame)
        while frame.parent and not frame.function and not frame.is_class:
            frame = frame.parent
        self.assign(node.target, value, frame)
        return value

    def _lambda(self, node: ast.Lambda, frame: Frame) -> Value:
        return self.make_function(node, frame)

    def _await(self, node: ast.Await, frame: Frame) -> Value:
        return self.evaluate(node.value, frame)

    def _yield(self, node: ast.Yield | ast.YieldFrom, frame: Frame) -> Value:
        value = self.evaluate(node.value, frame)
        for item in items_of(value) if isinstance(node, ast.YieldFrom) else [value]:
            self._context.fuel -= 1
            if frame.on_yield:
                frame.on_yield(item)
        return Unknown("what is sent to a generator")

    def call(self, node: ast.Call, frame: Frame, *, is_statement: bool = False) -> Value:
        callee = self.evaluate(node.func, frame)
        if isinstance(callee, External) and callee == SUPER:
            return _super(frame)
        args, kwargs = self._items(node.args, frame), {}
        for position, argument in enumerate(args):
            if isinstance(argument, Maybe):
                args, kwargs[REST] = args[:position], unknown_from(map(item_value, args[position:]))
                break
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, frame)
            kwargs |= {keyword.arg: value} if keyword.arg else _keywords(value)
        self._context.frame, self._context.site = frame, Site(frame.source, node.lineno)
        self._calls.result_is_unused = is_statement
        return self._calls.call(callee, args, kwargs)


def _keywords(value: Value) -> dict[str, Value]:
    """Return the arguments that `**value` passes."""
    found: dict[str, list[Value]] = {}
    for option in options(value):
        slots = (
            option.slots if isinstance(option, Dictionary) else {ANYTHING: unknown_from([option])}
        )
        for key, stored in slots.items():
            found.setdefault(REST if key == ANYTHING else str(key), []).append(present(stored))
    return {key: either(values) for key, values in found.items()}


def _super(frame: Frame) -> Value:
    function = frame.function
    if not function or not function.owner or not function.node.args.args:
        return Unknown("super()")
    receiver = frame.slots.get(function.node.args.args[0].arg)
    cls = receiver.cls if isinstance(receiver, Instance) else receiver
    lineage = getattr(cls, "lineage", [])
    lineage = lineage if function.owner in lineage else function.owner.lineage
    rest = Sequence(lineage[lineage.index(function.owner) + 1 :])
    return Instance(SUPER, {"receiver": receiver, "lineage": rest})
