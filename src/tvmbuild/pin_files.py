"""Add pins to a requirements or constraints file that may also hold lines of the user's.

Each pin comes after a comment that names its writer and repeats it. A later run replaces only such
pairs, so a pin that the user has added, edited or moved from its comment stays.
"""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tvmbuild.errors import UsageError
from tvmbuild.redaction import redacted

_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_OTHER_FORMAT = re.compile(r"\0|^[\[{<]", re.MULTILINE)


@dataclass(frozen=True)
class Writer:
    name: str
    """The command, such as `audit`. It leaves the pins of other commands alone."""
    released_format: str
    """A pattern for the lines, each with its line end, that tvmbuild 0.1 wrote."""

    def users_text(self, path: Path) -> str:
        """Return the lines of the file that this command did not write."""
        return self._without_own(_read(path)[0].removeprefix("\ufeff"))

    def updated(
        self, path: Path, pins: Iterable[tuple[str, str]], notes: Iterable[str] = ()
    ) -> bytes:
        """Return the file's bytes with these pins, each with its reason, in place of earlier ones.

        The file keeps its encoding and its line ends. It need not exist.
        """
        text, encoding = _read(path)
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        newline = "\r\n" if "\r\n" in text else "\n"
        kept = self._without_own(text.removeprefix(mark))
        if kept and not kept.endswith("\n"):
            kept += newline
        if kept.endswith(f"\\{newline}"):  # It would continue into the first line that is added.
            kept += newline
        lines = [f"# tvmbuild {self.name}: {note}" for note in notes]
        for pin, reason in pins:
            # Without the stop, pip would join a reason that ends in a backslash to the pin.
            lines += [f"# tvmbuild {self.name} added {pin} {reason}.", pin]
        added = "".join(redacted(line) + newline for line in lines)
        added = added.encode("ascii", "backslashreplace").decode()
        return (mark + kept + added).encode(encoding, "surrogateescape")

    def _without_own(self, text: str) -> str:
        end = r"\r?(?:\n|\Z)"
        pin = rf"# tvmbuild {self.name} added (?P<pin>\S+) .*{end}(?:(?P=pin){end})?"
        note = rf"# tvmbuild {self.name}: .*{end}"
        released = self.released_format.replace(r"\n", end)
        return re.sub(rf"(?m)^(?:{pin}|{note}|{released})", "", text)


def _read(path: Path) -> tuple[str, str]:
    """Return a file's text and its encoding. Bytes that are not text survive a round trip."""
    content = path.read_bytes() if path.is_file() else b""
    encoding = _UTF16.get(content[:2], "utf-8")
    text = content.decode(encoding, "surrogateescape" if encoding == "utf-8" else "replace")
    if _OTHER_FORMAT.search(text):
        raise UsageError(
            f"will not write {path}: it is not a file of requirements", "name another file"
        )
    return text, encoding
