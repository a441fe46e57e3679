"""What the `except` clauses of a `try` statement do with an exception."""

import ast
import builtins

_ENDS_THE_PROGRAM = {"exit", "_exit", "abort"}


def last_name(node: ast.expr | None) -> str:
    """Return `c` for the expression `c` or `a.b.c`, and nothing for any other."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def handler_for(statement: ast.Try, raised: str) -> ast.ExceptHandler | None:
    """Return the clause that surely catches the exception of this name, if there is one."""
    return next((h for h in statement.handlers if _catches(h.type, raised)), None)


def survives(around: list[ast.Try], raised: str, failed: str = "") -> bool:
    """Return whether code goes on after an exception in these `try` statements, outermost first.

    A clause does not count if it may raise again, or if it only tries another spelling of
    `failed`, the module that could not be imported.
    """
    for statement in reversed(around):
        if (handler := handler_for(statement, raised)) is None:
            continue
        raised = _raised_by(handler, raised, failed)
        if not raised:
            return True
    return False


def as_try(statement: ast.With | ast.AsyncWith) -> ast.Try | None:
    """Return the `try` statement that `with suppress(...)` stands for, or None for other `with`."""
    match statement.items:
        case [ast.withitem(ast.Call(function, types))] if last_name(function) == "suppress":
            handler = ast.ExceptHandler(ast.Tuple(types, ast.Load()), None, [])
            return ast.copy_location(ast.Try(statement.body, [handler], [], []), statement)
    return None


def _raised_by(handler: ast.ExceptHandler, caught: str, failed: str) -> str:
    """Return the name of the exception that may leave a clause, or nothing if none does."""
    for node in ast.walk(handler):
        match node:
            case ast.Raise(exc=ast.Call(function)):
                return last_name(function) or caught
            case ast.Raise():
                return caught
            case ast.Call(function) if last_name(function) in _ENDS_THE_PROGRAM:
                return "SystemExit"
            case (
                ast.alias(name) | ast.ImportFrom(str(name)) | ast.Call(_, [ast.Constant(str(name))])
            ):
                if failed and name.rpartition(".")[2] == failed:
                    return caught
    return ""


def _catches(types: ast.expr | None, raised: str) -> bool:
    if isinstance(types, ast.Tuple):
        return any(_catches(part, raised) for part in types.elts)
    name = last_name(types)
    if types is None or name in (raised, "BaseException"):
        return True
    caught, thrown = getattr(builtins, name, None), getattr(builtins, raised, None)
    if isinstance(caught, type) and isinstance(thrown, type):
        return issubclass(thrown, caught)
    # The bases of the distribution's own exceptions are not looked up.
    return not isinstance(thrown, type)
