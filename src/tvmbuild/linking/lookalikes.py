"""Libraries that a search by file name can take for another, and the Python that searches so."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from stringzilla import contains

from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.packages import Node, Package
from tvmbuild.linking.split_wheels import are_one_release

_STEM = re.compile(r"(lib.+?)(?:-[0-9a-f]{8})*\.(?:so|dylib|\d)")
_STUB = re.compile(r"(lib\w+?)[-_]?(?:stubs?|shim|fake|dummy|mock)", re.IGNORECASE)
# The index notes each source that holds `/maps`, which is also a part of many web addresses.
_LISTS_LIBRARIES = re.compile(
    rb"""/proc\b.{0,60}/maps\b|["']/maps["']|memory_maps|dl_iterate_phdr|dllist|_dyld_get_"""
)
_DEFINITION = re.compile(rb"\bdef (\w+)")
_NEARBY = 400
"""How many bytes of source after the listing are taken to be part of the search."""


class Search(NamedTuple):
    """Python code that lists the loaded libraries, in a package that names the imitated one."""

    package: Package
    member: str


class Lookalike(NamedTuple):
    library: Node
    imitated: str
    """The start of its file name, such as `libcudart`."""
    genuine: Node | None
    """The library of that name, if the set has it."""
    lacking: list[str]
    """What the genuine library exports and this one does not."""
    search: Search | None = None


def find(graph: LinkGraph) -> list[Lookalike]:
    """Return each library whose name begins as another's does, but that has part of its API."""
    by_stem = defaultdict(list)
    for node in (node for package in graph.packages for node in package.libraries):
        if not node.is_extension and (match := _STEM.match(posixpath.basename(node.member))):
            by_stem[match[1]].append(node)
    found = [
        lookalike
        for stem, nodes in by_stem.items()
        for node in nodes
        if (lookalike := next(_imitations(node, stem, by_stem), None))
    ]
    return [lookalike._replace(search=_search_for(lookalike, graph)) for lookalike in found]


def stem_of(library: Node) -> str:
    """Return the name of a library without its hash, suffix and version, such as `libcudart`."""
    match = _STEM.match(posixpath.basename(library.name))
    return match[1] if match else library.module


def may_forward(stub: Node, genuine: Node) -> bool:
    """Return whether a library is named after another and calls dlsym, as a lazy stub does."""
    ours, theirs = (_STEM.match(node.file) for node in (stub, genuine))
    is_named = ours and theirs and ours[1] != theirs[1] and ours[1].startswith(theirs[1])
    return bool(is_named) and any(symbol.name == "dlsym" for symbol in stub.binary.imports)


def _imitations(node: Node, stem: str, by_stem: dict[str, list[Node]]) -> Iterator[Lookalike]:
    for prefix in (stem[:length] for length in range(len(stem) - 1, 4, -1)):
        # libpng16 is a release of libpng, and libpng-fiona-8ebcc106 is the copy in fiona's wheel.
        label = stem[len(prefix) :].strip("0123456789-_")
        if not label or (label == node.package.project and node.file.startswith(f"{stem}-")):
            continue
        for genuine in by_stem.get(prefix, ()):
            is_foreign = not are_one_release(genuine.package, node.package)
            if (
                is_foreign
                and genuine.machine == node.machine
                and (lacking := _lacking(node, genuine))
            ):
                yield Lookalike(node, prefix, genuine, lacking)
    # The genuine library often comes from the machine, and then only the name gives a stub away.
    if (match := _STUB.match(stem)) and match[1] not in by_stem:
        yield Lookalike(node, match[1], None, [])


def _lacking(imitation: Node, genuine: Node) -> list[str]:
    """Return what a library lacks of another's API, if most of its functions are of that API."""
    if set(genuine.exports.hashes).isdisjoint(imitation.exports.hashes):
        return []
    offered = {symbol.name for symbol in imitation.exports if symbol.type == "function"}
    named = (symbol for name in offered for symbol in genuine.exports.named(name))
    if 2 * len({symbol.name for symbol in named if symbol.binding == "global"}) <= len(offered):
        return []
    api = {symbol.name for symbol in genuine.exports if symbol.binding == "global"}
    return sorted(api - imitation.exports.among(api))


def _search_for(lookalike: Lookalike, graph: LinkGraph) -> Search | None:
    """Return another package's search for the library that the stub imitates, if there is one."""
    for package in graph.packages:
        if package is not lookalike.library.package and package.source_index.library_listers:
            find = partial(_searching_member, package, lookalike.imitated)
            if member := package.distribution.details.get(("seeks", lookalike.imitated), str, find):
                return Search(package, member)
    return None


def _searching_member(package: Package, library: str) -> str:
    """Return the member that lists the loaded libraries in search of this one, if there is one.

    Either that member holds the name, or some module passes the name to the function that lists.
    """
    bare = library.removeprefix("lib")
    # A search for `libcudart.so` passes over the stub.
    literal = rb"""["'][/^*]?(?:lib)%s%s\*?["']"""
    whole, either = (literal % (mark, re.escape(bare.encode())) for mark in (b"", b"?"))
    sources = package.distribution.sources
    for member in package.source_index.library_listers:
        text = sources[member]
        for listing in _LISTS_LIBRARIES.finditer(text):
            definitions = list(_DEFINITION.finditer(text, 0, listing.start()))
            start = definitions[-1].start() if definitions else 0
            nearby = text[start : listing.end() + _NEARBY]
            if re.search(whole, text) or re.search(either, nearby):
                return member
            if definitions and _is_passed(sources, definitions[-1][1], either):
                return member
    return ""


def _is_passed(sources: Mapping[str, bytes], function: bytes, literal: bytes) -> bool:
    """Return whether any module calls a function with a literal, which is a regular expression."""
    call = re.compile(rb"\b%s\([^()]{0,200}?%s" % (function, literal))
    return any(contains(text, function) and call.search(text) for text in sources.values())
