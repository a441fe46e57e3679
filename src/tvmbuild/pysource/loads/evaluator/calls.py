"""Calls of functions and classes, generators, and context managers."""

import ast
from collections.abc import Callable
from functools import partial

from tvmbuild.pysource.loads import models
from tvmbuild.pysource.loads.context import REST, Call, Context
from tvmbuild.pysource.loads.evaluator.attributes import Attributes
from tvmbuild.pysource.loads.evaluator.module_globals import ModuleGlobals
from tvmbuild.pysource.loads.operators import truth
from tvmbuild.pysource.loads.state import Jump, Raised
from tvmbuild.pysource.loads.values import (
    ANYTHING,
    FROM_CALLER,
    MISSING,
    Bound,
    Class,
    Decorated,
    Dictionary,
    Either,
    External,
    Frame,
    Function,
    GeneratorContext,
    Instance,
    Maybe,
    Sequence,
    Unknown,
    Value,
    bounded,
    either,
    unknown_from,
)

_MAX_DEPTH = 24
_MAX_RECURSION = 4
_STEPS_FOR_A_VALUE = 20_000
_STEPS_FOR_EFFECTS = 300
_OVERDRAFT = 5_000
"""Steps past the budget for functions whose loads are known only from their calls."""


class Calls:
    def __init__(
        self, context: Context, module_globals: ModuleGlobals, attributes: Attributes
    ) -> None:
        self._context, self._globals, self._attributes = context, module_globals, attributes
        self.called: set[ast.AST] = set()
        """The functions that some call has followed to their end."""
        self.closures: dict[ast.AST, Function] = {}
        """The latest function that each `def` or `lambda` has made."""
        self.result_is_unused = False
        """Whether the call that is being made is a statement of its own."""
        self._generators: dict[ast.AST, bool] = {}

    def call(self, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        self._context.fuel -= 1
        match callee:
            case Function():
                with self._context.fuel_limit(self._steps_for(callee)):
                    return self._call_function(callee, args, kwargs)
            case External():
                return models.call(self._context, callee, args, kwargs)
            case Bound():
                return self.call(callee.callee, [*callee.args, *args], callee.kwargs | kwargs)
            case Either(choices):
                return self._context.fork(
                    partial(self.call, choice, args, kwargs) for choice in choices
                )
            case Class():
                return self._instantiate(callee, args, kwargs)
            case Decorated("contextmanager", function):
                return GeneratorContext(Bound(function, tuple(args), kwargs))
            case Decorated(_, function):
                return self.call(function, args, kwargs)
            case GeneratorContext() if args:
                return Bound(External("call_within"), (callee, args[0]))
            case Instance():
                if method := self._attributes.special_method(callee, "__call__"):
                    return self.call(method, args, kwargs)
                if self._attributes.special_method(callee, "__enter__") and args:
                    return Bound(External("call_within"), (callee, args[0]))
            case None:
                raise Raised("TypeError")
        return models.call_unknown(self._context, callee, args, kwargs)

    def _steps_for(self, function: Function) -> int | None:
        """Return a limit for a function that loads nothing, so that it starves none that does."""
        is_for_effect = self.result_is_unused and not self._context.program.run_everything
        self.result_is_unused = False
        if self._context.program.may_load(function):
            return None
        return _STEPS_FOR_EFFECTS if is_for_effect else _STEPS_FOR_A_VALUE

    def _instantiate(self, cls: Class, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if any(isinstance(c, External) and c.name.startswith("enum.") for c in cls.lineage):
            return args[0] if args else Unknown(cls.name)
        instance = Instance(cls)
        if isinstance(new := self._attributes.get(cls, "__new__"), Function):
            made = self.call(new, [cls, *args], kwargs)
            instance = made if isinstance(made, Instance) else instance
        if method := self._attributes.special_method(instance, "__init__"):
            self.call(method, args, kwargs)
            return instance
        fields = [name for base in reversed(cls.lineage) for name in getattr(base, "fields", ())]
        if REST in kwargs:
            instance.slots |= dict.fromkeys(fields, kwargs[REST])
        instance.slots |= dict(zip(fields, args, strict=False)) | kwargs
        if method := self._attributes.special_method(instance, "__post_init__"):
            self.call(method, [], {})
        return instance

    def _call_function(
        self,
        function: Function,
        args: list[Value],
        kwargs: dict[str, Value],
        on_yield: Callable[[Value], None] | None = None,
    ) -> Value:
        node = function.node
        name = getattr(node, "name", "a lambda")
        repeats = sum(call.function.node is node for call in self._context.stack)
        if repeats > _MAX_RECURSION:
            return Unknown(f"the recursion of {name}")
        is_generic = node in self._context.program.generic
        if (
            self._context.fuel <= (-_OVERDRAFT if is_generic else 0)
            or len(self._context.stack) > _MAX_DEPTH
        ):
            return self._skip(function, [*args, *kwargs.values()])
        if repeats == _MAX_RECURSION:
            # This call stands for all the deeper ones, so what still changes is not known.
            last = next(
                c for c in reversed(self._context.stack) if c.function.node is node
            ).arguments
            changing = Unknown(f"the recursion of {name}")
            args = [a if a in last else changing for a in args]
            kwargs = {key: a if a in last else changing for key, a in kwargs.items()}
        frame = Frame(function.frame.module, function.frame, len(self._context.trail))
        frame.function, frame.slots = function, _parameters(function, args, kwargs)
        yielded = Sequence([])
        frame.on_yield = on_yield or (
            lambda item: self._context.write(yielded, "items", bounded((*yielded.items, item)))
        )
        caller, site = self._context.frame, self._context.site
        self._context.stack.append(Call(site, function, (*args, *kwargs.values())))
        try:
            self._run_to_the_end(function, frame)
        finally:
            self._context.stack.pop()
            self._context.frame, self._context.site = caller, site
        if self._context.fuel > 0 or not self._context.stack:
            self.called.add(node)
        return yielded if self._is_generator(function) else either(frame.returns or [None])

    def _skip(self, function: Function, arguments: list[Value]) -> Value:
        """Return an unknown for a call that lies past a limit, and doubt what it may have done.

        A function that loads the same whoever calls it needs no doubt: it is tried alone later.
        """
        context, program, module = self._context, self._context.program, function.frame.module
        name = getattr(function.node, "name", "a lambda")
        why = f"the calls of {name} are too many to follow"
        if any(map(program.takes_mode, (function, *arguments))):
            context.recorder.gave_up(context.site, why)
        context.skip_imports(why)
        result = unknown_from(arguments, f"{name}(...), which takes too long to follow")
        if module.member and (module.key in program.choosing_mode or program.run_everything):
            changed = program.outline(module.member).changed_by(name)
            for variable in sorted(changed):
                self._globals.value(module, variable)
            context.doubt_numbers(module, changed, Unknown(result.why))
        context.doubts += 1
        return result

    def _run_to_the_end(self, function: Function, frame: Frame) -> None:
        alive = True
        try:
            self._context.run_body(function, frame)
            frame.returns.append(None)
        except Jump as jump:
            alive = jump.kind == "return"
            if isinstance(jump, Raised):
                if not frame.exits:
                    raise
                self._context.doubts += 1
        if frame.exits:
            self._context.join(frame.mark, frame.exits, alive=alive)

    def _is_generator(self, function: Function) -> bool:
        node = function.node
        if node not in self._generators:
            outline = self._context.program.outlines.get(function.frame.source)
            may_be = not outline or b"yield" in outline.text(node.lineno, node.end_lineno)
            pending, found = list(ast.iter_child_nodes(node)) if may_be else [], False
            for part in pending:
                found |= isinstance(part, ast.Yield | ast.YieldFrom)
                if not isinstance(part, ast.FunctionDef | ast.Lambda):
                    pending += ast.iter_child_nodes(part)
            self._generators[node] = found
        return self._generators[node]

    def hold_back(self, frame: Frame, body: Callable[[], object]) -> Callable[[], None]:
        """Run code, and return the function that lets its jumps go on after some clean-up."""
        count, held = len(frame.exits), None
        try:
            body()
        except Jump as jump:
            held = jump
        exits = frame.exits[count:]
        del frame.exits[count:]
        if exits:
            self._context.join(frame.mark, exits, alive=not held or held.kind != "gone")

        def go_on() -> None:
            kinds = sorted({end.kind for end in exits})
            frame.exits += [self._context.snapshot(kind, frame.mark) for kind in kinds]
            if held:
                raise held

        return go_on

    def within(self, manager: Value, body: Callable[[Value], None]) -> None:
        frame = self._context.frame
        if isinstance(manager, Either) and self._context.fuel > 0:
            self._context.fork(partial(self.within, option, body) for option in manager.options)
        elif isinstance(manager, GeneratorContext):
            self._within_generator(manager.call, body)
        elif enter := self._attributes.special_method(manager, "__enter__"):
            go_on = self.hold_back(frame, partial(body, self.call(enter, [], {})))
            leave = self._attributes.special_method(manager, "__exit__")
            swallows = leave and truth(self.call(leave, [None, None, None], {}))
            try:
                go_on()
            except Raised:
                if not swallows:
                    raise
        else:
            body(manager)

    def _within_generator(self, start: Bound, body: Callable[[Value], None]) -> None:
        frame, stack = self._context.frame, self._context.stack[:]
        continuations: list[Callable[[], None]] = []

        def on_yield(value: Value) -> None:
            if continuations and self._context.fuel <= 0:
                return
            inner, self._context.stack, self._context.frame = self._context.stack, stack[:], frame
            try:
                continuations.append(self.hold_back(frame, partial(body, value)))
            finally:
                self._context.stack = inner

        if isinstance(start.callee, Function):
            self._call_function(start.callee, list(start.args), start.kwargs, on_yield)
        else:
            self.call(start, [], {})
        if continuations:
            self._context.fork(continuations) if continuations[1:] else continuations[0]()
        else:
            body(Unknown("a context manager"))


def _parameters(
    function: Function, args: list[Value], kwargs: dict[str, Value]
) -> dict[str, Value]:
    """Return the variables with which a call starts."""
    signature = function.node.args
    positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    bound = dict(zip(positional, args, strict=False))
    spare = dict(kwargs)
    rest = spare.pop(REST, MISSING)
    for name in (*positional[len(args) :], *(p.arg for p in signature.kwonlyargs)):
        if name in spare:
            bound[name] = spare.pop(name)
        elif rest is not MISSING:
            bound[name] = rest
        else:
            bound[name] = function.defaults.get(name, Unknown(f"the argument {name}", FROM_CALLER))
    if signature.vararg:
        more = [] if rest is MISSING else [Maybe(rest)]
        bound[signature.vararg.arg] = Sequence([*args[len(positional) :], *more], "tuple")
    if signature.kwarg:
        bound[signature.kwarg.arg] = Dictionary(
            spare | ({} if rest is MISSING else {ANYTHING: rest})
        )
    return bound
