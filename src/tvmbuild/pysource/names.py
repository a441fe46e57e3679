"""The names that a piece of code reads, binds and changes."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any

_C_PROTOTYPE = {"argtypes", "restype", "errcheck"}
"""Assigning to these declares a C function, and changes nothing that a load depends on."""
_NO_CHILDREN = {"ctx", "op", "ops", "attr", "arg", "type_comment"}
_CHILDREN: dict[type, list[str]] = {}


@dataclass
class Names:
    words: set[str] = field(default_factory=set)
    """The variables and attributes that it reads, and its strings that are identifiers."""
    binds: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    """The variables whose objects it may change, and those that it declares global."""
    declares: set[str] = field(default_factory=set)
    """The variables that it declares global."""
    calls: set[str] = field(default_factory=set)
    imports: bool = False


def names_in(*roots: ast.AST, into_functions: bool) -> Names:
    """Return the names in some code, with or without the bodies of the functions it defines."""
    found = Names()
    pending: list[Any] = list(roots)
    # Comparing types, the commonest first, is three times as fast as a `match` statement.
    for node in pending:
        kind = type(node)
        if kind is ast.Name:
            (found.words if type(node.ctx) is ast.Load else found.binds).add(node.id)
        elif kind is ast.Constant:
            if type(node.value) is str and node.value.isidentifier():
                found.words.add(node.value)
        elif kind is ast.Attribute:
            found.words.add(node.attr)
            if type(node.ctx) is not ast.Load and node.attr not in _C_PROTOTYPE:
                _note_change(node.value, found)
            pending.append(node.value)
        elif kind is list:
            pending += node
        elif kind in _NAMING:
            pending += _note(node, found, into_functions=into_functions)
        elif isinstance(node, ast.AST):
            if kind not in _CHILDREN:
                _CHILDREN[kind] = [name for name in node._fields if name not in _NO_CHILDREN]
            for name in _CHILDREN[kind]:
                pending.append(getattr(node, name))
    return found


_NAMING = {ast.Call, ast.Expr, ast.Subscript, ast.Global, ast.alias, ast.AnnAssign, ast.ClassDef}
_NAMING |= {ast.FunctionDef, ast.AsyncFunctionDef}


def _note(node: ast.AST, found: Names, *, into_functions: bool) -> list[Any]:
    """Add the names of a node whose type is in `_NAMING`, and return the parts left to visit."""
    match node:
        case ast.Call():
            if isinstance(node.func, ast.Name):
                found.calls.add(node.func.id)
                if node.func.id in ("exec", "eval") and node.args:
                    found.words.update(_words_in_strings(node.args[0]))
            return [node.func, node.args, node.keywords]
        case ast.Expr():
            if isinstance(call := node.value, ast.Call):
                if isinstance(call.func, ast.Attribute):
                    _note_change(call.func.value, found)
                found.changes.update(arg.id for arg in call.args if isinstance(arg, ast.Name))
            return [node.value]
        case ast.Subscript():
            if not isinstance(node.ctx, ast.Load):
                _note_change(node.value, found)
                if isinstance(node.value, ast.Call) and isinstance(node.slice, ast.Constant):
                    found.changes.add(str(node.slice.value))  # as in `globals()["mode"] = ...`
            return [node.value, node.slice]
        case ast.alias():
            found.imports = True
            found.words.add(node.name)
            found.binds.add(node.asname or node.name.partition(".")[0])
        case ast.Global():
            found.changes.update(node.names)
            found.declares.update(node.names)
        case ast.AnnAssign() if node.value:
            return [node.target, node.value]
        case ast.ClassDef():
            inside = names_in(*ast.iter_child_nodes(node), into_functions=into_functions)
            found.words |= inside.words
            found.binds.add(node.name)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            found.binds.add(node.name)
            body = node.body if into_functions else []
            return [node.decorator_list, node.args.defaults, node.args.kw_defaults, body]
    return []


def _note_change(owner: ast.expr, found: Names) -> None:
    """Note that an object is changed: for `a.b.c`, that is `c` and the variable `a`."""
    if isinstance(owner, ast.Attribute):
        found.changes.add(owner.attr)
    while isinstance(owner, ast.Attribute | ast.Subscript):
        owner = owner.value
    found.changes.add(owner.id if isinstance(owner, ast.Name) else "")


def _words_in_strings(code: ast.expr) -> list[str]:
    constants = (part.value for part in ast.walk(code) if isinstance(part, ast.Constant))
    return re.findall(r"\w+", " ".join(c for c in constants if isinstance(c, str)))
