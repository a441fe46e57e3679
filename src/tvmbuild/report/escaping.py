"""Keep text from a wheel as text, on a terminal and in a CI log."""

import re

# Runners obey `##[error]`, `##vso[...]` and `##teamcity[...]` anywhere in a line.
LOG_COMMAND = re.compile(r"(##[A-Za-z]{0,16})\[")


def printable(text: str) -> str:
    """Spell out whatever a terminal would act on: escapes, line breaks, direction overrides."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inert(text: str) -> str:
    """`printable`, and no command to a CI runner, even at the start of a line."""
    text = LOG_COMMAND.sub(r"\1\\x5b", printable(text))
    return text.replace(":", "\\x3a", 1) if text.lstrip().startswith("::") else text
