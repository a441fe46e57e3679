"""A module's top-level statements, indexed by name. A `def` or `class` is parsed on first use."""

import ast
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tvmbuild.pysource.mentions import LongStrings, occurrences
from tvmbuild.pysource.names import Names, names_in
from tvmbuild.pysource.parsing import parse

Def = ast.FunctionDef | ast.AsyncFunctionDef
_NEAR_CALLS = 2
"""Past so many calls, only a `global` statement counts as changing a variable."""
_UNINDENTED = re.compile(rb"\n(?=[^\s#)\]}])(?:(@)|(?:def|class|async def) +(\w+)\b)?")


@dataclass(eq=False)
class Statement:
    first: int
    last: int
    """The numbers of its lines."""
    names: Names
    """They leave out the bodies of functions. Until it is parsed, only `binds` is filled in."""
    node: ast.stmt | None = None

    @property
    def changes_process(self) -> bool:
        """Whether it may change `os.environ`, `sys.path` or the working directory."""
        names = self.names
        return "environ" in names.changes or "path" in names.changes or "chdir" in names.words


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


def _first_line(node: ast.stmt) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return decorators[0].lineno if decorators else node.lineno


def _statement(node: ast.stmt) -> Statement:
    first = _first_line(node)
    return Statement(first, node.end_lineno or first, names_in(node, into_functions=False), node)


class Outline:
    def __init__(self, text: bytes) -> None:
        self._text = text
        self._lines = text.split(b"\n")
        self.unreadable: list[tuple[int, bytes]] = []
        """The first line and the text of each part that could not be parsed."""
        self.statements = self._split(text)
        self._functions = {n: s for s in self.statements for n in s.names.binds if not s.node}
        self._changes: dict[str, set[str]] = {}
        self._bodies: dict[str, Names | None] = {}
        self._lines_by_word: dict[str, list[int]] = {}
        self.writers: dict[str, list[int]] = defaultdict(list)
        """The indexes of the statements that may bind or change each name."""
        self.readers: dict[str, list[int]] = defaultdict(list)
        """The indexes of the statements that read each name, and bind or change some name."""
        for index, statement in enumerate(self.statements):
            names = statement.names
            if isinstance(statement.node, Def):
                self._functions[statement.node.name] = statement
            for callee in names.calls:
                names.changes |= self.changed_by(callee)
            for name in names.binds | names.changes:
                self.writers[name].append(index)
            if names.binds or names.changes:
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
                statement.names.words = names_in(tree.body[0], into_functions=False).words
            else:
                self.unreadable.append((statement.first, text))
                statement.last = 0
        return statement.node

    def has_effects(self, statement: Statement) -> bool:
        """Return whether a statement is there for more than the names that it binds."""
        if statement.names.changes or self._lines[statement.first - 1].startswith(b"@"):
            return True
        if isinstance(statement.node, ast.Expr):
            return not isinstance(statement.node.value, ast.Constant)
        return isinstance(statement.node, ast.For)

    def changed_by(self, function: str) -> set[str]:
        """Return the variables that one of the module's functions may change, with its callees."""
        if function not in self._changes:
            changes, reached, pending = set[str](), {function}, [(function, 0)]
            for name, depth in pending:
                is_near = depth <= _NEAR_CALLS
                if (is_near or self._lines_with("global")) and (body := self._body_names(name)):
                    changes |= body.changes if is_near else body.declares
                    pending += [(callee, depth + 1) for callee in body.calls - reached]
                    reached |= body.calls
            self._changes[function] = changes
        return self._changes[function]

    def _body_names(self, function: str) -> Names | None:
        if function not in self._bodies and function in self._functions:
            node = self.node(self._functions[function])
            is_function = isinstance(node, Def)
            self._bodies[function] = (
                names_in(node, into_functions=True) if node and is_function else None
            )
        return self._bodies.get(function)

    def setters_of(self, variable: str) -> list[str]:
        """Return the names of the top-level functions that declare a variable global."""
        declared = re.compile(rb"global [\w, ]*\b%s\b" % re.escape(variable.encode()))
        lines = [n for n in self._lines_with(variable) if declared.search(self._lines[n - 1])]
        return [
            name
            for name, statement in self._functions.items()
            if any(statement.first <= line <= statement.last for line in lines)
        ]

    def _lines_with(self, word: str) -> list[int]:
        """Return the numbers of the lines that hold an identifier, even in a comment."""
        if word not in self._lines_by_word:
            found = self._lines_by_word[word] = []
            line, counted = 1, 0
            for position in occurrences(self._text, word.encode()):
                line, counted = line + self._text.count(b"\n", counted, position), position
                found.append(line)
        return self._lines_by_word[word]

    def _mentions(self, word: str, first: int, last: int) -> bool:
        lines = self._lines_with(word)
        return bisect_left(lines, first) < bisect_right(lines, last)

    def statements_that_mention(self, word: str) -> list[Statement]:
        """Return, parsed, the statements that use a word or have it anywhere in their body."""
        found = []
        for statement in self.statements:
            if statement.node and not hasattr(statement.node, "body"):
                is_mentioned = word in statement.names.words
            else:
                is_mentioned = self._mentions(word, statement.first, statement.last)
            if is_mentioned and self.node(statement):
                found.append(statement)
        return found

    def functions_that_mention(self, statement: Statement, word: str) -> list[Definition]:
        """Return the functions and methods of a statement that have the word in their text."""
        return [
            found
            for found in self.functions(statement)
            if self._mentions(word, _first_line(found.node), found.node.end_lineno or 0)
        ]

    def functions(self, statement: Statement) -> list[Definition]:
        """Return the functions and methods that a parsed statement defines."""
        found = []
        pending: list[tuple[Any, tuple[str, ...]]] = [(statement.node, ())]
        for node, classes in pending:
            if isinstance(node, Def):
                found.append(Definition(node, classes))
            elif hasattr(node, "body") or isinstance(node, ast.Match):
                inside = (*classes, node.name) if isinstance(node, ast.ClassDef) else classes
                for part in ("body", "orelse", "handlers", "finalbody", "cases"):
                    pending += [(child, inside) for child in getattr(node, part, ())]
        return found
