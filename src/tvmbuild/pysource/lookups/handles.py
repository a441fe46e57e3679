"""The expressions that can be a loaded library, and the places where one is lost from sight."""

import ast
import posixpath
from collections.abc import Collection, Iterator

from tvmbuild.pysource.loaders import HANDLE_GIVERS, LOADER_OBJECTS
from tvmbuild.pysource.lookups.flows import Expression, Flows, Place, called_name

_OF_CTYPES = LOADER_OBJECTS | {"CDLL", "PyDLL", "pythonapi"}
OPENERS = HANDLE_GIVERS | _OF_CTYPES
BY_NAME = ("getattr", "hasattr", "in_dll", "dlsym", "addressof")
# What these do with a library is either followed, or looks up no symbol.
_UNDERSTOOD = {*BY_NAME, *OPENERS, "isinstance", "issubclass", "print", "repr", "id", "len", "bool"}
_UNDERSTOOD |= {"dir", "type", "dlclose", "FreeLibrary", "format", "debug", "info", "warning"}

_Key = Expression | int


def _key(source: Expression | list[Expression]) -> _Key:
    """All the uses of a variable share one list of its values, which `Flows` keeps alive."""
    return source if isinstance(source, Expression) else id(source)


class Handles:
    """`files` are the names of the package's own libraries.

    A loader counts as a handle, and so does what calling a handle gives. That takes in an alias or
    a subclass of `CDLL`.
    """

    def __init__(self, flows: Flows, files: Collection[str]) -> None:
        self._flows = flows
        self._stems = {_stem(file) for file in files}
        self._known: dict[_Key, bool] = {}

    def __contains__(self, expression: Expression) -> bool:
        """Return whether it can be one of the package's libraries, or else a container of one."""
        if expression not in self._known:
            self._settle(expression)
        return self._known[expression]

    def _settle(self, start: Expression) -> None:
        """Decide it for all that flows into an expression, so that no flow is walked twice."""
        users: dict[_Key, list[_Key]] = {start: []}
        pending: list[Expression | list[Expression]] = [start]
        handles: list[_Key] = []
        for flow in pending:
            key = _key(flow)
            if self._known.get(key) or (isinstance(flow, Expression) and self._opens_ours(flow)):
                handles.append(key)
            elif key not in self._known:
                for source in self._sources(flow) if isinstance(flow, Expression) else flow:
                    if _key(source) not in users:
                        pending.append(source)
                    users.setdefault(_key(source), []).append(key)
        self._known |= dict.fromkeys(users, False)
        for key in handles:
            self._known[key] = True
            handles += users.pop(key, ())

    def given_to(self, call: ast.Call, place: Place) -> bool:
        """Return whether a handle is among the arguments of a call that may look names up in it."""
        arguments = (*call.args, *(keyword.value for keyword in call.keywords))
        return called_name(call.func) not in _UNDERSTOOD and any(
            Expression(argument, place) in self for argument in arguments
        )

    def escapes(self) -> Iterator[tuple[ast.expr, Place]]:
        """Yield each place where a handle goes to code that is not followed."""
        callees = {node.func for node, _ in self._flows.nodes if isinstance(node, ast.Call)}
        for node, place in self._flows.nodes:
            match node:
                case ast.Call() if not self._flows.follows(node, place):
                    if self.given_to(node, place):
                        yield node, place
                case ast.Attribute(owner, "__getitem__" | "__getattr__") if node not in callees:
                    if Expression(owner, place) in self:
                        yield node, place

    def _sources(self, expression: Expression) -> Iterator[Expression | list[Expression]]:
        node, place = expression
        if sources := self._flows.sources(expression):
            yield sources
        if (
            isinstance(node, ast.Call)
            and self._flows.original_name(node.func, place) not in HANDLE_GIVERS
        ):
            yield Expression(node.func, place)
            # `get` can be a dictionary's method, and one of the package's own too.
            yield self._flows.results(node.func, place)

    def _opens_ours(self, expression: Expression) -> bool:
        node, place = expression
        if isinstance(node, ast.Name | ast.Attribute):
            name = self._flows.original_name(node, place)
            return name in _OF_CTYPES or name in ("LoadLibrary", "dlopen")
        if not isinstance(node, ast.Call):
            return False
        if (name := self._flows.original_name(node.func, place)) in (
            "CDLL",
            "LoadLibrary",
            "dlopen",
        ):
            match node.args:
                case [ast.Constant(str(path)), *_]:
                    return _stem(path) in self._stems
                case [ast.Call(f, [ast.Constant(str(path))]), *_] if (
                    called_name(f) == "find_library"
                ):
                    return _stem(path) in self._stems
        return name in HANDLE_GIVERS


def _stem(path: str) -> str:
    return posixpath.basename(path).removeprefix("lib").partition(".")[0]
