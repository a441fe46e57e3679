"""A module's import statements, read from its lines, which is far faster than parsing it."""

import re
from typing import NamedTuple

from stringzilla import find

from tvmbuild.pysource.mentions import LongStrings

_IMPORT = re.compile(
    rb"([ \t]*)((?:try|else)[ \t]*:[ \t]*)?(?:from[ \t]+(\.*)[ \t]*([\w.]*)[ \t]+)?"
    rb"import\b[ \t]*(\([^)]{0,100000}\)|[^\n#;\\]*+(?:\\\n[^\n#;\\]*+)*+)"
)
_COMMENT = re.compile(rb"#.*")
_BLOCK = re.compile(
    rb"\n([ \t]*)(def|async|class|if|elif|else|try|except|finally|with|for|while|case)\b(.*)"
)
_OUTER_BLOCK = re.compile(
    rb"\n(?:def|async|class|if|elif|else|try|except|finally|with|for|while)\b"
)
_DEFINITIONS = {b"def", b"async", b"class"}
_ALWAYS_RUN = {b"try", b"with", b"finally"}
_NEVER = re.compile(rb"\s*(?:(?:\w+\.)?TYPE_CHECKING|False|0|__name__ *== *.__main__.)\s*:")


class ImportLine(NamedTuple):
    line: int
    level: int
    module: str
    listed: bytes
    """What follows `from module import`, as it is written."""
    is_sure: bool
    """Whether importing the module surely runs it, as it does the body of a `try` or a `with`."""
    is_nested: bool
    """Whether it is inside another statement."""

    @property
    def names(self) -> list[str]:
        return _names(self.listed)

    @property
    def is_star(self) -> bool:
        return self.listed.startswith(b"*")


def _names(listed: bytes) -> list[str]:
    text = _COMMENT.sub(b"", listed).decode("utf-8", "replace").strip("()").replace("\\", " ")
    return [words[0] for part in text.split(",") if (words := part.split())]


def read_imports(source: bytes, *, in_functions: bool = False) -> list[ImportLine]:
    """Return the import statements that importing the module may run, in order.

    With `in_functions`, those that it does not run are returned too.
    """
    text = b"\n" + source + b"\n"
    strings, blocks = LongStrings(text), _Blocks(text)
    found = []
    line = counted = position = 0
    while (position := find(text, b"import", position)) >= 0:
        start, position = text.rfind(b"\n", 0, position) + 1, text.find(b"\n", position)
        if not (match := _IMPORT.match(text, start)):
            continue
        indent, clause, dots, module, listed = match.groups()
        is_sure = blocks.surely_run(start, len(indent)) if indent else True
        if (is_sure is None and not in_functions) or strings.cover(start):
            continue
        how = bool(is_sure), bool(indent or clause)
        line, counted = line + text.count(b"\n", counted, start), start
        if module is None:
            found += [ImportLine(line, 0, name, b"", *how) for name in _names(listed)]
        else:
            found.append(ImportLine(line, len(dots), module.decode(), listed, *how))
    return found


class _Blocks:
    """The compound statements around a line. Ask in increasing order."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._position = 0
        self._open: list[tuple[int, bytes, bytes]] = []

    def surely_run(self, position: int, indent: int) -> bool | None:
        """Return whether an import surely runs an indented line, or None if it never does."""
        for outer in _OUTER_BLOCK.finditer(self._text, self._position, position):
            self._position, self._open = outer.start(), []
        for block in _BLOCK.finditer(self._text, self._position, position):
            if self._open and self._open[0][1] in _DEFINITIONS:
                break
            self._open = [above for above in self._open if above[0] < len(block[1])]
            self._open.append((len(block[1]), block[2], block[3]))
        self._position = position - 1
        is_sure = True
        for depth, word, rest in self._open:
            if depth < indent:
                if word in _DEFINITIONS or (word == b"if" and _NEVER.match(rest)):
                    return None
                is_sure = is_sure and word in _ALWAYS_RUN
        return is_sure
