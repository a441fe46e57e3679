"""A module's top-level statements, indexed by name. A `def` or `class` is parsed on first use."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tvmbuild.pysource.loads.survey import Names, survey
from tvmbuild.pysource.mentions import LongStrings
from tvmbuild.pysource.parsing import parse

Def = ast.FunctionDef | ast.AsyncFunctionDef
_WORD = re.compile(rb"[A-Za-z_]\w*")
_UNINDENTED = re.compile(rb"\n(?=[^\s#)\]}])(?:(@)|(?:def|class|async def) +(\w+)\b)?")


@dataclass(eq=False)
class Statement:
    first: int
    last: int
    """The numbers of its lines."""
    names: Names
    """They leave out the bodies of functions. Until it is parsed, only `binds` is filled in."""
    node: ast.stmt | None = None


@dataclass(frozen=True)
class Definition:
    """A function or a method that is not nested in another function."""

    node: Def
    classes: tuple[str, ...]


def _definition_spans(text: bytes) -> Iterator[tuple[int, int, str]]:
    """Yield the first and last line, and the name, of each unindented `def` and `class`."""
    text = b"\n" + text + b"\n."
    strings, line, counted = LongStrings(text), 0, 0
    first, name = 0, ""
    for match in _UNINDENTED.finditer(text):
        if strings.cover(match.start()):
            continue
        line, counted = line + text.count(b"\n", counted, match.start() + 1), match.start() + 1
        if name:
            yield first, line - 1, name
            first = 0
        first = (first or line) if match[1] or match[2] else 0
        name = (match[2] or b"").decode()


def _statement(node: ast.stmt) -> Statement:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return Statement(first, node.end_lineno or first, survey(node, into_functions=False), node)


class Outline:
    def __init__(self, text: bytes) -> None:
        self._lines = text.split(b"\n")
        self.unreadable: list[tuple[int, bytes]] = []
        """The first line and the text of each part that could not be parsed."""
        self.statements = self._split(text)
        self._functions = {n: s for s in self.statements for n in s.names.binds if not s.node}
        self._changes: dict[str, set[str]] = {}
        self._definitions: dict[Statement, dict[bytes, list[Definition]]] = {}
        self.writers: dict[str, list[int]] = defaultdict(list)
        """The indexes of the statements that may bind or change each name."""
        self.readers: dict[str, list[int]] = defaultdict(list)
        for index, statement in enumerate(self.statements):
            names = statement.names
            if isinstance(statement.node, Def):
                self._functions[statement.node.name] = statement
            for callee in names.calls:
                names.changes |= self._changed_by(callee, depth=2)
            for name in names.binds | names.changes:
                self.writers[name].append(index)
            for name in names.words:
                self.readers[name].append(index)

    def _split(self, text: bytes) -> list[Statement]:
        later, rest = [], list(self._lines)
        for first, last, name in _definition_spans(text):
            later.append(Statement(first, last, Names(binds={name})))
            rest[first - 1 : last] = [b""] * len(rest[first - 1 : last])
        # What is left does not parse if the lines were split wrongly, or if its syntax is newer.
        if tree := parse(b"\n".join(rest)):
            return sorted([*later, *map(_statement, tree.body)], key=lambda found: found.first)
        if tree := parse(text):
            return list(map(_statement, tree.body))
        self.unreadable.append((1, text))
        return []

    def text(self, first: int, last: int | None) -> bytes:
        return b"\n".join(self._lines[first - 1 : last])

    def node(self, statement: Statement) -> ast.stmt | None:
        """Return a statement's syntax tree, or None if it cannot be parsed."""
        if not statement.node and statement.last:
            text = self.text(statement.first, statement.last)
            # Leading empty lines are the quickest way to true line numbers, unless there are many.
            padding = statement.first - 1 if statement.first < 20 * len(text) else 0
            cookie = self._lines[0] if padding and self._lines[0].startswith(b"#") else b""
            if (tree := parse(cookie + b"\n" * padding + text + b"\n")) and len(tree.body) == 1:
                if not padding:
                    ast.increment_lineno(tree, statement.first - 1)
                statement.node = tree.body[0]
                statement.names.words = survey(tree.body[0], into_functions=False).words
            else:
                self.unreadable.append((statement.first, text))
                statement.last = 0
        return statement.node

    def _changed_by(self, function: str, depth: int) -> set[str]:
        """Return the variables that a call of one of the module's functions may change."""
        if function not in self._changes and function in self._functions:
            self._changes[function] = set()
            if isinstance(node := self.node(self._functions[function]), Def):
                body = survey(node, into_functions=True)
                deeper = (self._changed_by(name, depth - 1) for name in body.calls if depth)
                self._changes[function] = body.changes.union(*deeper)
        return self._changes.get(function, set())

    @cached_property
    def _mentions(self) -> dict[bytes, list[Statement]]:
        found = defaultdict(list)
        for statement in self.statements:
            if statement.node and not hasattr(statement.node, "body"):
                words = {word.encode() for word in statement.names.words}
            else:
                words = set(_WORD.findall(self.text(statement.first, statement.last)))
            for word in words:
                found[word].append(statement)
        return found

    def statements_that_mention(self, word: str) -> list[Statement]:
        """Return, parsed, the statements that have the word in their text, even in a comment."""
        return [found for found in self._mentions.get(word.encode(), ()) if self.node(found)]

    def functions_that_mention(self, statement: Statement, word: str) -> list[Definition]:
        """Return the functions and methods of a statement that have the word in their text."""
        if statement not in self._definitions:
            found = self._definitions[statement] = defaultdict(list)
            pending: list[tuple[ast.AST | None, tuple[str, ...]]] = [(statement.node, ())]
            for node, classes in pending:
                if isinstance(node, Def):
                    first = min(part.lineno for part in (node, *node.decorator_list))
                    for mentioned in set(_WORD.findall(self.text(first, node.end_lineno))):
                        found[mentioned].append(Definition(node, classes))
                elif isinstance(node, ast.stmt | ast.excepthandler | ast.match_case):
                    inside = (*classes, node.name) if isinstance(node, ast.ClassDef) else classes
                    for part in ("body", "orelse", "handlers", "finalbody", "cases"):
                        pending += [(child, inside) for child in getattr(node, part, ())]
        return self._definitions[statement].get(word.encode(), [])
