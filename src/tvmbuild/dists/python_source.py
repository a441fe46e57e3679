"""Parse a distribution's Python source, which is never run."""

import ast
import warnings

_MAX_SIZE = 2 << 20


def parse(source: bytes | str) -> ast.Module | None:
    """None for a template, Python 2, syntax newer than this interpreter's, or a huge file."""
    if len(source) > _MAX_SIZE:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
