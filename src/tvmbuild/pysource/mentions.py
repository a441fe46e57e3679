"""Searches source bytes for identifiers, leaving out comments and docstrings.

The searches go through StringZilla, which is eight times as fast as `bytes.find` on source code.
"""

import re
from collections.abc import Collection, Iterator

from stringzilla import contains, find

from tvmbuild.pysource.bytecode import as_source, is_bytecode
from tvmbuild.pysource.loaders import PROVIDERS, WORDS

# Every loader's name holds one of these. Each costs one pass over all the source.
_STEMS = (b"DLL", b"dll", b"dlopen", b"RTLD_", b"Library", b"load_lib", b"load_module")
_IN_WORD = re.compile(rb"\w")
_WORD_END = re.compile(rb"\w*")
_WORD_START = re.compile(rb"\w{0,40}\Z")
_ENDS_IN_CODE = re.compile(rb"""(?:[^"']|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')*+""")
_LONGEST_PROSE = 1000
_QUOTES = re.compile(rb"\"\"\"|'''")


def plain_text(source: bytes) -> bytes:
    """Return source with no byte order mark, and with a line feed at the end of each line.

    For a .pyc file, return the source that it stands for.
    """
    if is_bytecode(source):
        return as_source(source)
    if b"\r" in source:
        source = source.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return source.removeprefix(b"\xef\xbb\xbf")


class LongStrings:
    """Tells which positions lie between triple quotes. Ask in increasing order."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._has_single: bool | None = None
        self._position = 0
        self._open = b""

    def cover(self, position: int) -> bool:
        """Return whether the position is inside a docstring or another long string."""
        if self._has_single is None:
            self._has_single = contains(self._text, b"'''")
        if self._has_single:
            for quotes in _QUOTES.findall(self._text, self._position, position):
                self._open = b"" if quotes == self._open else self._open or quotes
        elif self._text.count(b'"""', self._position, position) % 2:
            self._open = b"" if self._open else b'"""'
        self._position = position
        return bool(self._open)


def _is_prose(text: bytes, start: int) -> bool:
    """Return whether a word is on a comment's line, or ends a dotted name in a one-line string."""
    line_start = text.rfind(b"\n", max(start - _LONGEST_PROSE, 0), start) + 1
    if start - line_start > _LONGEST_PROSE:
        return False
    before = text[line_start:start]
    if before.lstrip().startswith(b"#"):
        return True
    may_be_code = b"exec" in before or b"eval" in before or b"{" in before
    return before.endswith(b".") and not may_be_code and not _ENDS_IN_CODE.fullmatch(before)


def _words_with(text: bytes, stem: bytes, wanted: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yield each use of a wanted identifier that holds the stem, with the position of its end."""
    strings, position = LongStrings(text), 0
    while (position := find(text, stem, position)) >= 0:
        start = _WORD_START.search(text, max(position - 20, 0), position)
        end = _WORD_END.match(text, position)
        assert start and end
        word = (start[0] + end[0]).decode()
        if word in wanted and not _is_prose(text, start.start()) and not strings.cover(position):
            yield word, end.end()
        position = max(end.end(), position + 1)


def occurrences(text: bytes, word: bytes) -> Iterator[int]:
    """Yield the positions of a whole identifier, in comments and strings too."""
    position = 0
    while (position := find(text, word, position)) >= 0:
        end = position + len(word)
        if not _IN_WORD.match(text, end) and not (position and _IN_WORD.match(text, position - 1)):
            yield position
        position += 1


def word_uses(text: bytes, word: bytes) -> Iterator[int]:
    """Yield the position after each use of an identifier in source code."""
    return (end for _, end in _words_with(text, word, {word.decode()}))


def loader_mentions(text: bytes) -> list[tuple[str, int]]:
    """Return each use of a loader's name or of a flag of dlopen, with the position of its end."""
    return [
        (word, end)
        for stem in _STEMS
        if contains(text, stem)
        for word, end in _words_with(text, stem, WORDS)
        if word not in PROVIDERS or any(contains(text, top) for top in PROVIDERS[word])
    ]
