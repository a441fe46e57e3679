"""Which modules and functions a package offers to its users, by Python's conventions."""

import re

_NOT_FOR_USERS = re.compile(
    r"_.*|tests?|test_.*|.*_tests?|conftest|examples?|samples?|demos?|benchmarks?|scripts?"
    r"|setup|third_?party|3rdparty|vendor(?:ed)?"
)


def is_public(name: str) -> bool:
    """Return whether users are meant to write a dotted name.

    They are not if a part of it is private, a test, an example, a script or a vendored copy. The
    first part is the package's own name, so only an underscore counts against it.
    """
    top, *rest = parts = name.split(".")
    is_hidden = top.startswith("_") or any(map(_NOT_FOR_USERS.fullmatch, rest))
    return all(map(str.isidentifier, parts)) and not is_hidden


def module_name(path: str) -> str:
    """Return the dotted name of the module or extension at a path below site-packages."""
    folder, _, file = path.rpartition("/")
    stem = file.partition(".")[0]
    parts = [*folder.split("/"), "" if stem == "__init__" else stem]
    return ".".join(filter(None, parts))
