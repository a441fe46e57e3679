"""Undo what terminals, loggers and web pages do to the text of a crash."""

import html
import re
from collections.abc import Iterator

import msgspec

from tvmbuild.diagnose.crashes import LIBRARY_SUFFIX

# GitHub's raw logs and some pastes keep a colour code without its escape character.
_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|␛)\[[0-9;?]{0,40}[A-Za-z]|\[[0-9;]{1,20}m")
_FROM_WEB_PAGES = str.maketrans("\xa0\u2018\u2019\u201c\u201d\u2502", " ''\"\" ")
_ENTITY = re.compile(r"&(?:quot|lt|gt|amp|#39|#x27);")
_JSON_RECORD = re.compile(r'\{ ?"[^\n]*\}[ \t]*$', re.MULTILINE)
_MESSAGE_KEY = re.compile(r"(?i)log$|line$|message|msg|text|exc|err|trace|stack|output")
_LEVEL_KEY = re.compile(r"(?i)level|severity")
# The repr of an exception, or a string in an indented JSON document, has a traceback on one line.
_ESCAPED_TRACEBACK = re.compile(r"Traceback \(most recent call last\):?\\n.*")
_ESCAPE = re.compile(r"""\\([n\\"'])""")
_BROKEN_FRAME = re.compile(r"^#\d+ .*(?:\n {3,4}\S.*)+", re.MULTILINE)
"""gdb breaks a frame at the terminal's width."""
_BROKEN_MESSAGES = [
    re.compile(rf"({before}) ?\n[ \t]*")
    for before in (rf"{LIBRARY_SUFFIX}:(?! ?\n\s*\w+(?:Error|Exception))", "undefined symbol:")
] + [re.compile(r"(Error loading|tried:|Did find:|mach-o file,|: undefined) ?\n[ \t]*")]
"""rich and people break a message at any space. These are the places that would lose its sense."""
_DYLD_DETAIL = re.compile(r"\n[^\n]{0,80}?(?=(?:Referenced from|Expected in|Reason): )")


def as_printed(text: str) -> str:
    """Return the text with a line for each message or frame, and no markup."""
    text = text.replace("\r\n", "\n")
    text = _JSON_RECORD.sub(_record_text, text)
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    text = text if text.isascii() else text.translate(_FROM_WEB_PAGES)
    text = _ENTITY.sub(lambda found: html.unescape(found[0]), text)
    text = _ESCAPED_TRACEBACK.sub(lambda found: "\n" + _ESCAPE.sub(_unescaped, found[0]), text)
    for pattern in _BROKEN_MESSAGES:
        text = pattern.sub(r"\1 ", text)
    text = _DYLD_DETAIL.sub(" ", text)
    return _BROKEN_FRAME.sub(lambda found: re.sub(r" ?\n *", " ", found[0]), text)


def _unescaped(escape: re.Match[str]) -> str:
    return "\n" if escape[1] == "n" else escape[1]


def _record_text(line: re.Match[str]) -> str:
    """Return what a JSON log's record says, without its time, its stream and the like."""
    try:
        record = msgspec.json.decode(line[0].encode(errors="replace"), type=dict[str, object])
        parts = [part.removesuffix("\n") for part in _prose(record, "")]
    except (msgspec.DecodeError, RecursionError):
        return line[0]
    levels = (str(value) for key, value in record.items() if _LEVEL_KEY.search(key))
    is_warning = any(level.upper().startswith("WARN") for level in levels)
    return ("WARNING " if is_warning else "") + "\n".join(parts) if parts else line[0]


def _prose(value: object, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _prose(member, name)
    elif isinstance(value, list):
        for member in value:
            yield from _prose(member, key)
    elif isinstance(value, str) and (_MESSAGE_KEY.search(key) or value.count(" ") > 1):
        yield value
