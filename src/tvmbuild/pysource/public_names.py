"""Which modules and functions a package offers to its users, by Python's conventions."""

import re

_AUXILIARY = re.compile(
    r"_?tests?|test_.*|conftest|examples?|samples?|demos?|benchmarks?|scripts|setup|__main__"
)
_INTERNAL = re.compile(r"_.*|.*_tests?|third_?party|vendor(?:ed)?")


def is_auxiliary(name: str) -> bool:
    """Return whether a module is a test, an example or a script, which the package does not use.

    The first part of the dotted name is the package's own, and so tells nothing.
    """
    return any(map(_AUXILIARY.fullmatch, name.split(".")[1:]))


def is_public(name: str) -> bool:
    """Return whether users are meant to write a dotted name."""
    top, *rest = parts = name.split(".")
    is_internal = top.startswith("_") or any(map(_INTERNAL.fullmatch, rest))
    return all(map(str.isidentifier, parts)) and not is_internal and not is_auxiliary(name)


def public_parent(name: str) -> str:
    """Return the longest start of a dotted name that is public, or else its first part."""
    while "." in name and not is_public(name):
        name = name.rpartition(".")[0]
    return name


def module_name(path: str) -> str:
    """Return the dotted name of the module or extension at a path below site-packages."""
    folder, _, file = path.rpartition("/")
    stem = file.partition(".")[0]
    parts = [*folder.split("/"), "" if stem == "__init__" else stem]
    return ".".join(filter(None, parts))
