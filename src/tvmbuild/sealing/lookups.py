"""The leaked names that a package may ask the loader for by name, from Python or with dlsym."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from tvmbuild import documents
from tvmbuild.binary import strings
from tvmbuild.linking.packages import Node, Package
from tvmbuild.pysource.lookups.search import PythonNames, matching

_HEADER = re.compile(r"\.(?:h|hh|hpp|cdef|cffi|inc)$")
_LITERAL = re.compile(rb"[\w$.]+")
_FORMAT = re.compile(rb"(?<![^\0])\w{4,200}(?:%[sdu]\w{0,200}){1,8}(?=\0)")
_SHORTEST_PREFIX = 8
_MAX_SEARCHED = 8 << 20
"""A larger binary holds whole runtimes, whose strings name their own symbols for other reasons."""


class Lookups:
    def __init__(self, package: Package) -> None:
        self._package, self._distribution = package, package.distribution
        files = {name for node in package.libraries for name in (node.file, node.name)}
        self._python = PythonNames(self._distribution.sources, files, self._headers)

    def among(self, names: set[str]) -> dict[str, str]:
        """Return those of the names that may be looked up, each with the reason."""
        if not names:
            return {}
        key = ("lookups", documents.digest(sorted(names)))
        return self._distribution.details.get(key, dict[str, str], lambda: self._among(names))

    def _among(self, names: set[str]) -> dict[str, str]:
        ordered = sorted(names)
        found = {
            name: f"named in {node.member}, which calls dlsym"
            for node, literals in self._literals.items()
            for literal in literals
            for name in _reached(literal, node, names, ordered)
        }
        index = self._package.source_index
        # Native code that calls dlsym may be given a name by Python.
        if index.names_ctypes or index.names_cffi or self._askers:
            found |= self._python.looked_up(names)
        return found

    def _headers(self) -> Iterable[bytes]:
        names = set(filter(_HEADER.search, self._distribution.members))
        return self._distribution.contents.texts(names).values()

    @cached_property
    def _askers(self) -> list[Node]:
        """The binaries that call dlsym, and are small enough to search."""
        return [node for node in _dlsym_callers(self._package) if not _is_too_large(node)]

    @cached_property
    def _literals(self) -> dict[Node, set[str]]:
        found = {}
        for node in self._askers:
            with self._distribution.contents.image(node.member) as image:
                parts = strings.literal_ranges(node.binary, image)
                searches = (
                    kind.findall(image, *at) for kind in (_LITERAL, _FORMAT) for at in parts
                )
                found[node] = {word.decode() for words in searches for word in words}
        return found


def unsearched(package: Package) -> list[str]:
    """Return a sentence for each binary whose lookups by name are not known."""
    return [
        f"{node.member} calls dlsym, but is over {_MAX_SEARCHED >> 20} MiB, so what it looks up is "
        "not known: if it needs a hidden name, give that to --keep"
        for node in _dlsym_callers(package)
        if _is_too_large(node)
    ]


def _dlsym_callers(package: Package) -> list[Node]:
    return [
        node
        for node in package.loadable
        if node.size is not None
        if any(symbol.name in ("dlsym", "dlvsym") for symbol in node.binary.imports)
    ]


def _is_too_large(node: Node) -> bool:
    return (node.size or 0) > _MAX_SEARCHED


def _reached(literal: str, asker: Node, names: set[str], ordered: list[str]) -> Iterator[str]:
    """Yield the names that a string is, or that code could make of it by printf or by appending."""
    if literal in names:
        yield literal
    elif "%" in literal:
        yield from matching(ordered, re.sub(r"%.", "*", literal))
    elif len(literal) >= _SHORTEST_PREFIX:
        # A library's own messages hold many parts of its own names.
        yield from (name for name in matching(ordered, literal + "*") if name not in asker.exports)
