"""A distribution's Python source, which is parsed and never run."""

import ast
import warnings

_MAX_SIZE = 2 << 20


def parse(source: bytes | str) -> ast.Module | None:
    """Return the syntax tree, or None for a template, Python 2, too new a syntax or a huge file."""
    if len(source) > _MAX_SIZE:
        return None
    try:
        return syntax_tree(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def syntax_tree(source: bytes | str) -> ast.Module:
    """Return `ast.parse(source)`, but raise RecursionError for source that is nested too deeply.

    The parser raises MemoryError for that. Running out of memory says nothing of the source, and
    must never be taken, or cached, as a fact about it.
    """
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source)
        except MemoryError:
            # Python 3.11 words the two alike. Flat source of this size fails only for memory.
            ast.parse("x\n" * (len(source) // 2))
        try:
            return ast.parse(source)
        except MemoryError:
            raise RecursionError("the source is nested too deeply to parse") from None
