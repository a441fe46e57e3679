"""The names that a tvm-ffi release's Python package offers, read from its source."""

import ast
import re
from collections.abc import Iterator, Mapping

from tvmbuild.errors import InputError

Api = Mapping[str, Mapping[str, str | None]]

PACKAGE = "tvm_ffi"
ANY = "*"

_CORE = f"{PACKAGE}.core"
_CYTHON_NAME = re.compile(rb"^(?:(?:cdef )?class|def|cpdef) +(?:\w+ +)?(\w+)|^(\w+) *[:=]", re.M)


def describe(files: Mapping[str, bytes]) -> dict[str, dict[str, str | None]]:
    """Return each module's names, and for a function the keywords that it takes.

    `files` are the package's `.py`, `.pyi` and Cython files, by their installed path.
    """
    api: dict[str, dict[str, str | None]] = {}
    imported: dict[tuple[str, str], tuple[str, str]] = {}
    for path, content in sorted(files.items()):
        stem, _, suffix = path.rpartition(".")
        if suffix in ("pxi", "pyx"):
            # The stub file of the compiled module leaves some of its names out.
            for match in _CYTHON_NAME.finditer(content):
                api.setdefault(_CORE, {}).setdefault((match[1] or match[2]).decode(), None)
            continue
        module = stem.removesuffix("/__init__").replace("/", ".")
        try:
            tree = ast.parse(content)
        except (SyntaxError, ValueError) as error:
            raise InputError(f"cannot parse {path}: {error}") from None
        names = api.setdefault(module, {})
        for node in _top_level(tree):
            if isinstance(node, ast.ImportFrom):
                parents = stem.split("/")[: -node.level] if node.level else []
                origin = ".".join([*parents, *filter(None, [node.module])])
                for alias in node.names:
                    imported[module, alias.asname or alias.name] = origin, alias.name
            names.update(_bound(node))
        # These fill their namespace at import, from the native registry or on demand.
        if "__getattr__" in names or module.endswith("_ffi_api"):
            api[module] = {ANY: None}

    for (module, name), source in imported.items():
        for _ in imported:
            if source not in imported:
                break
            source = imported[source]
        if name in api[module]:
            api[module][name] = api.get(source[0], {}).get(source[1])
    return api


def lacks(api: Api, dotted: str, keyword: str | None = None) -> str | None:
    """Return the first part of `tvm_ffi.a.b`, called with `keyword`, that the package lacks."""
    module, *rest = dotted.split(".")
    for index, name in enumerate(rest):
        names = api.get(module, {})
        is_last = index == len(rest) - 1
        # A function can share its name with the module that defines it.
        if f"{module}.{name}" in api and not (is_last and names.get(name)):
            module = f"{module}.{name}"
            continue
        if ANY in names or name.startswith("__"):
            return None
        if name not in names:
            return f"{module}.{name}"
        takes = names[name]
        if is_last and keyword and takes is not None and keyword not in takes.split():
            return f"{dotted}({keyword}=)"
        break
    return None


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If | ast.Try | ast.With | ast.ExceptHandler | ast.For):
            yield from _top_level(child)
        else:
            yield child


def _bound(node: ast.AST) -> Iterator[tuple[str, str | None]]:
    match node:
        case ast.FunctionDef(name=name, args=takes):
            # A decorator may change what a function takes; `overload` has the real one follow.
            is_open = takes.kwarg or node.decorator_list
            yield name, None if is_open else " ".join(a.arg for a in takes.args + takes.kwonlyargs)
        case ast.ClassDef(name=name) | ast.AsyncFunctionDef(name=name):
            yield name, None
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            for alias in aliases:
                yield alias.asname or alias.name.partition(".")[0], None
        case ast.Assign() | ast.AnnAssign():
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    yield part.id, None
