"""A module's import statements, read from its lines, which is far faster than parsing it."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tvmbuild.pysource.mentions import LongStrings

Runs = Literal["surely", "maybe", "later"]

_IMPORT = re.compile(
    rb"([ \t]*)(?:(?:try|else)[ \t]*:[ \t]*)?(?:from[ \t]+(\.*)[ \t]*([\w.]*)[ \t]+)?"
    rb"import\b[ \t]*(\([^)]{0,100000}\)|(?:[^\n#;\\]|\\\n)*)"
)
_COMMENT = re.compile(rb"#.*")
_BLOCK = re.compile(
    rb"\n([ \t]*)(def|async|class|if|elif|else|try|except|finally|with|for|while|case)\b(.*)"
)
_OUTER_BLOCK = re.compile(
    rb"\n(?:def|async|class|if|elif|else|try|except|finally|with|for|while)\b"
)
_NEVER = re.compile(rb"\s*(?:(?:\w+\.)?TYPE_CHECKING|False|0|__name__ *== *.__main__.)\s*:")


class Import(NamedTuple):
    line: int
    level: int
    module: str
    names: tuple[str, ...]
    """What follows `from module import`."""
    runs: Runs
    """Whether importing the module runs it. The body of a `try` or a `with` surely runs."""


def read_imports(source: bytes) -> list[Import]:
    """Return the import statements that can ever run, in order."""
    text = b"\n" + source
    strings, blocks = LongStrings(text), _Blocks(text)
    found, line, counted = [], 0, 0
    for start in _lines_with_import(text):
        match = _IMPORT.match(text, start)
        if not match or strings.cover(start):
            continue
        indent, dots, module, rest = match.groups()
        if not (runs := blocks.runs(start, len(indent)) if indent else "surely"):
            continue
        line, counted = line + text.count(b"\n", counted, start), start
        listed = _COMMENT.sub(b"", rest).decode("utf-8", "replace").strip("()").replace("\\", " ")
        names = tuple(words[0] for part in listed.split(",") if (words := part.split()))
        if module is None:
            found += [Import(line, 0, name, (), runs) for name in names]
        else:
            found.append(Import(line, len(dots), module.decode(), names, runs))
    return found


def _lines_with_import(text: bytes) -> Iterator[int]:
    position = 0
    while (position := text.find(b"import", position)) >= 0:
        yield text.rfind(b"\n", 0, position) + 1
        if (position := text.find(b"\n", position)) < 0:
            return


class _Blocks:
    """The compound statements around a line. Ask in increasing order."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._position = 0
        self._open: list[tuple[int, bytes, bytes]] = []

    def runs(self, position: int, indent: int) -> Runs | None:
        """Return when the indented line at this position runs, or None if it never does."""
        for outer in _OUTER_BLOCK.finditer(self._text, self._position, position):
            self._position, self._open = outer.start(), []
        for block in _BLOCK.finditer(self._text, self._position, position):
            if self._open and self._open[0][1] in (b"def", b"async", b"class"):
                break
            self._open = [above for above in self._open if above[0] < len(block[1])]
            self._open.append((len(block[1]), block[2], block[3]))
        self._position = position - 1
        around = [(word, rest) for depth, word, rest in self._open if depth < indent]
        words = {word for word, _ in around}
        if any(word == b"if" and _NEVER.match(rest) for word, rest in around):
            return None
        if words & {b"def", b"async", b"class"}:
            return "later"
        return "surely" if words <= {b"try", b"with", b"finally"} else "maybe"
