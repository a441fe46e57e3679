"""Lookups in a library by a name that is put together, as patterns for what they can reach."""

import ast
import re
from collections.abc import Collection, Iterator
from itertools import islice, product
from typing import NamedTuple

from tvmbuild.pysource.loaders import LOADER_OBJECTS
from tvmbuild.pysource.lookups.flows import Expression, Flows, called_name
from tvmbuild.pysource.lookups.handles import BY_NAME, Handles

ANY_NAME, ANY_C_NAME = "*", "[!_]*"
_FIELD = re.compile(r"\{[^{}]{0,80}\}|%(?:\(\w{1,80}\))?[-+ #0-9.]{0,8}[a-z]")
_MOST_PATTERNS = 256
_TELLING = re.compile(r"\w{4}.*|.*\w{8}.*|.*\w{4}.*\w{4}.*")


class Lookup(NamedTuple):
    pattern: str
    member: str
    line: int


class ComputedLookups:
    """`files` are the names of the package's own libraries."""

    def __init__(self, flows: Flows, files: Collection[str]) -> None:
        self._flows, self._handles = flows, Handles(flows, files)
        self._patterns: dict[tuple[Expression, int], set[str]] = {}

    def __iter__(self) -> Iterator[Lookup]:
        for escape, place in self._handles.escapes():
            yield Lookup(ANY_C_NAME, place.member, escape.lineno)
        for node, place in self._flows.nodes:
            match node:
                case ast.Subscript(owner, name, ast.Load()) if not isinstance(name, ast.Slice):
                    is_attribute = False
                case ast.Call(callee, [owner, name, *_]) if called_name(callee) in BY_NAME:
                    is_attribute = True
                case ast.Call(ast.Attribute(owner, "__getattr__" | "__getitem__"), [name]):
                    is_attribute = True
                case ast.Call(ast.Call() | ast.Name(), [ast.Tuple([name, owner]), *_]):
                    is_attribute = False  # A prototype of ctypes takes (name, library).
                case ast.Call(ast.Name("eval" | "exec"), [code, *_]):
                    for text in self.patterns(Expression(code, place)):
                        words = filter(_TELLING.fullmatch, re.findall(r"[\w*]{1,80}", text))
                        yield from (Lookup(word, place.member, node.lineno) for word in words)
                    continue
                case _:
                    continue
            if isinstance(name, ast.Constant) or called_name(owner) in LOADER_OBJECTS:
                continue
            is_ours = Expression(owner, place) in self._handles
            for pattern in (
                self.patterns(Expression(name, place)) if is_ours or is_attribute else ()
            ):
                # The user of a proxy spells the name as an attribute, which no C++ name is fit for.
                if pattern == ANY_NAME and place.function and place.function.name == "__getattr__":
                    pattern = ANY_C_NAME
                # A handle can come by a way that is not followed, and then the name gives it away.
                if is_ours or _TELLING.fullmatch(pattern[:80]):
                    yield Lookup(pattern, place.member, node.lineno)

    def patterns(self, expression: Expression, depth: int = 3) -> set[str]:
        """Return what a string can be, with a star for each part that is not known."""
        if (expression, depth) not in self._patterns:
            origins = self._flows.origins(expression, _MOST_PATTERNS * depth)
            found = set().union(*(self._built(origin, depth - 1) for origin in origins))
            self._patterns[expression, depth] = found if len(found) <= 4096 else {ANY_NAME}
        return self._patterns[expression, depth]

    def _built(self, expression: Expression, depth: int) -> set[str]:
        node, place = expression
        parts: list[ast.expr | str]
        match node:
            case ast.Constant(str(text)):
                return {text}
            case ast.Constant(bytes(data)):
                return {data.decode("latin-1")}
            case ast.Constant(value):
                return set() if value is None else {str(value)}
            case ast.JoinedStr(values):
                parts = [v.value if isinstance(v, ast.FormattedValue) else v for v in values]
            case ast.BinOp(left, ast.Add(), right):
                parts = [left, right]
            case ast.BinOp(template, ast.Mod()) | ast.Call(ast.Attribute(template, "format")):
                texts = self.patterns(Expression(template, place), depth)
                return {_FIELD.sub(ANY_NAME, text) for text in texts}
            case ast.Call(
                ast.Attribute(ast.Constant(str(glue)), "join"), [ast.List(items) | ast.Tuple(items)]
            ):
                parts = [part for item in items for part in (glue, item)][1:]
            case _:
                return {ANY_NAME}
        choices = [
            {part} if isinstance(part, str) else self.patterns(Expression(part, place), depth)
            for part in parts
        ]
        joined = set(islice(map("".join, product(*choices)), _MOST_PATTERNS + 1))
        if len(joined) > _MOST_PATTERNS:
            return {"".join(min(own) if len(own) == 1 else ANY_NAME for own in choices)}
        return {re.sub(r"\*+", ANY_NAME, text) for text in joined}
