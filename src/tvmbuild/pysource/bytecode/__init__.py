"""Source code for a module that is shipped only as a .pyc file, so that it is read like any other.

The bytecode is never run, and never given to `marshal`, which trusts its input and knows only the
running version of Python.
"""

from tvmbuild.pysource.loaders import PROVIDERS, WORDS


def is_bytecode(data: bytes) -> bool:
    """Return whether data starts as a .pyc file does. No source does, since it has null bytes."""
    return data[2:4] == b"\r\n" and data[5:8] == b"\0\0\0"


def as_source(data: bytes) -> bytes:
    """Return source that does what a .pyc file does.

    A part that cannot be put back into source becomes a definition that has the part's names and
    does not parse. Whatever it may load is then unknown, as for source of a later Python.
    """
    from tvmbuild.pysource.bytecode import code_objects, statements

    try:
        text = statements.module_text(code_objects.read(data), room=64 * len(data))
    except (ValueError, RecursionError):
        words = {*WORDS, *(top for tops in PROVIDERS.values() for top in tops)}
        text = statements.unreadable("def _unread()", [w for w in words if w.encode() in data])
    return text.encode(errors="backslashreplace")
