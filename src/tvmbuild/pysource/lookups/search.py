"""Gathers the names and patterns that the source may look up, and matches symbols against them."""

import ast
import posixpath
import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property

from stringzilla import contains

from tvmbuild.pysource import parsing
from tvmbuild.pysource.lookups.computed_names import ANY_C_NAME, ANY_NAME, ComputedLookups, Lookup
from tvmbuild.pysource.lookups.flows import Expression, Flows, called_name
from tvmbuild.pysource.lookups.handles import OPENERS, Handles

_NOT_IN_A_WORD = {code: " " for code in range(128) if not (chr(code).isalnum() or chr(code) == "_")}
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PATTERN = re.compile(r"[\w*.$]{1,2000}", re.ASCII)
_BUILDS_A_NAME = re.compile(r"""getattr\([^,\n]{1,200},\s{0,40}f?["']\w{0,200}(?:[{%]|["'] ?\+)""")
_FIELD = r"\{[^{}\n]{0,80}\}|%[sd]"
_UNFINISHED = re.compile(
    r"""["'](?P<start>\w{4,200}+)"""
    rf"""(?:(?P<fields>(?:(?:{_FIELD})\w{{0,200}}){{1,8}})["']|["'] ?\+)"""
)
"""A string that starts as a name does, and has fields to fill in or is added to."""


def matching(ordered: list[str], pattern: str) -> Iterator[str]:
    """Yield the names of a sorted list that match a shell pattern."""
    start, *pieces = re.split(r"\*|\[.*\]", pattern)
    longest = max(pieces, key=len, default="")
    near = ordered[bisect_left(ordered, start) : bisect_left(ordered, start + "\U0010ffff")]
    return (name for name in near if longest in name and fnmatchcase(name, pattern))


def _words_in(text: str) -> frozenset[str]:
    # This is four times as fast as the regular expression, but only for ASCII.
    return frozenset(
        text.translate(_NOT_IN_A_WORD).split() if text.isascii() else _WORD.findall(text)
    )


class PythonNames:
    """`files` names the package's libraries. `headers` reads its C headers, for cffi."""

    def __init__(
        self,
        sources: Mapping[str, bytes],
        files: Collection[str],
        headers: Callable[[], Iterable[bytes]],
    ) -> None:
        self._sources, self._files, self._headers = sources, files, headers
        self._trees: dict[str, ast.Module | None] = {}

    def looked_up(self, symbols: set[str]) -> dict[str, str]:
        """Return those of `symbols` that the source may ask for, each with the reason."""
        found: dict[str, str] = {}
        ordered = sorted(symbols)
        places = {lookup.pattern: lookup for lookup in (*self._spelled, *self._computed)}
        for pattern, member, line in places.values():
            if ANY_NAME not in pattern:
                found |= dict.fromkeys(symbols & {pattern}, f"named in {member}")
            elif pattern == ANY_C_NAME or _PATTERN.fullmatch(pattern):
                reason = f"within reach of the lookup in {member}:{line}"
                found |= dict.fromkeys(matching(ordered, pattern), reason)
        for member, words in self._words.items():
            if mentioned := symbols & words:
                found |= dict.fromkeys(
                    mentioned.intersection(self._named(member)), f"named in {member}"
                )
        return found

    @cached_property
    def _texts(self) -> dict[str, str]:
        # A handle is passed between modules, so one that uses it need not mention ctypes.
        members = sorted(self._sources, reverse=True)
        return {member: self._sources[member].decode("utf-8-sig", "replace") for member in members}

    @cached_property
    def _words(self) -> dict[str, frozenset[str]]:
        return {member: _words_in(text) for member, text in self._texts.items()}

    @cached_property
    def _spelled(self) -> list[Lookup]:
        """The strings that begin like a name and are finished at run time, wherever they go."""
        found: list[Lookup] = []
        for member, text in self._texts.items():
            line, counted = 1, 0
            for match in _UNFINISHED.finditer(text):
                line, counted = line + text.count("\n", counted, match.start()), match.start()
                rest = re.sub(_FIELD, ANY_NAME, match["fields"]) if match["fields"] else ANY_NAME
                found.append(Lookup(match["start"] + rest, member, line))
        return found

    def _tree(self, member: str) -> ast.Module | None:
        if member not in self._trees:
            self._trees[member] = parsing.parse(self._texts[member])
        return self._trees[member]

    def _named(self, member: str) -> Iterator[str]:
        words = self._words[member]
        if (tree := self._tree(member)) is None:
            yield from words  # What cannot be read may use any name that it holds.
            return
        declares = "cdef" in words or "_cffi_backend" in words
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                # `zlib.crc32` is Python's own, and says nothing about the wheel's zlib.
                base = node.value.id if isinstance(node.value, ast.Name) else None
                if base not in sys.stdlib_module_names:
                    yield node.attr
            elif isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
                text = node.value if isinstance(node.value, str) else node.value.decode("latin-1")
                yield from _WORD.findall(text) if declares else [text]

    @cached_property
    def _computed(self) -> list[Lookup]:
        flows, added = Flows(), set[str]()
        new = {
            member
            for member, words in self._words.items()
            if words & {*OPENERS, "cdef"} or _BUILDS_A_NAME.search(self._texts[member])
        }
        found = [
            Lookup(ANY_C_NAME, m, 1) for m in new if self._words[m] & OPENERS and not self._tree(m)
        ]
        while new:
            for member in sorted(new):
                if tree := self._tree(member):
                    flows.add(member, tree)
            added |= new
            new = self._in_reach(flows) - added
        lookups = ComputedLookups(flows, self._files)
        return [*found, *lookups, *self._declared(flows, lookups)]

    def _in_reach(self, flows: Flows) -> set[str]:
        """Return the modules that may import a handle, or define a function that is given one."""
        handles = Handles(flows, self._files)
        ways = {
            (name, value.place.member) for name, value in flows.shared_names() if value in handles
        }
        given = {
            f"{keyword} {flows.original_name(node.func, place)}{after}"
            for node, place in flows.nodes
            if isinstance(node, ast.Call) and handles.given_to(node, place)
            for keyword, after in (("def", "("), ("class", "("), ("class", ":"))
        }
        found = {
            m for m, text in self._texts.items() if any(contains(text, line) for line in given)
        }
        for name, home in ways:
            folder, file = posixpath.split(home)
            names = {file.removesuffix(".py"), posixpath.basename(folder)}
            lookup = re.compile(rf"\.{name}(?:\(\))?\[|getattr\([\w.()]{{0,200}}\b{name}\b")
            for member in (member for member, words in self._words.items() if name in words):
                words = self._words[member]
                is_near = posixpath.dirname(member) == folder or not names.isdisjoint(words)
                if is_near or lookup.search(self._texts[member]):
                    found.add(member)
        return found

    def _declared(self, flows: Flows, lookups: ComputedLookups) -> Iterator[Lookup]:
        """Yield what cffi is told of from outside the source: by a header, or else anything."""
        for node, place in flows.nodes:
            if isinstance(node, ast.Call) and called_name(node.func) == "cdef" and node.args:
                texts = lookups.patterns(Expression(node.args[0], place))
                words = {word for text in texts for word in re.findall(r"[\w*]+", text)}
                words = {word.lstrip(ANY_NAME) for word in words if len(word) > 3}
                if ANY_NAME in texts:
                    headers = [header.decode("latin-1") for header in self._headers()]
                    words.update(*map(_WORD.findall, headers), [] if headers else [ANY_C_NAME])
                yield from (Lookup(word, place.member, node.lineno) for word in words)
