"""Keep text from a wheel as text, on a terminal and in a CI log."""

import re

from tvmbuild.redaction import redacted

# Runners obey `##[error]`, `##vso[...]` and `##teamcity[...]` anywhere in a line.
LOG_COMMAND = re.compile(r"(##[A-Za-z]{0,16})\[")


def printable(text: str) -> str:
    """Return `text` with control characters, direction overrides and CI commands escaped.

    Secrets are masked too, since all text passes here on its way into a report.
    """
    text = redacted(text)
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return LOG_COMMAND.sub(r"\1\\x5b", text)


def inert(text: str) -> str:
    """Return `printable(text)` with a leading `::` escaped too, for text that starts a line."""
    text = printable(text)
    return text.replace(":", "\\x3a", 1) if text.lstrip().startswith("::") else text
