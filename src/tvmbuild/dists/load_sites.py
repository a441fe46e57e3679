"""Where a distribution's Python source loads a library, and in which mode. Parsed, never run."""

import ast
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

_LOADERS = {"CDLL", "PyDLL", "LoadLibrary", "dlopen", "load_library", "load_module"}
_WORTH_PARSING = re.compile(rb"RTLD_(?:GLOBAL|LOCAL)|CDLL|LoadLibrary|dlopen|load_lib|load_module")
_MAX_SIZE = 2 << 20
_SUFFIX = re.compile(r"\.(?:so|dylib|dll|pyd)(?:\.[\d.]*)?$")


@dataclass(frozen=True)
class LoadSite:
    member: str
    line: int
    is_global: bool
    sets_import_flags: bool
    """`sys.setdlopenflags`, which governs the extension modules imported after it."""
    words: frozenset[str]
    """Each string that can flow into the call, reduced to a library's stem."""

    def __str__(self) -> str:
        return f"{self.member}:{self.line}"

    def names(self, library: str) -> bool:
        return stem(library) in self.words


def stem(library: str) -> str:
    """`tvm` for `lib/libtvm.so.1`, `tvm.dll` and `tvm` alike."""
    return _SUFFIX.sub("", posixpath.basename(library)).removeprefix("lib")


def load_sites(sources: Mapping[str, bytes]) -> list[LoadSite]:
    """The shallowest modules first, since those are the ones that an import runs."""
    sites: list[LoadSite] = []
    for member in sorted(sources, key=lambda name: (name.count("/"), name)):
        if _WORTH_PARSING.search(sources[member]) and (tree := _parse(sources[member])):
            sites += sorted(_sites(member, tree, sources), key=lambda site: site.line)
    return sites


def _parse(source: bytes) -> ast.Module | None:
    if len(source) > _MAX_SIZE:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # A template, Python 2, or syntax newer than this interpreter's.


def _name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else None


def _text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _sites(member: str, tree: ast.Module, sources: Mapping[str, bytes]) -> Iterator[LoadSite]:
    values: dict[str, list[ast.AST]] = defaultdict(list)
    calls = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            calls.append(node)
        for target, value in _bindings(node):
            for part in ast.walk(target):
                if isinstance(part, ast.Name):
                    values[part.id].append(value)

    for call in calls:
        function = _name(call.func) or ""
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        # A project's own wrapper is known by the mode that it is given.
        takes_mode = any((_name(a) or _text(a) or "").startswith("RTLD_") for a in arguments)
        loads = function in _LOADERS or function.startswith(("load_lib", "setdlopenflags"))
        if not loads and not (takes_mode and function not in ("getattr", "hasattr", "append")):
            continue
        reached = list(_reach(arguments, values))
        words = {text for node in reached if (text := _text(node))}
        # tvm-ffi's load_lib_module opens its library globally before it loads it as a module.
        is_global = function == "load_lib_module" or "RTLD_GLOBAL" in {*map(_name, reached), *words}
        if is_global and words <= {"RTLD_GLOBAL"}:
            words = _words_of_finders(reached, member, sources)
        yield LoadSite(
            member,
            call.lineno,
            is_global,
            function == "setdlopenflags",
            frozenset(map(stem, words)),
        )


def _bindings(node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    if isinstance(node, ast.Assign):
        yield from ((target, node.value) for target in node.targets)
    elif isinstance(node, ast.AnnAssign | ast.AugAssign | ast.NamedExpr) and node.value:
        yield node.target, node.value
    elif isinstance(node, ast.For | ast.comprehension):
        yield node.target, node.iter


def _reach(roots: Iterable[ast.AST], values: Mapping[str, list[ast.AST]]) -> Iterator[ast.AST]:
    """These expressions, and whatever is assigned to the names in them, anywhere in the module."""
    pending, seen = list(roots), set()
    while pending:
        for node in ast.walk(pending.pop()):
            yield node
            if isinstance(node, ast.Name) and node.id not in seen:
                seen.add(node.id)
                pending += values.get(node.id, ())


def _words_of_finders(
    reached: list[ast.AST], member: str, sources: Mapping[str, bytes]
) -> set[str]:
    """For `CDLL(libinfo.find_lib_path()[0])`: the file names that the finder mentions."""
    words: set[str] = set()
    for call in reached:
        if not isinstance(call, ast.Call):
            continue
        module = _name(call.func.value) if isinstance(call.func, ast.Attribute) else None
        home = posixpath.join(posixpath.dirname(member), f"{module}.py") if module else member
        tree = _parse(sources.get(home, b""))
        for function in tree.body if tree else ():
            if isinstance(function, ast.FunctionDef) and function.name == _name(call.func):
                texts = filter(None, map(_text, ast.walk(function)))
                words.update(text for text in texts if _SUFFIX.search(text))
    return words
