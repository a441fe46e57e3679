"""What a wheel's Python source needs of `tvm_ffi` that some release does not have.

TVM has megabytes of source that mention tvm_ffi, and parsing it all would take longer than the
rest of an audit. So regular expressions first gather everything that a file might use, comments
included, and only a function or class that might use something missing is parsed.
"""

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from tvmbuild.abi.tvm_ffi.python_api import ANY, PACKAGE, Api, lacks
from tvmbuild.pysource.mentions import plain_text
from tvmbuild.pysource.outline import Outline

_IMPORT = re.compile(
    rb"""(?: from \s+ (?P<module>tvm_ffi[\w.]*) \s+ import \s*
                (?P<names> \([^)]*\) | (?:.*\\\n)*.* )
          | import \s+ (?P<plain>tvm_ffi[\w.]*) (?: \s+ as \s+ (?P<alias>\w+) )? )""",
    re.VERBOSE,
)
_IMPORTED_NAME = re.compile(rb"#.*|(\w+)(?:\s+as\s+(\w+))?")
_CALL_TOKEN = re.compile(rb"[()]|\b(\w++)\s*=(?!=)")
_LONGEST_CALL = 2000
_LOOK_BACK = 16 << 10
_CAUGHT = {"ImportError", "ModuleNotFoundError", "AttributeError", "TypeError", "Exception"}
_GUARD = re.compile(r"TYPE_CHECKING|hasattr|getattr|__name__|version|signature", re.IGNORECASE)


@dataclass(frozen=True)
class Use:
    name: str
    keyword: str | None
    member: str
    line: int
    at_import: bool
    """It runs when its module is imported, and not only when some function is called."""


def doubtful_uses(sources: Mapping[str, bytes], apis: Sequence[Api]) -> tuple[Use, ...]:
    """Return the gravest unguarded use of each thing that at least one of `apis` lacks."""

    @cache
    def lacking(name: str, keyword: str | None) -> int:
        return sum(lacks(api, name, keyword) is not None for api in apis)

    found: dict[tuple[str, str | None], Use] = {}

    def may_add(text: bytes, name: str, keyword: str | None, position: int) -> bool:
        known = found.get((name, keyword))
        if not lacking(name, keyword) or (known and known.at_import):
            return False
        return known is None or not _seems_in_a_function(text, position)

    for member in sorted(sources, key=lambda member: (len(sources[member]), member)):
        text = plain_text(sources[member])
        if suspects := [use[2] for use in _candidates(text) if may_add(text, *use)]:
            for use in _uses(member, text, suspects):
                key = use.name, use.keyword
                if lacking(*key) and (key not in found or use.at_import > found[key].at_import):
                    found[key] = use
    # A function that works on no release is dead code, and says nothing about any of them.
    return tuple(use for key, use in found.items() if use.at_import or lacking(*key) < len(apis))


def _candidates(text: bytes) -> Iterator[tuple[str, str | None, int]]:
    """Yield each name that the text may use, a keyword that it may be called with, and where."""
    bound = {PACKAGE.encode(): PACKAGE}
    for match in _IMPORT.finditer(text):
        if match["alias"]:
            bound[match["alias"]] = match["plain"].decode()
        elif match["module"]:
            for name, alias in _IMPORTED_NAME.findall(match["names"]):
                if name:
                    bound[alias or name] = f"{match['module'].decode()}.{name.decode()}"
    for local, origin in bound.items():
        # The import statement holds the local name too, so it is among the uses.
        for use in _attribute_chain(local).finditer(text):
            name = origin + use[1].decode()
            yield name, None, use.start()
            if use[2]:
                yield from ((name, word, use.start()) for word in _keywords(text, use.end()))


def _seems_in_a_function(text: bytes, position: int) -> bool:
    depth = None
    for line in reversed(text[max(position - _LOOK_BACK, 0) : position + 1].split(b"\n")):
        code = line.lstrip()
        indent = len(line) - len(code)
        if code[:1] not in (b"", b"#", b")") and (depth is None or indent < depth):
            if depth is not None and code.startswith((b"def ", b"async def ")):
                return True
            if not (depth := indent):
                break
    return False


@cache
def _attribute_chain(name: bytes) -> re.Pattern[bytes]:
    # The name comes first, because only a literal prefix gets the fast search.
    return re.compile(rb"%s(?<![\w.]%s)\b((?:\.\w+)*)(\()?" % (name, name))


def _keywords(text: bytes, start: int) -> Iterator[str]:
    """Yield the keywords of the call whose arguments start here, and a wild card if it is long."""
    depth = 1
    for token in _CALL_TOKEN.finditer(text, start, start + _LONGEST_CALL):
        if not token[1]:
            depth += 1 if token[0] == b"(" else -1
            if not depth:
                return
        elif depth == 1:
            yield token[1].decode()
    yield ANY


def _uses(member: str, text: bytes, suspects: list[int]) -> list[Use]:
    """Return the uses in the top-level statements that hold one of these positions."""
    outline, reader = Outline(text), _Reader(member)
    starts = [match.end() for match in re.finditer(rb"\n", text)]
    lines = sorted(bisect_right(starts, position) + 1 for position in suspects)
    try:
        for statement in outline.statements:
            is_suspect = bisect_left(lines, statement.first) < bisect_right(lines, statement.last)
            if node := outline.node(statement) if is_suspect else statement.node:
                reader.visit(node)
            else:
                reader.forget(statement.names.binds)
        if not outline.unreadable:
            return reader.uses
    except RecursionError:
        pass
    # Perhaps the syntax of a later Python. What it seems to use is a risk, though no proof.
    return [
        Use(name, keyword, member, bisect_right(starts, position) + 1, False)
        for name, keyword, position in _candidates(text)
        if keyword != ANY
    ]


class _Reader(ast.NodeVisitor):
    def __init__(self, member: str) -> None:
        self.member = member
        self.uses: list[Use] = []
        self.bound: dict[str, str] = {}
        self.at_import = True
        self.guarded = False

    def note(self, name: str, node: ast.stmt | ast.expr, keyword: str | None = None) -> None:
        if not self.guarded:
            self.uses.append(Use(name, keyword, self.member, node.lineno, self.at_import))

    def forget(self, names: Iterable[str]) -> None:
        """Note that these names now mean a function or a class of the module's own."""
        for name in names:
            self.bound.pop(name, None)

    def visit_all(self, nodes: Sequence[ast.AST], guarded: bool = False) -> None:
        before, self.guarded = self.guarded, self.guarded or guarded
        for node in nodes:
            self.visit(node)
        self.guarded = before

    def resolve(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self.resolve(node.value)
            return owner and f"{owner}.{node.attr}"
        return self.bound.get(node.id) if isinstance(node, ast.Name) else None

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            if alias.name.partition(".")[0] == PACKAGE:
                self.bound[alias.asname or PACKAGE] = alias.name if alias.asname else PACKAGE
                self.note(alias.name, node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        if node.module and not node.level and node.module.partition(".")[0] == PACKAGE:
            for alias in node.names:
                name = f"{node.module}.{alias.name}".removesuffix(".*")
                self.note(name, node)
                # A name imported under a guard has a fallback, or is used under one.
                if not self.guarded:
                    self.bound[alias.asname or alias.name] = name

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if not isinstance(node.ctx, ast.Load):
            self.visit(node.value)
        elif name := self.resolve(node):
            self.note(name, node)
        else:
            self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        if name := self.resolve(node.func):
            for keyword in node.keywords:
                if keyword.arg:
                    self.note(name, node, keyword.arg)
        self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        # Annotations are passed over: they are often strings, or never evaluated.
        self.visit_all([*node.decorator_list, *node.args.defaults])
        self.visit_deferred(node.body, node.args)
        self.forget([node.name])

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> None:
        self.visit_deferred([node.body], node.args)

    def visit_deferred(self, body: Sequence[ast.AST], takes: ast.arguments) -> None:
        before = self.at_import, self.bound
        local = {argument.arg for argument in (*takes.posonlyargs, *takes.args, *takes.kwonlyargs)}
        self.at_import = False
        self.bound = {name: origin for name, origin in self.bound.items() if name not in local}
        self.visit_all(body)
        self.at_import, self.bound = before

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.visit_all([*node.decorator_list, *node.bases])
        before, self.bound = self.bound, dict(self.bound)
        self.visit_all(node.body)
        self.bound = before
        self.forget([node.name])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.visit_all([node.value] if node.value else [])

    def visit_Try(self, node: ast.Try) -> None:
        caught = any(h.type is None or _catches(h.type) for h in node.handlers)
        self.visit_all([*node.body, *node.handlers, *node.orelse], caught)
        self.visit_all(node.finalbody)

    def visit_With(self, node: ast.With) -> None:
        self.visit_all(node.items)
        self.visit_all(node.body, any(_catches(item.context_expr) for item in node.items))

    def visit_If(self, node: ast.If | ast.IfExp) -> None:
        guarded = bool(_GUARD.search(ast.unparse(node.test)))
        self.visit_all(list(ast.iter_child_nodes(node)), guarded)

    visit_IfExp = visit_If


def _catches(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) and part.id in _CAUGHT for part in ast.walk(node))
