"""Searches source bytes for identifiers, leaving out comments and docstrings.

The searches go through StringZilla, which is eight times as fast as `bytes.find` on source code.
"""

import re
from collections.abc import Collection, Iterator

from stringzilla import contains, find

from tvmbuild.pysource.loaders import PROVIDERS, WORDS

# Every loader's name holds one of these. Each costs one pass over all the source.
_STEMS = (b"DLL", b"dll", b"dlopen", b"RTLD_", b"Library", b"load_lib", b"load_module")
_IN_WORD = re.compile(rb"\w")
_WORD_END = re.compile(rb"\w*")
_WORD_START = re.compile(rb"\w{0,40}\Z")
_QUOTES = re.compile(rb"\"\"\"|'''")


def plain_text(source: bytes) -> bytes:
    """Return source with no byte order mark, and with a line feed at the end of each line."""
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


def _is_prose(line: bytes, start_of_word: bytes) -> bool:
    """Return whether the start of a line ends in a comment, or in a dotted name in a string."""
    is_quoted = (line.count(b'"') + line.count(b"'")) % 2 and b"exec" not in line
    is_dotted = line.removesuffix(start_of_word).endswith(b".")
    return line.lstrip().startswith(b"#") or bool(is_quoted and is_dotted and b"{" not in line)


def _words_with(text: bytes, stem: bytes, wanted: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yield each use of a wanted identifier that holds the stem, with the position of its end."""
    strings, position = LongStrings(text), 0
    while (position := find(text, stem, position)) >= 0:
        before = text[max(position - 200, 0) : position].rpartition(b"\n")[2]
        start, end = _WORD_START.search(before[-20:]), _WORD_END.match(text, position)
        assert start and end
        word = (start[0] + end[0]).decode()
        if word in wanted and not _is_prose(before, start[0]) and not strings.cover(position):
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


def uses_word(text: bytes, word: bytes) -> bool:
    """Return whether source code uses an identifier."""
    return contains(text, word) and any(_words_with(text, word, {word.decode()}))


def loader_mentions(text: bytes) -> list[tuple[str, int]]:
    """Return each use of a loader's name or of a flag of dlopen, with the position of its end."""
    return [
        (word, end)
        for stem in _STEMS
        if contains(text, stem)
        for word, end in _words_with(text, stem, WORDS)
        if word not in PROVIDERS or any(contains(text, top) for top in PROVIDERS[word])
    ]
