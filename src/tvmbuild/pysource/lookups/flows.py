"""Which expressions can reach a variable, a parameter or a result, whatever the order of running.

Across modules a name means what the import says, or else whatever few modules have of that name.
"""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Place(NamedTuple):
    member: str
    function: Function | None


class Expression(NamedTuple):
    node: ast.expr | None
    """None for a value that comes from outside the source, such as a public function's argument."""
    place: Place


class Flows:
    """A container stands for its items, so that a loop's variable has the values of its list."""

    def __init__(self) -> None:
        self.nodes: list[tuple[ast.AST, Place]] = []
        self._stored: dict[tuple[Place, str], list[Expression]] = defaultdict(list)
        self._shared: dict[str, list[Expression]] = defaultdict(list)
        """What is stored under each name as a global or as an attribute."""
        self._imported: dict[tuple[str, str], tuple[str, str]] = {}
        """By module and local name, the original name and the last part of its module's."""
        self._definers: dict[str, set[str]] = defaultdict(set)
        self._variables: dict[tuple[Place, str], list[Expression]] = {}
        self._known: dict[Expression, list[Expression] | None] = {}
        self._entries: dict[tuple[object, ...], list[Expression]] = {}
        self._results: dict[str, list[Expression]] = defaultdict(list)
        self._calls: dict[str, list[tuple[ast.Call, Place]]] = defaultdict(list)
        self._classes: dict[Function, str] = {}
        self._outer: dict[Function, Place] = {}
        self._bases: dict[Function, list[Expression]] = {}
        self._class_names: set[str] = set()
        self._mentions = Counter[str]()

    def add(self, member: str, tree: ast.Module) -> None:
        pending: list[tuple[ast.AST, Place]] = [(tree, Place(member, None))]
        for node, place in pending:
            self._note(node, place)
            inner = Place(member, node) if isinstance(node, Function) else place
            pending += [(child, inner) for child in ast.iter_child_nodes(node)]
        self.nodes += pending
        self._variables, self._known, self._entries = {}, {}, {}

    def shared_names(self) -> Iterator[tuple[str, Expression]]:
        """Yield each global, attribute and function by which a value can leave its module."""
        for table in (self._shared, self._results):
            yield from ((name, value) for name, own in table.items() for value in own)

    def original_name(self, named: ast.expr, place: Place) -> str:
        """Return the name under which something was defined, whatever it was imported as."""
        return self._resolved(named, place)[0]

    def results(self, callee: ast.expr, place: Place) -> list[Expression]:
        """Return what the package's own functions of that name return."""
        return self._meant(callee, place, self._results)

    def follows(self, call: ast.Call, place: Place) -> bool:
        """Return whether it is known where the arguments of a call go."""
        name, homes = self._resolved(call.func, place)
        definers = self._definers.get(name, ())
        is_own = 0 < len(definers) <= 2 or not homes.isdisjoint(map(_stem, definers))
        methods = (*_ADDS, *_READS) if isinstance(call.func, ast.Attribute) else ()
        return is_own or name in (*methods, *_CONVERSIONS, "cast")

    def origins(self, expression: Expression, most: int) -> list[Expression]:
        """Return the expressions that give it its value, past variables, calls and containers.

        If the search passes `most` expressions, the value is taken to come from outside.
        """
        found, pending, seen = [], [expression], {expression}
        for reached in pending:
            if (sources := self.sources(reached)) is None:
                found.append(reached)
            elif self._is_guess(reached):
                found.append(Expression(None, reached.place))
            pending += (new := [source for source in sources or () if source not in seen])
            seen.update(new)
            if len(seen) > most:
                return [Expression(None, expression.place)]
        return found

    def sources(self, expression: Expression) -> list[Expression] | None:
        """Return the expressions whose value it takes on, or None if it makes a value itself."""
        if expression not in self._known:
            self._known[expression] = self._sources(expression)
        return self._known[expression]

    def _is_guess(self, expression: Expression) -> bool:
        """Return whether it is some object's attribute, which may share only its name with ours."""
        node, place = expression
        if not isinstance(node, ast.Attribute):
            return False
        owner = called_name(node.value)
        is_named = owner in self._class_names or (place.member, owner) in self._imported
        return not is_named and owner not in ("self", "cls")

    def _meant(
        self, named: ast.expr, place: Place, table: dict[str, list[Expression]]
    ) -> list[Expression]:
        """Return the entries of a table that a name or an attribute refers to."""
        name, homes = self._resolved(named, place)
        if (key := (id(table), name, *sorted(homes))) not in self._entries:
            entries = table.get(name, [])
            near = [entry for entry in entries if _stem(entry.place.member) in homes]
            is_rare = len({entry.place.member for entry in entries}) <= 2
            self._entries[key] = near or (entries if is_rare else [])
        return self._entries[key]

    def _resolved(self, named: ast.expr, place: Place) -> tuple[str, set[str]]:
        """Return the name as it was defined, and the modules that it is likely to be from."""
        name, homes = called_name(named), {_stem(place.member)}
        if isinstance(named, ast.Attribute):
            owner = called_name(named.value)
            return name, homes | {self._imported.get((place.member, owner), (owner, ""))[0]}
        original, module = self._imported.get((place.member, name), (name, ""))
        return original, homes | {module}

    def _sources(self, expression: Expression) -> list[Expression] | None:
        node, place = expression
        parts: list[ast.expr | None]
        match node:
            case ast.Name():
                return self._variable(node, place) or None
            case ast.Attribute():
                return self._meant(node, place, self._shared) or None
            case ast.Call(callee, arguments):
                if (name := called_name(callee)) in _CONVERSIONS:
                    parts = [*arguments[:1]]
                elif name == "cast" and called_name(getattr(callee, "value", callee)) != "ctypes":
                    parts = [*arguments[1:]]
                elif name in _READS:
                    parts = [getattr(callee, "value", None), *arguments[1:]]
                else:
                    return self.results(callee, place) or None
            case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.BoolOp(_, items):
                parts = [*items]
            case ast.Dict(keys, values):
                parts = [*filter(None, keys), *values]
            case ast.IfExp(_, first, other) | ast.DictComp(first, other):
                parts = [first, other]
            case ast.ListComp(item) | ast.SetComp(item) | ast.GeneratorExp(item):
                parts = [item]
            case ast.Subscript(item, index) if not isinstance(index, ast.Slice):
                parts = [item]
            case ast.Starred(item) | ast.NamedExpr(_, item) | ast.Await(item):
                parts = [item]
            case _:
                return None
        return [Expression(part, place) for part in parts]

    def _variable(self, variable: ast.Name, place: Place) -> list[Expression]:
        name = variable.id
        if place.function and name in ("self", "cls"):
            return self._bases.get(place.function, [])
        while place.function:
            if (place, name) not in self._variables:
                stored = self._stored.get((place, name), ())
                self._variables[place, name] = [*stored, *self._arguments(name, place)]
            if found := self._variables[place, name]:
                return found
            place = self._outer[place.function]
        return self._stored.get((place, name)) or self._meant(variable, place, self._shared)

    def _arguments(self, name: str, place: Place) -> list[Expression]:
        function = place.function
        assert function
        signature = function.args
        positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
        others = (*signature.kwonlyargs, signature.vararg, signature.kwarg)
        if name not in (*positional, *(parameter.arg for parameter in others if parameter)):
            return []
        is_method = positional[:1] in (["self"], ["cls"])
        index = positional.index(name) - is_method if name in positional else None
        defaults = (*signature.defaults, *filter(None, signature.kw_defaults))
        found = [Expression(default, self._outer[function]) for default in defaults]
        called = self._classes.get(function, "") if function.name == "__init__" else function.name
        is_rare = len(self._definers[called]) <= 2
        for call, caller in self._calls.get(called, ()):
            if not (is_rare or _stem(place.member) in self._resolved(call.func, caller)[1]):
                continue
            is_spread = index is None or any(
                isinstance(argument, ast.Starred) for argument in call.args
            )
            given = call.args if is_spread or index is None else call.args[index : index + 1]
            named = (keyword.value for keyword in call.keywords if keyword.arg in (name, None))
            found += [Expression(argument, caller) for argument in (*given, *named)]
        is_private = called.startswith("_") or self._outer[function].function is not None
        # A function that is passed on as a value gets arguments that no call shows.
        is_only_called = 0 < len(self._calls.get(called, ())) >= self._mentions[called]
        return found if is_private and is_only_called else [*found, Expression(None, place)]

    def _note(self, node: ast.AST, place: Place) -> None:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    self._store(target, Expression(value, place))
            case (
                ast.AnnAssign(target, _, ast.expr() as value)
                | ast.NamedExpr(target, value)
                | ast.For(target, value)
                | ast.comprehension(target, value)
                | ast.withitem(value, ast.expr() as target)
            ):
                self._store(target, Expression(value, place))
            case ast.AugAssign(target, _, value):
                self._store(target, Expression(value, place))
                self._store(target, Expression(None, place))
            case ast.Return(ast.expr() as value) | ast.Yield(ast.expr() as value) if place.function:
                self._results[place.function.name].append(Expression(value, place))
                if place.function.decorator_list:  # It may be a property.
                    self._shared[place.function.name].append(Expression(value, place))
            case ast.Import(names) | ast.ImportFrom(_, names):
                module = (getattr(node, "module", None) or "").rpartition(".")[2]
                for alias in names:
                    original = alias.name.rpartition(".")[2]
                    self._imported[place.member, alias.asname or alias.name] = original, module
            case ast.Call(callee, arguments):
                self._calls[name := self.original_name(callee, place)].append((node, place))
                if isinstance(callee, ast.Attribute) and name in _ADDS:
                    for argument in arguments:
                        self._store(callee.value, Expression(argument, place))
            case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()):
                self._mentions[name] += 1
            case ast.Lambda(signature):
                for parameter in signature.args:
                    self._stored[place, parameter.arg].append(Expression(None, place))
            case ast.ClassDef(name, bases, body=body):
                self._class_names.add(name)
                inherited = [Expression(base, place) for base in bases]
                for base in inherited:
                    self._store(ast.Name(name), base)
                for method in (part for part in body if isinstance(part, Function)):
                    self._classes[method], self._bases[method] = name, inherited
                    if method.name == "__init__":
                        self._definers[name].add(place.member)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._outer[node] = place
                if node.name != "__init__":
                    self._definers[node.name].add(place.member)

    def _store(self, target: ast.expr, value: Expression) -> None:
        place = value.place
        match target:
            case ast.Name(name):
                body = place.function.body if place.function else ()
                if any(isinstance(part, ast.Global) and name in part.names for part in body[:8]):
                    place = place._replace(function=None)
                self._stored[place, name].append(value)
                if place.function is None:
                    self._shared[name].append(value)
            case ast.Attribute(_, name):
                self._shared[name].append(value)
            case ast.Subscript(container) | ast.Starred(container):
                self._store(container, value)
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self._store(part, value)


_CONVERSIONS = ("list", "tuple", "sorted", "set", "str", "reversed", "enumerate")
_READS = ("encode", "decode", "get", "items", "values", "keys", "pop")
_ADDS = ("append", "add", "extend", "update", "insert", "setdefault")


def called_name(callee: ast.expr) -> str:
    """Return `f` for both `f(...)` and `owner.f(...)`."""
    return callee.attr if isinstance(callee, ast.Attribute) else getattr(callee, "id", "")


@cache
def _stem(member: str) -> str:
    """Return the last part of a module's dotted name."""
    return member.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
